//! The ways in which one law is broken, each with the smallest input that shows it.

use std::collections::BTreeMap;

use super::Trial;
use crate::conformance::inputs::Input;
use crate::conformance::{Suite, Verdict};
use crate::text;

/// The most inputs that shrinking tries to leave out, since each try is a call of the plugin.
const MOST_INPUTS_TO_SHRINK: usize = 64;

/// One example of each kind of fault, so that no fault hides another and none is reported twice.
#[derive(Default)]
pub struct Faults(BTreeMap<String, Vec<String>>);

impl Faults {
    pub fn add(&mut self, kind: &str, trial: &Trial, fault: impl ToString) {
        self.add_lines(kind, || {
            let given = format!("given {}", trial.sample.label);
            [given, fault.to_string()].into_iter().chain(inputs_read(trial)).collect()
        });
    }

    /// For a fault that lies between two members.
    pub fn add_pair(&mut self, kind: &str, [first, second]: [&Trial; 2], fault: impl ToString) {
        let [first, second] = [first, second].map(|trial| &trial.sample.label);
        self.add_lines(kind, || {
            vec![format!("given {first}"), format!("and {second}"), fault.to_string()]
        });
    }

    /// Adds the fault that `judge` finds, if any, after leaving out each input that it does not need.
    pub fn judge(
        &mut self,
        kind: &str,
        suite: &Suite,
        trial: &Trial,
        judge: impl Fn(&Trial) -> Option<String>,
    ) {
        let Some(fault) = judge(trial).filter(|_| !self.0.contains_key(kind)) else { return };
        let mut smallest = None::<Trial>;
        for input in
            trial.inputs.iter().take(MOST_INPUTS_TO_SHRINK).filter(|_| !trial.has_overrun())
        {
            let mut sample = smallest.as_ref().unwrap_or(trial).sample.clone();
            input.replace(&mut sample.node, None);
            let smaller = suite.try_out(sample);
            if smaller.has_overrun() {
                break;
            }
            smallest = Some(smaller).filter(|it| judge(it).as_ref() == Some(&fault)).or(smallest);
        }
        self.add(kind, smallest.as_ref().unwrap_or(trial), fault);
    }

    /// A failure if there is any fault, and otherwise as [`Verdict::after`].
    pub fn verdict(self, judged: usize, noun: &str, why_none: &str) -> Verdict {
        match self.0.is_empty() {
            true => Verdict::after(judged, noun, why_none),
            false => Verdict::Failed(self.0.into_values().flatten().collect()),
        }
    }

    fn add_lines(&mut self, kind: &str, lines: impl FnOnce() -> Vec<String>) {
        self.0.entry(kind.into()).or_insert_with(lines);
    }
}

/// A line with all that the plugin read, unless that is nothing.
fn inputs_read(Trial { sample, inputs, .. }: &Trial) -> Option<String> {
    let show =
        |input: &Input| format!(" {input}={:?}", text::shorten(&input.text(&sample.node), 80));
    let shown: String = inputs.iter().map(show).collect();
    (!shown.is_empty())
        .then(|| format!("this takes only the host {} with{shown}", sample.node.hostname))
}
