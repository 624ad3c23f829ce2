//! Describes an attempt that did not succeed.
//!
//! One node reports the attempt in full. The others print a short form that still has the cause.

use muster_core::diagnosis::group_stacks;
use muster_core::types::{
    Attempt, Ending, Exit, FailedWorker, NodeView, Overview, Paragraph, Ranks, WorkerExit,
};

use super::diagnosis::{describe_diagnosis, describe_ranks, describe_stack, describe_waits};
use super::summary::{
    describe_blame, describe_duration, describe_failure, final_error_line, reason_of,
};

/// How many different stacks are shown: the rarest, and the commonest.
const RARE_STACKS: usize = 4;

pub(super) fn describe_attempt(attempt: &Attempt, quotes_worker: bool) -> String {
    let result = &attempt.result;
    let reporter = result.reporter.as_ref().filter(|_| attempt.overview.is_none());
    let after = describe_duration(attempt.duration);
    let mut lines = Vec::new();
    match (result.failed_worker(), &result.diagnosis) {
        (Some(_), Some(_)) => lines.push(format!("after {after}, a collective timed out")),
        (Some(_), None) => {}
        (None, _) => lines.extend(
            result.blame.iter().map(|blame| format!("after {after}, {}", describe_blame(blame))),
        ),
    }
    let gpus = result.gpu_incidents.iter().map(|incident| incident.description.to_string());
    let gpus = Vec::from_iter(gpus.filter(|incident| !lines.concat().contains(incident)));
    if let Some(diagnosis) = &result.diagnosis {
        lines.push(describe_diagnosis(diagnosis));
        let most_waits = if reporter.is_some() { 1 } else { usize::MAX };
        lines.extend(describe_waits(diagnosis).take(most_waits));
    }
    if let Some(failure) = result.failed_worker() {
        let is_first = failure.has_started && result.diagnosis.is_none();
        lines.push(
            describe_failure(failure)
                + &if is_first { format!(" after {after}") } else { String::new() },
        );
        lines.extend(quote(failure, quotes_worker, reporter.is_none()));
    }
    lines.splice(1.min(lines.len())..1.min(lines.len()), gpus);
    match reporter {
        Some(reporter) => lines.push(format!("{reporter} has the full account")),
        None => lines.extend(stacks(attempt).into_iter().chain(other_workers(attempt))),
    }
    lines.join("\n")
}

fn quote(failure: &FailedWorker, quotes_worker: bool, is_full: bool) -> Vec<String> {
    let reason = reason_of(failure).filter(|_| quotes_worker || failure.is_out_of_memory);
    let reason = reason.or_else(|| final_error_line(failure).filter(|_| quotes_worker && !is_full));
    // Without a cause, the short form needs the last lines as much as the full one does.
    let has_lines = quotes_worker && (is_full || reason.is_none());
    let lines = failure.lines.iter().filter(|_| has_lines).map(|line| format!("| {line}"));
    reason.map(|reason| format!("cause: {reason}")).into_iter().chain(lines).collect()
}

/// Where the ranks were, if the attempt ended in waiting.
fn stacks(attempt: &Attempt) -> Vec<String> {
    if attempt.result.ending() != Ending::Hung && attempt.result.diagnosis.is_none() {
        return Vec::new();
    }
    let Some(overview) = &attempt.overview else {
        let own = attempt.workers.iter().map(|it| ([it.rank], Paragraph::from(it.stack.clone())));
        let groups = group_stacks(own).into_iter();
        return groups
            .map(|it| {
                format!(
                    "{}, innermost call first:\n| {}",
                    it.ranks,
                    it.frames.to_string().replace('\n', "\n| ")
                )
            })
            .collect();
    };
    let (rare, rest) = overview.stacks.split_at(RARE_STACKS.min(overview.stacks.len()));
    let shown = rare.iter().chain(rest.last());
    let mut lines = Vec::from_iter(shown.flat_map(|group| describe_stack(group, overview)));
    lines.extend(
        (rest.len() > 1)
            .then(|| format!("and {} other stacks, which --report has", rest.len() - 1)),
    );
    lines
}

/// What became of every worker but the one that failed first.
fn other_workers(attempt: &Attempt) -> Vec<String> {
    let overview = attempt.overview.as_deref().filter(|overview| overview.nodes.len() > 1);
    let mut ends: Vec<(u32, WorkerExit)> = match overview {
        Some(overview) => overview
            .nodes
            .iter()
            .flat_map(NodeView::workers)
            .filter_map(|it| Some((it.rank, it.end?)))
            .collect(),
        None => attempt.workers.iter().map(|worker| (worker.rank, worker.end)).collect(),
    };
    let first = attempt.result.failed_worker().filter(|first| first.service.is_none());
    ends.retain(|&(rank, _)| first.is_none_or(|first| first.rank != rank));
    let failed = by_exit("also failed", ends.iter().filter(|(_, end)| end.failed()), overview);
    let stopped = by_exit("stopped by muster", ends.iter().filter(|(_, end)| end.stopped), None);
    failed.into_iter().chain(stopped).collect()
}

/// One line for all these workers, with those that ended alike together.
fn by_exit<'a>(
    label: &str,
    ends: impl Iterator<Item = &'a (u32, WorkerExit)>,
    hosts: Option<&Overview>,
) -> Option<String> {
    let mut groups: Vec<(Option<Exit>, Vec<u32>)> = Vec::new();
    for &(rank, end) in ends {
        match groups.iter_mut().find(|(exit, _)| *exit == end.exit) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((end.exit, vec![rank])),
        }
    }
    let describe = |(exit, ranks): (Option<Exit>, Vec<u32>)| {
        let ranks = Ranks::from_iter(ranks);
        let who =
            hosts.map_or_else(|| ranks.to_string(), |overview| describe_ranks(&ranks, overview));
        match exit {
            Some(Exit::Code(code)) => format!("{who} (status {code})"),
            Some(Exit::Signal(signal)) => format!("{who} ({signal})"),
            None => format!("{who} (still alive)"),
        }
    };
    let groups = Vec::from_iter(groups.into_iter().map(describe));
    (!groups.is_empty()).then(|| format!("{label}: {}", groups.join("; ")))
}
