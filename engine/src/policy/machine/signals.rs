//! What the machine does with signals, which the workers may or may not have had already.
//!
//! A scheduler that signals every process does so one process at a time. A worker can therefore
//! die of a stop signal before muster has its own copy, or get its copy just after muster. So the
//! machine holds each signal for a moment, to see whether the witness gets it too, and it waits a
//! moment for a signal before it calls such a death a failure.

use std::mem;
use std::time::Duration;

use super::{Machine, Phase};
use crate::policy::{Action, Deadline, Ending, Notice};
use crate::process::Signal;
use crate::process::inbox::DUPLICATE_WINDOW;

/// How far apart a scheduler's copies of one signal can arrive, on one node or on several.
const SCHEDULER_SPREAD: Duration = Duration::from_secs(1);
/// How soon after a worker's exit by a handler of its own a scheduler's signal can still come.
const HANDLER_LEAD: Duration = Duration::from_millis(100);
/// The grace period under a scheduler whose deadline is not known, and the longest under any.
const GRACE_WITHOUT_DEADLINE: Duration = Duration::from_secs(10 * 60);
const MAX_GRACE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Signals {
    /// Whether a stop signal has come.
    has_stop: bool,
    /// Signals that do not end the job, with when each is due to be passed on.
    held: Vec<(Signal, Duration)>,
    /// Signals that the witness got, and when.
    witnessed: Vec<(Signal, Duration)>,
}

impl Signals {
    pub(super) fn note_witnessed(&mut self, signal: Signal, now: Duration) {
        self.witnessed.retain(|&(other, _)| other != signal);
        self.witnessed.push((signal, now));
    }

    /// Whether `signal` has just gone to every process. Each sighting answers for one signal.
    fn take_witnessed(&mut self, signal: Signal, now: Duration) -> bool {
        let sightings = self.witnessed.extract_if(.., |&mut (other, _)| other == signal);
        sightings.last().is_some_and(|(_, at)| now - at <= 2 * SCHEDULER_SPREAD)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.held.iter().map(|&(_, due)| due).min()
    }
}

impl Machine {
    pub(super) fn on_signal(&mut self, signal: Signal, is_typed: bool, now: Duration) {
        if !self.policy.stop_signals.contains(&signal) {
            return self.signals.held.push((signal, now + self.hold_time()));
        }
        let is_first = !mem::replace(&mut self.signals.has_stop, true);
        let was_offered = is_typed && self.phase == Phase::Stopping { announced: true };
        self.leave(Ending::Stopped(signal), now);
        // Schedulers repeat SIGTERM, and that must not cost a checkpoint. Only these two escalate.
        let is_interrupt = matches!(signal, Signal::INT | Signal::QUIT);
        if self.is_working() || self.phase == Phase::Lingering && self.attempt.ending.is_none() {
            self.announce(Notice::Signalled(signal));
            self.hold(signal, now);
        } else if is_interrupt && (!is_first || was_offered) && self.is_ending() {
            self.announce(Notice::Interrupted);
            self.conclude_hold(false);
            self.kill(now);
        } else if is_interrupt && !is_first && self.is_idle() {
            self.ties = None;
        } else if is_first && matches!(self.phase, Phase::Holding(_) | Phase::Stopping { .. }) {
            self.announce(Notice::Signalled(signal));
        }
    }

    /// Passes on the signals that do not end the job, unless the workers have had them.
    pub(super) fn forward_signals(&mut self, now: Duration) {
        for (signal, due) in mem::take(&mut self.signals.held) {
            if self.signals.take_witnessed(signal, now) {
                continue;
            }
            if now < due {
                self.signals.held.push((signal, due));
            } else if self.is_working() || self.is_ending() {
                self.actions.push(Action::Forward(signal));
            }
        }
    }

    pub(super) fn hold(&mut self, signal: Signal, now: Duration) {
        self.attempt.mark_stopped();
        self.enter(Phase::Holding(signal), now);
    }

    pub(super) fn hold_time(&self) -> Duration {
        if self.scheduler.signals_every_process { SCHEDULER_SPREAD } else { DUPLICATE_WINDOW }
    }

    /// Ends the hold on a stop signal, if it is due or there is nothing more to learn.
    pub(super) fn check_hold(&mut self, signal: Signal, is_due: bool, now: Duration) {
        let is_witnessed = self.signals.take_witnessed(signal, now);
        if is_witnessed || is_due {
            self.conclude_hold(is_witnessed);
            let action = if is_witnessed { Action::Follow(signal) } else { Action::Stop(signal) };
            self.begin_stop(action, self.grace_after_signal(now), now);
        }
    }

    /// Decides whether the attempt was stopped, or had failed before the signal came.
    pub(super) fn conclude_hold(&mut self, is_witnessed: bool) {
        let Phase::Holding(signal) = self.phase else { return };
        if self.attempt.ending.is_none() {
            let since = self.since.saturating_sub(SCHEDULER_SPREAD);
            self.attempt.attribute_to(signal, is_witnessed, since);
            let has_failed = self.attempt.culprit().is_some();
            self.attempt.ending =
                Some(if has_failed { Ending::Failed } else { Ending::Stopped(signal) });
        }
    }

    /// Until when the exits so far could turn out to be the work of a stop signal.
    pub(super) fn signal_wait_deadline(&self) -> Option<Duration> {
        let (at, exit) = self.attempt.deciding_exit()?;
        if self.policy.stop_signals.iter().any(|signal| signal.status() == exit.status()) {
            return Some(at + SCHEDULER_SPREAD);
        }
        self.scheduler.signals_every_process.then_some(at + HANDLER_LEAD)
    }

    /// A scheduler kills the job itself in the end, so muster need not cut a save short. The grace
    /// period outlasts the deadline, since schedulers allow some time after it.
    fn grace_after_signal(&self, now: Duration) -> Duration {
        let left = match self.scheduler.deadline {
            Deadline::None => Duration::ZERO,
            Deadline::After(deadline) if deadline > now => deadline - now + self.policy.grace,
            // A deadline that has passed may have been extended.
            Deadline::After(_) | Deadline::Unknown => GRACE_WITHOUT_DEADLINE,
        };
        left.min(MAX_GRACE).max(self.policy.grace)
    }
}
