//! What came of a job.

use std::time::{Duration, SystemTime};

use super::job::Purpose;
use super::{Ending, Fate};
use crate::output::Series;

/// What came of a job, or of a set-up step.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Why it ended.
    pub ending: Ending,
    /// The status for muster to exit with.
    pub status: u8,
    /// Every attempt that started, in order.
    pub attempts: Vec<Attempt>,
    /// What was collected for each metric.
    pub metrics: Vec<Series>,
    /// Why muster could not go on, or what else than a worker ended a job of several members.
    pub error: Option<String>,
    pub(super) purpose: Purpose,
}

impl Outcome {
    /// The failure that ended the job, if one did.
    pub fn failure(&self) -> Option<&Failure> {
        self.attempts.last()?.failure.as_ref().filter(|_| self.ending == Ending::Failed)
    }
}

/// One start of the workers, until all their processes were gone. After a roll call, its ending,
/// status and failure are the whole job's.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Its number, from 0.
    pub number: u32,
    /// When it started.
    pub started: SystemTime,
    /// How long it lasted.
    pub duration: Duration,
    /// Why it ended.
    pub ending: Ending,
    /// The status that muster would exit with, were this the last attempt.
    pub status: u8,
    /// Its first failure, after [`Ending::Failed`].
    pub failure: Option<Failure>,
    /// What else ended it in a job of several members, and where.
    pub error: Option<String>,
    /// This member's workers, up to the first that could not be started.
    pub workers: Vec<WorkerOutcome>,
}

/// What came of one worker.
#[derive(Clone, Debug)]
pub struct WorkerOutcome {
    /// Its number in the job.
    pub rank: u32,
    /// Its number on this node.
    pub local_rank: u32,
    /// Its device.
    pub device: Option<String>,
    /// How it ended.
    pub fate: Fate,
    /// After [`Ending::Hung`], the innermost frames of its main thread, if it printed them.
    pub stack: Vec<String>,
}

/// The failure that the others of its attempt followed from.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The name of its node.
    pub host: String,
    /// Who failed, and with what status.
    pub worker: WorkerOutcome,
    /// Whether it ran at all. If not, `message` says why.
    pub has_started: bool,
    /// Whether the kernel's out-of-memory killer ended it.
    pub is_out_of_memory: bool,
    /// Its exception, if it printed or recorded one.
    pub message: Option<String>,
    /// Its traceback, or else its last lines.
    pub lines: Vec<String>,
}
