//! Looks for an input on which the plugin oversteps or traps.

use std::collections::HashMap;

use super::faults::Faults;
use super::{Trial, has_reason};
use crate::conformance::inputs::{self, Input};
use crate::conformance::{Sample, Suite, Verdict};
use crate::plugin::{Kind, Misconduct};
use crate::wildcard;

/// Cases of one platform are much alike, so each input is damaged in only this many of them.
const SAMPLES_AN_INPUT: usize = 2;

pub struct Search<'a> {
    suite: &'a Suite,
    tried: usize,
    oversteps: Faults,
    traps: Faults,
    has_overrun: bool,
}

impl<'a> Search<'a> {
    pub fn new(suite: &'a Suite) -> Self {
        Self {
            suite,
            tried: 0,
            oversteps: Faults::default(),
            traps: Faults::default(),
            has_overrun: false,
        }
    }

    pub fn try_all(&mut self, samples: Vec<Sample>) -> Vec<Trial> {
        samples.into_iter().map_while(|sample| self.try_one(sample)).collect()
    }

    /// Makes sure that a framework under test is the one that plans these.
    pub fn for_subject(&self, mut samples: Vec<Sample>) -> Vec<Sample> {
        if self.suite.kind() == Kind::Framework {
            for sample in &mut samples {
                sample.choices = sample.choices.with_framework(self.suite.subject.name());
            }
        }
        samples
    }

    fn try_one(&mut self, sample: Sample) -> Option<Trial> {
        if self.has_overrun {
            return None;
        }
        let trial = self.suite.try_out(sample);
        self.tried += 1;
        self.has_overrun = trial.has_overrun();
        let judges: [fn(&Trial) -> _; 2] = [overstep, trap];
        for (faults, judge) in [&mut self.oversteps, &mut self.traps].into_iter().zip(judges) {
            if let Some(fault) = judge(&trial) {
                faults.judge(&kind_of(&fault), self.suite, &trial, judge);
            }
        }
        Some(trial)
    }

    /// Damages, one at a time, each thing that the plugin read and each `--set` key that it takes.
    pub fn damage(&mut self, trials: &[&Trial]) {
        // From a sample that it accepts, the damage reaches furthest into the plugin.
        let mut trials = trials.to_vec();
        trials.sort_by_key(|trial| (trial.answer().is_none(), trial.refusal().is_some()));
        let declared = &self.suite.subject.manifest.reads;
        let mut counts = HashMap::<&Input, usize>::new();
        for Trial { sample, inputs, .. } in &trials {
            for input in inputs {
                // Under a framework, the host and the platform read the node too.
                let is_own = match input {
                    Input::Variable(name) => wildcard::matches_any(&declared.variables, name),
                    Input::File(_) => !declared.paths.is_empty(),
                    Input::Metadata(_) => !declared.metadata.is_empty(),
                    Input::Addresses => declared.addresses,
                };
                let count = counts.entry(input).or_default();
                *count += 1;
                if is_own && *count <= SAMPLES_AN_INPUT {
                    self.damage_input(sample, input);
                }
            }
        }
        if let Some(trial) = trials.first() {
            self.damage_settings(&trial.sample);
        }
    }

    fn damage_input(&mut self, sample: &Sample, input: &Input) {
        for version in inputs::damaged(&input.text(&sample.node)) {
            self.try_one(sample.with_input(input, version));
        }
    }

    fn damage_settings(&mut self, sample: &Sample) {
        for key in self.suite.subject.manifest.settings.keys() {
            for value in inputs::NONSENSE {
                let mut sample = sample.variant(&format!("with --set {key}={value:?}"));
                let setting = vec![("set".into(), format!("{key}={value}"))];
                if let Ok(choices) = sample.choices.with_defaults("the test", &setting) {
                    sample.choices = choices;
                    self.try_one(sample);
                }
            }
        }
    }

    /// Whether it stayed within its manifest, and whether it came through without a trap.
    pub fn verdicts(self) -> [Verdict; 2] {
        [self.oversteps, self.traps]
            .map(|it| it.verdict(self.tried, "input", "it was never called"))
    }
}

fn overstep(trial: &Trial) -> Option<String> {
    match &trial.misconduct {
        Some(Misconduct::Denied(denial)) => Some(denial.to_string()),
        _ => None,
    }
}

fn trap(trial: &Trial) -> Option<String> {
    match (&trial.misconduct, trial.refusal()) {
        (Some(Misconduct::Denied(_)), _) => None,
        (Some(misconduct), _) => Some(misconduct.to_string()),
        (None, refusal) => {
            (!has_reason(refusal?)).then(|| "it refuses without a location or a cause".into())
        }
    }
}

/// Faults that differ only in the values that they quote are of one kind.
fn kind_of(fault: &str) -> String {
    let unquoted = fault.split(['`', '"']).step_by(2).flat_map(str::chars);
    unquoted.filter(char::is_ascii_alphabetic).take(120).collect()
}
