//! Nodes that come and go, and the forming of each round.

use std::collections::BTreeSet;
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use super::{CurrentRound, Forming, Job, Probe, Stage};
use crate::coordinator::Succession;
use crate::coordinator::outbox::{Outbox, Output};
use crate::coordinator::roster::{Departure, Roster};
use crate::coordinator::round::{Phase, RoundState};
use crate::event::Event;
use crate::protocol::{CoordinatorMessage, Hello, RendezvousConfig, heartbeat_interval};
use crate::rendezvous::{self, Member, Membership, PROBE_TIMEOUT};
use crate::types::{
    AgentId, Blame, Cause, NodeHistory, NodeState, PeerFault, Round, RoundResult, Shortage,
};

/// How long a round may wait for its members before they are asked whether they are alive.
const PROBE_DELAY: Duration = Duration::from_millis(500);
/// How long a spare that is told to stop waits to see whether the whole job is.
const SIGNAL_SPREAD: Duration = Duration::from_millis(1_500);
/// How long a job that has just got enough nodes again waits for any that came with the last one.
const SHORT_LAST_CALL: Duration = Duration::from_secs(1);
/// How long a new coordinator waits for the nodes of the old one to find it.
const SURVIVOR_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a node needs to kill its workers, once it knows that it is cut off.
const FENCE_MARGIN: Duration = Duration::from_millis(500);

impl Job {
    /// Begins a job with the agents of its rendezvous.
    pub(in crate::coordinator) fn found(
        now: Duration,
        config: &RendezvousConfig,
        members: &Membership,
        outbox: &mut Outbox,
    ) -> Self {
        let mut roster = Roster::new(config.names.clone(), members.own_id(), Vec::new());
        for (id, member) in members.in_order() {
            roster.insert(id, member.clone(), None);
        }
        let count = members.count();
        let size = config.elasticity.as_ref().and_then(|rules| rules.size_for(count));
        let mut job = Self::new(config, members.own_id(), roster, 0);
        if config.elasticity.is_none() {
            // First, so that the port is free for the framework before anyone is told to go on.
            outbox.push(Output::StopAdmitting);
        }
        job.form_round(now, size.unwrap_or(count), outbox);
        job
    }

    /// Takes over the job of a coordinator that is gone.
    pub(in crate::coordinator) fn succeed(
        now: Duration,
        config: &RendezvousConfig,
        own: &Hello,
        Succession { round, survivors, loss, histories }: Succession,
        outbox: &mut Outbox,
    ) -> Self {
        // Each node is lost until it calls.
        let lose = |history: NodeHistory| match history.state {
            NodeState::Active | NodeState::Spare => {
                NodeHistory { state: NodeState::Lost, ..history }
            }
            _ => history,
        };
        let former = histories.into_iter().map(lose).collect();
        let roster = Roster::new(config.names.clone(), own.id, former);
        let mut job = Self::new(config, own.id, roster, round.restarts);
        (outbox.round, job.next_round) = (round.number, round.number.next());
        job.wait_for_nodes(now, loss, Some((survivors, now + SURVIVOR_TIMEOUT)));
        job.admit(now, None, own.clone(), outbox);
        job
    }

    /// Takes in a node that has come after the rendezvous.
    pub(in crate::coordinator) fn admit(
        &mut self,
        now: Duration,
        source: Option<IpAddr>,
        Hello { id, past, agent, framework_port, .. }: Hello,
        outbox: &mut Outbox,
    ) {
        let survivor = past.filter(|past| self.is_recovering() && past.round >= outbox.round);
        if let (Some(_), Stage::Forming(forming)) = (past, &mut self.stage) {
            forming
                .survivors
                .iter_mut()
                .for_each(|(awaited, _)| *awaited = awaited.saturating_sub(1));
        }
        let member = Member { agent, source, framework_port };
        let node = self.roster.insert(id, member, survivor.is_none().then_some(now));
        (node.is_ready, node.index) = (past.is_some(), survivor.and_then(|past| past.index));
        // The old coordinator may have formed rounds that never started.
        self.next_round = self.next_round.max(survivor.map_or(Round(0), |past| past.round.next()));
        if survivor.is_none() {
            self.roster
                .name_of(id)
                .into_iter()
                .for_each(|node| outbox.event(Event::NodeArrived { node }));
        }
        self.form_if_due(now, outbox);
        if survivor.is_none() && self.index_of(id).is_none() {
            outbox.send(id, CoordinatorMessage::Spare);
        }
        self.review_by(now);
    }

