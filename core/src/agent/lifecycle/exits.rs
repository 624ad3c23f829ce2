//! How and when each of an attempt's workers ended, and which is to blame for its failure.

use std::time::Duration;

use crate::agent::Summary;
use crate::types::root_cause::{self, Kind};
use crate::types::{Ending, Exit, STATUS_ABORTED, STATUS_TIMED_OUT, Signal, WorkerExit};

/// How long after printing a traceback a worker may still be dying of it.
const TRACEBACK_MEMORY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
struct Worker {
    end: WorkerExit,
    /// When its failure began: at its latest traceback, or failing that at its exit.
    onset: Option<Duration>,
    exited_at: Duration,
    sounds_secondary: bool,
}

impl Worker {
    fn kind(&self) -> Kind {
        self.end.exit.map_or(Kind::Ordinary, |exit| Kind::of_worker(exit, self.sounds_secondary))
    }

    fn precedence(&self) -> Option<Duration> {
        self.onset.map(|onset| root_cause::precedence(onset, self.kind()))
    }
}

pub(super) struct Exits {
    began: Duration,
    workers: Vec<Worker>,
    /// Workers in the order of their exits.
    exited: Vec<usize>,
}

impl Exits {
    pub(super) fn new(began: Duration, workers: usize) -> Self {
        let workers = vec![Worker::default(); workers];
        Self { began, workers, exited: Vec::new() }
    }

    pub(super) fn note_traceback(&mut self, worker: usize, now: Duration) {
        let worker = &mut self.workers[worker];
        if worker.end.exit.is_none() {
            worker.onset = Some(now);
        }
    }

    pub(super) fn note_survived(&mut self, worker: usize) {
        let worker = &mut self.workers[worker];
        worker.onset = worker.onset.filter(|_| worker.end.exit.is_some());
    }

    pub(super) fn note_secondary(&mut self, worker: usize) {
        self.workers[worker].sounds_secondary = true;
    }

    /// A worker that never started counts as stopped by the usual signal.
    pub(super) fn note_cancelled(&mut self, worker: usize, now: Duration) {
        self.workers[worker].end.stopped = true;
        self.note_exit(worker, Exit::Signal(Signal::TERM), now);
    }

    /// A service counts only once it has failed, so the attempt never waits for one to exit.
    pub(super) fn note_service_failure(&mut self, exit: Exit, now: Duration) {
        self.workers.push(Worker::default());
        self.note_exit(self.workers.len() - 1, exit, now);
    }

    pub(super) fn note_exit(&mut self, index: usize, exit: Exit, now: Duration) {
        let worker = &mut self.workers[index];
        (worker.end.exit, worker.exited_at) = (Some(exit), now);
        worker.onset = worker.onset.filter(|&at| now - at < TRACEBACK_MEMORY).or(Some(now));
        self.exited.push(index);
    }

    /// From here on, however a running worker ends, it was muster's doing.
    pub(super) fn mark_stopped(&mut self) {
        let running = self.workers.iter_mut().filter(|worker| worker.end.exit.is_none());
        running.for_each(|worker| worker.end.stopped = true);
    }

    /// Marks as stopped, and so not as failed, the workers whose exits after `since` can be
    /// explained by `signal`. A death by that signal always can, and so can the connection errors
    /// that follow one. If the signal `went_to_all` processes, so can an ordinary exit, which a
    /// handler may have made.
    pub(super) fn attribute_to(&mut self, signal: Signal, went_to_all: bool, since: Duration) {
        let recent = |worker: &Worker| worker.end.exit.filter(|_| worker.exited_at >= since);
        let died_of_it =
            |worker: &Worker| recent(worker).is_some_and(|it| it.status() == signal.status());
        let has_deaths = self.workers.iter().any(died_of_it);
        for worker in self.workers.iter_mut().filter(|worker| recent(worker).is_some()) {
            worker.end.stopped |= match worker.kind() {
                _ if died_of_it(worker) => true,
                Kind::Primary => false,
                Kind::Ordinary => went_to_all,
                Kind::Secondary => went_to_all || has_deaths,
            };
        }
    }

    /// The exit that ends the attempt, and its time: the first failure, or else the last of all.
    pub(super) fn deciding_exit(&self) -> Option<(Duration, Exit)> {
        let mut exited = self.exited.iter().map(|&index| &self.workers[index]);
        let last = exited.clone().next_back().filter(|_| self.have_all_exited());
        let worker = exited.find(|worker| worker.end.failed()).or(last)?;
        Some((worker.exited_at, worker.end.exit?))
    }

    /// Whether the workers have ended the attempt by themselves.
    pub(super) fn have_decided_attempt(&self) -> bool {
        let has_finished = |worker: &Worker| worker.end.exit.is_some() && !worker.end.stopped;
        self.first_failed().is_some() || self.workers.iter().all(has_finished)
    }

    pub(super) fn have_all_exited(&self) -> bool {
        self.exited.len() == self.workers.len()
    }

    /// The worker whose failure is the root cause.
    pub(super) fn first_failed(&self) -> Option<usize> {
        let failed = self.exited.iter().copied().filter(|&index| self.workers[index].end.failed());
        failed.min_by_key(|&index| self.workers[index].precedence())
    }

    /// Whether the failures so far look like the effects of one that is yet to be seen.
    pub(super) fn has_only_secondary_failures(&self) -> bool {
        self.first_failed().is_some_and(|index| self.workers[index].kind() == Kind::Secondary)
    }

    /// Whether a worker that still runs would be the root cause, should it die of its traceback.
    pub(super) fn has_suspect(&self, now: Duration) -> bool {
        let to_beat = self.first_failed().and_then(|index| self.workers[index].precedence());
        let is_recent =
            |worker: &&Worker| worker.onset.is_some_and(|at| now - at < TRACEBACK_MEMORY);
        let running = self.workers.iter().filter(|worker| worker.end.exit.is_none());
        running.filter(is_recent).any(|worker| to_beat.is_none() || worker.precedence() < to_beat)
    }

    pub(super) fn summary(&self, ending: Ending, ran_until: Duration) -> Summary {
        let first_failed = self.first_failed().filter(|_| ending == Ending::Failed);
        let status_of = |index: usize| self.workers[index].end.exit.map(Exit::status);
        let status = match ending {
            Ending::TimedOut | Ending::Hung => STATUS_TIMED_OUT,
            Ending::Aborted => STATUS_ABORTED,
            Ending::Succeeded => 0,
            Ending::Failed | Ending::Stopped(_) => {
                let suspects = first_failed.into_iter().chain(self.exited.iter().copied());
                let unkillable = if self.have_all_exited() { 0 } else { Signal::KILL.status() };
                suspects.filter_map(status_of).find(|&status| status != 0).unwrap_or(unkillable)
            }
        };
        let exits = self.workers.iter().map(|worker| worker.end).collect();
        let onset = first_failed.and_then(|index| self.workers[index].onset);
        Summary { began: self.began, ran_until, ending, status, first_failed, onset, exits }
    }
}
