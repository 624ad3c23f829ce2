//! What came of one start of a node's workers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Exit, Overview, Round, RoundResult};

/// One start of this node's workers, until all their processes were gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The round that it belongs to.
    pub round: Round,
    /// When it began, on the agent's clock.
    pub began: Duration,
    /// How long it lasted.
    pub duration: Duration,
    /// How long it ran before it began to end.
    pub ran_for: Duration,
    /// How long after its beginning the job showed its first sign of training, if it did.
    pub first_step: Option<Duration>,
    /// Every node's workers. Only the node that reports the round in full has it.
    pub overview: Option<Box<Overview>>,
    /// How the round ended for the whole job.
    pub result: RoundResult,
    /// This node's workers, up to the first that could not be started.
    pub workers: Vec<WorkerOutcome>,
}

/// What came of one worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerOutcome {
    /// Its number in the job.
    pub rank: u32,
    /// Its number on this node.
    pub local_rank: u32,
    /// Its device.
    pub device: Option<String>,
    /// How it ended.
    pub end: WorkerExit,
    /// After a hang, the innermost frames of its main thread, if it printed them.
    pub stack: Vec<String>,
}

/// How one worker ended, and whether that was its own doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerExit {
    /// `None` if it outlasted SIGKILL.
    pub exit: Option<Exit>,
    /// Whether a stop, and not the worker itself, is why it ended.
    pub stopped: bool,
}

impl WorkerExit {
    /// Whether it ended badly of its own accord.
    pub fn failed(&self) -> bool {
        !self.stopped && self.exit.is_some_and(|exit| exit.status() != 0)
    }
}