    /// Whether the nodes of an earlier coordinator are still being waited for.
    pub(super) fn is_recovering(&self) -> bool {
        matches!(&self.stage, Stage::Forming(it) if it.survivors.is_some())
    }

    /// Whether a round could be formed at once without this node.
    pub(in crate::coordinator) fn can_do_without_one(&self) -> bool {
        let others = self.roster.staying_count().saturating_sub(1);
        self.elasticity.as_ref().is_some_and(|rules| rules.size_for(others).is_some())
    }

    /// Gives up on a node, which was last known to be well `age` ago.
    pub(in crate::coordinator) fn lose(
        &mut self,
        now: Duration,
        id: AgentId,
        fault: PeerFault,
        age: Duration,
        outbox: &mut Outbox,
    ) {
        let Some(node) = self.roster.name_of(id).filter(|_| !self.is_over()) else {
            return outbox.push(Output::Disconnect(id));
        };
        let (index, blame) = (self.index_of(id), self.blame(id, Cause::Lost(fault.clone())));
        // If the node was only frozen, it learns on waking what the others were told.
        outbox.dismiss(id, CoordinatorMessage::Dropped(blame.clone()));
        outbox.event(Event::NodeLost { node, fault: fault.clone() });
        self.roster.remove(now, id, NodeState::Lost);
        if index.is_some() && self.elasticity.is_some() {
            self.fenced_at = self.fenced_at.max(self.fence_after(now, &fault).unwrap_or_default());
        }
        self.review_by(now);

        let (is_elastic, hang_timeout) = (self.elasticity.is_some(), self.hang_timeout);
        let (Some(index), Some(current)) = (index, self.current()) else {
            return outbox.broadcast(CoordinatorMessage::IdleNodeGone(blame));
        };
        current.loss.get_or_insert_with(|| blame.clone());
        if current.state.phase() == Phase::Planning {
            return self.call_off(now, blame, outbox);
        }
        if current.state.waits_for(index) {
            current.is_changing = is_elastic;
            current.state.note_done(index, 0, false);
            self.fail(now, age, Some(index), blame, outbox);
        } else {
            // Its part is done, so this round can end without it.
            current
                .state
                .assume_quiet_from(index, now.saturating_add(hang_timeout.unwrap_or_default()));
            self.stop_if_hung(now, outbox);
        }
        self.conclude_if_done(now, outbox);
    }

    /// Until when the next round must wait for the workers of a member that has just been lost.
    fn fence_after(&self, now: Duration, fault: &PeerFault) -> Option<Duration> {
        let Stage::Round(current) = &self.stage else { return None };
        let is_gone = |&(id, _): &(AgentId, _)| self.index_of(id).is_none();
        let timed_out_at = match fault {
            PeerFault::Silent(_) => now,
            PeerFault::Closed => return None,
            // With no member left to stop, the round may be training on behind a partition.
            _ if current.state.phase() != Phase::Planning
                && current.members.iter().all(is_gone) =>
            {
                now.checked_add(self.heartbeat_timeout)?
            }
            _ => return None,
        };
        // The node began to count its own heartbeats at most two later than the coordinator did.
        timed_out_at.checked_add(2 * heartbeat_interval(self.heartbeat_timeout) + FENCE_MARGIN)
    }

    pub(super) fn on_ready(&mut self, now: Duration, id: AgentId) {
        let Some(node) = self.roster.get_mut(id) else { return };
        node.is_ready = true;
        if node.index.is_none() {
            self.review_by(now);
        }
    }

    /// A node asks to leave. Unless the job can go on without it, that ends the job.
    pub(super) fn on_departure(
        &mut self,
        now: Duration,
        id: AgentId,
        cause: Cause,
        age: Duration,
        outbox: &mut Outbox,
    ) {
        let ends_job = self.elasticity.is_none()
            || cause == Cause::TimedOut
            || id == self.own_id && !self.has_store;
        let (index, blame) = (self.index_of(id), self.blame(id, cause));
        if ends_job {
            self.blocker.get_or_insert_with(|| blame.clone());
        } else {
            self.roster.departures.insert(id, Departure { blame: blame.clone(), since: now });
        }
        // A spare that coordinates takes the round with it.
        if !ends_job && index.is_none() && id != self.own_id {
            return self.review_by(now);
        }
        match self.current().filter(|current| current.state.phase() != Phase::Planning) {
            Some(current) => {
                current.loss.get_or_insert_with(|| blame.clone());
                current.is_changing |= !ends_job;
                self.fail(now, age, index, blame, outbox);
            }
            None => self.call_off(now, blame, outbox),
        }
    }

