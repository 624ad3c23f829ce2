//! How an attempt or a job ended, in words.

use std::time::Duration;

use muster_core::types::{
    Blame, Cause, Ending, FailedWorker, HangKind, Line, Shortage, Signal, printable,
};

use super::account::describe_attempt;
use super::diagnosis::{describe_diagnosis, describe_hang};
use super::{Goodput, JOB_TARGET, Outcome};
use crate::output::Series;

const SHOWN_RESTARTS: usize = 8;
const OUT_OF_MEMORY: &str = "out of memory: the kernel's OOM killer ended it. This is the host's \
    memory, not the GPU's; use fewer data loader workers or a higher memory limit";

impl Outcome {
    /// Logs the first failure, what became of the other workers, and the metrics. After a plain
    /// success there is nothing to say.
    pub fn announce(&self) {
        self.announce_with(true);
    }

    /// Does what [`Self::announce`] does, but without the failed worker's exception and lines,
    /// which the caller will show.
    pub fn announce_briefly(&self) {
        self.announce_with(false);
    }

    /// Why the job did not succeed. The most useful words come first, because a platform may
    /// truncate the text.
    pub fn cause(&self) -> Option<String> {
        let (cause, diagnosis) =
            (self.ending_cause()?, self.result.diagnosis.as_deref().map(describe_diagnosis));
        let cause = match diagnosis {
            // The awaited rank comes first, since the worker that timed out is not to blame.
            Some(diagnosis) if self.result.failed_worker().is_some() => {
                format!("{diagnosis}\n{cause}")
            }
            Some(diagnosis) => format!("{cause}\n{diagnosis}"),
            None => cause,
        };
        let incidents =
            self.result.gpu_incidents.iter().filter(|it| !cause.contains(it.description.as_str()));
        let (bad, other): (Vec<_>, Vec<_>) = incidents.partition(|it| it.is_bad_gpu);
        // A bad GPU is the cause, and a program's own fault only a detail of it.
        let [bad, other] =
            [bad, other].map(|list| list.into_iter().map(|it| it.description.as_str()));
        Some(Vec::from_iter(bad.chain([cause.as_str()]).chain(other)).join("\n"))
    }

    fn ending_cause(&self) -> Option<String> {
        let Some(failure) = self.result.failed_worker() else {
            return (self.result.status != 0).then(|| self.headline());
        };
        let headline = self.headline();
        let lines = reason_of(failure)
            .or_else(|| final_error_line(failure))
            .into_iter()
            .chain([&*headline]);
        Some(lines.chain(failure.lines.iter().map(Line::as_str)).collect::<Vec<_>>().join("\n"))
    }

    fn announce_with(&self, quotes_worker: bool) {
        if self.result.blame.is_some() {
            let last = self
                .attempts
                .last()
                .filter(|last| !self.is_step && last.result.blame == self.result.blame);
            let account =
                last.map_or_else(|| self.headline(), |last| describe_attempt(last, quotes_worker));
            tracing::error!(target: JOB_TARGET, event = "job_ended", "{account}");
        }
        if self.attempts.len() > 1 {
            let verb = if self.result.blame.is_none() { "succeeded" } else { "ended" };
            tracing::info!(target: JOB_TARGET, event = "attempts", "the job {verb} after {} attempts", self.attempts.len());
        }
        if let Some(account) = describe_goodput(&self.goodput) {
            tracing::info!(target: JOB_TARGET, event = "goodput", "{account}");
        }
        if let Some(hosts) = self.hosts_to_exclude() {
            tracing::warn!(target: JOB_TARGET, event = "exclude", "to keep the next job off the hosts that kept failing: --exclude={hosts}");
        }
        if let Some(width) = self.metrics.iter().map(|series| series.name.chars().count()).max() {
            let rows: Vec<_> = self.metrics.iter().map(|series| of_series(series, width)).collect();
            tracing::info!(target: JOB_TARGET, event = "metrics", "metrics\n{}", rows.join("\n"));
        }
    }

    /// How the job ended, in a clause that further lines may follow.
    pub fn headline(&self) -> String {
        match (self.result.failed_worker(), &self.result.blame) {
            (Some(step), _) if self.is_step => {
                format!("a set-up step on {} {}", step.host, what_happened(step))
            }
            (_, Some(blame)) => describe_blame(blame),
            (_, None) => describe_ending(Ending::Succeeded),
        }
    }
}

