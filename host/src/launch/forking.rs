//! Decides whether the workers are forked.

use muster_runtime::fork::{Template, Unforkable};
use muster_runtime::supervisor::Worker;

use crate::options::{Choices, StartMethod};
use crate::refusal::Refusal;
use crate::text;

/// The fork server to start for these workers, if any. `existing` is that of `muster.spawn`.
pub fn choose(
    choices: &Choices,
    workers: &[Worker],
    existing: Option<&Template>,
) -> Result<Option<Template>, Refusal> {
    let processes: Vec<_> = workers.iter().map(|worker| &worker.process).collect();
    if let Some(template) = existing {
        return template.check(&processes).map(|()| None).map_err(|why| {
            Refusal::new("muster.spawn", cannot_fork(&why), "Pass start_method=\"spawn\".")
        });
    }
    if choices.job.start_method == StartMethod::Fork {
        match Template::of(&processes, &text::to_os(&choices.job.python)) {
            Ok(template) => return Ok(Some(template)),
            Err(why) if choices.is_flag("start-method") => {
                let remedy = "Use --start-method spawn.";
                return Err(Refusal::new("--start-method fork", cannot_fork(&why), remedy));
            }
            Err(why) => tracing::debug!("{}; spawning them instead", cannot_fork(&why)),
        }
    }
    if choices.is_flag("preload") {
        tracing::warn!("--preload has no effect on spawned workers; add --start-method fork.");
    }
    Ok(None)
}

fn cannot_fork(why: &Unforkable) -> String {
    format!("the workers cannot be forked, because {why}")
}
