//! The conformance suite: cases that say what a plan must be, and laws that every plugin owes.
//! The built-in plugins pass through this same code.

mod case;
mod expectation;
mod inputs;
mod laws;
mod made_up;
mod report;
mod sample;

use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use case::{Case, find_cases};
pub use report::Report;

use crate::plugin::{Catalog, Kind, Plugin};
use crate::refusal::Refusal;
use expectation::Expectation;
use report::{Check, Verdict};
use sample::Sample;

/// One plugin under test, among the built-in ones.
pub struct Suite {
    subject: Plugin,
    catalog: Catalog,
}

impl Suite {
    /// Cases and laws see only snapshots, so the plugin can safely be granted all that it asks.
    pub fn new(plugin: Plugin) -> Result<Self, Refusal> {
        let subject = plugin.fully_granted();
        subject.compile()?;
        let catalog = Catalog::built_in()?.with(subject.clone())?;
        // The catalog's copy knows the framework that it extends.
        let subject = catalog.find(subject.manifest.kind, subject.name())?.clone();
        Ok(Self { subject, catalog })
    }

    pub fn run(&self, cases: &[(PathBuf, Case)]) -> Result<Report, Refusal> {
        let (mut checks, mut samples) = (Vec::new(), Vec::new());
        for (path, case) in cases {
            let sample = case.sample(path)?;
            let calls = self.subject.journal.calls();
            let differences = case.expect.differences(&sample.plan(&self.catalog), &sample.node);
            let was_asked = self.subject.journal.calls() > calls;
            let verdict = match (differences.is_empty(), was_asked) {
                (true, true) => Verdict::Passed(String::new()),
                (true, false) => Verdict::Passed(format!("{} was not asked", self.subject)),
                (false, _) => Verdict::Failed(differences),
            };
            checks.push(Check { name: sample.label.clone(), verdict });
            // A framework is tried only where it was chosen; a platform also where it was not.
            samples.extend((was_asked || self.kind() == Kind::Platform).then_some(sample));
        }
        let laws = laws::check(self, samples)?;
        Ok(Report::new(&self.subject, checks, laws))
    }

    /// Whether the case fails, and is this plugin's to mend.
    pub fn is_outdated(&self, path: &Path, case: &Case) -> Result<bool, Refusal> {
        let (sample, kind) = (case.sample(path)?, self.kind());
        let outcome = sample.plan(&self.catalog);
        let is_own = match case.expect.chosen(kind) {
            Some(name) => name == self.subject.name(),
            None => self.why_not_chosen(&sample).is_none(),
        };
        Ok(is_own && !case.expect.differences(&outcome, &sample.node).is_empty())
    }

    /// Replaces a case's expectations with what happens now.
    pub fn record(&self, path: &Path, case: &mut Case) -> Result<(), Refusal> {
        let (sample, subject) = (case.sample(path)?, &self.subject);
        let refuse = |cause, remedy| Err(Refusal::new(path.display().to_string(), cause, remedy));
        if let Some(denial) = case.snapshot.errors.get(&subject.to_string()) {
            let cause =
                format!("it lacks what {subject} needs, because during the capture {denial}");
            return refuse(
                cause,
                "Capture the node again, with the --grant that `muster plugin inspect` prints."
                    .to_owned(),
            );
        }
        subject.journal.take_misconduct();
        let outcome = sample.plan(&self.catalog);
        if let (Err(refusal), Some(_)) = (&outcome, subject.journal.take_misconduct()) {
            return Err(refusal.clone());
        }
        if let Some(reason) = self.why_not_chosen(&sample) {
            let remedy = match self.kind() {
                Kind::Platform => {
                    "Capture a node of its platform, with the plugin in --plugin.".into()
                }
                Kind::Framework => format!("Put --framework {} after the --.", subject.name()),
            };
            return refuse(format!("{subject} is not chosen there: {reason}"), remedy);
        }
        case.expect = Expectation::of(&outcome);
        Ok(())
    }

    fn why_not_chosen(&self, sample: &Sample) -> Option<String> {
        let (planner, name) =
            (sample.planner(Rc::new(sample.node.clone()), &self.catalog), self.subject.name());
        match self.kind() {
            Kind::Platform => {
                match planner.search().verdicts.into_iter().find(|it| it.platform == name) {
                    Some(verdict) => (!verdict.chosen).then_some(verdict.reason),
                    None => Some("muster refuses the options first".into()),
                }
            }
            Kind::Framework => {
                let calls = self.subject.journal.calls();
                let is_other =
                    sample.plan(&self.catalog).is_ok_and(|plan| plan["framework"] != name);
                (is_other || self.subject.journal.calls() == calls)
                    .then(|| "it is never asked".into())
            }
        }
    }

    fn kind(&self) -> Kind {
        self.subject.manifest.kind
    }
}
