//! `muster capture`.

use std::fs;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::{pretty_json, print};
use crate::configuration::Scope;
use crate::options::{Choices, CommandWords};
use crate::planning::{self, Assignment, Finding, Planner, RunContext};
use crate::plugin::{Kind, Misconduct, Plugin};
use crate::refusal::Refusal;
use crate::surroundings::{Live, Recorder, Surroundings};
use crate::text;

#[derive(clap::Args)]
pub struct CaptureArgs {
    /// Write the snapshot to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,

    /// Also record the variables that match, such as 'NCCL_*'; repeatable
    #[arg(long, value_name = "PATTERN")]
    include_env: Vec<String>,

    /// Also record this file, or the files in this directory; repeatable
    #[arg(long, value_name = "PATH")]
    include_path: Vec<String>,

    #[command(flatten)]
    words: CommandWords,
    #[command(flatten)]
    choices: Choices,
}

impl CaptureArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let choices = self.choices.configured(Scope::Machine)?;
        let recorder = Rc::new(Recorder::new(Live::new(choices.devices.assumed())));
        let planner = super::planner(recorder.clone(), choices, &self.words)?;
        planner.check_names()?;

        let declared = planner.catalog.all().flat_map(Plugin::variable_patterns);
        for pattern in declared.chain(&self.include_env).map(String::as_str).chain(["CUDA_*"]) {
            recorder.variables(pattern);
        }
        for path in &self.include_path {
            include_path(&*recorder, path)?;
        }
        // The recorder keeps a failure as it keeps an answer.
        _ = recorder.devices();
        let mut needed = Vec::new();
        if let Err(refusal) = rehearse(&planner, &mut needed) {
            tracing::warn!("the snapshot holds a node that muster refuses: {refusal}");
        }
        let mut snapshot = recorder.snapshot();
        for plugin in planner.catalog.all() {
            if let Some(Misconduct::Denied(denial)) = plugin.journal.take_misconduct() {
                snapshot.errors.insert(plugin.to_string(), denial.to_string());
            }
        }
        snapshot.mask_secrets(planner.secrets(), &needed);
        let json = pretty_json(&snapshot)?;

        let Some(path) = self.output.as_ref().filter(|path| *path != "-") else {
            return print(&json);
        };
        fs::write(text::to_path(path), json).with_context(|| format!("cannot write {path}"))?;
        tracing::info!(
            "saved {path}. Secrets are masked by their names, so read it before you share it."
        );
        Ok(ExitCode::SUCCESS)
    }
}

/// Plans under every framework, so that the snapshot can be replayed under any of them. Returns
/// what `plan` would, and adds the job's hosts and ports to `needed`.
fn rehearse(planner: &Planner, needed: &mut Vec<String>) -> Result<(), Refusal> {
    let (platform, Finding::Answer(answer)) = planner.search().outcome? else { return Ok(()) };
    needed.extend(planning::addresses(&answer.topology));
    let plan = |framework: Option<&Plugin>| {
        let mut answer = (*answer).clone();
        answer
            .options
            .extend(framework.map(|framework| ("framework".into(), framework.name().into())));
        let job = planner.job(platform, answer)?;
        job.plan(
            &Assignment::assume_alike(&job, Assignment::example_ports())?,
            &RunContext::example(),
            0,
        )
        .map(drop)
    };
    for framework in planner.catalog.of_kind(Kind::Framework) {
        _ = plan(Some(framework));
    }
    plan(None)
}

fn include_path(node: &dyn Surroundings, given: &str) -> Result<(), Refusal> {
    let refuse = |cause: String| {
        Refusal::new(format!("--include-path {given}"), cause, "Name a text file or a directory.")
    };
    let path = text::from_os(
        std::path::absolute(text::to_path(given)).map_err(|error| refuse(error.to_string()))?,
    );
    let Some(names) = node.list_directory(&path).map_err(refuse)? else {
        return node
            .read_file(&path)
            .map_err(refuse)?
            .map(drop)
            .ok_or_else(|| refuse("it does not exist".into()));
    };
    for name in names.iter().filter(|name| !name.ends_with('/')) {
        if let Err(cause) = node.read_file(&format!("{path}/{name}")) {
            tracing::warn!("{given}/{name} is left out: {cause}");
        }
    }
    Ok(())
}
