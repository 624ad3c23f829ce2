//! What an agent and its driver tell each other. Workers are numbered from 0 on each node.

use std::time::Duration;

use crate::event::Event;
use crate::protocol::{AgentMessage, Envelope, LinkEvent};
use crate::types::{
    Attempt, Cause, Ending, Exit, FailedWorker, Round, Signal, WorkerExit, WorkerOutcome,
};

/// Something that has happened to an agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// Time has passed, or a batch of inputs is complete.
    Tick,
    /// This node's endpoint has delivered something.
    Link(LinkEvent),
    /// Run a set-up step, which is one process that is never restarted.
    StartStep,
    /// Set-up is over, and the rounds can begin.
    Begin,
    /// The answer to [`Output::Plan`].
    Planned {
        /// How many workers the plan has for this node.
        workers: usize,
    },
    /// Something has happened to the workers.
    Worker(WorkerEvent),
    /// The answer to [`Command::Conclude`].
    Concluded {
        /// The summary that came with the command.
        summary: Summary,
        /// What came of each worker.
        workers: Vec<WorkerOutcome>,
        /// What is known of the worker that failed first.
        failure: Option<Box<FailedWorker>>,
    },
    /// A worker has written something or, if only certain lines count, such a line.
    Output,
    /// A worker has shown a sign of training.
    Training,
    /// For how long a worker has been in its collective, if one is waiting. The longest wait counts.
    Waiting(Option<Duration>),
    /// Whether a worker is at a debugger's prompt.
    Debugging(bool),
    /// Whether workers are being held up by a destination that takes no more.
    OutputBlocked(bool),
    /// muster has received one of [`Signal::PASSED_ON`].
    Signal {
        /// The signal.
        signal: Signal,
        /// Whether the terminal sent it to muster.
        is_typed: bool,
    },
    /// The chief has finished. Only a node outside the rendezvous gets this input. Members get the
    /// news from the coordinator.
    ChiefFinished,
    /// Ctrl-Z.
    Suspended,
    /// `fg` or `bg`.
    Resumed,
    /// This node ends the job, for this reason. Any workers are killed.
    Leave(Cause),
    /// The process that was invoked is dead, so nobody waits for this node any more.
    GuardDied,
}

/// Something that has happened to the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerEvent {
    /// This worker has exited, or could not be started.
    Exited(usize, Exit),
    /// A service has failed while workers ran. In the summary it comes after the workers.
    ServiceFailed(Exit),
    /// This worker was not started, because the attempt was ending meanwhile.
    Cancelled(usize),
    /// This worker has begun to print a traceback.
    Traceback(usize),
    /// This worker's latest traceback is not what it dies of.
    Survived(usize),
    /// This worker, whose exit comes next, has only failed with a connection error from a peer.
    Secondary(usize),
    /// The witness got this signal, so its sender has signalled the workers too.
    Witnessed(Signal),
    /// The answer to [`Command::DumpStacks`], if no worker can give any.
    NoStacks,
    /// What is left of the attempt's processes. It follows every exit, and every command to stop.
    Remaining(Remaining),
}

/// What is left of an attempt besides the workers that have not exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remaining {
    /// Processes that were asked to stop, such as a trainer whose wrapper script has died.
    Stopping,
    /// Only processes that nobody has asked to stop yet.
    Orphans,
    /// No process.
    Nothing,
}

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Give this to the node's endpoint.
    Send(Envelope<AgentMessage>),
    /// Drop the node's endpoint.
    Disconnect,
    /// Work out this round's workers. Answer with [`Input::Planned`] or [`Input::Leave`]. If another
    /// round is asked for meanwhile, answer only for that.
    Plan(Round),
    /// Do this to the workers.
    Command(Command),
    /// The answer to [`Input::StartStep`].
    StepEnded(Box<Attempt>),
    /// Tell the readers of the job's events.
    Event(Event),
}

/// Something to do to the workers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Start those that were planned, or the set-up step.
    Start,
    /// Send this to each trainer, and not to its helpers, which may not expect it.
    Forward(Signal),
    /// Pause every worker.
    Suspend,
    /// Continue the paused workers.
    Resume,
    /// Make each print its stacks.
    DumpStacks,
    /// Send this to each trainer, and to the rest of its worker once it has exited.
    Stop(Signal),
    /// Wait for the workers as after [`Self::Stop`]. They have had this signal already.
    Follow(Signal),
    /// Send SIGTERM to every descendant.
    StopOrphans,
    /// Send SIGKILL to every descendant, until there is none.
    Kill,
    /// The attempt is over. Answer with [`Input::Concluded`].
    Conclude(Summary),
}

/// How an attempt went on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// When it began.
    pub began: Duration,
    /// When it began to end.
    pub ran_until: Duration,
    /// The first reason that there was to end it.
    pub ending: Ending,
    /// What this node would exit with, were it alone.
    pub status: u8,
    /// The worker that failed first.
    pub first_failed: Option<usize>,
    /// When that worker's failure began.
    pub onset: Option<Duration>,
    /// How each worker ended.
    pub exits: Vec<WorkerExit>,
}