/// A clause, which further lines may follow.
pub fn describe_blame(Blame { node, cause }: &Blame) -> String {
    match (node, cause) {
        (_, Cause::Failed(worker)) => describe_failure(worker),
        (_, Cause::Absent(absence)) => format!("--join-timeout ran out: {absence}"),
        (_, Cause::Growing { from, to }) => format!("the job grows from {from} to {to} nodes"),
        (_, Cause::TooFewNodes(shortage)) => {
            let Shortage { loss, waited, missing } = &**shortage;
            let (loss, waited) = (clause(loss), describe_duration(*waited));
            format!("{loss}\nToo few nodes came within {waited}: {missing}")
        }
        (_, Cause::Hung(hang)) if hang.kind != HangKind::Silent => {
            format!("the job hung: {}", describe_hang(*hang))
        }
        (Some(node), Cause::Lost(fault)) => format!("{node} was lost: {fault}"),
        (Some(node), Cause::Aborted(reason)) => format!("{node} could not go on: {reason}"),
        (None, Cause::Aborted(reason)) => reason.to_string(),
        (Some(node), _) => format!("{} on {node}", describe_ending(cause.ending())),
        (None, _) => describe_ending(cause.ending()),
    }
}

/// The first line of a blame, to go inside a sentence.
pub(super) fn clause(blame: &Blame) -> String {
    describe_blame(blame).lines().next().unwrap_or_default().to_owned()
}

/// Such as `rank 3 on birch exited with status 1`.
pub fn describe_failure(worker: &FailedWorker) -> String {
    if let Some(service) = &worker.service {
        return format!("the service {service} on {} {}", worker.host, what_happened(worker));
    }
    let device = worker.device.as_ref().map(|device| format!(" ({device})")).unwrap_or_default();
    format!("rank {} on {}{device} {}", worker.rank, worker.host, what_happened(worker))
}

fn what_happened(worker: &FailedWorker) -> String {
    if worker.has_started { worker.exit.to_string() } else { "could not start".to_owned() }
}

/// What the worker died of, if that is known.
pub fn reason_of(worker: &FailedWorker) -> Option<&str> {
    if worker.is_out_of_memory {
        Some(OUT_OF_MEMORY)
    } else {
        worker.message.as_ref().map(Line::as_str)
    }
}

/// The last line of a worker that printed an error and exited, such as `fatal: no such shard`.
/// Ordinary output is no cause, and neither is the end of a traceback that the worker survived.
pub(super) fn final_error_line(worker: &FailedWorker) -> Option<&str> {
    let (last, earlier) = worker.lines.split_last()?;
    let label = last.as_str().split_once(':')?.0.to_lowercase();
    let is_error = ["error", "exception", "fatal"].iter().any(|word| label.ends_with(word));
    let ends_traceback = earlier.iter().any(|line| line.as_str().contains("  File \""));
    let has_exited = Signal::from_status(worker.exit.status()).is_none();
    (is_error && !label.contains(' ') && has_exited && !ends_traceback).then(|| last.as_str())
}

/// A clause that says how the job ended, without saying where.
pub fn describe_ending(ending: Ending) -> String {
    match ending {
        Ending::Succeeded => "the job succeeded".to_owned(),
        Ending::Failed => "the job failed".to_owned(),
        Ending::Stopped(Signal::KILL) => "muster was killed, and the job with it".to_owned(),
        Ending::Stopped(signal) => format!("the job was stopped by {signal}"),
        Ending::TimedOut => "the job timed out: it reached its --timeout".to_owned(),
        Ending::Hung => "the job hung: no worker wrote anything within --hang-timeout".to_owned(),
        Ending::Aborted => "muster could not go on".to_owned(),
    }
}

/// A job that neither restarted nor showed a sign of training has nothing to say here.
fn describe_goodput(Goodput { time_spent, first_step, restarts }: &Goodput) -> Option<String> {
    if first_step.is_none() && restarts.is_empty() {
        return None;
    }
    let (share, total) = (time_spent.goodput() * 100.0, describe_duration(time_spent.total()));
    let mut parts = vec![match first_step {
        Some(time) => {
            format!("goodput {share:.1}% of {total}; first step after {}", describe_duration(*time))
        }
        None => format!("the workers ran for {share:.1}% of {total}"),
    }];
    let costs = restarts.iter().take(SHOWN_RESTARTS).map(|it| {
        format!("{} ({})", describe_duration(it.lost), it.cause.name().replace('_', " "))
    });
    let mut costs = Vec::from_iter(costs);
    if let Some(more) = restarts.get(SHOWN_RESTARTS..).filter(|more| !more.is_empty()) {
        let lost = describe_duration(more.iter().map(|restart| restart.lost).sum());
        costs.push(format!("and {lost} for {} more", more.len()));
    }
    parts.extend((!costs.is_empty()).then(|| format!("restarts cost {}", costs.join(", "))));
    Some(parts.join("; "))
}

fn of_series(series: &Series, width: usize) -> String {
    let Series { name, count, .. } = series;
    let Some(last) = &series.last else { return format!("{name:width$}  no line matched") };
    let last = printable(last.as_bytes());
    match series.range.filter(|_| *count > 1) {
        Some((low, high)) => {
            let sparkline = series.sparkline(Series::SPARKLINE_WIDTH);
            format!("{name:width$}  {last}  {sparkline}  {count} values, {low:?} to {high:?}")
        }
        None => format!("{name:width$}  {last}"),
    }
}

/// Such as `250ms`, `1.5s` or `2m05s`.
pub fn describe_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}
