//! Watches the GPUs while a job runs. A child process calls the driver, so if that hangs or
//! crashes, muster loses only the readings.

mod record;
mod xid;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use muster_core::types::{GpuIncident, GpuStatus, Line, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

pub use crate::devices::watch::Target;

use crate::devices::watch::{ARGUMENT, Report};
use crate::process::spawn::{self, Attachment, Child};
use crate::process::{Channel, Process, SignalExt};
use record::GpuRecord;
use xid::Severity;

/// How long the child has for its first report, and for a later one that is asked for.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Figures that are older than this are not shown.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The supervisor's handle on the child. No method blocks unless it says so. Dropping it kills the
/// child.
pub struct GpuWatch {
    targets: Vec<Target>,
    records: Vec<GpuRecord>,
    child: Option<(Child, Channel)>,
    /// How many reports the child has been asked for, and how many of those it has given.
    requests: u32,
    answers: u32,
    /// Until when the latest request is worth waiting for.
    answer_due: Option<Instant>,
    heard: Option<Instant>,
    driver_version: Option<String>,
}

impl GpuWatch {
    pub(crate) fn new(targets: Vec<Target>) -> Self {
        let records = targets.iter().map(|_| GpuRecord::default()).collect();
        Self {
            targets,
            records,
            child: None,
            requests: 0,
            answers: 0,
            answer_due: None,
            heard: None,
            driver_version: None,
        }
    }

    /// Looks at these GPUs once, and waits a few seconds at most.
    pub fn look(targets: Vec<Target>) -> Self {
        let mut watch = Self::new(targets);
        watch.refresh(Instant::now());
        while let (Some(due), Some(fd)) = (watch.deadline(), watch.fd()) {
            let left = Timespec::try_from(due.saturating_duration_since(Instant::now())).ok();
            // After an error, `serve` notices the deadline all the same.
            let _ = poll(&mut [PollFd::new(&fd, PollFlags::IN)], left.as_ref());
            watch.serve(Instant::now());
        }
        watch.stop();
        watch
    }

    /// Each GPU as last seen.
    pub fn statuses(&self, now: Instant) -> Vec<GpuStatus> {
        let is_fresh = self.heard.is_some_and(|heard| now - heard < STALE_AFTER);
        self.each().map(|(index, record)| record.status(index, is_fresh, now)).collect()
    }

    /// The kernel driver's version, such as `570.86.15`.
    pub fn driver_version(&self) -> Option<&str> {
        self.driver_version.as_deref()
    }

    /// Asks for a report, from a new child if the last has died. Call this from the main thread. The
    /// report is there, or will not come, once there is no [`Self::deadline`].
    pub(crate) fn refresh(&mut self, now: Instant) {
        if self.child.is_some() {
            return self.request(now);
        }
        self.child = self
            .spawn()
            .inspect_err(|error| tracing::debug!("cannot watch the GPUs: {error}"))
            .ok();
        (self.requests, self.answers) = (0, 0);
        self.request(now);
        self.answer_due = self.answer_due.map(|_| now + START_TIMEOUT);
    }

