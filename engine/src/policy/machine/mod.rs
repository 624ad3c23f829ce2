//! The state machine. Times are durations since muster started.

mod signals;
mod together;

use std::mem;
use std::time::Duration;

use super::attempt::{Attempt, STATUS_ABORTED, STATUS_TIMED_OUT};
use super::{Action, Ending, Event, Notice, Policy, Remaining, Ruling, Scheduler, Word};
use crate::process::Signal;
use signals::Signals;
use together::Ties;

/// How long workers get to finish dying of their own error, or to print their stacks.
const SETTLE: Duration = Duration::from_secs(2);
/// How long a stop may take before the operator is told what muster is waiting for.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long strays get to end by themselves, as a `tee` behind a worker does once it has copied
/// the last lines.
const LINGER: Duration = Duration::from_millis(200);
/// How long strays get between SIGTERM and SIGKILL.
const STRAY_GRACE: Duration = Duration::from_secs(1);
/// How long muster waits for SIGKILL to work. Freeing a large GPU process takes many seconds.
const KILL_LIMIT: Duration = Duration::from_secs(60);
/// An attempt that lasts this long is not part of a crash loop.
const STABLE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// An attempt goes down this list, skipping what it does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// No process exists. The next attempt starts at the deadline.
    Waiting,
    /// [`Word::Ready`] is out.
    Gathering {
        announced: bool,
    },
    /// [`Action::Start`] is out.
    Starting,
    Running,
    /// The attempt is lost, but some workers have more to say about why.
    Settling,
    /// A stop signal has come, and may yet turn out to have reached the workers too.
    Holding(Signal),
    /// The workers were asked to stop.
    Stopping {
        announced: bool,
    },
    /// The workers are gone, but they may have left strays.
    Lingering,
    /// The strays were asked to stop.
    Clearing,
    Killing,
    /// [`Word::Done`] is out.
    Reported {
        announced: bool,
    },
    Done,
}

pub(crate) struct Machine {
    policy: Policy,
    scheduler: Scheduler,
    /// That of the stop that is under way.
    grace: Duration,
    phase: Phase,
    /// When the phase began, moved on by any time spent suspended.
    since: Duration,
    /// When the hang clock last started, or `None` while output is blocked.
    quiet_since: Option<Duration>,
    suspended_since: Option<Duration>,
    attempt: Attempt,
    /// The number of the attempt that is running, or about to.
    number: u32,
    /// Attempts in a row that ended before they were [`STABLE`].
    crashes: u32,
    /// Why there will be no further attempt.
    halt: Option<Ending>,
    signals: Signals,
    last_status: Option<u8>,
    /// `None` if this member decides everything itself.
    ties: Option<Ties>,
    actions: Vec<Action>,
}

