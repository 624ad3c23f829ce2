//! One round: the barrier before it, what its agents report, and its root cause.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use crate::types::root_cause::{self, Kind};
use crate::types::{Blame, Cause, Hang, Milestone, RoundResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waiting until every agent has planned the round, and the store has recorded it.
    Planning,
    Running,
    /// `Stop` is out.
    Stopping,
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

    /// Returns whether the flag has changed.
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

/// How a round has ended.
pub(super) struct Conclusion {
    /// The job's result, unless another round follows.
    pub(super) result: RoundResult,
    /// The agent that is to blame.
    pub(super) blamed: Option<usize>,
    /// Whether the workers of several agents failed, and not just because a peer had gone.
    pub(super) has_failed_on_several: bool,
    pub(super) duration: Duration,
    pub(super) has_trained: bool,
    /// The first agent that was lost while it still had workers.
    pub(super) lost: Option<Blame>,
}

/// Agents are known here by their index in the round.
pub(super) struct RoundState {
    phase: Phase,
    started: Duration,
    planned: Tally,
    quiet: Tally,
    stalled: Tally,
    paused: Tally,
    /// The hang and stall limits that agents last reported as exceeded.
    silence: Hang,
    stall: Hang,
    /// When an agent last came out of a pause. The stall limit counts again from then.
    resumed: Option<Duration>,
    reached: BTreeSet<Milestone>,
    /// When the agents that were lost after they had finished have surely been quiet for long enough.
    lost_quiet_at: Duration,
    done: Tally,
    succeeded: Tally,
    failed: Tally,
    /// The agents that are done with a status other than 0, in order.
    statuses: Vec<(usize, u8)>,
    candidate: Option<CandidateCause>,
    /// The reason that `Stop` gave. It is the round's cause if nothing else is.
    stop_reason: Option<Blame>,
    lost: Option<Blame>,
}

impl RoundState {
    pub(super) fn new(now: Duration, size: usize) -> Self {
        let [planned, quiet, stalled, paused, done, succeeded, failed] = [size; 7].map(Tally::new);
        Self {
            phase: Phase::Planning,
            started: now,
            planned,
            quiet,
            stalled,
            paused,
            silence: Hang::default(),
            stall: Hang::default(),
            resumed: None,
            reached: BTreeSet::new(),
            lost_quiet_at: Duration::ZERO,
            done,
            succeeded,
            failed,
            statuses: Vec::new(),
            candidate: None,
            stop_reason: None,
            lost: None,
        }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// When the workers started or, until then, when the round was formed.
    pub(super) fn started(&self) -> Duration {
        self.started
    }

    /// Whether the round needs a message from this agent before it can leave its phase.
    pub(super) fn waits_for(&self, agent: usize) -> bool {
        let tally = if self.phase == Phase::Planning { &self.planned } else { &self.done };
        !tally.holds[agent]
    }

    pub(super) fn is_any_done(&self) -> bool {
        self.done.count > 0
    }

    pub(super) fn are_all_done(&self) -> bool {
        self.done.is_unanimous()
    }

    /// What an agent that is done would exit with, were it alone.
    pub(super) fn status_of(&self, agent: usize) -> u8 {
        self.statuses.iter().find(|&&(other, _)| other == agent).map_or(0, |&(_, status)| status)
    }

    /// Returns whether this agent was the last to plan the round.
    pub(super) fn note_planned(&mut self, agent: usize) -> bool {
        self.planned.set(agent, true) && self.planned.is_unanimous()
    }

    pub(super) fn start(&mut self, now: Duration) {
        (self.phase, self.started) = (Phase::Running, now);
    }

    /// Returns whether the round was running until now.
    pub(super) fn stop(&mut self, reason: Option<&Blame>) -> bool {
        let was_running = mem::replace(&mut self.phase, Phase::Stopping) == Phase::Running;
        if was_running {
            self.stop_reason = reason.cloned();
        }
        was_running
    }

    pub(super) fn note_quiet(&mut self, agent: usize, silence: Option<Hang>) {
        self.quiet.set(agent, silence.is_some());
        self.silence = silence.unwrap_or(self.silence);
    }

    pub(super) fn note_stalled(&mut self, agent: usize, stall: Option<Hang>) {
        self.stalled.set(agent, stall.is_some());
        self.stall = stall.unwrap_or(self.stall);
    }

    pub(super) fn note_paused(&mut self, now: Duration, agent: usize, is_paused: bool) {
        if self.paused.set(agent, is_paused) && !is_paused {
            self.resumed = Some(now);
        }
    }

    /// Returns whether this agent is the first to reach the milestone.
    pub(super) fn note_reached(&mut self, milestone: Milestone) -> bool {
        self.reached.insert(milestone)
    }

    pub(super) fn has_reached(&self, milestone: Milestone) -> bool {
        self.reached.contains(&milestone)
    }

    /// A lost agent can no longer say when it falls quiet, and may have written a moment ago.
    pub(super) fn assume_quiet_from(&mut self, agent: usize, time: Duration) {
        if self.quiet.set(agent, true) {
            self.lost_quiet_at = time;
        }
    }

    /// The time from which the round counts as hung, and which limit it has exceeded. It is hung if
    /// every agent is quiet, or if any has stalled.
    pub(super) fn hung_from(&self) -> Option<(Duration, Hang)> {
        let silent = self.quiet.is_unanimous().then_some((self.lost_quiet_at, self.silence));
        let stalls_from =
            self.resumed.map_or(Duration::ZERO, |at| at.saturating_add(self.stall.limit));
        let stalled =
            (self.stalled.count > 0 && self.paused.count == 0).then_some((stalls_from, self.stall));
        let earliest = silent.into_iter().chain(stalled).min_by_key(|&(time, _)| time);
        earliest.filter(|_| self.phase == Phase::Running)
    }

    pub(super) fn note_failure(&mut self, onset: Duration, agent: Option<usize>, blame: Blame) {
        let kind = Kind::of(&blame.cause);
        match (agent, &blame.cause) {
            (Some(agent), Cause::Failed(_)) if kind != Kind::Secondary => {
                self.failed.set(agent, true);
            }
            (Some(_), Cause::Lost(_)) if self.lost.is_none() => self.lost = Some(blame.clone()),
            _ => {}
        }
        let precedence = root_cause::precedence(onset, kind);
        if self.candidate.as_ref().is_none_or(|best| precedence < best.precedence) {
            self.candidate = Some(CandidateCause { precedence, agent, blame });
        }
    }

    pub(super) fn note_done(&mut self, agent: usize, status: u8, has_succeeded: bool) {
        if self.done.set(agent, true) {
            self.succeeded.set(agent, has_succeeded);
            self.statuses.extend((status != 0).then_some((agent, status)));
        }
    }

    pub(super) fn conclude(&mut self, now: Duration) -> Conclusion {
        let (blamed, blame) = match self.candidate.take() {
            // A signal or a timeout that found every worker finished has stopped nothing.
            _ if self.succeeded.is_unanimous() => (None, None),
            Some(candidate) => (candidate.agent, Some(candidate.blame)),
            None => (None, self.stop_reason.take()),
        };
        let blamed_status = self.statuses.iter().find(|&&(agent, _)| Some(agent) == blamed);
        let workers_status = blamed_status.or(self.statuses.first()).map_or(0, |&(_, it)| it);
        // A stop in which some workers never got to save must not pass for a clean one.
        let blame = match blame {
            Some(Blame { cause: Cause::Stopped(_), .. }) => self.lost.take().or(blame),
            _ => blame,
        };
        let status = match blame.as_ref().map(|blame| &blame.cause) {
            None | Some(Cause::Stopped(_)) => workers_status,
            Some(cause) => cause.status(),
        };
        Conclusion {
            result: RoundResult::last(blame, status),
            blamed,
            has_failed_on_several: self.failed.count > 1,
            duration: now - self.started,
            has_trained: self.has_reached(Milestone::Training),
            lost: self.lost.take(),
        }
    }
}
