//! What to do about exits, signals and the passing of time, as a pure state machine.
//!
//! The machine observes events and then decides on actions. It makes no system call and reads no
//! clock, so tests can put it through any history. In a job of several members it also tells the
//! others what happens here, and leaves to the hub of the link when attempts start and end.

mod attempt;
pub(crate) mod blame;
mod machine;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::process::{Exit, Signal};

pub(crate) use machine::Machine;

/// The operator's rules for a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How many times the workers are started again after a failure or a hang.
    pub max_restarts: u32,
    /// Exit statuses that rule out a restart, besides 126 and 127.
    pub no_restart_on: Vec<u8>,
    /// How long workers have between a request to stop and SIGKILL.
    pub grace: Duration,
    /// The limit for the whole job, set-up and restarts included.
    pub timeout: Option<Duration>,
    /// How long all workers together may write nothing.
    pub hang_timeout: Option<Duration>,
    /// Which of [`Signal::PASSED_ON`] end the job. After the others it continues.
    pub stop_signals: Vec<Signal>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_restarts: 0,
            no_restart_on: Vec::new(),
            grace: Duration::from_secs(30),
            timeout: None,
            hang_timeout: None,
            stop_signals: vec![Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT],
        }
    }
}

impl Policy {
    /// Whether a restart is left for the attempt with this number, and is the answer to its ending.
    pub(crate) fn has_restart_after(&self, attempt: u32, ending: Ending) -> bool {
        matches!(ending, Ending::Failed | Ending::Hung) && attempt < self.max_restarts
    }

    pub(crate) fn rules_out_restart(&self, status: u8) -> bool {
        matches!(status, 126 | 127) || self.no_restart_on.contains(&status)
    }
}

/// What the platform does to the job by itself.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scheduler {
    /// Whether its signals go to the workers as well as to muster.
    pub signals_every_process: bool,
    /// When it kills the job. After a stop signal the workers have until then.
    pub deadline: Deadline,
}

/// When a scheduler kills the job.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deadline {
    /// It does not.
    #[default]
    None,
    /// It does not say when.
    Unknown,
    /// So long after muster started.
    After(Duration),
}

/// Why an attempt, or the job, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every worker exited 0 of its own accord.
    Succeeded,
    /// A worker failed, or could not be started.
    Failed,
    /// muster received this signal.
    Stopped(Signal),
    /// [`Policy::timeout`] ran out.
    TimedOut,
    /// [`Policy::hang_timeout`] ran out.
    Hung,
    /// muster could not go on: it had no workers to start, or a system call failed.
    Aborted,
}

impl Ending {
    /// muster's exit status, if the job ends so while no worker runs.
    #[doc(hidden)]
    pub fn status_before_start(self) -> u8 {
        match self {
            Self::Stopped(signal) => signal.status(),
            Self::TimedOut | Self::Hung => attempt::STATUS_TIMED_OUT,
            Self::Succeeded | Self::Failed | Self::Aborted => attempt::STATUS_ABORTED,
        }
    }
}

/// A fact for the machine. Workers are numbered from 0, in the order in which they started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The answer to [`Action::Start`].
    Started {
        workers: usize,
    },
    Exited {
        worker: usize,
        exit: Exit,
    },
    /// A worker began to print a traceback.
    Traceback {
        worker: usize,
    },
    /// A worker's latest traceback is not what it dies of.
    Survived {
        worker: usize,
    },
    /// The last words of a worker, whose exit comes next, only say that a peer has gone.
    Secondary {
        worker: usize,
    },
    /// A worker was not started, because the job was ending meanwhile.
    Cancelled {
        worker: usize,
    },
    /// The answer to [`Action::DumpStacks`] if no worker can give any.
    NoStacks,
    /// What is left of the attempt's processes, besides workers that have not exited.
    Remaining(Remaining),
    /// A worker wrote something.
    Output,
    /// Whether workers are being held up by a destination that takes no more.
    OutputBlocked(bool),
    Signal(Signal),
    /// The same, from a key that was pressed.
    Key(Signal),
    /// This signal went to the workers too, from whoever sent it.
    Witnessed(Signal),
    Suspended,
    Resumed,
    /// The invoked process is dead: nobody waits for this job any more.
    GuardDied,
    /// muster cannot go on.
    Aborted,
    /// The answer to [`Word::Ready`]: every member is.
    Go,
    /// The attempt is lost for a reason that arose on some other member.
    Halted(Ending),
    /// The job's account of the attempt, or of why there is none.
    Ruled(Ruling),
    /// The link to the others has been given up.
    Severed,
}

/// How an attempt ended for the job as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ruling {
    pub(crate) ending: Ending,
    pub(crate) status: u8,
    pub(crate) restarts: bool,
}

/// Something for the other members to hear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    /// The next attempt can start here.
    Ready,
    /// Whether nothing has been written here for as long as the hang timeout.
    Quiet(bool),
    /// A worker has failed.
    Failing,
    /// This member wants the job to end.
    Leaving(Ending),
    /// No process is left here, and a [`Ruling`] is awaited.
    Done { status: u8 },
}

/// What is left when every worker has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remaining {
    /// Members of the groups that were asked to stop, such as a trainer under a wrapper script.
    Groups,
    /// Only processes that nobody has asked to stop yet.
    Strays,
    Nothing,
}

/// Something for the supervisor to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Start {
        attempt: u32,
    },
    /// Send this to each trainer, and not to its helpers, which may not expect it.
    Forward(Signal),
    Suspend,
    Resume,
    DumpStacks,
    /// Send this to each trainer, and to the rest of its worker once it has exited.
    Stop(Signal),
    /// Wait for the workers as after [`Self::Stop`]. They have had this signal already.
    Follow(Signal),
    /// Send SIGTERM to every descendant.
    StopStrays,
    /// Send SIGKILL to every descendant, until there is none.
    Kill,
    Announce(Notice),
    Tell(Word),
    /// The attempt is over.
    Conclude(Verdict),
    /// The job is over. No action follows.
    Finish {
        ending: Ending,
        status: u8,
    },
}

/// Something that the operator should hear at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Signalled(Signal),
    TimedOut,
    Hung,
    /// The workers are taking their time to stop; this much of the grace period is left.
    StillStopping(Duration),
    GraceOver(Duration),
    Interrupted,
    /// Some processes outlasted SIGKILL, as one stuck in a driver does.
    Unkillable,
    Restarting {
        attempt: u32,
        delay: Duration,
    },
    NotRestarting {
        status: u8,
    },
    /// The answer to [`Event::Halted`], if there are workers to stop.
    Halted,
    /// Other members are taking their time to get ready, or to finish.
    OthersNotReady,
    OthersNotDone,
}

/// The machine's account of one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) ending: Ending,
    pub(crate) status: u8,
    /// The worker that failed first.
    pub(crate) culprit: Option<usize>,
    /// When its trouble began.
    pub(crate) onset: Option<Duration>,
    pub(crate) fates: Vec<Fate>,
}

/// What became of one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fate {
    /// `None` if it outlasted SIGKILL.
    pub exit: Option<Exit>,
    /// Whether it was still running when muster began to stop the workers.
    pub stopped: bool,
}

impl Fate {
    /// Whether it ended badly of its own accord.
    pub fn failed(&self) -> bool {
        !self.stopped && self.exit.is_some_and(|exit| exit.status() != 0)
    }
}
