//! Decides whether the workers are forked, and starts the server that forks them.

use muster_engine::supervisor::Supervisor;
use muster_engine::workers::fork::{Template, Unforkable};

use super::run::Run;
use super::{Stop, workers};
use crate::options::{Choices, StartMethod};
use crate::planning::Plan;
use crate::refusal::Refusal;
use crate::text;

/// Options that only a fork server acts on.
const FORK_OPTIONS: [&str; 2] = ["preload", "seed"];

/// The fork server to start for this plan's workers, if any.
pub fn choose(plan: &Plan, supervisor: &Supervisor) -> Result<Option<Template>, Refusal> {
    let (choices, workers) = (&plan.job.choices, workers::workers(plan));
    let processes: Vec<_> = workers.iter().map(|worker| &worker.process).collect();
    if let Some(callers) = supervisor.template() {
        return callers.check(&processes).map(|()| None).map_err(|why| {
            Refusal::new("muster.spawn", cannot_fork(&why), "Pass start_method=\"spawn\".")
        });
    }
    let remedy = match choices.job.start_method {
        StartMethod::Spawn => "add --start-method fork".into(),
        StartMethod::Fork => match Template::of(&processes, &text::to_os(&plan.job.request.python))
        {
            Ok(template) => return Ok(Some(template)),
            Err(why) if choices.is_flag("start-method") => {
                let remedy = "Use --start-method spawn.";
                return Err(Refusal::new("--start-method fork", cannot_fork(&why), remedy));
            }
            Err(why) => cannot_fork(&why),
        },
    };
    for option in FORK_OPTIONS.into_iter().filter(|option| choices.is_flag(option)) {
        tracing::warn!("--{option} has no effect on spawned workers; {remedy}.");
    }
    Ok(None)
}

fn cannot_fork(why: &Unforkable) -> String {
    format!("the workers cannot be forked, because {why}")
}

impl Run<'_> {
    pub(super) fn preload(&mut self, template: Template, choices: &Choices) -> Result<(), Stop> {
        let options = workers::supervision(choices, self.planner.node.hostname());
        let outcome = self.supervisor.preload(template, &choices.job.preload, &options);
        let outcome = outcome.map_err(|error| {
            Refusal::new("the fork server", error, "Check that TMPDIR has room.")
        })?;
        outcome
            .map_or(Ok(()), |outcome| self.check_step("the fork server could not start", &outcome))
    }
}
