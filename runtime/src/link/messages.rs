//! What members report, and what the hub orders.
//!
//! An attempt begins when every member is [`Report::Ready`] and the hub says [`Order::Go`]. It
//! ends when every member is [`Report::Done`] and the hub gives its [`Verdict`].

use std::ops::Range;
use std::time::Duration;

use muster_core::types::{self as internal, Absence, PeerFault, RestartBlocker, RoundResult};
use serde::{Deserialize, Serialize};

use super::{Culprit, Line, Paragraph, Seat};
use crate::policy::Ending;
use crate::process::Signal;

/// Something that the link has to tell its member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// The roll call is taking a while, and this says who is missing.
    Waiting(String),
    /// Something that the operator should know, and that changes nothing.
    Warning(String),
    /// The roll call is over, and the coordinator's port is free.
    Seated(Seat),
    /// A decision for the whole job. Before [`News::Seated`], only a final verdict.
    Order(Order),
    /// Bytes from member 0, or at member 0 from any other. Those posted during an attempt come
    /// after its [`Order::Go`] and before the next.
    Parcel {
        /// The ranks of the sender's workers.
        from: Range<u32>,
        /// At most [`PARCEL_BYTES`](super::PARCEL_BYTES), which the link does not look at.
        bytes: Vec<u8>,
    },
}

/// From a member to the hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Report {
    /// This member can start the next attempt.
    Ready,
    /// Whether its workers have written nothing for as long as the hang timeout.
    Quiet(bool),
    /// One of its workers failed. Which failed first is known only when all are gone.
    Failing,
    /// A reason to end the attempt. One outside an attempt ends the job at once.
    Trouble {
        /// What happened.
        cause: Cause,
        /// How long ago it began. Clocks differ between nodes; ages do not.
        age: Duration,
    },
    /// It has no process left.
    Done {
        /// What it would exit with, were it alone.
        status: u8,
    },
}

/// From the hub to every member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Start the next attempt.
    Go,
    /// Stop the workers, for this reason, or else because one failed somewhere.
    Halt(Option<Blame>),
    /// The attempt is over, or the job cannot begin one.
    Verdict(Verdict),
}

/// The job's account of an attempt, the same on every member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// The root cause; `None` after a success.
    pub blame: Option<Blame>,
    /// What every member exits with, unless another attempt follows.
    pub status: u8,
    /// Whether another attempt follows.
    pub restarts: bool,
    /// The later trouble that ruled out a restart, if one did.
    pub obstacle: Option<Blame>,
}

impl Verdict {
    /// The kind of ending that it makes.
    pub fn ending(&self) -> Ending {
        self.blame.as_ref().map_or(Ending::Succeeded, |blame| blame.cause.ending())
    }

    pub(super) fn from_result(result: RoundResult) -> Self {
        Self {
            restarts: !result.is_last(),
            blame: result.blame.map(Blame::from_internal),
            status: result.status,
            obstacle: match result.restart_blocker {
                Some(RestartBlocker::Cause(blame)) => Some(Blame::from_internal(blame)),
                Some(RestartBlocker::Status) | None => None,
            },
        }
    }
}

/// A cause, and where it arose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    /// The member, such as `node 2 (algo-3)`; `None` for the job as a whole.
    pub member: Option<Line>,
    /// What happened.
    pub cause: Cause,
}

impl Blame {
    pub(super) fn from_internal(internal::Blame { node, cause }: internal::Blame) -> Self {
        Self {
            member: node.map(|node| node.to_string().into()),
            cause: Cause::from_internal(cause),
        }
    }
}

/// Why an attempt, or the job, did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// A worker failed.
    Failed(Box<Culprit>),
    /// muster received this signal.
    Stopped(Signal),
    /// The job's time ran out.
    TimedOut,
    /// No worker on any node wrote anything for too long.
    Hung,
    /// The member is dead, frozen or cut off. The text says how that showed.
    Lost(Line),
    /// The roll call ran out of time. The text says who is missing.
    Absent(Line),
    /// muster refused, or could not go on.
    Aborted(Paragraph),
}

impl Cause {
    /// The kind of ending that it makes.
    pub fn ending(&self) -> Ending {
        self.clone().into_internal().ending()
    }

    /// The exit status that it makes. After a signal, that of the workers counts, if there are any.
    pub fn status(&self) -> u8 {
        self.clone().into_internal().status()
    }

    pub(super) fn into_internal(self) -> internal::Cause {
        match self {
            Self::Failed(culprit) => internal::Cause::Failed(culprit.into_internal().into()),
            Self::Stopped(signal) => internal::Cause::Stopped(signal),
            Self::TimedOut => internal::Cause::TimedOut,
            Self::Hung => internal::Cause::Hung(internal::Hang::default()),
            Self::Lost(how) => internal::Cause::Lost(PeerFault::Other(how)),
            Self::Absent(who) => internal::Cause::Absent(Absence::Other(who).into()),
            Self::Aborted(why) => internal::Cause::Aborted(why),
        }
    }

    fn from_internal(cause: internal::Cause) -> Self {
        match cause {
            internal::Cause::Failed(worker) => Self::Failed(Culprit::from_internal(*worker).into()),
            internal::Cause::Stopped(signal) => Self::Stopped(signal),
            internal::Cause::TimedOut => Self::TimedOut,
            internal::Cause::Hung(_) => Self::Hung,
            internal::Cause::Lost(fault) => Self::Lost(fault.to_string().into()),
            internal::Cause::Absent(absence) => Self::Absent(absence.to_string().into()),
            internal::Cause::Aborted(why) => Self::Aborted(why),
            // Only elastic jobs end so, and this API cannot start one.
            cause @ (internal::Cause::Growing { .. } | internal::Cause::TooFewNodes(_)) => {
                let blame = internal::Blame { node: None, cause };
                Self::Aborted(Paragraph::new(&muster_engine::observe::describe_blame(&blame)))
            }
        }
    }
}
