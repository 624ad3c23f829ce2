//! What came of a job.
//!
//! A caller may change the public fields of these records. So to put an outcome into words, it is
//! converted back from those fields, and nothing of the engine's own record is kept.

use std::time::{Duration, SystemTime};

use muster_core::types::{self as internal, Blame, Cause, FailedWorker, Round, RoundResult};
use muster_engine::observe::{self, describe_blame, describe_ending, reason_of};

use super::{Ending, Fate};
use crate::link::Line;
use crate::output::Series;
use crate::process::{Exit, Signal};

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
    is_step: bool,
}

impl Outcome {
    /// The failure that ended the job, if one did.
    pub fn failure(&self) -> Option<&Failure> {
        self.attempts.last()?.failure.as_ref().filter(|_| self.ending == Ending::Failed)
    }

    /// Logs the first failure, what became of the other workers, and the metrics. After a plain
    /// success there is nothing to say.
    pub fn announce(&self) {
        self.to_internal().announce();
    }

    /// Why the job did not succeed, most telling words first, so that the text bears cutting.
    pub fn cause(&self) -> Option<String> {
        let headline = self.error.clone().unwrap_or_else(|| self.to_internal().headline());
        let Some(failure) = self.failure() else { return (self.status != 0).then_some(headline) };
        let (worker, lines) = (failure.to_internal(), failure.lines.iter().map(String::as_str));
        let reason = reason_of(&worker).or(lines.clone().next_back());
        Some(reason.into_iter().chain([&*headline]).chain(lines).collect::<Vec<_>>().join("\n"))
    }

    pub(super) fn from_internal(outcome: observe::Outcome, has_peers: bool) -> Self {
        let observe::Outcome { result, attempts, metrics, epoch, is_step, .. } = outcome;
        // A set-up step concerns only its own member.
        let is_shared = has_peers && !is_step;
        let error = result.blame.as_ref().filter(|blame| match blame.cause {
            Cause::Failed(_) => attempts.is_empty(),
            Cause::Aborted(_) => true,
            _ => is_shared,
        });
        Self {
            ending: result.ending(),
            status: result.status,
            error: error.map(describe_blame),
            attempts: (attempts.into_iter())
                .map(|attempt| Attempt::from_internal(attempt, epoch, is_shared))
                .collect(),
            metrics,
            is_step,
        }
    }

    fn to_internal(&self) -> observe::Outcome {
        let failure = self.failure().filter(|_| self.error.is_none());
        observe::Outcome {
            goodput: observe::Goodput::default(),
            nodes: Vec::new(),
            result: result_of(self.ending, self.status, failure, self.error.as_deref()),
            attempts: self.attempts.iter().map(Attempt::to_internal).collect(),
            metrics: self.metrics.clone(),
            epoch: SystemTime::UNIX_EPOCH,
            is_step: self.is_step,
        }
    }
}

/// A result that the engine describes as `failure`, or else as `error`, or else as `ending`.
fn result_of(
    ending: Ending,
    status: u8,
    failure: Option<&Failure>,
    error: Option<&str>,
) -> RoundResult {
    let cause = match (ending, failure, error) {
        (Ending::Succeeded, ..) => None,
        (_, Some(failure), _) => Some(Cause::Failed(failure.to_internal().into())),
        (_, None, Some(error)) => Some(Cause::aborted(error)),
        (_, None, None) => Some(Cause::aborted(describe_ending(ending))),
    };
    RoundResult::last(cause.map(|cause| Blame { node: None, cause }), status)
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

impl Attempt {
    fn from_internal(attempt: internal::Attempt, epoch: SystemTime, is_shared: bool) -> Self {
        let internal::Attempt { round, began, duration, result, workers, .. } = attempt;
        let failure = result.failed_worker().map(Failure::from_internal);
        Self {
            number: round.0,
            started: epoch + began,
            duration,
            ending: result.ending(),
            status: result.status,
            error: result
                .blame
                .as_ref()
                .filter(|_| is_shared && failure.is_none())
                .map(describe_blame),
            failure,
            workers: workers.into_iter().map(WorkerOutcome::from_internal).collect(),
        }
    }

    fn to_internal(&self) -> internal::Attempt {
        internal::Attempt {
            round: Round(self.number),
            began: self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            duration: self.duration,
            ran_for: self.duration,
            first_step: None,
            overview: None,
            result: result_of(
                self.ending,
                self.status,
                self.failure.as_ref(),
                self.error.as_deref(),
            ),
            workers: self.workers.iter().map(WorkerOutcome::to_internal).collect(),
        }
    }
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

impl WorkerOutcome {
    fn from_internal(worker: internal::WorkerOutcome) -> Self {
        let internal::WorkerOutcome { rank, local_rank, device, end, stack } = worker;
        Self { rank, local_rank, device, fate: end, stack }
    }

    fn to_internal(&self) -> internal::WorkerOutcome {
        let Self { rank, local_rank, device, fate, stack } = self.clone();
        internal::WorkerOutcome { rank, local_rank, device, end: fate, stack }
    }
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

impl Failure {
    fn from_internal(worker: &FailedWorker) -> Self {
        Self {
            host: worker.host.to_string(),
            worker: WorkerOutcome {
                rank: worker.rank,
                local_rank: worker.local_rank,
                device: worker.device.as_ref().map(Line::to_string),
                fate: Fate { exit: Some(worker.exit), stopped: false },
                stack: Vec::new(),
            },
            has_started: worker.has_started,
            is_out_of_memory: worker.is_out_of_memory,
            message: worker.message.as_ref().map(Line::to_string),
            lines: worker.lines.iter().map(Line::to_string).collect(),
        }
    }

    fn to_internal(&self) -> FailedWorker {
        FailedWorker {
            service: None,
            host: Line::from(&self.host),
            rank: self.worker.rank,
            local_rank: self.worker.local_rank,
            device: self.worker.device.as_ref().map(Line::from),
            exit: self.worker.fate.exit.unwrap_or(Exit::Signal(Signal::KILL)),
            has_started: self.has_started,
            is_out_of_memory: self.is_out_of_memory,
            message: self.message.as_ref().map(Line::from),
            lines: self.lines.clone().into(),
        }
    }
}
