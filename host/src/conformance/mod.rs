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
        Ok(Self { catalog: Catalog::built_in()?.with(subject.clone())?, subject })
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

    pub fn passes(&self, path: &Path, case: &Case) -> Result<bool, Refusal> {
        let sample = case.sample(path)?;
        Ok(case.expect.differences(&sample.plan(&self.catalog), &sample.node).is_empty())
    }

    /// Replaces a case's expectations with what happens now.
    pub fn record(&self, path: &Path, case: &mut Case) -> Result<(), Refusal> {
        self.subject.journal.take_misconduct();
        let outcome = case.sample(path)?.plan(&self.catalog);
        if let (Err(refusal), Some(_)) = (&outcome, self.subject.journal.take_misconduct()) {
            return Err(refusal.clone());
        }
        case.expect = Expectation::of(&outcome);
        Ok(())
    }

    fn kind(&self) -> Kind {
        self.subject.manifest.kind
    }
}
