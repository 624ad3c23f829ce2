//! The supervisor's words to the operator.

use std::fmt;
use std::time::Duration;

use super::job::Purpose;
use super::{Attempt, Ending, Failure, Outcome, Policy, WorkerOutcome};
use crate::NEWS;
use crate::output::Series;
use crate::output::printable::printable;
use crate::policy::Notice;
use crate::process::{Exit, Signal};

const SPARKLINE_WIDTH: usize = 32;
const OUT_OF_MEMORY: &str = "out of memory: the kernel's OOM killer ended it. This is the host's \
    memory, not the GPU's; use fewer data loader workers or a higher memory limit";

impl Outcome {
    /// Logs the first failure, what became of the other workers, and the metrics. After a plain
    /// success there is nothing to say.
    pub fn announce(&self) {
        if self.ending != Ending::Succeeded {
            let account = match self.attempts.last().filter(|last| last.ending == self.ending) {
                Some(last) if self.purpose == Purpose::Work && self.error == last.error => {
                    of_attempt(last)
                }
                _ => self.headline(),
            };
            tracing::error!(target: NEWS, "{account}");
        }
        if self.attempts.len() > 1 {
            let verb = if self.status == 0 { "succeeded" } else { "ended" };
            tracing::info!(target: NEWS, "the job {verb} after {} attempts", self.attempts.len());
        }
        if let Some(width) = self.metrics.iter().map(|series| series.name.chars().count()).max() {
            let rows: Vec<_> = self.metrics.iter().map(|series| of_series(series, width)).collect();
            tracing::info!(target: NEWS, "metrics\n{}", rows.join("\n"));
        }
    }

    /// Why the job did not succeed, most telling words first, so that the text bears cutting.
    pub fn cause(&self) -> Option<String> {
        let Some(failure) = self.failure() else {
            return (self.status != 0).then(|| self.headline());
        };
        let mut lines = Vec::from_iter(failure.reason().map(str::to_owned));
        lines.push(self.headline());
        lines.extend(failure.lines.iter().cloned());
        Some(lines.join("\n"))
    }

    fn headline(&self) -> String {
        match (&self.error, self.failure()) {
            (Some(error), _) => error.clone(),
            (_, Some(failure)) if self.purpose == Purpose::SetUp => {
                format!("a set-up step on {} {}", failure.host, failure.what_happened())
            }
            (_, Some(failure)) => failure.headline(),
            _ => self.ending.to_string(),
        }
    }
}

impl Failure {
    pub(super) fn headline(&self) -> String {
        let WorkerOutcome { rank, device, .. } = &self.worker;
        let device = device.as_ref().map(|device| format!(" ({device})")).unwrap_or_default();
        format!("rank {rank} on {}{device} {}", self.host, self.what_happened())
    }

    fn what_happened(&self) -> String {
        if self.has_started { of_exit(&self.worker) } else { "could not start".to_owned() }
    }

    fn reason(&self) -> Option<&str> {
        if self.is_out_of_memory { Some(OUT_OF_MEMORY) } else { self.message.as_deref() }
    }
}

/// An attempt that did not succeed.
pub(super) fn of_attempt(attempt: &Attempt) -> String {
    let after = of_duration(attempt.duration);
    let mut lines = Vec::new();
    match &attempt.failure {
        Some(failure) => {
            let after = if failure.has_started { format!(" after {after}") } else { String::new() };
            lines.push(format!("{}{after}", failure.headline()));
            lines.extend(failure.reason().map(|reason| format!("cause: {reason}")));
            lines.extend(failure.lines.iter().map(|line| format!("| {line}")));
        }
        None => {
            let why = attempt.error.clone().unwrap_or_else(|| attempt.ending.to_string());
            lines.push(format!("after {after}, {why}"));
        }
    }
    let stuck = attempt.workers.iter().filter(|worker| !worker.stack.is_empty());
    for (stack, ranks) in group(stuck, |worker| &worker.stack) {
        lines.push(format!("{}, innermost call first:", of_ranks(&ranks)));
        lines.extend(stack.iter().map(|frame| format!("| {frame}")));
    }
    let culprit = attempt.failure.as_ref().map(|failure| failure.worker.rank);
    let others = || attempt.workers.iter().filter(|worker| Some(worker.rank) != culprit);
    lines.extend(of_workers("also failed", others().filter(|worker| worker.fate.failed())));
    lines.extend(of_workers("stopped by muster", others().filter(|worker| worker.fate.stopped)));
    lines.join("\n")
}

