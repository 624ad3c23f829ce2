//! One round after another: the barrier before each, its root cause, and whether another follows.

use std::mem;
use std::time::Duration;

use crate::protocol::{AgentMessage, CoordinatorMessage, Envelope};
use crate::types::root_cause::{self, Kind};
use crate::types::{Blame, Cause, NodeName, PeerFault, Policy, RestartBlocker, Round, RoundResult};

/// A round that lasts this long is not part of a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A command that cannot be executed, or is not found, will be no better the next time.
const NEVER_RETRIED: [u8; 2] = [126, 127];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting until every agent has planned the round.
    Planning,
    Running,
    /// `Stop` is out.
    Stopping,
    /// The last result is out.
    Over,
}

/// One flag for each agent, and how many are set.
struct Tally {
    holds: Vec<bool>,
    count: usize,
}

impl Tally {
    fn new(size: usize) -> Self {
        Self { holds: vec![false; size], count: 0 }
    }

    /// Gives whether the flag has changed.
    fn set(&mut self, agent: usize, holds: bool) -> bool {
        let held = mem::replace(&mut self.holds[agent], holds);
        self.count = self.count + usize::from(holds) - usize::from(held);
        held != holds
    }

    fn is_unanimous(&self) -> bool {
        self.count == self.holds.len()
    }
}

/// The likeliest root cause so far.
struct CandidateCause {
    precedence: Duration,
    agent: Option<usize>,
    blame: Blame,
}

/// What the agents have said in the current round.
struct Reports {
    planned: Tally,
    quiet: Tally,
    done: Tally,
    succeeded: Tally,
    /// The agents that are done with a status other than 0, in order.
    statuses: Vec<(usize, u8)>,
    candidate: Option<CandidateCause>,
    /// The first cause that no restart can follow.
    restart_blocker: Option<Blame>,
    /// The first agent that was lost while it still had workers.
    lost: Option<Blame>,
    /// When the agents that were lost after they had finished have surely been quiet for long enough.
    lost_quiet_at: Option<Duration>,
}

impl Reports {
    fn new(size: usize) -> Self {
        let [planned, quiet, done, succeeded] = [size; 4].map(Tally::new);
        let (statuses, candidate, restart_blocker, lost) = (Vec::new(), None, None, None);
        Self {
            planned,
            quiet,
            done,
            succeeded,
            statuses,
            candidate,
            restart_blocker,
            lost,
            lost_quiet_at: None,
        }
    }
}

pub(super) struct RoundState {
    policy: Policy,
    names: Vec<NodeName>,
    number: Round,
    phase: Phase,
    started: Duration,
    reports: Reports,
    /// Rounds in a row that ended before they were stable.
    crashes: u32,
    last_status: Option<u8>,
}

type Answer = Envelope<CoordinatorMessage>;

impl RoundState {
    pub(super) fn new(policy: Policy, names: Vec<NodeName>) -> Self {
        Self {
            policy,
            reports: Reports::new(names.len()),
            names,
            number: Round::default(),
            phase: Phase::Planning,
            started: Duration::ZERO,
            crashes: 0,
            last_status: None,
        }
    }

    pub(super) fn number(&self) -> Round {
        self.number
    }

    /// A job of one agent has no need to say where something happened.
    pub(super) fn name_of(&self, agent: usize) -> Option<NodeName> {
        (self.names.len() > 1).then(|| self.names[agent].clone())
    }

