//! From this member's records to what the link carries, and back.

use super::{Attempt, Failure, Fate, WorkerOutcome};
use crate::link::{Blame, Cause, Culprit, Line, Verdict};
use crate::process::{Exit, Signal};

pub(super) fn culprit_of(failure: &Failure) -> Culprit {
    let Failure { host, worker, has_started, is_out_of_memory, message, lines } = failure;
    Culprit {
        host: host.into(),
        rank: worker.rank,
        local_rank: worker.local_rank,
        device: worker.device.as_ref().map(Line::from),
        exit: worker.fate.exit.unwrap_or(Exit::Signal(Signal::KILL)),
        has_started: *has_started,
        is_out_of_memory: *is_out_of_memory,
        message: message.as_ref().map(Line::from),
        lines: lines.clone().into(),
    }
}

fn failure_of(culprit: &Culprit) -> Failure {
    Failure {
        host: culprit.host.to_string(),
        worker: WorkerOutcome {
            rank: culprit.rank,
            local_rank: culprit.local_rank,
            device: culprit.device.as_ref().map(Line::to_string),
            fate: Fate { exit: Some(culprit.exit), stopped: false },
            stack: Vec::new(),
        },
        has_started: culprit.has_started,
        is_out_of_memory: culprit.is_out_of_memory,
        message: culprit.message.as_ref().map(Line::to_string),
        lines: culprit.lines.iter().map(Line::to_string).collect(),
    }
}

/// Replaces this member's view of how an attempt ended by the job's.
pub(super) fn adopt(attempt: &mut Attempt, verdict: &Verdict) {
    (attempt.ending, attempt.status) = (verdict.ending(), verdict.status);
    attempt.error = error_of(verdict);
    attempt.failure = match &verdict.blame {
        Some(Blame { cause: Cause::Failed(culprit), .. }) => Some(failure_of(culprit)),
        _ => None,
    };
}

/// The root cause in words, unless it is a worker's failure.
pub(super) fn error_of(verdict: &Verdict) -> Option<String> {
    verdict.blame.as_ref().filter(|blame| !matches!(blame.cause, Cause::Failed(_))).map(describe)
}

/// A clause, which further lines may follow.
pub(super) fn describe(Blame { member, cause }: &Blame) -> String {
    let ending = cause.ending();
    match (member, cause) {
        (_, Cause::Failed(culprit)) => failure_of(culprit).headline(),
        (_, Cause::Absent(who)) => format!("--join-timeout ran out: {who}"),
        (Some(member), Cause::Lost(how)) => format!("{member} was lost: {how}"),
        (Some(member), Cause::Aborted(why)) => format!("{member} could not go on: {why}"),
        (None, Cause::Aborted(why)) => why.to_string(),
        (Some(member), _) => format!("{ending} on {member}"),
        (None, _) => ending.to_string(),
    }
}
