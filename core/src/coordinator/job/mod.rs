//! A job from its first round to its last result.
//!
//! This file follows each round to its end. `ending` decides what comes after it, and `forming`
//! sets up the next. `membership` handles nodes that come and go, and `probing` finds silent ones.
//! `monitoring` combines the nodes' observations of their workers.

mod ending;
mod forming;
mod membership;
mod monitoring;
mod probing;

use std::mem;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::bad_nodes::BadNodes;
use super::outbox::{Outbox, Output};
use super::pool::NodePool;
use super::restarts::Restarts;
use super::round::{Phase, RoundState};
use crate::protocol::{AgentMessage, CoordinatorMessage, Envelope, RendezvousConfig, RoundRecord};
use crate::types::{AgentId, Blame, Cause, Elasticity, ImportStep, Round};
use monitoring::Monitor;
use probing::Probe;

enum Stage {
    /// There are not yet enough nodes for the next round.
    Forming(Box<Forming>),
    Round(Box<CurrentRound>),
    /// The last result is out. The status is for the store, and is 0 only if the job has finished.
    Ended(u8),
    /// This node has left, and another will coordinate the rest of the job.
    HandedOver,
}

struct Forming {
    /// What has left the job short of nodes.
    loss: Blame,
    since: Duration,
    /// How many of an earlier coordinator's nodes have yet to reconnect, and the deadline for that.
    survivors: Option<(u32, Duration)>,
    /// When the round is formed, although more nodes may be about to come.
    last_call_ends: Option<Duration>,
    /// How many nodes there were when the agents last heard who is missing.
    announced: Option<u32>,
}

struct CurrentRound {
    state: RoundState,
    /// The agents by index, each with its ranks.
    members: Vec<(AgentId, Range<u32>)>,
    /// The first member that was lost, or has asked to leave.
    loss: Option<Blame>,
    /// Whether a change of members is why the round ends, so that the next costs no restart.
    is_changing: bool,
    /// Whether every member has planned it, and it waits only for `Job::fenced_at`.
    is_planned: bool,
    /// When the round is stopped for the spares that could make it larger.
    grows_at: Option<Duration>,
    probe: Option<Probe>,
}

pub(super) struct Job {
    own_id: AgentId,
    port: u16,
    elasticity: Option<Elasticity>,
    has_store: bool,
    replace_wait: Duration,
    heartbeat_timeout: Duration,
    hang_timeout: Option<Duration>,
    pool: NodePool,
    restarts: Restarts,
    bad_nodes: BadNodes,
    monitor: Monitor,
    /// What the workers import, which spares are told.
    imports: Vec<ImportStep>,
    stage: Stage,
    next_round: Round,
    /// Why no round may follow this one.
    blocker: Option<Blame>,
    /// No round starts before this time, by which a node that was cut off has killed its workers.
    fenced_at: Duration,
    /// The status of the latest round that failed.
    last_status: Option<u8>,
    /// When a deadline may next have passed. This one timer serves all deadlines, and each review
    /// sets it again.
    review_at: Option<Duration>,
}

impl Job {
    fn new(config: &RendezvousConfig, own_id: AgentId, pool: NodePool, restarts: u32) -> Self {
        Self {
            own_id,
            port: config.port,
            elasticity: config.elasticity.clone(),
            has_store: config.has_store,
            replace_wait: config.replace_wait(),
            heartbeat_timeout: config.heartbeat_timeout,
            hang_timeout: config.policy.hang_timeout,
            pool,
            restarts: Restarts::new(config.policy.clone(), restarts),
            bad_nodes: BadNodes::default(),
            monitor: Monitor::default(),
            imports: Vec::new(),
            stage: Stage::HandedOver,
            next_round: Round::default(),
            blocker: None,
            fenced_at: Duration::ZERO,
            last_status: None,
            review_at: None,
        }
    }

    /// The job's status, if it has ended.
    pub(super) fn status(&self) -> Option<u8> {
        if let Stage::Ended(status) = self.stage { Some(status) } else { None }
    }

