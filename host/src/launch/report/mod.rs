//! `--report`: what is known of a run so far, and the file that it ends up in.

mod file;
mod goodput;
mod json;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use muster_core::types::{Ending, Round};
use muster_engine::observe::Outcome;

use super::node_paths::NodeName;
use crate::planning::Plan;
use crate::present::PlanJson;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use file::ReportFile;
pub use goodput::TimeSpentJson;
pub use json::ReportJson;

pub struct Report {
    /// As the user wrote it. `None` if no report is wanted.
    path: Option<PathBuf>,
    /// `None` until the path has been claimed.
    file: Option<ReportFile>,
    pub node: NodeName,
    /// Whether this node may join a job that is running, of which others have written reports.
    pub may_be_late: bool,
    started: (SystemTime, Instant),
    ending: Ending,
    plan: Option<PlanJson>,
    /// The framework's count of ranks in each round that this node has planned, by its number.
    world_sizes: BTreeMap<u32, u32>,
    outcome: Option<Outcome>,
}

impl Report {
    pub fn new(path: Option<PathBuf>, node: NodeName) -> Self {
        let started = (SystemTime::now(), Instant::now());
        Self {
            path,
            file: None,
            node,
            may_be_late: false,
            started,
            ending: Ending::Aborted,
            plan: None,
            world_sizes: BTreeMap::new(),
            outcome: None,
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.path.is_some()
    }

    /// The report to write from another thread, should this run be stuck. It has no plan or outcome.
    pub fn fallback(&self) -> Self {
        Self {
            started: self.started,
            may_be_late: self.may_be_late,
            ..Self::new(self.path.clone(), self.node.clone())
        }
    }

    pub fn set_path(&mut self, path: Option<PathBuf>) {
        if path != self.path {
            (self.path, self.file) = (path, None);
        }
    }

    /// Claims the file, as soon as enough is known of this node to name it.
    pub fn claim(&mut self) -> Result<(), Refusal> {
        let is_due =
            self.file.is_none() && self.path.as_ref().is_some_and(|it| self.node.can_expand(it));
        if is_due {
            self.file = self.take_file().inspect_err(|_| self.path = None)?;
        }
        Ok(())
    }

    fn take_file(&mut self) -> Result<Option<ReportFile>, Refusal> {
        let Some(path) = self.path.as_ref().map(|path| self.node.expand(path)) else {
            return Ok(None);
        };
        let claim = || ReportFile::claim(&path, &self.node.label(), self.may_be_late);
        self.file.take().map_or_else(claim, Ok).map(Some).map_err(|error| refusal(&path, &error))
    }

    pub fn note_plan(&mut self, plan: &Plan, secrets: &Secrets) {
        self.plan = self.is_wanted().then(|| PlanJson::new(plan, secrets));
    }

    /// The first round's plan replaces the one from before the set-up, which it may differ from.
    pub fn note_round(&mut self, round: Round, plan: &Plan, secrets: &Secrets) {
        if self.world_sizes.is_empty() {
            self.note_plan(plan, secrets);
        }
        self.world_sizes.insert(round.0, plan.world_size);
        if let Some(file) = self.file.as_mut().filter(|_| round == Round(0)) {
            file.remove_earlier();
        }
    }

    pub fn note_ending(&mut self, ending: Ending) {
        self.ending = ending;
    }

    pub fn note_refusal(&mut self) {
        self.ending = Ending::Aborted;
    }

    pub fn note_outcome(&mut self, outcome: Outcome) {
        self.ending = outcome.result.ending();
        self.outcome = Some(outcome);
    }

    pub fn write(
        mut self,
        status: u8,
        cause: Option<String>,
        secrets: &Secrets,
    ) -> Result<(), Refusal> {
        let (Some(file), Some(path)) = (self.take_file()?, &self.path) else { return Ok(()) };
        let path = self.node.expand(path);
        let json = ReportJson::new(self, status, cause, secrets);
        let text = serde_json::to_string_pretty(&json).map_err(io::Error::from);
        text.and_then(|text| file.write(&(text + "\n"))).map_err(|error| refusal(&path, &error))
    }
}

fn refusal(path: &Path, error: &io::Error) -> Refusal {
    let cause = format!("{} cannot be written: {error}", path.display());
    Refusal::new("--report", cause, "Name a file in a directory that this user may write.")
}
