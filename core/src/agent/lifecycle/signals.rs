//! Decides which signals to pass on to the workers, who may have had them already.
//!
//! A scheduler that signals every process does so one process at a time. A worker can therefore
//! die of a stop signal before muster has its own copy, or get its copy just after muster. So each
//! signal is held for a moment, to see whether the witness gets it too, and a death by a stop signal
//! counts as a failure only after a moment's wait for muster's own copy.

use std::mem;
use std::time::Duration;

use super::{Lifecycle, Phase};
use crate::agent::Command;
use crate::event::Event;
use crate::types::{Deadline, Ending, Signal};

/// Any copy of a signal that comes this soon is the same request. `timeout` signals its child and
/// then its whole group.
pub const DUPLICATE_WINDOW: Duration = Duration::from_millis(200);
/// How far apart a scheduler's copies of one signal can arrive, on one node or on several.
const SCHEDULER_SPREAD: Duration = Duration::from_secs(1);
/// How soon after a worker's exit by a handler of its own a scheduler's signal can still come.
const HANDLER_LEAD: Duration = Duration::from_millis(100);
/// The grace period under a scheduler whose deadline is not known, and the longest under any.
const GRACE_WITHOUT_DEADLINE: Duration = Duration::from_secs(10 * 60);
const MAX_GRACE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct HeldSignals {
    /// Signals that do not end the job, with when each is due to be passed on.
    held: Vec<(Signal, Duration)>,
    /// Signals that the witness got, and when.
    witnessed: Vec<(Signal, Duration)>,
}

impl HeldSignals {
    pub(super) fn note_witnessed(&mut self, signal: Signal, now: Duration) {
        self.witnessed.retain(|&(other, _)| other != signal);
        self.witnessed.push((signal, now));
    }

    /// Whether the witness has just had `signal`, which means that every process has. The record is
    /// removed, so that it cannot also excuse the next signal.
    fn take_witnessed(&mut self, signal: Signal, now: Duration) -> bool {
        let sightings = self.witnessed.extract_if(.., |&mut (other, _)| other == signal);
        sightings.last().is_some_and(|(_, at)| now - at <= 2 * SCHEDULER_SPREAD)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.held.iter().map(|&(_, due)| due).min()
    }
}

impl Lifecycle {
    /// Takes in a signal after which the job goes on.
    pub(in crate::agent) fn forward(&mut self, now: Duration, signal: Signal) {
        self.signals.held.push((signal, now + self.hold_time()));
    }

    pub(in crate::agent) fn on_stop_signal(
        &mut self,
        now: Duration,
        signal: Signal,
        is_repeat: bool,
        is_typed: bool,
    ) {
        // The notice of a slow stop says that Ctrl-C kills, so a typed one does, even if it is the
        // first. One that a program sent may be its first request for a stop.
        let takes_offer = is_typed && self.phase == Phase::Stopping { is_announced: true };
        if self.is_working() || self.phase == Phase::AwaitingOrphans && self.ending.is_none() {
            self.emit(Event::Signalled(signal));
            self.hold(now, signal);
        } else if signal.is_interrupt() && (is_repeat || takes_offer) && self.is_ending() {
            self.emit(Event::InterruptedAgain);
            self.conclude_hold(false);
            self.kill(now);
        } else if !is_repeat && matches!(self.phase, Phase::Holding(_) | Phase::Stopping { .. }) {
            self.emit(Event::Signalled(signal));
        }
    }

    /// Passes on the signals that do not end the job, unless the workers have had them.
    pub(super) fn forward_held_signals(&mut self, now: Duration) {
        for (signal, due) in mem::take(&mut self.signals.held) {
            if self.signals.take_witnessed(signal, now) {
                self.emit(Event::SignalPassedOn { signal, was_needed: false });
            } else if now < due {
                self.signals.held.push((signal, due));
            } else if self.is_working() || self.is_ending() {
                self.emit(Event::SignalPassedOn { signal, was_needed: true });
                self.command(Command::Forward(signal));
            }
        }
    }

    pub(super) fn hold(&mut self, now: Duration, signal: Signal) {
        self.exits.mark_stopped();
        self.enter(Phase::Holding(signal), now);
    }

    pub(super) fn hold_time(&self) -> Duration {
        if self.scheduler.signals_every_process { SCHEDULER_SPREAD } else { DUPLICATE_WINDOW }
    }

    /// Stops holding a stop signal, once its time is up or waiting could not change the decision.
    pub(super) fn check_hold(&mut self, now: Duration, signal: Signal, is_due: bool) {
        let is_witnessed = self.signals.take_witnessed(signal, now);
        if is_witnessed || is_due {
            self.conclude_hold(is_witnessed);
            self.emit(Event::SignalPassedOn { signal, was_needed: !is_witnessed });
            let command =
                if is_witnessed { Command::Follow(signal) } else { Command::Stop(signal) };
            self.begin_stop(now, command, self.grace_after_signal(now));
        }
    }

    /// Decides whether the attempt was stopped, or had failed before the signal came.
    pub(super) fn conclude_hold(&mut self, is_witnessed: bool) {
        let (Phase::Holding(signal), None) = (self.phase, self.ending) else { return };
        self.exits.attribute_to(signal, is_witnessed, self.since.saturating_sub(SCHEDULER_SPREAD));
        self.ending =
            Some(if self.has_failure() { Ending::Failed } else { Ending::Stopped(signal) });
    }

    /// Until when the exits so far could turn out to be the work of a stop signal.
    pub(super) fn signal_wait_deadline(&self) -> Option<Duration> {
        let (at, exit) = self.exits.deciding_exit()?;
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
            Deadline::At(deadline) if deadline > now => {
                (deadline - now).saturating_add(self.policy.grace)
            }
            // A deadline that has passed may have been extended.
            Deadline::At(_) | Deadline::Unknown => GRACE_WITHOUT_DEADLINE,
        };
        left.min(MAX_GRACE).max(self.policy.grace)
    }
}
