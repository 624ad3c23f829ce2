//! What came of a job.

use std::time::SystemTime;

use muster_core::event::Event;
use muster_core::types::{Attempt, Ending, RoundResult};

use crate::output::Series;

/// What came of a job, or of a set-up step.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How it ended, with the status for muster to exit with.
    pub result: RoundResult,
    /// Every attempt that started on this node, in order.
    pub attempts: Vec<Attempt>,
    /// What was collected for each metric.
    pub metrics: Vec<Series>,
    /// The date from which the attempts' times count.
    pub epoch: SystemTime,
    /// Whether it is a set-up step's, and not the job's.
    pub is_step: bool,
}

impl Outcome {
    pub(crate) fn of_step(step: Attempt, epoch: SystemTime) -> Self {
        let mut result = step.result.clone();
        if let (Ending::Stopped(signal), 0) = (result.ending(), result.status) {
            // However politely the step left, the job has not run.
            result.status = signal.status();
        }
        Self { result, attempts: vec![step], metrics: Vec::new(), epoch, is_step: true }
    }
}

#[derive(Default)]
pub(crate) struct History {
    attempts: Vec<Attempt>,
}

impl History {
    pub(crate) fn record(&mut self, event: Event) {
        if let Event::AttemptEnded(attempt) = event {
            self.attempts.push(*attempt);
        }
    }

    pub(crate) fn outcome(
        &self,
        result: RoundResult,
        metrics: Vec<Series>,
        epoch: SystemTime,
    ) -> Outcome {
        Outcome { result, attempts: self.attempts.clone(), metrics, epoch, is_step: false }
    }
}