    pub(super) fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Takes in one agent's message, and gives the message for all agents, if there is one.
    pub(super) fn handle(
        &mut self,
        now: Duration,
        agent: usize,
        envelope: Envelope<AgentMessage>,
    ) -> Option<Answer> {
        let round = self.number;
        // A wish to end the job holds whichever round its sender was in.
        let ends_job = matches!(&envelope.message, AgentMessage::Failure { cause, .. } if !cause.allows_restart());
        if envelope.round != round && !ends_job {
            return None;
        }
        let message = match (self.phase, envelope.message) {
            (Phase::Over, _) => None,
            // The agent's wait for the others ran out just as the last of them joined.
            (_, AgentMessage::Failure { cause: Cause::Absent(_), .. }) => None,
            (Phase::Planning, AgentMessage::Planned) => self.on_planned(now, agent),
            (Phase::Planning, AgentMessage::Failure { cause, .. }) => {
                Some(self.end_between_rounds(agent, cause))
            }
            (Phase::Planning, _) => None,
            (_, AgentMessage::Quiet(is_quiet)) => self.on_quiet(now, agent, is_quiet),
            (_, AgentMessage::Failing) => self.stop(None),
            (_, AgentMessage::Failure { cause, age }) => {
                self.on_failure(now.saturating_sub(age), Some(agent), cause)
            }
            (_, AgentMessage::Done { status, has_succeeded }) => {
                self.on_done(now, agent, status, has_succeeded)
            }
            (_, AgentMessage::Planned | AgentMessage::Heartbeat | AgentMessage::Payload(_)) => None,
        };
        message.map(|message| Envelope { round, message })
    }

    /// Gives up on an agent.
    pub(super) fn lose(&mut self, now: Duration, agent: usize, fault: PeerFault) -> Vec<Answer> {
        let age = if let PeerFault::Silent(silence) = fault { silence } else { Duration::ZERO };
        let (round, cause) = (self.number, Cause::Lost(fault));
        let blame = Blame { node: self.name_of(agent), cause: cause.clone() };
        let messages = if self.reports.done.holds[agent] {
            // Its part is done, so this round can end without it. No other can begin.
            self.reports.restart_blocker.get_or_insert(blame);
            // It can no longer say when it falls quiet, and may have written a moment ago.
            if self.reports.quiet.set(agent, true) {
                self.reports.lost_quiet_at =
                    self.policy.hang_timeout.map(|limit| now.saturating_add(limit));
            }
            Vec::new()
        } else {
            self.reports.lost.get_or_insert(blame);
            vec![
                AgentMessage::Failure { cause, age },
                AgentMessage::Done { status: 0, has_succeeded: false },
            ]
        };
        messages
            .into_iter()
            .filter_map(|message| self.handle(now, agent, Envelope { round, message }))
            .collect()
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.reports.lost_quiet_at
    }

    pub(super) fn handle_timeout(&mut self, now: Duration) -> Option<Answer> {
        self.reports.lost_quiet_at.take_if(|at| now >= *at)?;
        self.check_hang(now).map(|message| Envelope { round: self.number, message })
    }

    fn on_planned(&mut self, now: Duration, agent: usize) -> Option<CoordinatorMessage> {
        self.reports.planned.set(agent, true);
        self.reports.planned.is_unanimous().then(|| {
            (self.phase, self.started) = (Phase::Running, now);
            CoordinatorMessage::Start
        })
    }

    fn end_between_rounds(&mut self, agent: usize, cause: Cause) -> CoordinatorMessage {
        self.phase = Phase::Over;
        let mut result = RoundResult::of(self.name_of(agent), cause);
        // A lone node that is stopped in a crash loop exits with the status of its last crash.
        if let (Some(Cause::Stopped(_)), Some(status), 1) =
            (result.cause(), self.last_status, self.names.len())
        {
            result.status = status;
        }
        CoordinatorMessage::Result(result.into())
    }

    fn on_quiet(
        &mut self,
        now: Duration,
        agent: usize,
        is_quiet: bool,
    ) -> Option<CoordinatorMessage> {
        self.reports.quiet.set(agent, is_quiet);
        self.check_hang(now)
    }

    fn check_hang(&mut self, now: Duration) -> Option<CoordinatorMessage> {
        let has_hung = self.phase == Phase::Running
            && self.reports.quiet.is_unanimous()
            && self.reports.lost_quiet_at.is_none();
        has_hung.then(|| self.on_failure(now, None, Cause::Hung))?
    }