    /// Forms the next round at once if it can. `loss` is why it may be short of nodes.
    pub(super) fn form_next_round(&mut self, now: Duration, loss: Blame, outbox: &mut Outbox) {
        let size = match &self.elasticity {
            Some(rules) => self.roster.next_size(now, rules),
            None => Some(self.roster.staying_count()),
        };
        match size {
            _ if self.roster.get(self.own_id).is_none() => {
                self.tell_histories(outbox);
                self.stage = Stage::HandedOver;
            }
            Some(size) => self.form_round(now, size, outbox),
            None => {
                self.tell_histories(outbox);
                self.wait_for_nodes(now, loss, None);
            }
        }
    }

    pub(super) fn begin_probing(&mut self, now: Duration) {
        let due = now + PROBE_DELAY;
        if let Some(current) = self.current().filter(|current| current.probe.is_none()) {
            let onset = current.state.started();
            current.probe = Some(Probe { due, unanswered: BTreeSet::new(), asked: None, onset });
            self.review_by(due);
        }
    }

    fn wait_for_nodes(&mut self, now: Duration, loss: Blame, survivors: Option<(u32, Duration)>) {
        let forming =
            Forming { loss, since: now, survivors, last_call_ends: None, announced: None };
        self.stage = Stage::Forming(forming.into());
        self.review_by(now);
    }

    fn form_round(&mut self, now: Duration, size: u32, outbox: &mut Outbox) {
        let (chosen, spares) = self.roster.choose(now, size as usize);
        let is_elastic = self.elasticity.is_some();
        let place = |(index, &id): (u32, &AgentId)| {
            let mut member = self.roster.get(id)?.member.clone();
            member.agent.node_rank = is_elastic.then_some(index).or(member.agent.node_rank);
            Some(member)
        };
        let members: Vec<_> = (0..).zip(&chosen).filter_map(place).collect();
        let (all_ranks, layout) =
            match rendezvous::assign(&Vec::from_iter(&members), &self.roster.names, self.port) {
                Ok(assignment) => assignment,
                Err(error) => {
                    return self.end(RoundResult::of(None, Cause::aborted(error)), outbox);
                }
            };

        let is_first = self.next_round == Round(0);
        outbox.round = self.next_round;
        self.next_round = outbox.round.next();
        let members = chosen.iter().zip(&all_ranks).map(|(&id, own)| (id, own.ranks.clone()));
        self.stage = Stage::Round(Box::new(CurrentRound {
            state: RoundState::new(now, chosen.len()),
            members: members.collect(),
            loss: None,
            is_changing: false,
            is_planned: false,
            grows_at: None,
            probe: None,
        }));
        if is_elastic {
            self.tell_histories(outbox);
        }
        for (&id, own) in chosen.iter().zip(all_ranks) {
            outbox.send(id, CoordinatorMessage::Ranks(own));
        }
        outbox.send_to_each(chosen, CoordinatorMessage::Layout(layout));
        outbox.send_to_each(spares, CoordinatorMessage::Spare);
        // Set-up can take long, and a partition that heals meanwhile must cost nothing.
        if !is_first {
            self.begin_probing(now);
        }
    }

