//! One node's part in the job: the rounds, as the coordinator orders them, and each round's workers.
//!
//! The [`Agent`] decides nothing that concerns other nodes. It reports what happens here, and starts,
//! stops and restarts when it is told to, also in a job of one. While workers exist, a `Lifecycle`
//! follows them from their start until their last process is gone.

mod interruptions;
mod io;
mod lifecycle;
mod link;
#[cfg(test)]
mod tests;
mod watchdog;

use std::collections::VecDeque;
use std::time::Duration;

pub use io::{Command, Input, Output, Remaining, Summary, WorkerEvent};
pub use lifecycle::DUPLICATE_WINDOW;

use crate::event::Event;
use crate::protocol::{AgentMessage, Assignment, Envelope};
use crate::types::{
    Attempt, Blame, Cause, ChiefRole, Ending, FailedWorker, Hang, HangRules, Milestone, Policy,
    Restart, Round, RoundResult, Scheduler, Signal, WorkerOutcome,
};
use lifecycle::Lifecycle;
use watchdog::{Pause, Watchdog};

/// How long the other nodes may take before the operator is told that this one waits for them.
const SLOW_PEERS_NOTICE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Waiting for the assignment, or running set-up steps, until [`Input::Begin`].
    SettingUp,
    /// The next round is planned once this node has a place in it, but not before this time.
    BetweenRounds(Duration),
    /// [`Output::Plan`] is out.
    Planning,
    /// `Planned` is sent, for this many workers.
    AwaitingStart(usize),
    Working,
    /// `Done` is sent.
    AwaitingResult,
    Finished,
}

/// One node's state machine. Its clock starts when muster does, since `--timeout` counts from then.
pub struct Agent {
    policy: Policy,
    scheduler: Scheduler,
    has_peers: bool,
    chief_role: Option<ChiefRole>,
    state: State,
    /// When the operator is told that this node waits for the others.
    notice_at: Option<Duration>,
    /// This node's place in the latest round that it has planned.
    assignment: Option<Assignment>,
    /// Its place in a round that it has yet to plan.
    next_assignment: Option<Assignment>,
    is_spare: bool,
    /// Why the round of the workers here will have no result, if it will not.
    detached_by: Option<Blame>,
    /// The workers of the round or of a set-up step, while any process of theirs exists.
    workers: Option<Lifecycle>,
    /// This node's own account of its latest attempt, until the job's result replaces it.
    attempt: Option<Attempt>,
    /// Why this node wants the job to end.
    leaving: Option<Cause>,
    /// When it stops waiting for the coordinator to agree.
    leave_at: Option<Duration>,
    is_connected: bool,
    /// The job's last result, which may come while there are still workers here.
    result: Option<RoundResult>,
    has_stop_signal: bool,
    is_suspended: bool,
    watchdog: Watchdog,
    /// When the round showed its first sign of training.
    first_step: Option<Duration>,
    outputs: VecDeque<Output>,
}

impl Agent {
    /// An agent that has yet to get its assignment.
    pub fn new(policy: Policy, has_peers: bool) -> Self {
        let mut watchdog = Watchdog::default();
        watchdog.hang_timeout = policy.hang_timeout;
        Self {
            policy,
            scheduler: Scheduler::default(),
            has_peers,
            chief_role: None,
            state: State::SettingUp,
            notice_at: None,
            assignment: None,
            next_assignment: None,
            is_spare: false,
            detached_by: None,
            workers: None,
            attempt: None,
            leaving: None,
            leave_at: None,
            is_connected: true,
            result: None,
            has_stop_signal: false,
            is_suspended: false,
            watchdog,
            first_step: None,
            outputs: VecDeque::new(),
        }
    }

    /// Replaces the rules, which are known in full only once the platform is.
    pub fn configure(&mut self, policy: Policy, scheduler: Scheduler) {
        self.watchdog.hang_timeout = policy.hang_timeout;
        (self.policy, self.scheduler) = (policy, scheduler);
    }

    /// Adds to what counts as a hang.
    pub fn set_hang_rules(&mut self, rules: HangRules) {
        self.watchdog.rules = rules;
    }

