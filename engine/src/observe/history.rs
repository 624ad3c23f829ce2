//! What came of a job.

use std::collections::BTreeSet;
use std::time::SystemTime;

use muster_core::event::Event;
use muster_core::types::{Attempt, Ending, NodeHistory, NodeState, RoundResult};

use crate::output::Series;

/// What came of a job, or of a set-up step.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How it ended, with the status for muster to exit with.
    pub result: RoundResult,
    /// Every attempt that started on this node, in order.
    pub attempts: Vec<Attempt>,
    /// What has become of the job's nodes. It is empty in a job of one.
    pub nodes: Vec<NodeHistory>,
    /// What was collected for each metric.
    pub metrics: Vec<Series>,
    /// The date from which the attempts' times count.
    pub epoch: SystemTime,
    /// Whether it is a set-up step's, and not the job's.
    pub is_step: bool,
}

impl Outcome {
    /// The hosts that were left out, as `sbatch --exclude` takes them.
    pub fn hosts_to_exclude(&self) -> Option<String> {
        let left_out = self.nodes.iter().filter(|node| node.state == NodeState::LeftOut);
        let hosts = BTreeSet::from_iter(left_out.map(|node| node.host.as_str()));
        (!hosts.is_empty()).then(|| Vec::from_iter(hosts).join(","))
    }

    pub(crate) fn of_step(step: Attempt, epoch: SystemTime) -> Self {
        let mut result = step.result.clone();
        if let (Ending::Stopped(signal), 0) = (result.ending(), result.status) {
            // However politely the step left, the job has not run.
            result.status = signal.status();
        }
        Self {
            result,
            attempts: vec![step],
            nodes: Vec::new(),
            metrics: Vec::new(),
            epoch,
            is_step: true,
        }
    }
}

#[derive(Default)]
pub(crate) struct History {
    attempts: Vec<Attempt>,
    nodes: Vec<NodeHistory>,
}

impl History {
    pub(crate) fn record(&mut self, event: Event) {
        match event {
            Event::AttemptEnded(attempt) => self.attempts.push(*attempt),
            Event::Nodes(nodes) => self.nodes = nodes,
            _ => {}
        }
    }

    pub(crate) fn outcome(
        &self,
        result: RoundResult,
        metrics: Vec<Series>,
        epoch: SystemTime,
    ) -> Outcome {
        Outcome {
            result,
            attempts: self.attempts.clone(),
            nodes: self.nodes.clone(),
            metrics,
            epoch,
            is_step: false,
        }
    }
}
