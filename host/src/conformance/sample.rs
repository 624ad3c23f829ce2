//! One input to the planner, and what comes of it.

use std::rc::Rc;

use clap::{Args, FromArgMatches};
use serde_json::Value;

use super::inputs::Input;
use crate::contract::{Answer, Command, Detection, Request};
use crate::options::{Choices, CommandWords};
use crate::planning::{Assignment, Finding, Interpreter, Planner, RunContext};
use crate::plugin::{Catalog, Plugin};
use crate::present::PlanJson;
use crate::refusal::Refusal;
use crate::surroundings::{Snapshot, Surroundings};
use crate::text;

/// What `muster plan --json` would print, or why it would refuse.
pub type Outcome = Result<Value, Refusal>;

#[derive(Clone)]
pub struct Sample {
    /// For messages.
    pub label: String,
    /// Shared by the samples that are members of one job.
    pub job: Option<String>,
    pub node: Snapshot,
    pub choices: Choices,
    pub command: Option<Command>,
    /// Stands in for the search for a platform.
    pub answer: Option<(Plugin, Answer)>,
    pub round: u32,
}

impl Sample {
    pub fn new(label: String, node: Snapshot, args: &[String]) -> Result<Self, Refusal> {
        let parser = clap::Command::new("muster").no_binary_name(true).args_override_self(true);
        let parser = Choices::augment_args(CommandWords::augment_args(parser));
        let parsed = parser.try_get_matches_from(args).and_then(|matches| {
            Ok((Choices::from_arg_matches(&matches)?, CommandWords::from_arg_matches(&matches)?))
        });
        let (choices, words) = parsed.map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Refusal::new(&label, cause, "Give it the options that `muster plan` takes.")
        })?;
        let node = node.with_devices(choices.devices.assumed());
        Ok(Self {
            label,
            job: None,
            node,
            choices,
            command: words.command(),
            answer: None,
            round: 0,
        })
    }

    /// A copy under a label that says how it will differ.
    pub fn variant(&self, difference: &str) -> Self {
        Self { label: format!("{}, {difference}", self.label), ..self.clone() }
    }

    /// A copy in which the input has this text, or is missing.
    pub fn with_input(&self, input: &Input, text: Option<String>) -> Self {
        let mut sample = self.variant(&match &text {
            Some(new) => format!("with {input} changed to {:?}", text::shorten(new, 200)),
            None => format!("without {input}"),
        });
        input.replace(&mut sample.node, text);
        sample
    }

    /// A copy on another host, whose addresses are not known.
    pub fn on_host(&self, hostname: &str) -> Self {
        let mut sample = self.variant(&format!("on the host {hostname}"));
        (sample.node.hostname, sample.node.addresses) = (hostname.into(), Vec::new());
        sample
    }

    pub fn plan(&self, catalog: &Catalog) -> Outcome {
        self.plan_on(Rc::new(self.node.clone()), catalog)
    }

    pub fn planner(&self, node: Rc<dyn Surroundings>, catalog: &Catalog) -> Planner {
        Planner {
            catalog: catalog.clone(),
            node,
            choices: self.choices.clone(),
            command: self.command.clone(),
            needs_command: false,
        }
    }

    pub fn plan_on(&self, node: Rc<dyn Surroundings>, catalog: &Catalog) -> Outcome {
        let planner = self.planner(node, catalog);
        let (platform, finding) = match &self.answer {
            Some((platform, answer)) => (platform, Finding::Answer(answer.clone().into())),
            None => planner.search().outcome?,
        };
        let json = match finding {
            Finding::Prepare(effects) => {
                PlanJson::preparation(platform, &effects, &planner.secrets_with(&effects))
            }
            Finding::Answer(answer) => {
                let job = planner.job(platform, *answer)?;
                let assignment = Assignment::assume_alike(&job, Assignment::example_ports())?;
                let plan = job.plan(&assignment, &RunContext::example(), self.round)?;
                PlanJson::new(&plan, &plan.secrets())
            }
        };
        serde_json::to_value(json).map_err(|error| Refusal::new("the plan", error, ""))
    }

    /// Asks one platform, whether or not its triggers hold.
    pub fn detect_on(
        &self,
        node: Rc<dyn Surroundings>,
        platform: &Plugin,
    ) -> Result<Detection, Refusal> {
        let request = Request {
            command: self.command.clone(),
            needs_command: false,
            python: Interpreter::choose(&self.choices, &*node).program,
            options: self.choices.for_plugins(),
            settings: self.choices.plugins.set.clone(),
        };
        platform.detect(&node, &request)
    }
}
