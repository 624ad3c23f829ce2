//! The facts of one attempt, and who is to blame for its failure.

use std::time::Duration;

use super::{Ending, Fate, Remaining, Verdict, echo};
use crate::process::{Exit, Signal};

/// How long after printing a traceback a worker may still be dying of it.
const TRACEBACK_MEMORY: Duration = Duration::from_secs(10);

pub(super) const STATUS_TIMED_OUT: u8 = 124;
pub(super) const STATUS_ABORTED: u8 = 125;

#[derive(Clone, Copy, Default)]
struct Worker {
    fate: Fate,
    /// When its trouble began: at its latest traceback, or failing that at its exit.
    onset: Option<Duration>,
    is_echo: bool,
}

pub(super) struct Attempt {
    pub(super) began: Duration,
    pub(super) remaining: Remaining,
    /// The first reason to end it. Later ones do not replace it.
    pub(super) ending: Option<Ending>,
    workers: Vec<Worker>,
    /// Workers in the order of their exits.
    exited: Vec<usize>,
}

impl Attempt {
    pub(super) fn new(began: Duration, workers: usize) -> Self {
        let remaining = if workers == 0 { Remaining::Nothing } else { Remaining::Groups };
        let workers = vec![Worker::default(); workers];
        Self { began, remaining, ending: None, workers, exited: Vec::new() }
    }

    pub(super) fn note_traceback(&mut self, worker: usize, now: Duration) {
        let worker = &mut self.workers[worker];
        if worker.fate.exit.is_none() {
            worker.onset = Some(now);
        }
    }

    pub(super) fn note_echo(&mut self, worker: usize) {
        self.workers[worker].is_echo = true;
    }

    pub(super) fn note_exit(&mut self, index: usize, exit: Exit, now: Duration) {
        let worker = &mut self.workers[index];
        worker.fate.exit = Some(exit);
        worker.onset = worker.onset.filter(|&at| now - at < TRACEBACK_MEMORY).or(Some(now));
        self.exited.push(index);
    }

    /// From here on, however a running worker ends, it was muster's doing.
    pub(super) fn mark_stopped(&mut self) {
        let running = self.workers.iter_mut().filter(|worker| worker.fate.exit.is_none());
        running.for_each(|worker| worker.fate.stopped = true);
    }

    pub(super) fn all_exited(&self) -> bool {
        self.exited.len() == self.workers.len()
    }

    /// The worker that failed first, which need not be the first to exit: its peers see their
    /// connections break, and can be quicker to die. They never die of a signal, but for SIGABRT.
    pub(super) fn culprit(&self) -> Option<usize> {
        let failed = self.exited.iter().copied().filter(|&index| self.workers[index].fate.failed());
        failed.min_by_key(|&index| {
            let worker = &self.workers[index];
            let handicap = if worker.is_echo { echo::LEAD } else { Duration::ZERO };
            (!was_struck_down(worker), worker.onset.map(|at| at + handicap))
        })
    }

    /// Whether the failures so far look like the effects of one that is yet to be seen.
    pub(super) fn has_only_echoes(&self) -> bool {
        let culprit = self.culprit().map(|index| &self.workers[index]);
        culprit.is_some_and(|culprit| culprit.is_echo && !was_struck_down(culprit))
    }

    /// Whether a worker that still runs was in trouble before the culprit so far, or at all if
    /// the only failure so far is another member's.
    pub(super) fn has_suspect(&self, now: Duration) -> bool {
        let culprit = self.culprit().map(|index| &self.workers[index]);
        if culprit.is_some_and(was_struck_down) {
            return false;
        }
        let is_earlier = |at| culprit.is_none_or(|culprit| Some(at) < culprit.onset);
        let running = self.workers.iter().filter(|worker| worker.fate.exit.is_none());
        let mut onsets = running.filter_map(|worker| worker.onset);
        onsets.any(|at| is_earlier(at) && now - at < TRACEBACK_MEMORY)
    }

    pub(super) fn verdict(&self) -> Verdict {
        let ending = self.ending.unwrap_or(Ending::Succeeded);
        let culprit = self.culprit().filter(|_| ending == Ending::Failed);
        let status_of = |index: usize| self.workers[index].fate.exit.map(Exit::status);
        let status = match ending {
            Ending::TimedOut | Ending::Hung => STATUS_TIMED_OUT,
            Ending::Aborted => STATUS_ABORTED,
            Ending::Succeeded | Ending::Failed | Ending::Stopped(_) => {
                let suspects = culprit.into_iter().chain(self.exited.iter().copied());
                let unkillable = if self.all_exited() { 0 } else { Signal::KILL.status() };
                suspects.filter_map(status_of).find(|&status| status != 0).unwrap_or(unkillable)
            }
        };
        let fates = self.workers.iter().map(|worker| worker.fate).collect();
        let onset = culprit.and_then(|index| self.workers[index].onset);
        Verdict { ending, status, culprit, onset, fates }
    }
}

fn was_struck_down(worker: &Worker) -> bool {
    worker.fate.exit.is_some_and(Exit::was_struck_down)
}