    /// Asks the running child for a report, from any thread. It starts no new child, and does not
    /// wait again for one that has hung.
    pub(crate) fn request(&mut self, now: Instant) {
        let is_idle = self.answers == self.requests;
        if is_idle && self.child.as_ref().is_some_and(|(_, channel)| channel.send(b"\n").is_ok()) {
            (self.requests, self.answer_due) = (self.requests + 1, Some(now + ANSWER_TIMEOUT));
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.answer_due
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.child.as_ref().map(|(_, channel)| channel.as_fd())
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        self.child.as_ref().map(|(child, _)| child.pid)
    }

    pub(crate) fn serve(&mut self, now: Instant) {
        let lines =
            self.child.as_mut().map(|(_, channel)| channel.read_lines()).unwrap_or_default();
        for report in lines.iter().filter_map(|line| serde_json::from_str::<Report>(line).ok()) {
            (self.heard, self.answers, self.driver_version) =
                (Some(now), report.requests, report.driver_version);
            for (number, xid) in report.xids {
                tracing::debug!(
                    event = "gpu_xid",
                    "GPU {} {}",
                    self.targets.get(number).map_or(0, |it| it.index),
                    xid::interpret(xid).1
                );
                self.records.get_mut(number).into_iter().for_each(|record| record.on_xid(xid));
            }
            for (record, reading) in self.records.iter_mut().zip(report.readings) {
                reading.into_iter().for_each(|reading| record.on_reading(now, reading));
            }
        }
        if self.child.take_if(|(_, channel)| channel.is_closed()).is_some() {
            tracing::debug!(
                "the GPUs' health is unknown: their driver's library is missing, or has failed"
            );
        }
        self.answer_due
            .take_if(|due| now >= *due || self.answers == self.requests || self.child.is_none());
    }

    /// Records the GPUs' memory use now as their baseline without workers.
    pub(crate) fn begin_attempt(&mut self) {
        self.records.iter_mut().for_each(GpuRecord::begin_attempt);
    }

    /// The first GPU whose memory the last attempt's workers still hold, with how much.
    pub(crate) fn memory_still_taken(&self) -> Option<(u32, u64)> {
        let is_answering =
            self.child.is_some() && (self.answers == self.requests || self.answer_due.is_some());
        self.each().find_map(|(index, record)| {
            Some((index, record.memory_still_taken().filter(|_| is_answering)?))
        })
    }

    /// Why no attempt should start on this node, given whether the last has failed.
    pub(crate) fn unfitness(&self, host: &str, has_failed: bool) -> Option<Line> {
        let least = if has_failed { Severity::Suspect } else { Severity::Bad };
        self.worst(host).into_iter().find(|&(severity, _)| severity >= least).map(|(_, text)| text)
    }

    /// Whether the workers that are running cannot go on.
    pub(crate) fn has_fatal_error(&self) -> bool {
        self.records
            .iter()
            .flat_map(GpuRecord::problems)
            .any(|(severity, _)| severity == Severity::Fatal)
    }

    /// What may explain a failure.
    pub(crate) fn incidents(&self, host: &str) -> Vec<GpuIncident> {
        let telling =
            self.worst(host).into_iter().filter(|&(severity, _)| severity > Severity::Note);
        telling
            .map(|(severity, description)| GpuIncident {
                description,
                is_bad_gpu: severity >= Severity::Suspect,
            })
            .collect()
    }

    pub(crate) fn throttled_by(&self, gpus: &[u32], now: Instant) -> Option<Line> {
        self.each()
            .filter(|(index, _)| gpus.contains(index))
            .find_map(|(_, record)| record.throttled_by(now))
    }

    /// Each GPU's worst problem as a sentence, the worst of those first.
    fn worst(&self, host: &str) -> Vec<(Severity, Line)> {
        let describe = |(index, record): (u32, &GpuRecord)| {
            let (severity, problem) = record.problems().into_iter().next()?;
            Some((severity, format!("GPU {index} on {host} {problem}").into()))
        };
        let mut worst = Vec::from_iter(self.each().filter_map(describe));
        worst.sort_by_key(|&(severity, _)| std::cmp::Reverse(severity));
        worst
    }

    fn each(&self) -> impl Iterator<Item = (u32, &GpuRecord)> {
        self.targets.iter().map(|target| target.index).zip(&self.records)
    }

    fn spawn(&self) -> io::Result<(Child, Channel)> {
        let (channel, other_end) = Channel::to_child()?;
        channel.send((serde_json::to_string(&self.targets)? + "\n").as_bytes())?;
        // Unlike the binary's path, this still names it after an upgrade has replaced the file.
        let argv =
            ["/proc/self/exe", ARGUMENT, &other_end.as_raw_fd().to_string()].map(Into::into).into();
        let child = spawn::spawn(&Process { argv, ..Process::default() }, &[], Attachment::Pipes);
        Ok((child.map_err(io::Error::other)?, channel))
    }

    /// Kills the child without waiting for it, since one that is stuck in a driver ignores even
    /// SIGKILL.
    fn stop(&mut self) {
        if let Some((child, _)) = self.child.take().filter(|(_, channel)| !channel.has_hung_up()) {
            Signal::KILL.send(child.pid);
        }
    }
}

impl Drop for GpuWatch {
    fn drop(&mut self) {
        self.stop();
    }
}
