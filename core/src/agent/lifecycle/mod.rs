//! One attempt's processes on one node, from their start until the last of them is gone.

mod chief;
mod exits;
mod signals;

use std::collections::VecDeque;
use std::time::Duration;

pub use signals::DUPLICATE_WINDOW;

use super::{Command, Remaining, WorkerEvent};
use crate::event::Event;
use crate::types::{Blame, Cause, Ending, Hang, Policy, Scheduler, Signal};
use chief::Chief;
use exits::Exits;
use signals::HeldSignals;

/// How long workers get to finish dying of their own error, or to print their stacks.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// How long a stop may take before the operator is told what muster is waiting for.
const SLOW_STOP_NOTICE: Duration = Duration::from_secs(2);
/// How long orphans get to end by themselves, as a `tee` behind a worker does once it has copied
/// the last lines.
const ORPHAN_WAIT: Duration = Duration::from_millis(200);
/// How long orphans get between SIGTERM and SIGKILL.
const ORPHAN_GRACE: Duration = Duration::from_secs(1);
/// How long muster waits for SIGKILL to work. Freeing a large GPU process takes many seconds.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// An attempt goes down this list, skipping what it does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// The attempt has failed or hung, and some workers are still printing tracebacks or stacks.
    Settling,
    /// A stop signal has come, and may yet turn out to have reached the workers too.
    Holding(Signal),
    /// The workers were asked to stop.
    Stopping {
        is_announced: bool,
    },
    /// The workers are gone, but they may have left orphans.
    AwaitingOrphans,
    StoppingOrphans,
    Killing,
    Concluded,
}

pub(super) enum Output {
    Command(Command),
    Event(Event),
    /// A worker has failed, and the other nodes should stop theirs.
    Failing,
    /// A worker has failed, but the cause is probably elsewhere.
    PeerGone,
}

pub(super) struct Lifecycle {
    policy: Policy,
    scheduler: Scheduler,
    /// Whether other nodes have workers too.
    has_peers: bool,
    chief: Chief,
    phase: Phase,
    /// When the phase began, moved on by any time spent suspended.
    since: Duration,
    /// When the workers stopped running undisturbed.
    ran_until: Duration,
    suspended_since: Option<Duration>,
    /// The grace period of the current stop.
    grace: Duration,
    exits: Exits,
    remaining: Remaining,
    /// The first reason to end the attempt. Later ones do not replace it.
    ending: Option<Ending>,
    /// Whether the coordinator has said that the attempt must end.
    is_halted: bool,
    signals: HeldSignals,
    outputs: VecDeque<Output>,
}

impl Lifecycle {
    pub(super) fn new(
        now: Duration,
        workers: usize,
        policy: &Policy,
        scheduler: Scheduler,
        has_peers: bool,
    ) -> Self {
        Self {
            policy: policy.clone(),
            scheduler,
            has_peers,
            chief: Chief::Irrelevant,
            phase: Phase::Running,
            since: now,
            ran_until: now,
            suspended_since: None,
            grace: policy.grace,
            exits: Exits::new(now, workers),
            remaining: if workers == 0 { Remaining::Nothing } else { Remaining::Stopping },
            ending: None,
            is_halted: false,
            signals: HeldSignals::default(),
            outputs: VecDeque::new(),
        }
    }

    pub(super) fn handle(&mut self, now: Duration, event: WorkerEvent) {
        match event {
            WorkerEvent::Exited(worker, exit) => {
                self.exits.note_exit(worker, exit, now);
                self.emit(Event::WorkerExited { worker, exit });
            }
            WorkerEvent::ServiceFailed(exit) => self.exits.note_service_failure(exit, now),
            WorkerEvent::Cancelled(worker) => self.exits.note_cancelled(worker, now),
            WorkerEvent::Traceback(worker) => self.exits.note_traceback(worker, now),
            WorkerEvent::Survived(worker) => self.exits.note_survived(worker),
            WorkerEvent::Secondary(worker) => self.exits.note_secondary(worker),
            WorkerEvent::Witnessed(signal) => self.signals.note_witnessed(signal, now),
            WorkerEvent::NoStacks if self.phase == Phase::Settling => self.stop(now),
            WorkerEvent::NoStacks => {}
            WorkerEvent::Remaining(remaining) => self.remaining = remaining,
        }
    }

