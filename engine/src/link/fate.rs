//! What members report, and what the hub orders.
//!
//! An attempt begins when every member is [`Report::Ready`] and the hub says [`Order::Go`]. It
//! ends when every member is [`Report::Done`] and the hub gives its [`Verdict`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Line, Paragraph};
use crate::policy::{Ending, Event, Ruling};
use crate::process::{Exit, Signal};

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

impl Order {
    /// What it means to a member's state machine.
    pub(crate) fn event(&self) -> Event {
        match self {
            Self::Go => Event::Go,
            Self::Halt(None) => Event::Halted(Ending::Failed),
            Self::Halt(Some(blame)) => Event::Halted(blame.cause.ending()),
            &Self::Verdict(ref verdict @ Verdict { status, restarts, .. }) => {
                Event::Ruled(Ruling { ending: verdict.ending(), status, restarts })
            }
        }
    }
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
    /// Later trouble that must be told too: a lost member, or whatever ruled out a restart.
    pub obstacle: Option<Blame>,
}

impl Verdict {
    /// The end of a job that has no attempt under way.
    pub(crate) fn outright(blame: Blame) -> Self {
        Self { status: blame.cause.status(), blame: Some(blame), restarts: false, obstacle: None }
    }

    /// The kind of ending that it makes.
    pub fn ending(&self) -> Ending {
        self.blame.as_ref().map_or(Ending::Succeeded, |blame| blame.cause.ending())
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
    /// Why a member wants the job to end. `words` say why it cannot go on, if that is the reason.
    pub(crate) fn of_leaving(ending: Ending, words: &str) -> Self {
        match ending {
            Ending::Stopped(signal) => Self::Stopped(signal),
            Ending::TimedOut => Self::TimedOut,
            _ => Self::Aborted(Paragraph::new(words)),
        }
    }

    /// The kind of ending that it makes.
    pub fn ending(&self) -> Ending {
        match self {
            Self::Failed(_) => Ending::Failed,
            Self::Stopped(signal) => Ending::Stopped(*signal),
            Self::TimedOut => Ending::TimedOut,
            Self::Hung => Ending::Hung,
            Self::Lost(_) | Self::Absent(_) | Self::Aborted(_) => Ending::Aborted,
        }
    }

    /// The exit status that it makes. After a signal, that of the workers counts, if there are any.
    pub fn status(&self) -> u8 {
        match self {
            Self::Failed(culprit) => culprit.exit.status().max(1),
            Self::Stopped(signal) => signal.status(),
            Self::TimedOut | Self::Hung => 124,
            Self::Lost(_) | Self::Absent(_) | Self::Aborted(_) => 125,
        }
    }
}

/// The worker that failed first on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    /// Its node's name.
    pub host: Line,
    /// Its number in the job.
    pub rank: u32,
    /// Its number on its node.
    pub local_rank: u32,
    /// Its device.
    pub device: Option<Line>,
    /// How it ended.
    pub exit: Exit,
    /// Whether it ran at all.
    pub has_started: bool,
    /// Whether the kernel's out-of-memory killer ended it.
    pub is_out_of_memory: bool,
    /// Its exception, if it printed or recorded one.
    pub message: Option<Line>,
    /// Its traceback, or else its last lines.
    pub lines: Paragraph,
}