    /// Ends the wait for nodes, with a round or with the job.
    pub(super) fn form_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Forming(forming), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let staying = self.roster.staying_count();
        // The record may not have counted the latest spares.
        if let Some((awaited, until)) = forming.survivors
            && (awaited > 0 || rules.size_for(staying).is_none())
            && now < until
        {
            return self.review_by(until);
        }
        let has_recovered = forming.survivors.take().is_some();
        let due = if let Some(size) = rules.size_for(staying) {
            let last_call = rules.last_call.min(SHORT_LAST_CALL);
            let due = *forming.last_call_ends.get_or_insert(now + last_call);
            if now >= due || has_recovered || size == rules.largest_size() {
                let size = self.roster.next_size(now, rules).unwrap_or(size);
                return self.form_round(now, size, outbox);
            }
            due
        } else {
            forming.last_call_ends = None;
            let (due, loss) =
                (forming.since.saturating_add(self.replace_wait), forming.loss.clone());
            if self.replace_wait.is_zero() {
                return self.end(RoundResult::of(loss.node, loss.cause), outbox);
            } else if now >= due {
                let missing = self.roster.missing(rules.smallest_size());
                let shortage = Shortage { loss, waited: self.replace_wait, missing };
                return self
                    .end(RoundResult::of(None, Cause::TooFewNodes(shortage.into())), outbox);
            }
            due
        };
        self.review_by(due);
    }

    pub(super) fn announce_shortage(&mut self, outbox: &mut Outbox) {
        let (Stage::Forming(forming), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        // A message to every node for each that comes would take quadratic time.
        let missing = self.roster.missing(rules.smallest_size());
        let is_news =
            forming.announced.is_none_or(|last| missing.count <= last / 2 || missing.count > last);
        if forming.survivors.is_none() && missing.count > 0 && is_news {
            forming.announced = Some(missing.count);
            outbox.broadcast(CoordinatorMessage::Missing(missing));
        }
    }

    /// Stops a running round for the sake of a larger one.
    pub(super) fn grow_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Round(current), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let from = current.members.len() as u32;
        // If some workers have finished, the others soon will.
        if current.state.phase() != Phase::Running || current.state.is_any_done() {
            return;
        }
        let larger = rules.size_for(self.roster.eligible_count(now)).filter(|&size| size > from);
        let due = current.grows_at.unwrap_or(now.saturating_add(rules.last_call));
        current.grows_at = larger.and(Some(due));
        match larger {
            Some(to) if now >= due || to == rules.largest_size() => {
                current.is_changing = true;
                self.roster.note_growth(now);
                self.stop(
                    now,
                    Some(Blame { node: None, cause: Cause::Growing { from, to } }),
                    outbox,
                );
            }
            _ => {
                let times = current.grows_at.into_iter().chain(self.roster.next_probation_end(now));
                times.for_each(|time| self.review_by(time));
            }
        }
    }

    /// Gives up on members that do not answer, if the job need not wait for them.
    pub(super) fn probe_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Round(current), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let Some(probe) = &mut current.probe else { return };
        if now < probe.due {
            let due = probe.due;
            return self.review_by(due);
        }
        let mut silent = mem::take(&mut probe.unanswered);
        silent.retain(|&id| self.roster.get(id).is_some());
        let others = self.roster.eligible_count(now).saturating_sub(silent.len() as u32);
        let (age, can_do_without) = (now - probe.onset, rules.size_for(others).is_some());

        let members = current.members.iter().enumerate();
        let awaited = members.filter(|&(index, _)| current.state.waits_for(index));
        probe.unanswered =
            awaited.map(|(_, &(id, _))| id).filter(|&id| id != self.own_id).collect();
        probe.onset = probe.asked.filter(|_| silent.is_empty()).unwrap_or(probe.onset);
        (probe.asked, probe.due) = (Some(now), now + PROBE_TIMEOUT);
        outbox.send_to_each(probe.unanswered.iter().copied().collect(), CoordinatorMessage::Probe);
        self.review_by(now + PROBE_TIMEOUT);
        if can_do_without && self.blocker.is_none() {
            silent
                .into_iter()
                .for_each(|id| self.lose(now, id, PeerFault::Unresponsive, age, outbox));
        }
    }

    /// Lets the spares go that have asked to, unless the whole job may be stopping.
    pub(super) fn let_spares_go(&mut self, now: Duration, outbox: &mut Outbox) {
        if self.phase() == Some(Phase::Stopping) {
            return;
        }
        let departures = self.roster.departures.iter().map(|(&id, Departure { blame, since })| {
            let is_signal = matches!(blame.cause, Cause::Stopped(_));
            (id, blame.clone(), if is_signal { *since + SIGNAL_SPREAD } else { *since })
        });
        for (id, blame, due) in Vec::from_iter(departures) {
            if now < due {
                self.review_by(due);
            } else {
                self.let_go(now, id, outbox);
                outbox.broadcast(CoordinatorMessage::IdleNodeGone(blame));
            }
        }
    }
}