    fn on_failure(
        &mut self,
        onset: Duration,
        agent: Option<usize>,
        cause: Cause,
    ) -> Option<CoordinatorMessage> {
        let precedence = root_cause::precedence(onset, Kind::of(&cause));
        let blame = Blame { node: agent.and_then(|agent| self.name_of(agent)), cause };
        if !blame.cause.allows_restart() {
            self.reports.restart_blocker.get_or_insert_with(|| blame.clone());
        }
        if self.reports.candidate.as_ref().is_none_or(|best| precedence < best.precedence) {
            self.reports.candidate =
                Some(CandidateCause { precedence, agent, blame: blame.clone() });
        }
        // The first worker to be reported need not be the first that failed, so none is named yet.
        self.stop(Some(blame).filter(|blame| !matches!(blame.cause, Cause::Failed(_))))
    }

    fn stop(&mut self, reason: Option<Blame>) -> Option<CoordinatorMessage> {
        let was = mem::replace(&mut self.phase, Phase::Stopping);
        (was == Phase::Running).then_some(CoordinatorMessage::Stop(reason))
    }

    fn on_done(
        &mut self,
        now: Duration,
        agent: usize,
        status: u8,
        has_succeeded: bool,
    ) -> Option<CoordinatorMessage> {
        if self.reports.done.set(agent, true) {
            self.reports.succeeded.set(agent, has_succeeded);
            self.reports.statuses.extend((status != 0).then_some((agent, status)));
        }
        self.reports
            .done
            .is_unanimous()
            .then(|| CoordinatorMessage::Result(self.conclude(now).into()))
    }

    fn conclude(&mut self, now: Duration) -> RoundResult {
        let Reports { succeeded, statuses, candidate, restart_blocker, mut lost, .. } =
            mem::replace(&mut self.reports, Reports::new(self.names.len()));
        // A signal or a timeout that found every worker finished has stopped nothing.
        let candidate = candidate.filter(|_| !succeeded.is_unanimous());
        let blamed_agent = candidate.as_ref().and_then(|candidate| candidate.agent);
        let blamed_status = statuses.iter().find(|&&(agent, _)| Some(agent) == blamed_agent);
        let workers_status = blamed_status.or(statuses.first()).map_or(0, |&(_, status)| status);
        let mut blame = candidate.map(|candidate| candidate.blame);
        // A stop in which some workers never got to save must not pass for a clean one.
        if blame.as_ref().is_some_and(|blame| matches!(blame.cause, Cause::Stopped(_))) {
            blame = lost.take().or(blame);
        }
        let status = match blame.as_ref().map(|blame| &blame.cause) {
            None | Some(Cause::Stopped(_)) => workers_status,
            Some(cause) => cause.status(),
        };
        let mut result = RoundResult::last(blame, status);
        self.decide_restart(now, &mut result, restart_blocker);
        let is_named = |lost: &Blame| {
            result.blame.as_ref() == Some(lost)
                || matches!(&result.restart_blocker, Some(RestartBlocker::Cause(named)) if named == lost)
        };
        let also_lost = lost.filter(|lost| !is_named(lost));
        RoundResult { also_lost, ..result }
    }

    fn decide_restart(&mut self, now: Duration, result: &mut RoundResult, blocker: Option<Blame>) {
        self.phase = Phase::Over;
        if !result.cause().is_some_and(Cause::allows_restart)
            || self.number.0 >= self.policy.max_restarts
        {
            return;
        }
        let is_hopeless =
            NEVER_RETRIED.iter().chain(&self.policy.no_restart_on).any(|&it| it == result.status);
        result.restart_blocker = if is_hopeless {
            Some(RestartBlocker::Status)
        } else {
            blocker.map(RestartBlocker::Cause)
        };
        if result.restart_blocker.is_none() {
            self.crashes = if now - self.started < STABLE_AFTER { self.crashes + 1 } else { 0 };
            result.restart_after = Some(self.backoff());
            (self.number, self.phase) = (self.number.next(), Phase::Planning);
            self.last_status = Some(result.status);
        }
    }

    /// Nothing for one crash, which may be bad luck; then twice as long each time.
    fn backoff(&self) -> Duration {
        self.crashes.checked_sub(2).map_or(Duration::ZERO, |doublings| {
            FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_BACKOFF)
        })
    }
}
