//! Nodes that come to a running job, leave it, or are lost.

use std::net::IpAddr;
use std::time::Duration;

use super::{Job, Stage};
use crate::coordinator::outbox::{Outbox, Output};
use crate::coordinator::pool::Departure;
use crate::coordinator::round::Phase;
use crate::event::Event;
use crate::protocol::{CoordinatorMessage, Hello, heartbeat_interval};
use crate::rendezvous::Member;
use crate::types::{AgentId, Cause, NodeState, PeerFault, Round};

/// How long a spare that is told to stop waits to see whether the whole job is.
const SIGNAL_SPREAD: Duration = Duration::from_millis(1_500);
/// How long a node needs to kill its workers, once it knows that it is cut off.
const FENCE_MARGIN: Duration = Duration::from_millis(500);

impl Job {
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
        let node = self.pool.insert(id, member, survivor.is_none().then_some(now));
        (node.is_ready, node.index) = (past.is_some(), survivor.and_then(|past| past.index));
        // The old coordinator may have formed rounds that never started.
        self.next_round = self.next_round.max(survivor.map_or(Round(0), |past| past.round.next()));
        if survivor.is_none() {
            self.pool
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

    /// Whether a round could be formed at once without this node.
    pub(in crate::coordinator) fn can_do_without_one(&self) -> bool {
        let others = self.pool.staying_count().saturating_sub(1);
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
        let Some(node) = self.pool.name_of(id).filter(|_| !self.is_over()) else {
            return outbox.push(Output::Disconnect(id));
        };
        let (index, blame) = (self.index_of(id), self.blame(id, Cause::Lost(fault.clone())));
        // If the node was only frozen, it learns on waking what the others were told.
        outbox.dismiss(id, CoordinatorMessage::Dropped(blame.clone()));
        outbox.event(Event::NodeLost { node, fault: fault.clone() });
        self.pool.remove(now, id, NodeState::Lost);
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
            return self.cancel_round(now, blame, outbox);
        }
        if current.state.waits_for(index) {
            current.is_changing = is_elastic;
            current.state.note_done(index, 0, false);
            self.fail(now, age, Some(index), blame, outbox);
        } else {
            // The lost node's workers had finished, so this round can end without the node.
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

    pub(super) fn on_ready(&mut self, now: Duration, id: AgentId, outbox: &mut Outbox) {
        let Some(node) = self.pool.get_mut(id) else { return };
        node.is_ready = true;
        if node.index.is_none() {
            self.review_by(now);
            if !self.imports.is_empty() {
                outbox.send(id, CoordinatorMessage::Imports(self.imports.clone()));
            }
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
            self.pool.departures.insert(id, Departure { blame: blame.clone(), since: now });
        }
        // A spare's departure leaves the round alone, unless that spare is the coordinator.
        if !ends_job && index.is_none() && id != self.own_id {
            return self.review_by(now);
        }
        match self.current().filter(|current| current.state.phase() != Phase::Planning) {
            Some(current) => {
                current.loss.get_or_insert_with(|| blame.clone());
                current.is_changing |= !ends_job;
                self.fail(now, age, index, blame, outbox);
            }
            None => self.cancel_round(now, blame, outbox),
        }
    }

    /// Lets the spares go that have asked to, unless the whole job may be stopping.
    pub(super) fn release_spares(&mut self, now: Duration, outbox: &mut Outbox) {
        if self.phase() == Some(Phase::Stopping) {
            return;
        }
        let departures = self.pool.departures.iter().map(|(&id, Departure { blame, since })| {
            let is_signal = matches!(blame.cause, Cause::Stopped(_));
            (id, blame.clone(), if is_signal { *since + SIGNAL_SPREAD } else { *since })
        });
        for (id, blame, due) in Vec::from_iter(departures) {
            if now < due {
                self.review_by(due);
            } else {
                self.release(now, id, outbox);
                outbox.broadcast(CoordinatorMessage::IdleNodeGone(blame));
            }
        }
    }
}
