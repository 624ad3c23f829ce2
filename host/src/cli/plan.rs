//! `muster plan`.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;

use super::{pretty_json, print};
use crate::configuration::Scope;
use crate::contract::Effects;
use crate::options::{Choices, CommandWords};
use crate::planning::{Assignment, Finding, Plan, Planner, RunContext, Search, Verdict};
use crate::plugin::Plugin;
use crate::present::{self, PlanJson};
use crate::secrets::Secrets;
use crate::surroundings::{Live, Snapshot, Surroundings};
use crate::{log, text};

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    format: Format,

    /// Plan for the node that `muster capture` saved in this file, not for this one
    #[arg(long, value_name = "FILE")]
    snapshot: Option<String>,

    #[command(flatten)]
    words: CommandWords,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Clone, Copy, clap::Args)]
struct Format {
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,

    /// Say why each platform was chosen or passed over, which Python runs, and who set each variable
    #[arg(long)]
    explain: bool,
}

impl PlanArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let scope = if self.snapshot.is_some() { Scope::Replay } else { Scope::Machine };
        let choices = self.choices.configured(scope)?;
        let assumed = choices.devices.assumed();
        let node: Rc<dyn Surroundings> = match &self.snapshot {
            Some(path) => Rc::new(Snapshot::load(&text::to_path(path))?.with_devices(assumed)),
            None => Rc::new(Live::new(assumed)),
        };
        let planner = super::planner(node, choices, &self.words)?;
        print(&self.format.show(&planner)?)
    }
}

impl Format {
    fn show(self, planner: &Planner) -> Result<String> {
        let Search { mut verdicts, warnings, outcome } = planner.search();
        verdicts.iter_mut().for_each(|verdict| verdict.reason = log::mask(&verdict.reason));
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if self.explain && !self.json && !verdicts.is_empty() {
            // The explanation is printed at once, because it is wanted most when a refusal follows.
            let mut out = String::new();
            present::explain_platforms(&mut out, &verdicts)?;
            print(&out)?;
        }
        match outcome? {
            (platform, Finding::Prepare(effects)) => self.show_preparation(
                platform,
                &effects,
                &verdicts,
                &planner.secrets_with(&effects),
            ),
            (platform, Finding::Answer(answer)) => {
                let job = planner.job(platform, *answer)?;
                let assignment = Assignment::assume_alike(&job, Assignment::example_ports())?;
                self.show_plan(&job.plan(&assignment, &RunContext::example(), 0)?, &verdicts)
            }
        }
    }

    fn show_preparation(
        self,
        platform: &Plugin,
        effects: &Effects,
        verdicts: &[Verdict],
        secrets: &Secrets,
    ) -> Result<String> {
        warn([effects], secrets);
        if self.json {
            return self.finish_json(PlanJson::preparation(platform, effects, secrets), verdicts);
        }
        let mut out = String::new();
        present::preparation(&mut out, platform, effects, secrets)?;
        Ok(out)
    }

    fn show_plan(self, plan: &Plan, verdicts: &[Verdict]) -> Result<String> {
        let secrets = plan.secrets();
        warn(plan.all_effects(), &secrets);
        if self.json {
            let mut json = PlanJson::new(plan, &secrets);
            if self.explain {
                json.explain_interpreter(plan.job);
                json.explain_variables(plan, &secrets);
            }
            return self.finish_json(json, verdicts);
        }
        let mut out = String::new();
        present::overview(&mut out, plan, &secrets)?;
        let variables =
            if self.explain { present::explain_variables } else { present::list_variables };
        variables(&mut out, plan, &secrets)?;
        Ok(out)
    }

    fn finish_json(self, mut json: PlanJson, verdicts: &[Verdict]) -> Result<String> {
        if self.explain {
            json.explain_platforms(verdicts);
        }
        pretty_json(&json)
    }
}

/// Logs a plan's warnings, after masking the secrets that only that plan knows.
fn warn<'a>(effects: impl IntoIterator<Item = &'a Effects>, secrets: &Secrets) {
    log::add_secrets(secrets.clone());
    let warnings = effects.into_iter().flat_map(|effects| &effects.warnings);
    warnings.for_each(|warning| tracing::warn!("{warning}"));
}