/// One line for all these workers, with those that ended alike together.
fn of_workers<'a>(label: &str, workers: impl Iterator<Item = &'a WorkerOutcome>) -> Option<String> {
    let how = |exit| match exit {
        Some(Exit::Code(code)) => format!("status {code}"),
        Some(Exit::Signal(signal)) => signal.to_string(),
        None => "still alive".to_owned(),
    };
    let groups = group(workers, |worker| worker.fate.exit).into_iter();
    let groups: Vec<_> =
        groups.map(|(exit, ranks)| format!("{} ({})", of_ranks(&ranks), how(exit))).collect();
    (!groups.is_empty()).then(|| format!("{label}: {}", groups.join("; ")))
}

/// The ranks that share each key, in the order of their first.
fn group<'a, K: PartialEq>(
    workers: impl Iterator<Item = &'a WorkerOutcome>,
    key: impl Fn(&'a WorkerOutcome) -> K,
) -> Vec<(K, Vec<u32>)> {
    let mut groups: Vec<(K, Vec<u32>)> = Vec::new();
    for worker in workers {
        match groups.iter_mut().find(|(shared, _)| *shared == key(worker)) {
            Some((_, ranks)) => ranks.push(worker.rank),
            None => groups.push((key(worker), vec![worker.rank])),
        }
    }
    groups
}

/// Such as `ranks 0-2, 5`.
fn of_ranks(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

fn of_exit(worker: &WorkerOutcome) -> String {
    worker.fate.exit.map_or("outlasted SIGKILL".to_owned(), |exit| exit.to_string())
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Succeeded => "the job succeeded",
            Self::Failed => "the job failed",
            Self::Stopped(Signal::KILL) => "muster was killed, and the job with it",
            Self::Stopped(signal) => return write!(f, "the job was stopped by {signal}"),
            Self::TimedOut => "the job timed out: it reached its --timeout",
            Self::Hung => "the job hung: no worker wrote anything within --hang-timeout",
            Self::Aborted => "muster could not go on",
        })
    }
}

fn of_series(series: &Series, width: usize) -> String {
    let Series { name, count, .. } = series;
    let Some(last) = &series.last else { return format!("{name:width$}  no line matched") };
    let last = printable(last.as_bytes());
    match series.range.filter(|_| *count > 1) {
        Some((low, high)) => {
            let sparkline = series.sparkline(SPARKLINE_WIDTH);
            format!("{name:width$}  {last}  {sparkline}  {count} values, {low:?} to {high:?}")
        }
        None => format!("{name:width$}  {last}"),
    }
}

/// `elsewhere` is what another member has last halted the job for.
pub(super) fn of_notice(notice: Notice, policy: &Policy, elsewhere: &str) -> String {
    let limit = |limit: Option<Duration>| of_duration(limit.unwrap_or_default());
    match notice {
        Notice::Signalled(signal) => format!("received {signal}; stopping the workers"),
        Notice::TimedOut => {
            format!("--timeout of {} ran out; stopping the workers", limit(policy.timeout))
        }
        Notice::Hung => {
            format!("no output for {}; stopping the workers", limit(policy.hang_timeout))
        }
        Notice::StillStopping(left) => {
            let left = of_duration(left);
            format!("waiting up to {left} more for the workers to stop; Ctrl-C kills them now")
        }
        Notice::GraceOver(grace) => {
            format!("--shutdown-timeout of {} ran out; sending SIGKILL", of_duration(grace))
        }
        Notice::Interrupted => "interrupted again; sending SIGKILL".to_owned(),
        Notice::Unkillable => {
            "some processes outlasted SIGKILL; a device or a mount of this node may be stuck".into()
        }
        Notice::Restarting { attempt, delay } => {
            let when =
                if delay.is_zero() { "now".into() } else { format!("in {}", of_duration(delay)) };
            format!("restarting {when} (restart {attempt} of {})", policy.max_restarts)
        }
        Notice::NotRestarting { status } => format!("status {status} rules out a restart"),
        Notice::Halted => format!("{elsewhere}; stopping the workers"),
        Notice::OthersNotReady => "waiting for the other nodes to finish their set-up".to_owned(),
        Notice::OthersNotDone => {
            "this node's workers have ended; waiting for the others".to_owned()
        }
    }
}

fn of_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs() {
        assert_eq!(of_ranks(&[4]), "rank 4");
        assert_eq!(of_ranks(&[0, 1, 2, 5, 7, 8]), "ranks 0-2, 5, 7-8");
    }
}