    pub(super) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.phase_deadline().into_iter().chain(self.signals.deadline()).min()
    }

    pub(super) fn has_failure(&self) -> bool {
        self.exits.first_failed().is_some()
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.suspended_since.is_some()
    }

    /// Moves on through every phase whose condition or deadline has been met.
    pub(super) fn advance(&mut self, now: Duration) {
        self.forward_held_signals(now);
        loop {
            let before = self.phase;
            self.leave_phase_if_over(now);
            if self.phase == before {
                return;
            }
        }
    }

    /// Ends the attempt because the coordinator says so. `None` is for a failed worker.
    pub(super) fn halt(&mut self, now: Duration, reason: Option<Blame>) {
        self.is_halted = true;
        let ending = reason.as_ref().map_or(Ending::Failed, |blame| blame.cause.ending());
        let is_growing = matches!(&reason, Some(Blame { cause: Cause::Growing { .. }, .. }));
        let signal = match ending {
            // Nobody else has signalled the workers, and no scheduler's deadline is near.
            _ if is_growing => None,
            Ending::Stopped(signal) if Signal::PASSED_ON.contains(&signal) => Some(signal),
            _ => None,
        };
        // After a signal, a trainer may be left whose wrapper has died of it.
        let may_have_trainer = signal.is_some() && self.exits.first_failed().is_some();
        if self.phase != Phase::Running || self.is_work_over() && !may_have_trainer {
            return;
        }
        self.set_suspended(now, false);
        if let Some(Blame { cause: Cause::Hung(hang), .. }) = reason {
            return self.dump_stacks(now, hang);
        }
        self.emit(Event::StoppedByOthers(reason));
        if let Some(signal) = signal {
            return self.hold(now, signal);
        }
        // A failure here that was waiting for a signal still has to be reported.
        self.ending = Some(if self.has_failure() { Ending::Failed } else { ending });
        match ending {
            // That failure may be the effect of one here, whose worker is still dying.
            Ending::Failed => self.enter(Phase::Settling, now),
            _ => self.stop(now),
        }
    }

    /// Kills the workers, since a checkpoint that they wrote now could replace their successors'.
    pub(super) fn fence(&mut self, now: Duration, reason: Blame) {
        if self.is_working() || self.is_ending() {
            self.emit(Event::Fenced(reason));
            self.abandon(now, Ending::Aborted);
        }
    }

    pub(super) fn time_out(&mut self, now: Duration, limit: Duration) {
        if self.phase == Phase::Running && !self.exits.have_decided_attempt() {
            self.emit(Event::TimedOut { limit });
            self.ending = Some(Ending::TimedOut);
            self.stop(now);
        }
    }

    /// Ends the attempt without a grace period.
    pub(super) fn abandon(&mut self, now: Duration, ending: Ending) {
        self.set_suspended(now, false);
        self.conclude_hold(false);
        if self.is_working() {
            self.ending.get_or_insert(ending);
        }
        if self.is_working() || self.is_ending() {
            self.kill(now);
        }
    }

    pub(super) fn set_suspended(&mut self, now: Duration, is_suspended: bool) {
        match (self.suspended_since, is_suspended) {
            (None, true) => {
                self.suspended_since = Some(now);
                self.command(Command::Suspend);
            }
            (Some(since), false) => {
                (self.suspended_since, self.since) =
                    (None, self.since + (now - since.max(self.since)));
                self.command(Command::Resume);
            }
            _ => {}
        }
    }

    fn phase_deadline(&self) -> Option<Duration> {
        let length = match self.phase {
            _ if self.suspended_since.is_some() => return None,
            Phase::Running if self.is_work_over() || self.has_failure() => {
                return self.signal_wait_deadline();
            }
            Phase::Running => return self.chief.stop_at(),
            Phase::Settling => SETTLE_TIME,
            Phase::Holding(_) => self.hold_time(),
            Phase::Stopping { is_announced: false } => self.grace.min(SLOW_STOP_NOTICE),
            Phase::Stopping { is_announced: true } => self.grace,
            Phase::AwaitingOrphans => ORPHAN_WAIT,
            Phase::StoppingOrphans => self.policy.grace.min(ORPHAN_GRACE),
            Phase::Killing => KILL_TIMEOUT,
            Phase::Concluded => return None,
        };
        self.since.checked_add(length)
    }

    fn leave_phase_if_over(&mut self, now: Duration) {
        let is_due = self.phase_deadline().is_some_and(|deadline| now >= deadline);
        let have_all_exited = self.exits.have_all_exited();
        let remaining = if have_all_exited { self.remaining } else { Remaining::Stopping };
        match self.phase {
            Phase::Running if !self.has_failure() && self.must_stop_for_chief(now) => {
                self.stop_for_chief(now)
            }
            Phase::Running if self.signal_wait_deadline().is_some_and(|until| now < until) => {}
            Phase::Running if self.has_failure() => {
                self.ending = Some(Ending::Failed);
                // A secondary failure is not reported yet, since the other nodes would then stop
                // the worker that is the real cause before it exits.
                let is_secondary = self.exits.has_only_secondary_failures();
                self.outputs.push_back(if is_secondary {
                    Output::PeerGone
                } else {
                    Output::Failing
                });
                self.enter(Phase::Settling, now);
            }
            Phase::Running if self.is_work_over() => self.enter(Phase::AwaitingOrphans, now),
            Phase::Settling if is_due || self.has_settled(now) => {
                self.outputs.push_back(Output::Failing);
                self.stop(now);
            }
            Phase::Holding(signal) => self.check_hold(now, signal, is_due),
            Phase::Stopping { .. } if remaining != Remaining::Stopping => {
                self.enter(Phase::AwaitingOrphans, now)
            }
            Phase::Stopping { .. } if is_due => self.on_grace_deadline(now),
            Phase::AwaitingOrphans | Phase::StoppingOrphans | Phase::Killing
                if remaining == Remaining::Nothing =>
            {
                self.conclude(now);
            }
            Phase::AwaitingOrphans if is_due => {
                self.emit(Event::StoppingOrphans);
                self.command(Command::StopOrphans);
                self.enter(Phase::StoppingOrphans, now);
            }
            Phase::StoppingOrphans if is_due => self.kill(now),
            Phase::Killing if is_due => {
                self.emit(Event::Unkillable);
                self.conclude(now);
            }
            _ => {}
        }
    }

    fn dump_stacks(&mut self, now: Duration, hang: Hang) {
        self.emit(Event::Hung(hang));
        self.ending = Some(Ending::Hung);
        self.exits.mark_stopped();
        self.command(Command::DumpStacks);
        self.enter(Phase::Settling, now);
    }

    fn has_settled(&self, now: Duration) -> bool {
        // Whether a worker, here or elsewhere, could still turn out to have failed first.
        let may_yet_see_cause =
            !self.is_halted && (self.has_peers || !self.exits.have_all_exited());
        match self.ending {
            Some(Ending::Hung) => self.exits.have_all_exited(),
            _ if self.exits.has_only_secondary_failures() && may_yet_see_cause => false,
            _ => !self.exits.has_suspect(now),
        }
    }

    fn stop(&mut self, now: Duration) {
        self.begin_stop(now, Command::Stop(Signal::TERM), self.policy.grace);
    }

    fn begin_stop(&mut self, now: Duration, command: Command, grace: Duration) {
        self.exits.mark_stopped();
        // What looked like orphans may hold a trainer. The driver's answer will tell.
        if self.remaining == Remaining::Orphans {
            self.remaining = Remaining::Stopping;
        }
        self.command(command);
        self.grace = grace;
        self.enter(Phase::Stopping { is_announced: false }, now);
    }

    fn on_grace_deadline(&mut self, now: Duration) {
        let grace_left = self.grace.saturating_sub(now - self.since);
        if grace_left.is_zero() {
            self.emit(Event::GraceOver { grace: self.grace });
            self.kill(now);
        } else {
            self.emit(Event::StillStopping { grace_left });
            self.phase = Phase::Stopping { is_announced: true };
        }
    }

    fn kill(&mut self, now: Duration) {
        self.exits.mark_stopped();
        self.command(Command::Kill);
        self.enter(Phase::Killing, now);
    }

    fn conclude(&mut self, now: Duration) {
        self.command(Command::Conclude(
            self.exits.summary(self.ending.unwrap_or(Ending::Succeeded), self.ran_until),
        ));
        self.enter(Phase::Concluded, now);
    }

    /// Whether workers run that have not been asked to stop.
    fn is_working(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Settling)
    }

    /// Whether processes are being waited for that have not been sent SIGKILL.
    fn is_ending(&self) -> bool {
        matches!(
            self.phase,
            Phase::Holding(_)
                | Phase::Stopping { .. }
                | Phase::AwaitingOrphans
                | Phase::StoppingOrphans
        )
    }

    fn command(&mut self, command: Command) {
        self.outputs.push_back(Output::Command(command));
    }

    fn emit(&mut self, event: Event) {
        self.outputs.push_back(Output::Event(event));
    }

    fn enter(&mut self, phase: Phase, now: Duration) {
        if self.phase == Phase::Running {
            self.ran_until = now;
        }
        (self.phase, self.since) = (phase, now);
    }
}
