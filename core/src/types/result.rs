//! How a round ends, and why.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Absence, Diagnosis, Exit, GpuIncident, Hang, Line, MissingNodes, NodeName, Paragraph,
    PeerFault, STATUS_ABORTED, STATUS_TIMED_OUT, Signal,
};

/// The kind of end that an attempt, or the job, came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every worker exited 0 of its own accord.
    Succeeded,
    /// A worker failed, or could not be started.
    Failed,
    /// muster received this signal.
    Stopped(Signal),
    /// The limit for the whole job ran out.
    TimedOut,
    /// No worker wrote anything for too long.
    Hung,
    /// muster refused or could not go on, or a node was missing or lost.
    Aborted,
}

/// The job's account of a round, the same on every node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoundResult {
    /// The root cause; `None` after a success.
    pub blame: Option<Blame>,
    /// What every node exits with, unless another round follows.
    pub status: u8,
    /// How another round follows, if one does.
    pub restart: Option<Restart>,
    /// Why no round follows, although a restart was left.
    pub restart_blocker: Option<RestartBlocker>,
    /// A node that was lost with its workers, if neither of the other fields names it.
    pub also_lost: Option<Blame>,
    /// Who was awaited, if the round ended because ranks had waited too long.
    pub diagnosis: Option<Box<Diagnosis>>,
    /// The worst that the job's GPUs have reported during a round that did not succeed.
    pub gpu_incidents: Vec<GpuIncident>,
    /// For how long the round had got nowhere when it ended.
    pub stalled_for: Duration,
    /// The node that reports the round in full. `None` in a round of one node.
    pub reporter: Option<NodeName>,
}

/// The terms on which another round follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    /// How long every node waits before it.
    pub delay: Duration,
    /// Which of `--max-restarts` it is, from 1. A change of members does not count.
    pub number: Option<u32>,
}

/// What rules out a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestartBlocker {
    /// The round's status is one that is never retried.
    Status,
    /// Something else has happened since the failure, such as a stop signal.
    Cause(Blame),
}

impl RoundResult {
    /// The last result of a job.
    pub fn last(blame: Option<Blame>, status: u8) -> Self {
        let stalled_for = match &blame {
            Some(Blame { cause: Cause::Hung(hang), .. }) => hang.limit,
            _ => Duration::ZERO,
        };
        Self {
            blame,
            status,
            restart: None,
            restart_blocker: None,
            also_lost: None,
            diagnosis: None,
            gpu_incidents: Vec::new(),
            stalled_for,
            reporter: None,
        }
    }

    /// The end of a job that has no workers to give a status.
    pub fn of(node: Option<NodeName>, cause: Cause) -> Self {
        let status = cause.status();
        Self::last(Some(Blame { node, cause }), status)
    }

    /// Whether the job ends with it.
    pub fn is_last(&self) -> bool {
        self.restart.is_none()
    }

    /// The root cause, without its place.
    pub fn cause(&self) -> Option<&Cause> {
        self.blame.as_ref().map(|blame| &blame.cause)
    }

    /// The kind of end that it is.
    pub fn ending(&self) -> Ending {
        self.cause().map_or(Ending::Succeeded, Cause::ending)
    }

    /// The worker that is to blame, if one is.
    pub fn failed_worker(&self) -> Option<&FailedWorker> {
        if let Some(Cause::Failed(worker)) = self.cause() { Some(worker) } else { None }
    }
}

/// A cause, and where it arose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    /// `None` for the job as a whole, and in a job of one node.
    pub node: Option<NodeName>,
    /// What happened.
    pub cause: Cause,
}

/// Why a round, or the job, did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// A worker failed.
    Failed(Box<FailedWorker>),
    /// muster received this signal.
    Stopped(Signal),
    /// The job's time ran out.
    TimedOut,
    /// The job got nowhere for too long.
    Hung(Hang),
    /// The node is dead, frozen or cut off.
    Lost(PeerFault),
    /// The rendezvous ran out of time.
    Absent(Box<Absence>),
    /// muster refused, or could not go on.
    Aborted(Paragraph),
    /// More nodes have come, and the workers were stopped so that the job can grow.
    Growing {
        /// How many nodes the round has.
        from: u32,
        /// How many the next one can have.
        to: u32,
    },
    /// The job fell below its least size, and not enough nodes came in time.
    TooFewNodes(Box<Shortage>),
}

/// Why a job has given up waiting for nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// What took it below its least size.
    pub loss: Blame,
    /// How long it waited.
    pub waited: Duration,
    /// Who was there in the end.
    pub missing: MissingNodes,
}

impl Cause {
    /// muster cannot go on, for this reason.
    pub fn aborted(reason: impl fmt::Display) -> Self {
        Self::Aborted(Paragraph::new(&reason.to_string()))
    }

    /// The kind of end that it makes.
    pub fn ending(&self) -> Ending {
        match self {
            Self::Failed(_) => Ending::Failed,
            Self::Stopped(signal) => Ending::Stopped(*signal),
            Self::TimedOut => Ending::TimedOut,
            Self::Hung(_) => Ending::Hung,
            Self::Growing { .. } => Ending::Stopped(Signal::TERM),
            Self::Lost(_) | Self::Absent(_) | Self::Aborted(_) | Self::TooFewNodes(_) => {
                Ending::Aborted
            }
        }
    }

    /// The exit status that it makes. After a signal, that of the workers counts, if there are any.
    pub fn status(&self) -> u8 {
        match self {
            Self::Failed(worker) => worker.exit.status().max(1),
            Self::Stopped(signal) => signal.status(),
            Self::TimedOut | Self::Hung(_) => STATUS_TIMED_OUT,
            Self::Growing { .. } => Signal::TERM.status(),
            Self::Lost(_) | Self::Absent(_) | Self::Aborted(_) | Self::TooFewNodes(_) => {
                STATUS_ABORTED
            }
        }
    }

    /// Whether starting the workers again could cure it.
    pub fn allows_restart(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Hung(_))
    }
}

/// The worker that failed first on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedWorker {
    /// Its node's name.
    pub host: Line,
    /// Its name, if it is a service. The ranks are then those of its node's first worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Line>,
    /// Its number in the job.
    pub rank: u32,
    /// Its number on its node.
    pub local_rank: u32,
    /// Its device.
    pub device: Option<Line>,
    /// How it ended.
    pub exit: Exit,
    /// Whether it ran at all. If not, `message` says why.
    pub has_started: bool,
    /// Whether the kernel's out-of-memory killer ended it.
    pub is_out_of_memory: bool,
    /// Its exception, if it printed or recorded one.
    pub message: Option<Line>,
    /// Its traceback, or else its last lines.
    pub lines: Paragraph,
}