impl Machine {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            grace: policy.grace,
            policy,
            scheduler: Scheduler::default(),
            phase: Phase::Waiting,
            since: Duration::ZERO,
            quiet_since: Some(Duration::ZERO),
            suspended_since: None,
            attempt: Attempt::new(Duration::ZERO, 0),
            number: 0,
            crashes: 0,
            halt: None,
            signals: Signals::default(),
            last_status: None,
            ties: None,
            actions: Vec::new(),
        }
    }

    pub(crate) fn under(self, scheduler: Scheduler) -> Self {
        Self { scheduler, ..self }
    }

    /// Takes in one fact. Give it all that are known before [`Self::decide`]: workers that died
    /// together then count as failed together.
    pub(crate) fn observe(&mut self, now: Duration, event: Event) {
        match event {
            _ if self.phase == Phase::Done => {}
            Event::Started { workers } => {
                self.attempt = Attempt::new(now, workers);
                self.restart_hang_clock(now);
                self.enter(Phase::Running, now);
            }
            Event::Exited { worker, exit } => self.attempt.note_exit(worker, exit, now),
            Event::Traceback { worker } => self.attempt.note_traceback(worker, now),
            Event::Survived { worker } => self.attempt.note_survived(worker),
            Event::Secondary { worker } => self.attempt.note_secondary(worker),
            Event::Cancelled { worker } => self.attempt.note_cancelled(worker, now),
            Event::NoStacks if self.phase == Phase::Settling => self.stop(Signal::TERM, now),
            Event::NoStacks => {}
            Event::Remaining(remaining) => self.attempt.remaining = remaining,
            Event::Output => self.restart_hang_clock(now),
            Event::OutputBlocked(true) => self.quiet_since = None,
            Event::OutputBlocked(false) => self.quiet_since = self.quiet_since.or(Some(now)),
            Event::Signal(signal) => self.on_signal(signal, false, now),
            Event::Key(signal) => self.on_signal(signal, true, now),
            Event::Witnessed(signal) => self.signals.note_witnessed(signal, now),
            Event::Suspended => self.suspend(now),
            Event::Resumed => self.resume(now),
            Event::GuardDied => self.abandon(Ending::Stopped(Signal::KILL), now),
            Event::Aborted => self.abandon(Ending::Aborted, now),
            Event::Go => self.go(now),
            Event::Halted(ending) => self.on_halt(ending, now),
            Event::Ruled(ruling) => self.on_ruling(ruling, now),
            Event::Severed => self.ties = None,
        }
    }

    /// What to do now. Call it again after doing that, until it has nothing more.
    pub(crate) fn decide(&mut self, now: Duration) -> Vec<Action> {
        if self.job_deadline().is_some_and(|deadline| now >= deadline) {
            self.time_out(now);
        }
        self.forward_signals(now);
        loop {
            let before = self.phase;
            self.advance(now);
            if self.phase == before {
                self.tell_of_silence(now);
                return mem::take(&mut self.actions);
            }
        }
    }

    /// When to call [`Self::decide`] again if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        [
            self.phase_deadline(),
            self.job_deadline(),
            self.silence_deadline(),
            self.signals.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn job_deadline(&self) -> Option<Duration> {
        self.policy.timeout.filter(|_| self.halt.is_none() && self.phase != Phase::Done)
    }

    fn hang_deadline(&self) -> Option<Duration> {
        let quiet_since = self.quiet_since.filter(|_| self.suspended_since.is_none())?;
        quiet_since.checked_add(self.policy.hang_timeout?)
    }

    fn phase_deadline(&self) -> Option<Duration> {
        let length = match self.phase {
            _ if self.suspended_since.is_some() => return None,
            Phase::Starting | Phase::Done => return None,
            Phase::Running if self.attempt.is_decided() => return self.signal_wait_deadline(),
            // Often only rank 0 prints, so in a job of several nodes the hub decides on a hang.
            Phase::Running => return self.hang_deadline().filter(|_| self.ties.is_none()),
            Phase::Gathering { announced } | Phase::Reported { announced } => {
                (!announced).then_some(together::PATIENCE)?
            }
            Phase::Waiting => self.backoff(),
            Phase::Settling => SETTLE,
            Phase::Holding(_) => self.hold_time(),
            Phase::Stopping { announced: false } => self.grace.min(PATIENCE),
            Phase::Stopping { announced: true } => self.grace,
            Phase::Lingering => LINGER,
            Phase::Clearing => self.policy.grace.min(STRAY_GRACE),
            Phase::Killing => KILL_LIMIT,
        };
        self.since.checked_add(length)
    }

    /// Moves to the next phase, if this one is over.
    fn advance(&mut self, now: Duration) {
        let is_due = self.phase_deadline().is_some_and(|deadline| now >= deadline);
        let all_exited = self.attempt.all_exited();
        let remaining = if all_exited { self.attempt.remaining } else { Remaining::Groups };
        match self.phase {
            _ if self.is_idle() && self.ties.is_some() => self.keep_step(is_due, now),
            _ if self.is_idle() && self.halt.is_some() => self.finish_idle(),
            Phase::Waiting if is_due => self.start(now),
            Phase::Running if self.signal_wait_deadline().is_some_and(|until| now < until) => {}
            Phase::Running if self.attempt.culprit().is_some() => {
                self.attempt.ending = Some(Ending::Failed);
                // The others would stop the worker that is the cause before it could be seen.
                if !self.attempt.has_only_secondary_failures() {
                    self.tell(Word::Failing);
                }
                self.enter(Phase::Settling, now);
            }
            Phase::Running if all_exited => self.enter(Phase::Lingering, now),
            Phase::Running if is_due => self.declare_hang(now),
            Phase::Settling if is_due || self.has_settled(now) => {
                self.tell(Word::Failing);
                self.stop(Signal::TERM, now);
            }
            Phase::Holding(signal) => self.check_hold(signal, is_due, now),
            Phase::Stopping { .. } if remaining != Remaining::Groups => {
                self.enter(Phase::Lingering, now)
            }
            Phase::Stopping { .. } if is_due => self.lose_patience(now),
            Phase::Lingering | Phase::Clearing | Phase::Killing
                if remaining == Remaining::Nothing =>
            {
                self.conclude(now);
            }
            Phase::Lingering if is_due => self.clear(now),
            Phase::Clearing if is_due => self.kill(now),
            Phase::Killing if is_due => {
                self.announce(Notice::Unkillable);
                self.halt.get_or_insert(Ending::Aborted);
                self.conclude(now);
            }
            _ => {}
        }
    }

    fn start(&mut self, now: Duration) {
        self.actions.push(Action::Start { attempt: self.number });
        self.enter(Phase::Starting, now);
    }

    /// Rules out any further attempt.
    fn leave(&mut self, ending: Ending, now: Duration) {
        if self.halt.is_none() {
            self.halt = Some(ending);
            self.tell(Word::Leaving(ending));
        }
        self.wake(now);
    }

    fn time_out(&mut self, now: Duration) {
        self.leave(Ending::TimedOut, now);
        if self.phase == Phase::Running && !self.attempt.is_decided() {
            self.announce(Notice::TimedOut);
            self.attempt.ending = Some(Ending::TimedOut);
            self.stop(Signal::TERM, now);
        }
    }

    /// Ends the job without a grace period.
    fn abandon(&mut self, ending: Ending, now: Duration) {
        self.leave(ending, now);
        self.conclude_hold(false);
        if self.is_working() {
            self.attempt.ending.get_or_insert(ending);
        }
        if self.is_working() || self.is_ending() {
            self.kill(now);
        }
    }

    fn suspend(&mut self, now: Duration) {
        if self.suspended_since.is_none() {
            self.suspended_since = Some(now);
            self.actions.push(Action::Suspend);
        }
    }

    fn resume(&mut self, now: Duration) {
        // Also after a SIGSTOP, of which SIGCONT is the only sign.
        self.restart_hang_clock(now);
        self.wake(now);
    }

    fn wake(&mut self, now: Duration) {
        if let Some(suspended) = self.suspended_since.take() {
            self.since += now - suspended.max(self.since);
            self.actions.push(Action::Resume);
        }
    }

    fn restart_hang_clock(&mut self, now: Duration) {
        self.quiet_since = self.quiet_since.and(Some(now));
    }

    fn declare_hang(&mut self, now: Duration) {
        self.announce(Notice::Hung);
        self.attempt.ending = Some(Ending::Hung);
        self.attempt.mark_stopped();
        self.actions.push(Action::DumpStacks);
        self.enter(Phase::Settling, now);
    }

    fn has_settled(&self, now: Duration) -> bool {
        match self.attempt.ending {
            Some(Ending::Hung) => self.attempt.all_exited(),
            _ if self.attempt.has_only_secondary_failures() && self.may_yet_see_cause() => false,
            _ => !self.attempt.has_suspect(now),
        }
    }

    fn stop(&mut self, signal: Signal, now: Duration) {
        self.begin_stop(Action::Stop(signal), self.policy.grace, now);
    }

    fn begin_stop(&mut self, action: Action, grace: Duration, now: Duration) {
        self.attempt.mark_stopped();
        // What looked like strays may hold a trainer. The supervisor's answer will tell.
        if self.attempt.remaining == Remaining::Strays {
            self.attempt.remaining = Remaining::Groups;
        }
        self.actions.push(action);
        self.grace = grace;
        self.enter(Phase::Stopping { announced: false }, now);
    }

    fn lose_patience(&mut self, now: Duration) {
        let left = self.grace.saturating_sub(now - self.since);
        if left.is_zero() {
            self.announce(Notice::GraceOver(self.grace));
            self.kill(now);
        } else {
            self.announce(Notice::StillStopping(left));
            self.phase = Phase::Stopping { announced: true };
        }
    }

    fn clear(&mut self, now: Duration) {
        self.actions.push(Action::StopStrays);
        self.enter(Phase::Clearing, now);
    }

    fn kill(&mut self, now: Duration) {
        self.attempt.mark_stopped();
        self.actions.push(Action::Kill);
        self.enter(Phase::Killing, now);
    }

    /// Closes the attempt, and finds out whether another follows.
    fn conclude(&mut self, now: Duration) {
        let verdict = self.attempt.verdict();
        let (ending, status) = (verdict.ending, verdict.status);
        self.actions.push(Action::Conclude(verdict));
        if self.ties.is_some() {
            return self.report(status, now);
        }
        self.last_status = Some(status);
        let restarts = self.halt.is_none()
            && self.policy.has_restart_after(self.number, ending)
            && !self.policy.rules_out_restart(status);
        self.obey(Ruling { ending, status, restarts }, now);
    }

    fn obey(&mut self, Ruling { ending, status, restarts }: Ruling, now: Duration) {
        if !restarts {
            let had_restart =
                self.halt.is_none() && self.policy.has_restart_after(self.number, ending);
            if had_restart && self.policy.rules_out_restart(status) {
                self.announce(Notice::NotRestarting { status });
            }
            return self.finish(ending, status);
        }
        self.number += 1;
        self.crashes = if now - self.attempt.began < STABLE { self.crashes + 1 } else { 0 };
        self.announce(Notice::Restarting { attempt: self.number, delay: self.backoff() });
        self.enter(Phase::Waiting, now);
    }

    /// Nothing for one crash, which may be bad luck; then twice as long each time.
    fn backoff(&self) -> Duration {
        self.crashes.checked_sub(2).map_or(Duration::ZERO, |doublings| {
            FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_BACKOFF)
        })
    }

    /// Finishes between attempts, when no worker has a status to give.
    fn finish_idle(&mut self) {
        match self.halt {
            Some(ending @ Ending::Stopped(signal)) => {
                self.finish(ending, self.last_status.unwrap_or(signal.status()));
            }
            Some(Ending::TimedOut) => self.finish(Ending::TimedOut, STATUS_TIMED_OUT),
            _ => self.finish(Ending::Aborted, STATUS_ABORTED),
        }
    }

    fn finish(&mut self, ending: Ending, status: u8) {
        self.actions.push(Action::Finish { ending, status });
        self.phase = Phase::Done;
    }

    /// Whether the job goes on, though no process exists here.
    fn is_idle(&self) -> bool {
        matches!(
            self.phase,
            Phase::Waiting | Phase::Gathering { .. } | Phase::Starting | Phase::Reported { .. }
        )
    }

    /// Whether workers run that have not been asked to stop.
    fn is_working(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Settling)
    }

    /// Whether processes are being waited for that have not been sent SIGKILL.
    fn is_ending(&self) -> bool {
        matches!(
            self.phase,
            Phase::Holding(_) | Phase::Stopping { .. } | Phase::Lingering | Phase::Clearing
        )
    }

    fn announce(&mut self, notice: Notice) {
        self.actions.push(Action::Announce(notice));
    }

    fn enter(&mut self, phase: Phase, now: Duration) {
        self.phase = phase;
        self.since = now;
    }
}