    /// Makes the job end when its first node has finished.
    pub fn set_chief_role(&mut self, role: Option<ChiefRole>) {
        self.chief_role = role;
    }

    /// Whether an attempt here outlasts its workers, until the chief has finished.
    pub fn awaits_chief(&self) -> bool {
        self.has_peers && self.chief_role == Some(ChiefRole::Follower)
    }

    /// This node's latest place in the job.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.next_assignment.as_ref().or(self.assignment.as_ref())
    }

    /// Whether this node waits to be needed.
    pub fn is_spare(&self) -> bool {
        self.is_spare
    }

    /// The place that the answer to [`Output::Plan`] is for, while that answer is wanted.
    pub fn planning(&self) -> Option<&Assignment> {
        self.assignment.as_ref().filter(|_| self.state == State::Planning)
    }

    /// The latest round that this node has planned.
    pub fn round(&self) -> Round {
        self.assignment.as_ref().map_or_else(Round::default, |assignment| assignment.round)
    }

    /// Why this node has asked for the job to end, if it has. It goes on noting signals and the
    /// timeout after the job is over.
    pub fn leaving(&self) -> Option<&Cause> {
        self.leaving.as_ref()
    }

    /// The job's last result, once no process is left here.
    pub fn result(&self) -> Option<&RoundResult> {
        self.result.as_ref().filter(|_| self.state == State::Finished)
    }

    /// Takes in one thing that has happened. Give it all that are known before [`Input::Tick`], so
    /// that workers which died together count as having failed together.
    pub fn handle(&mut self, now: Duration, input: Input) {
        match input {
            Input::Tick => self.handle_timeout(now),
            Input::Link(event) => self.on_link_event(now, event),
            Input::StartStep if self.state == State::SettingUp => self.start_workers(now, 1),
            Input::Begin if self.state == State::SettingUp => {
                self.send(AgentMessage::Ready);
                self.state = State::BetweenRounds(now);
            }
            Input::Planned { workers } if self.state == State::Planning => {
                self.send(AgentMessage::Planned);
                self.wait_for_others(now, State::AwaitingStart(workers));
            }
            Input::StartStep | Input::Begin | Input::Planned { .. } => {}
            Input::Worker(event) => self.workers.iter_mut().for_each(|it| it.handle(now, event)),
            Input::Concluded { summary, workers, failure } => {
                self.on_concluded(now, &summary, workers, failure)
            }
            Input::Output => {
                self.watchdog.note_output(now);
                if self.watchdog.rules.start_timeout.is_some() {
                    self.announce(now, Milestone::FirstLine);
                }
            }
            Input::Training => self.announce(now, Milestone::Training),
            Input::Waiting(age) => {
                self.watchdog.note_waiting(age.map(|age| now.saturating_sub(age)))
            }
            Input::Debugging(holds) => self.watchdog.set_pause(now, Pause::Debugger, holds),
            Input::OutputBlocked(holds) => {
                self.watchdog.set_pause(now, Pause::OutputBlocked, holds)
            }
            Input::Signal { signal, is_typed } => self.on_signal(now, signal, is_typed),
            Input::ChiefFinished => self.workers.iter_mut().for_each(|it| it.follow_chief(now)),
            Input::Suspended => self.set_suspended(now, true),
            Input::Resumed => self.set_suspended(now, false),
            Input::Leave(cause) => {
                self.workers.iter_mut().for_each(|it| it.abandon(now, cause.ending()));
                self.leave(now, cause);
            }
            Input::GuardDied => {
                self.disconnect();
                self.handle(now, Input::Leave(Cause::Stopped(Signal::KILL)));
            }
        }
        self.follow_workers(now);
    }

    /// The next thing for the driver to do. Call it until there is none.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When [`Input::Tick`] is due if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let workers = self.workers.as_ref().and_then(Lifecycle::poll_timeout);
        let timeout = self.policy.timeout.filter(|_| self.leaving.is_none());
        let silence = self.watchdog.deadline().filter(|_| self.is_watching());
        [self.planning_time(), workers, timeout, silence, self.notice_at, self.leave_at]
            .into_iter()
            .flatten()
            .min()
    }

    fn handle_timeout(&mut self, now: Duration) {
        if let Some(limit) =
            self.policy.timeout.filter(|&limit| now >= limit && self.leaving.is_none())
        {
            self.set_suspended(now, false);
            self.workers.iter_mut().for_each(|workers| workers.time_out(now, limit));
            self.leave(now, Cause::TimedOut);
        }
        self.workers.iter_mut().for_each(|workers| workers.advance(now));
        if self.leave_at.take_if(|at| now >= *at).is_some() {
            self.disconnect();
        }
        if self.notice_at.take_if(|at| now >= *at).is_some() {
            let is_done = self.state == State::AwaitingResult;
            self.emit(if is_done { Event::OthersNotDone } else { Event::OthersNotReady });
        }
        let may_go_on = self.workers.is_none() && self.is_connected && self.result.is_none();
        if let Some(Blame { node, cause }) = self.detached_by.take_if(|_| may_go_on) {
            let restart = Some(Restart::default());
            self.await_next_round(now, RoundResult { restart, ..RoundResult::of(node, cause) });
        }
        if self.planning_time().is_some_and(|time| now >= time) {
            (self.state, self.assignment) = (State::Planning, self.next_assignment.take());
            self.emit(Event::Planning { round: self.round() });
            self.outputs.push_back(Output::Plan(self.round()));
        }
        for message in self.watchdog.report(now, self.is_watching()) {
            self.send(message);
        }
    }

    fn planning_time(&self) -> Option<Duration> {
        let State::BetweenRounds(time) = self.state else { return None };
        (self.next_assignment.is_some() && self.result.is_none() && !self.is_suspended)
            .then_some(time)
    }

    fn start_workers(&mut self, now: Duration, count: usize) {
        let has_peers = self.has_peers && self.state == State::Working;
        let mut workers = Lifecycle::new(now, count, &self.policy, self.scheduler, has_peers);
        if has_peers && self.awaits_chief() {
            workers.await_chief();
        }
        // Ctrl-Z may have come while the round was being planned.
        workers.set_suspended(now, self.is_suspended);
        self.workers = Some(workers);
        self.outputs.push_back(Output::Command(Command::Start));
    }

    /// Returns whether this node will take part in another round.
    fn await_next_round(&mut self, now: Duration, result: RoundResult) -> bool {
        let delay = result.restart.unwrap_or_default().delay;
        self.end_attempt(result);
        // If this node is leaving, the coordinator is about to hear that, and send its last result.
        if self.leaving.is_none() {
            (self.state, self.notice_at) = (State::BetweenRounds(now.saturating_add(delay)), None);
        }
        self.leaving.is_none()
    }

    /// Tells the coordinator that the workers here have reached a milestone, unless it knows.
    fn announce(&mut self, now: Duration, milestone: Milestone) {
        if self.state == State::Working && self.reach(now, milestone) {
            self.send(AgentMessage::Reached(milestone));
        }
    }

    fn reach(&mut self, now: Duration, milestone: Milestone) -> bool {
        let is_news = self.watchdog.reach(now, milestone);
        if is_news && milestone == Milestone::Training {
            self.first_step = Some(now);
            self.emit(Event::Training);
        }
        if milestone == Milestone::ChiefFinished {
            self.workers.iter_mut().for_each(|workers| workers.follow_chief(now));
        }
        is_news
    }

    /// Passes on what the workers' lifecycle has decided, and finishes if the job is over.
    fn follow_workers(&mut self, now: Duration) {
        while let Some(output) = self.workers.as_mut().and_then(Lifecycle::poll_output) {
            match output {
                lifecycle::Output::Command(command) => {
                    self.outputs.push_back(Output::Command(command))
                }
                lifecycle::Output::Failing if self.state == State::Working => {
                    self.send(AgentMessage::Failing)
                }
                lifecycle::Output::PeerGone if self.state == State::Working => {
                    self.send(AgentMessage::PeerGone)
                }
                lifecycle::Output::Failing | lifecycle::Output::PeerGone => {}
                lifecycle::Output::Event(Event::Unkillable) => {
                    self.emit(Event::Unkillable);
                    self.leave(now, Cause::aborted("some processes outlasted SIGKILL"));
                }
                lifecycle::Output::Event(event) => self.emit(event),
            }
        }
        if self.workers.is_some() || self.state == State::Finished {
            return;
        }
        if !self.is_connected && self.result.is_none() {
            // A node that has disconnected cannot know how the others' workers ended.
            let attempt = self.attempt.as_ref().filter(|_| !self.has_peers);
            let own_cause = self.leaving.clone().map(|cause| RoundResult::of(None, cause));
            self.result = attempt.map(|attempt| attempt.result.clone()).or(own_cause);
        }
        if let Some(result) = self.result.clone() {
            self.end_attempt(result);
            (self.state, self.notice_at, self.leave_at) = (State::Finished, None, None);
        }
    }

    fn on_concluded(
        &mut self,
        now: Duration,
        summary: &Summary,
        workers: Vec<WorkerOutcome>,
        failure: Option<Box<FailedWorker>>,
    ) {
        if self.workers.take().is_none() {
            return;
        }
        let cause = match summary.ending {
            Ending::Succeeded => None,
            Ending::Failed => failure.map(Cause::Failed),
            Ending::Stopped(signal) => Some(Cause::Stopped(signal)),
            Ending::TimedOut => Some(Cause::TimedOut),
            Ending::Hung => Some(Cause::Hung(Hang::default())),
            Ending::Aborted => {
                self.leaving.clone().or(self.result.as_ref().and_then(|it| it.cause().cloned()))
            }
        };
        let result = RoundResult::last(
            cause.clone().map(|cause| Blame { node: None, cause }),
            summary.status,
        );
        let Summary { began, ran_until, onset, status, ending, .. } = *summary;
        let (round, duration) = (self.round(), now - began);
        let ran_for = ran_until - began;
        let first_step = self.first_step.take().map(|time| time.saturating_sub(began).min(ran_for));
        let attempt = Attempt {
            round,
            began,
            duration,
            ran_for,
            first_step,
            overview: None,
            result,
            workers,
        };
        self.watchdog.note_waiting(None);
        self.watchdog.set_pause(now, Pause::Debugger, false);
        if self.state == State::SettingUp {
            return self.outputs.push_back(Output::StepEnded(attempt.into()));
        }
        self.attempt = Some(attempt);
        if let Some(cause @ Cause::Failed(_)) = cause {
            self.send(AgentMessage::Failure { cause, age: now - onset.unwrap_or(now) });
        }
        if ending == Ending::Succeeded && self.chief_role == Some(ChiefRole::Chief) {
            self.announce(now, Milestone::ChiefFinished);
        }
        self.send(AgentMessage::Done { status, has_succeeded: ending == Ending::Succeeded });
        self.wait_for_others(now, State::AwaitingResult);
    }

    fn end_attempt(&mut self, result: RoundResult) {
        if let Some(attempt) = self.attempt.take() {
            self.emit(Event::AttemptEnded(Attempt { result, ..attempt }.into()));
        }
    }

    /// Whether the watchdog's clocks count. They go on counting on a node whose workers have
    /// finished, because the job's hang timeout runs from the last line that any node printed.
    fn is_watching(&self) -> bool {
        matches!(self.state, State::Working | State::AwaitingResult)
            && !self.workers.as_ref().is_some_and(Lifecycle::has_failure)
    }

    fn wait_for_others(&mut self, now: Duration, state: State) {
        (self.state, self.notice_at) = (state, Some(now + SLOW_PEERS_NOTICE));
    }

    fn send(&mut self, message: AgentMessage) {
        if self.is_connected && self.result.is_none() && self.detached_by.is_none() {
            self.outputs.push_back(Output::Send(Envelope { round: self.round(), message }));
        }
    }

    fn emit(&mut self, event: Event) {
        self.outputs.push_back(Output::Event(event));
    }
}
