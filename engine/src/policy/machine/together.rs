//! What the machine does differently as one member among several.
//!
//! It starts an attempt only when told to, and ends none by itself: after its processes are gone
//! it waits for the ruling, so that every member restarts or exits alike.

use std::mem;
use std::time::Duration;

use super::{Machine, Phase};
use crate::policy::{Action, Ending, Notice, Policy, Ruling, Word};
use crate::process::Signal;

/// How long the others may take before the operator is told that muster is waiting for them.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ties {
    /// What the others were last told in this attempt.
    is_quiet: bool,
    /// Whether another member has found a reason to end this attempt.
    is_halted: bool,
    /// Kept until no process is left here.
    ruling: Option<Ruling>,
}

impl Machine {
    pub(crate) fn among_others(policy: Policy) -> Self {
        Self { ties: Some(Ties::default()), ..Self::new(policy) }
    }

    pub(super) fn tell(&mut self, word: Word) {
        if self.ties.is_some() {
            self.actions.push(Action::Tell(word));
        }
    }

    /// Moves on from a phase in which no process exists here.
    pub(super) fn keep_step(&mut self, is_due: bool, now: Duration) {
        if let Some(ruling) = self.ties.as_mut().and_then(|ties| ties.ruling.take()) {
            return self.obey(ruling, now);
        }
        match (self.phase, self.halt) {
            (Phase::Reported { .. }, _) if is_due => {
                self.announce(Notice::OthersNotDone);
                self.phase = Phase::Reported { announced: true };
            }
            (Phase::Reported { .. }, _) => {}
            // If this crosses the order to start, the others take it for an attempt that is over.
            (_, Some(ending)) => {
                self.tell(Word::Leaving(ending));
                self.report(
                    if let Ending::Stopped(signal) = ending { signal.status() } else { 0 },
                    now,
                );
            }
            (Phase::Waiting, None) if is_due => {
                self.tell(Word::Ready);
                self.enter(Phase::Gathering { announced: false }, now);
            }
            (Phase::Gathering { .. }, None) if is_due => {
                self.announce(Notice::OthersNotReady);
                self.phase = Phase::Gathering { announced: true };
            }
            _ => {}
        }
    }

    pub(super) fn report(&mut self, status: u8, now: Duration) {
        self.tell(Word::Done { status });
        self.enter(Phase::Reported { announced: false }, now);
    }

    pub(super) fn go(&mut self, now: Duration) {
        if let (Phase::Gathering { .. }, None, Some(ties)) = (self.phase, self.halt, &mut self.ties)
        {
            (ties.is_quiet, ties.is_halted) = (false, false);
            self.start(now);
        }
    }

    /// Whether a worker, here or elsewhere, could still turn out to have failed first.
    pub(super) fn may_yet_see_cause(&self) -> bool {
        self.ties.as_ref().map_or(!self.attempt.all_exited(), |ties| !ties.is_halted)
    }

    pub(super) fn on_halt(&mut self, ending: Ending, now: Duration) {
        self.ties.iter_mut().for_each(|ties| ties.is_halted = true);
        let signal = match ending {
            Ending::Stopped(signal) if Signal::PASSED_ON.contains(&signal) => Some(signal),
            _ => None,
        };
        // After a signal, a trainer may be left whose wrapper has died of it.
        if self.phase != Phase::Running || self.attempt.all_exited() && signal.is_none() {
            return;
        }
        self.wake(now);
        if ending == Ending::Hung {
            return self.declare_hang(now);
        }
        self.announce(Notice::Halted);
        if let Some(signal) = signal {
            return self.hold(signal, now);
        }
        // A failure here that was waiting for a signal still has to be reported.
        let has_failed = self.attempt.culprit().is_some();
        self.attempt.ending = Some(if has_failed { Ending::Failed } else { ending });
        match ending {
            // That failure may be the effect of one here, whose worker is still dying.
            Ending::Failed => self.enter(Phase::Settling, now),
            _ => self.stop(Signal::TERM, now),
        }
    }

    /// It comes before [`Word::Done`] only if the job cannot go on, as when the hub is lost.
    pub(super) fn on_ruling(&mut self, ruling: Ruling, now: Duration) {
        let restarts = ruling.restarts && matches!(self.phase, Phase::Reported { .. });
        if let Some(ties) = &mut self.ties {
            ties.ruling = Some(Ruling { restarts, ..ruling });
            self.on_halt(ruling.ending, now);
        }
    }

    /// When the others are due to hear that nothing is being written here. A member that has
    /// finished goes on counting, since the job hangs only so long after its last line anywhere.
    pub(super) fn silence_deadline(&self) -> Option<Duration> {
        self.hang_deadline().filter(|_| self.told_quiet() == Some(false))
    }

    pub(super) fn tell_of_silence(&mut self, now: Duration) {
        let is_quiet = self.hang_deadline().is_some_and(|deadline| now >= deadline);
        if self.told_quiet().is_some()
            && let Some(ties) = &mut self.ties
            && mem::replace(&mut ties.is_quiet, is_quiet) != is_quiet
        {
            self.tell(Word::Quiet(is_quiet));
        }
    }

    /// `None` outside an attempt.
    fn told_quiet(&self) -> Option<bool> {
        match self.phase {
            Phase::Waiting | Phase::Gathering { .. } | Phase::Starting | Phase::Done => None,
            _ => Some(self.ties.as_ref()?.is_quiet),
        }
    }
}