    /// How many nodes a successor should expect, including this one. It is known only during a
    /// round.
    pub(super) fn node_count(&self) -> Option<u32> {
        let is_leaving = self.pool.departures.contains_key(&self.own_id);
        self.phase().map(|_| self.pool.staying_count() + u32::from(is_leaving))
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Ended(_) | Stage::HandedOver)
    }

    /// Whether silent members are being probed. That happens only while no healthy workers are at
    /// stake: after the round has failed, or before it has started.
    pub(super) fn is_probing(&self) -> bool {
        matches!(&self.stage, Stage::Round(current) if current.probe.is_some())
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.review_at.filter(|_| !self.is_over())
    }

    pub(super) fn handle_message(
        &mut self,
        now: Duration,
        from: AgentId,
        Envelope { round, message }: Envelope<AgentMessage>,
        outbox: &mut Outbox,
    ) {
        if self.is_over() || self.pool.get(from).is_none() {
            return;
        }
        if let Some(probe) = self.current().and_then(|current| current.probe.as_mut()) {
            probe.note_answer(from);
        }
        match (message, self.index_of(from).filter(|_| round == outbox.round)) {
            (AgentMessage::Ready, _) => self.on_ready(now, from, outbox),
            (AgentMessage::WantsSurvey { wants_stacks }, _) => {
                self.on_survey_request(now, from, wants_stacks, outbox)
            }
            (AgentMessage::Surveyed(number, observation), _) => {
                self.on_survey_answer(from, number, *observation, outbox)
            }
            // The agent's wait for the others ran out just as the last of them joined.
            (AgentMessage::Failure { cause: Cause::Absent(_), .. }, _) => {}
            // A wish to leave holds whichever round its sender was in.
            (AgentMessage::Failure { cause, age }, _) if !cause.allows_restart() => {
                self.on_departure(now, from, cause, age, outbox)
            }
            (message, Some(index)) => self.on_report(now, from, index, message, outbox),
            (_, None) => {}
        }
        self.conclude_if_done(now, outbox);
    }

    pub(super) fn handle_timeout(&mut self, now: Duration, outbox: &mut Outbox) {
        if self.review_at.take_if(|at| now >= *at).is_some() {
            self.release_spares(now, outbox);
            self.form_if_due(now, outbox);
            self.announce_shortage(outbox);
            self.start_if_due(now, outbox);
            self.stop_if_hung(now, outbox);
            self.grow_if_due(now, outbox);
            self.probe_if_due(now, outbox);
            self.monitor_if_due(now, outbox);
        }
    }

    /// The store has recorded `round`, which may now start.
    pub(super) fn handle_recorded(&mut self, now: Duration, round: Round, outbox: &mut Outbox) {
        if round == outbox.round && self.phase() == Some(Phase::Planning) {
            self.start(now, outbox);
        }
    }

    fn on_report(
        &mut self,
        now: Duration,
        from: AgentId,
        index: usize,
        message: AgentMessage,
        outbox: &mut Outbox,
    ) {
        let Some(CurrentRound { state, is_planned, .. }) = self.current() else { return };
        match (state.phase(), message) {
            (Phase::Planning, AgentMessage::Planned) => {
                *is_planned |= state.note_planned(index);
                self.start_if_due(now, outbox);
            }
            (_, AgentMessage::Payload(bytes)) => self.relay(index, bytes, outbox),
            (Phase::Planning, _) => {}
            (_, AgentMessage::Quiet(silence)) => {
                state.note_quiet(index, silence);
                self.stop_if_hung(now, outbox);
            }
            (_, AgentMessage::Stalled(stall)) => {
                state.note_stalled(index, stall);
                self.stop_if_hung(now, outbox);
            }
            (_, AgentMessage::Paused(is_paused)) => {
                state.note_paused(now, index, is_paused);
                self.stop_if_hung(now, outbox);
            }
            (_, AgentMessage::Reached(milestone)) if state.note_reached(milestone) => {
                outbox.broadcast(CoordinatorMessage::Reached(milestone))
            }
            (_, AgentMessage::Observed(observation)) => {
                self.on_observation(now, from, *observation)
            }
            (_, AgentMessage::Imports(imports)) => {
                self.imports = imports;
                let spares = self.pool.ids().filter(|&id| self.index_of(id).is_none()).collect();
                outbox.send_to_each(spares, CoordinatorMessage::Imports(self.imports.clone()));
            }
            (Phase::Running, AgentMessage::PeerGone) => self.begin_probing(now),
            (_, AgentMessage::Failing) => self.stop(now, None, outbox),
            (_, AgentMessage::Failure { cause, age }) => {
                self.fail(now, age, Some(index), self.blame(from, cause), outbox)
            }
            (_, AgentMessage::Done { status, has_succeeded }) => {
                state.note_done(index, status, has_succeeded)
            }
            _ => {}
        }
    }

    fn start_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        if now < self.fenced_at {
            return self.review_by(self.fenced_at);
        }
        if !self.current().is_some_and(|current| mem::take(&mut current.is_planned)) {
            return;
        }
        if !self.has_store {
            return self.start(now, outbox);
        }
        outbox.push(Output::Record(RoundRecord {
            number: outbox.round,
            nodes: self.pool.staying_count(),
            restarts: self.restarts.used(),
            needs_holder: self.index_of(self.own_id).is_some(),
        }));
    }

    fn start(&mut self, now: Duration, outbox: &mut Outbox) {
        let Some(current) = self.current() else { return };
        current.state.start(now);
        current.probe = None;
        self.monitor.begin_round();
        outbox.broadcast(CoordinatorMessage::Start);
        self.review_by(now);
    }

    fn stop_if_hung(&mut self, now: Duration, outbox: &mut Outbox) {
        match self.current().and_then(|current| current.state.hung_from()) {
            Some((time, _)) if now < time => self.review_by(time),
            Some((_, hang)) => {
                let hang = Blame { node: None, cause: Cause::Hung(hang) };
                self.fail(now, Duration::ZERO, None, hang, outbox)
            }
            None => {}
        }
    }

    /// Takes in a reason to end the running round, which arose `age` ago.
    fn fail(
        &mut self,
        now: Duration,
        age: Duration,
        index: Option<usize>,
        blame: Blame,
        outbox: &mut Outbox,
    ) {
        let Some(current) = self.current() else { return };
        current.state.note_failure(now.saturating_sub(age), index, blame.clone());
        // The first worker to be reported need not be the first that failed, so none is named yet.
        self.stop(now, Some(blame).filter(|it| !matches!(it.cause, Cause::Failed(_))), outbox);
    }

    fn stop(&mut self, now: Duration, reason: Option<Blame>, outbox: &mut Outbox) {
        if !self.current().is_some_and(|current| current.state.stop(reason.as_ref())) {
            return;
        }
        // After a planned stop, a node that does not answer may yet be saving.
        if reason.as_ref().is_none_or(|it| matches!(it.cause, Cause::Hung(_) | Cause::Lost(_))) {
            self.begin_probing(now);
        }
        outbox.broadcast(CoordinatorMessage::Stop(reason));
    }

    /// Passes a collective's bytes from agent 0 to all the others, or from any other to agent 0.
    fn relay(&mut self, index: usize, bytes: Bytes, outbox: &mut Outbox) {
        let Some(CurrentRound { members, .. }) = self.current() else { return };
        let recipients = if index == 0 { &members[1..] } else { &members[..1] };
        outbox.send_to_each(
            recipients.iter().map(|&(id, _)| id).collect(),
            CoordinatorMessage::Payload { from: members[index].1.clone(), bytes },
        );
    }

    fn current(&mut self) -> Option<&mut CurrentRound> {
        if let Stage::Round(current) = &mut self.stage { Some(current) } else { None }
    }

    /// The current round's agents by index, each with its ranks.
    fn members(&self) -> impl Iterator<Item = (AgentId, Range<u32>)> + '_ {
        let members =
            if let Stage::Round(current) = &self.stage { &current.members[..] } else { &[] };
        members.iter().cloned()
    }

    fn phase(&self) -> Option<Phase> {
        if let Stage::Round(current) = &self.stage { Some(current.state.phase()) } else { None }
    }

    /// An agent's place in the current round, if there is a round and it has one.
    fn index_of(&self, id: AgentId) -> Option<usize> {
        self.phase().and(self.pool.get(id)?.index).map(|index| index as usize)
    }

    /// Whether the job has only one agent, so that messages need not name a node.
    fn is_alone(&self) -> bool {
        let has_one = matches!(&self.stage, Stage::Round(current) if current.members.len() == 1);
        has_one && self.elasticity.is_none()
    }

    fn blame(&self, id: AgentId, cause: Cause) -> Blame {
        Blame { node: self.pool.name_of(id).filter(|_| !self.is_alone()), cause }
    }

    fn review_by(&mut self, time: Duration) {
        self.review_at = Some(self.review_at.map_or(time, |earlier| earlier.min(time)));
    }
}
