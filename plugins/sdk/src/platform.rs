//! The platform's side of the contract.

use std::ops::RangeInclusive;

use crate::{Absence, Answer, Detection, Effects, Refusal, Request, Surroundings, Topology};

/// Recognises one kind of place that jobs run in.
pub trait Platform {
    /// Describes the job that this node belongs to.
    ///
    /// A platform that is plainly present but malformed must refuse. Calling it absent would turn
    /// one distributed job into many lone ones.
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal>;
}

impl Detection {
    /// This is not the platform, for this reason.
    pub fn absent(reason: impl Into<String>) -> Self {
        Self::Absent(Absence { reason: reason.into(), warnings: Vec::new(), extra: Vec::new() })
    }

    /// The answer, if the platform gave one.
    pub fn into_answer(self) -> Option<Answer> {
        match self {
            Self::Found(answer) => Some(answer),
            Self::Absent(_) | Self::Prepare(_) => None,
        }
    }
}

impl Answer {
    /// A topology and nothing more.
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            effects: Effects::default(),
            options: Vec::new(),
            command: None,
            arguments: Vec::new(),
            working_directory: None,
            extra: Vec::new(),
        }
    }

    /// Gives the option with this long flag a default.
    pub fn suggest(&mut self, option: &str, value: impl ToString) {
        self.options.push((option.into(), value.to_string()));
    }

    /// Lets the job train on any number of nodes in this range, unless the user gives `--nnodes`.
    /// The manifest must list `nnodes` under `sets.options`.
    pub fn suggest_node_range(&mut self, nodes: RangeInclusive<u32>) {
        self.suggest("nnodes", format_args!("{}:{}", nodes.start(), nodes.end()));
    }
}

impl From<Answer> for Detection {
    fn from(answer: Answer) -> Self {
        Self::Found(answer)
    }
}
