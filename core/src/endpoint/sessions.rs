//! The coordinator's end of every agent's session.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use bytes::Bytes;

use super::session::Session;
use super::{ConnectionId, Outputs};
use crate::protocol::{
    Call, Connection, CoordinatorMessage, Envelope, HEARTBEATS_PER_TIMEOUT, Heartbeat, Message,
};
use crate::types::{AgentId, PeerFault, Round};

/// An agent that is given up on, why, and how long ago it was last known to be well.
pub(super) type Loss = (AgentId, PeerFault, Duration);

#[derive(Default)]
pub(super) struct Sessions {
    /// Each session, with the latest call for it.
    sessions: BTreeMap<AgentId, (Call, Session)>,
    agents: BTreeMap<ConnectionId, AgentId>,
    /// The deadlines of the sessions that have no connection. An entry is skipped if its session
    /// has reconnected since.
    deadlines: BTreeSet<(Duration, AgentId)>,
}

impl Sessions {
    pub(super) fn len(&self) -> usize {
        self.sessions.len()
    }

    pub(super) fn latest_call(&self, id: AgentId) -> Option<Call> {
        self.sessions.get(&id).map(|&(call, _)| call)
    }

    pub(super) fn on(&mut self, connection: ConnectionId) -> Option<(AgentId, &mut Session)> {
        let id = *self.agents.get(&connection)?;
        Some((id, &mut self.sessions.get_mut(&id)?.1))
    }

    /// Moves an agent's session to a new connection, or begins it there. `answer` makes the first
    /// message, from how many the session has received and how many it has delivered.
    pub(super) fn attach(
        &mut self,
        (id, call): (AgentId, Call),
        (connection_id, mut connection): (ConnectionId, Connection),
        answer: impl FnOnce(u64, u64) -> Bytes,
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        let (latest_call, session) = self.sessions.entry(id).or_default();
        *latest_call = call;
        let acknowledged = session.acknowledge(call.received.unwrap_or(0));
        connection.send(answer(session.received(), session.delivered()));
        session.connection_id().and_then(|old| self.agents.remove(&old));
        // The agent reads in the answer how many messages have come, and repeats none of those.
        session.attach(connection_id, connection, session.received(), outputs);
        self.agents.insert(connection_id, id);
        acknowledged
    }

    pub(super) fn note_break(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        fault: PeerFault,
        close_grace: Duration,
        outputs: &mut Outputs,
    ) {
        let Some((id, session)) = self.on(connection) else { return };
        session.note_break(now, fault, close_grace, outputs);
        let deadline = session.broken().and_then(|broken| broken.deadline);
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        self.agents.remove(&connection);
    }

    /// Gives every agent whose connection was closed or reset at most `grace` to call again.
    pub(super) fn shorten_graces(&mut self, grace: Duration) {
        let shorten = |(_, id)| Some((self.sessions.get_mut(&id)?.1.shorten_grace(grace)?, id));
        self.deadlines = mem::take(&mut self.deadlines).into_iter().filter_map(shorten).collect();
    }

    pub(super) fn end(&mut self, id: AgentId, outputs: &mut Outputs) {
        if let Some((_, mut session)) = self.sessions.remove(&id) {
            session.connection_id().and_then(|connection| self.agents.remove(&connection));
            session.detach(outputs);
        }
    }

    pub(super) fn end_all(&mut self, outputs: &mut Outputs) {
        self.sessions.values_mut().for_each(|(_, session)| session.detach(outputs));
        *self = Self::default();
    }

    pub(super) fn send(
        &mut self,
        ids: &[AgentId],
        envelope: &Envelope<CoordinatorMessage>,
        outputs: &mut Outputs,
    ) {
        let mut encoded = None;
        for id in ids {
            if let Some((_, session)) = self.sessions.get_mut(id) {
                session.send(
                    encoded.get_or_insert_with(|| envelope.clone().encode()).clone(),
                    outputs,
                );
            }
        }
    }

    pub(super) fn broadcast(
        &mut self,
        envelope: &Envelope<CoordinatorMessage>,
        outputs: &mut Outputs,
    ) {
        self.send(&Vec::from_iter(self.sessions.keys().copied()), envelope, outputs);
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// The next agent that has not called again in time.
    pub(super) fn poll_expired(&mut self, now: Duration) -> Option<Loss> {
        while self.poll_timeout().is_some_and(|deadline| now >= deadline) {
            let (deadline, id) = self.deadlines.pop_first()?;
            let broken = self.sessions.get(&id).and_then(|(_, session)| session.broken());
            if let Some(broken) = broken.filter(|broken| broken.deadline == Some(deadline)) {
                return Some((id, broken.fault.clone(), now - broken.at));
            }
        }
        None
    }

    /// Sends each agent a heartbeat, and gives those that have been silent for `timeout`.
    pub(super) fn beat(
        &mut self,
        round: Round,
        timeout: Duration,
        outputs: &mut Outputs,
    ) -> Vec<Loss> {
        let mut silent = Vec::new();
        for (&id, (_, session)) in &mut self.sessions {
            match session.count_intervals(1) < HEARTBEATS_PER_TIMEOUT {
                true => session.send_heartbeat(heartbeat(round), outputs),
                false => silent.push((id, PeerFault::Silent(timeout), timeout)),
            }
        }
        silent
    }
}

pub(super) fn heartbeat(round: Round) -> impl FnOnce(Heartbeat) -> Envelope<CoordinatorMessage> {
    move |heartbeat| Envelope { round, message: CoordinatorMessage::Heartbeat(heartbeat) }
}
