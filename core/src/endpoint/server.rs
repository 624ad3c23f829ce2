//! Node 0's side of every connection. It maps connections to agents, keeps their heartbeats, and
//! drops those that never say who they are. What concerns the job is left to the coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;

use super::{ConnectionId, Input, Output, Outputs};
use crate::coordinator::{self, Admission, Coordinator};
use crate::event::Event;
use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, HANDSHAKE_TIMEOUT, Hello, Message,
    RendezvousConfig, Session, Side, Token, heartbeat_interval,
};
use crate::rendezvous::Conflict;
use crate::types::{AgentId, PeerFault};

/// How many more connections than missing agents may be waiting to say who they are.
const SPARE_CONNECTIONS: usize = 64;
/// How many different strangers are reported. A port scan must not fill the log.
const MAX_STRANGERS: usize = 20;
/// How often the agents hear who is missing.
const TICK: Duration = Duration::from_millis(500);

/// A connection whose hello has yet to come.
struct PendingConnection {
    session: Session,
    source: IpAddr,
    since: Duration,
}

pub(super) struct Server {
    coordinator: Coordinator,
    own_id: AgentId,
    token: Option<Token>,
    heartbeat_timeout: Duration,
    is_listening: bool,
    /// Whether the coordinator's address is known to lead here.
    is_confirmed: bool,
    /// Where this node's own call to the coordinator's address comes from.
    own_call: Option<SocketAddr>,
    /// Oldest first.
    pending: BTreeMap<ConnectionId, PendingConnection>,
    sessions: BTreeMap<ConnectionId, (AgentId, Session)>,
    connections: BTreeMap<AgentId, ConnectionId>,
    strangers: BTreeSet<(IpAddr, String)>,
    next_tick: Duration,
    next_heartbeat: Duration,
}

impl Server {
    pub(super) fn new(config: &RendezvousConfig, own: Hello, now: Duration) -> Self {
        Self {
            own_id: own.id,
            coordinator: Coordinator::new(config, own),
            token: config.token.clone(),
            heartbeat_timeout: config.heartbeat_timeout,
            is_listening: config.size > 1,
            is_confirmed: false,
            own_call: None,
            pending: BTreeMap::new(),
            sessions: BTreeMap::new(),
            connections: BTreeMap::new(),
            strangers: BTreeSet::new(),
            next_tick: now,
            next_heartbeat: now + heartbeat_interval(config.heartbeat_timeout),
        }
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether any agent may still be waiting to hear from this server.
    pub(super) fn has_waiting_agents(&self) -> bool {
        !self.sessions.is_empty() || self.coordinator.owes_a_refusal()
    }

    pub(super) fn expect_own_call(&mut self, from: Option<SocketAddr>) {
        self.own_call = from.or(self.own_call);
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        let heartbeat =
            (self.is_listening || !self.sessions.is_empty()).then_some(self.next_heartbeat);
        let tick = self.is_listening.then_some(self.next_tick);
        [heartbeat, tick, self.coordinator.poll_timeout()].into_iter().flatten().min()
    }

    pub(super) fn poll_transmit(&mut self, connection: ConnectionId) -> Option<Bytes> {
        match self.sessions.get_mut(&connection) {
            Some((_, session)) => session.poll_transmit(),
            None => self.pending.get_mut(&connection)?.session.poll_transmit(),
        }
    }

    /// Follow this and [`Self::handle_own`] with [`Self::poll_own`].
    pub(super) fn handle(&mut self, now: Duration, input: Input<'_>, outputs: &mut Outputs) {
        match input {
            Input::Tick => self.handle_timeout(now, outputs),
            Input::Accepted(connection, from) if self.is_listening => {
                self.accept(now, connection, from, outputs)
            }
            Input::OutOfFiles(limit) => self.run_out_of_files(limit, outputs),
            Input::Received(connection, bytes) => {
                if let Err(fault) = self.receive(now, connection, bytes, outputs) {
                    self.lose(now, connection, fault, outputs);
                }
            }
            Input::Closed(connection, fault) => self.lose(now, connection, fault, outputs),
            input => outputs.discard_call(&input),
        }
    }

    /// Takes in a message from this node's own agent.
    pub(super) fn handle_own(
        &mut self,
        now: Duration,
        envelope: Envelope<AgentMessage>,
        outputs: &mut Outputs,
    ) {
        match envelope.message {
            AgentMessage::Payload(bytes) => {
                self.broadcast(
                    Envelope { round: envelope.round, message: CoordinatorMessage::Payload(bytes) },
                    outputs,
                );
            }
            _ => self.coordinator.handle_message(now, self.own_id, envelope),
        }
    }

    /// Does what the coordinator has decided, up to the next message for this node's own agent.
    pub(super) fn poll_own(
        &mut self,
        outputs: &mut Outputs,
    ) -> Option<Envelope<CoordinatorMessage>> {
        loop {
            match self.coordinator.poll_output()? {
                coordinator::Output::Send(id, envelope) if id == self.own_id => {
                    return Some(envelope);
                }
                coordinator::Output::Send(id, envelope) => {
                    if let Some(&connection) = self.connections.get(&id)
                        && let Some((_, session)) = self.sessions.get_mut(&connection)
                    {
                        session.send(envelope.encode());
                        outputs.flush(connection);
                    }
                }
                coordinator::Output::Broadcast(envelope) => {
                    self.broadcast(envelope.clone(), outputs);
                    return Some(envelope);
                }
                coordinator::Output::Disconnect(id) => self.disconnect(id, outputs),
                coordinator::Output::StopListening => self.stop_listening(outputs),
                coordinator::Output::Local(event) => outputs.deliver(event),
            }
        }
    }

    /// Gives way to another node's coordinator.
    pub(super) fn close(mut self, outputs: &mut Outputs) {
        for (connection, pending) in mem::take(&mut self.pending) {
            outputs.close(connection, pending.session);
        }
        self.stop_listening(outputs);
    }

    fn accept(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        from: SocketAddr,
        outputs: &mut Outputs,
    ) {
        let source = from.ip().to_canonical();
        if self.own_call.is_some_and(|own| (own.ip(), own.port()) == (source, from.port())) {
            self.is_confirmed = true;
            return outputs.push(Output::Close(connection, Bytes::new()));
        }
        if self.pending.len() >= self.coordinator.missing_count() as usize + SPARE_CONNECTIONS {
            self.drop_oldest(PeerFault::SlowToJoin, outputs);
        }
        let session = Session::new(Side::Listener, self.token.as_ref(), self.own_id, connection.0);
        self.pending.insert(connection, PendingConnection { session, source, since: now });
        outputs.flush(connection);
    }

    fn receive(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        bytes: &[u8],
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        if let Some((_, session)) = self.sessions.get_mut(&connection) {
            session.feed(bytes);
        } else if let Some(pending) = self.pending.get_mut(&connection) {
            pending.session.feed(bytes);
            outputs.flush(connection);
            if let Some(hello) = pending.session.next_hello()? {
                self.on_hello(now, connection, &hello, outputs);
            }
        }
        while let Some((id, session)) = self.sessions.get_mut(&connection)
            && let Some(envelope) = session.next_message()?
        {
            self.coordinator.handle_message(now, *id, envelope);
        }
        Ok(())
    }

    fn on_hello(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        hello: &Bytes,
        outputs: &mut Outputs,
    ) {
        let Some(PendingConnection { mut session, source, .. }) = self.pending.remove(&connection)
        else {
            return;
        };
        let admission = self.coordinator.handle_hello(now, source, hello);
        self.is_confirmed |= !matches!(admission, Admission::Stranger(_));
        match admission {
            Admission::Admitted(id) => {
                // An agent that dials again has given up its earlier connection.
                self.disconnect(id, outputs);
                self.connections.insert(id, connection);
                self.sessions.insert(connection, (id, session));
                return;
            }
            Admission::Refused(reason) => session.reject(CoordinatorMessage::Refused(reason)),
            Admission::Stranger(fault) => {
                session.reject(CoordinatorMessage::TurnedAway(fault.to_string().into()));
                self.report_stranger(source, fault, outputs);
            }
            Admission::Itself => {}
        }
        outputs.close(connection, session);
    }

    fn lose(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        fault: PeerFault,
        outputs: &mut Outputs,
    ) {
        match self.sessions.get(&connection) {
            Some(&(id, _)) => self.coordinator.handle_loss(now, id, fault),
            None => self.drop_pending(connection, fault, outputs),
        }
    }

    fn handle_timeout(&mut self, now: Duration, outputs: &mut Outputs) {
        self.coordinator.handle_timeout(now);
        if self.is_listening && now >= self.next_tick {
            self.next_tick = now + TICK;
            self.coordinator.handle_tick(now);
            while self
                .pending
                .values()
                .next()
                .is_some_and(|oldest| now >= oldest.since + HANDSHAKE_TIMEOUT)
            {
                self.drop_oldest(PeerFault::SlowToJoin, outputs);
            }
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + heartbeat_interval(self.heartbeat_timeout);
            let heartbeat = Envelope {
                round: self.coordinator.round(),
                message: CoordinatorMessage::Heartbeat,
            };
            self.broadcast(heartbeat, outputs);
            for (id, session) in self.sessions.values_mut() {
                if let Err(fault) = session.count_heartbeat(self.heartbeat_timeout) {
                    self.coordinator.handle_loss(now, *id, fault);
                }
            }
        }
    }

    fn broadcast(&mut self, envelope: Envelope<CoordinatorMessage>, outputs: &mut Outputs) {
        if self.sessions.is_empty() {
            return;
        }
        let encoded = envelope.encode();
        for (&connection, (_, session)) in &mut self.sessions {
            session.send(encoded.clone());
            outputs.flush(connection);
        }
    }

    fn disconnect(&mut self, id: AgentId, outputs: &mut Outputs) {
        if let Some(connection) = self.connections.remove(&id)
            && let Some((_, session)) = self.sessions.remove(&connection)
        {
            outputs.close(connection, session);
        }
    }

    fn stop_listening(&mut self, outputs: &mut Outputs) {
        if mem::take(&mut self.is_listening) {
            outputs.push(Output::StopListening);
        }
        while !self.pending.is_empty() {
            self.drop_oldest(PeerFault::LateToJoin, outputs);
        }
    }

    fn run_out_of_files(&mut self, limit: u64, outputs: &mut Outputs) {
        if self.pending.len() > self.coordinator.missing_count() as usize {
            return self.drop_oldest(PeerFault::SlowToJoin, outputs);
        }
        self.is_confirmed = true;
        self.coordinator.refuse(&Conflict::OutOfFiles(limit));
        // The connections that are pending stay, to be told why.
        if mem::take(&mut self.is_listening) {
            outputs.push(Output::StopListening);
        }
    }

    fn drop_oldest(&mut self, fault: PeerFault, outputs: &mut Outputs) {
        if let Some(&oldest) = self.pending.keys().next() {
            self.drop_pending(oldest, fault, outputs);
        }
    }

    fn drop_pending(&mut self, connection: ConnectionId, fault: PeerFault, outputs: &mut Outputs) {
        if let Some(PendingConnection { session, source, .. }) = self.pending.remove(&connection) {
            outputs.close(connection, session);
            self.report_stranger(source, fault, outputs);
        }
    }

    fn report_stranger(&mut self, address: IpAddr, fault: PeerFault, outputs: &mut Outputs) {
        if self.strangers.len() < MAX_STRANGERS
            && self.strangers.insert((address, fault.to_string()))
        {
            outputs.event(Event::StrangerIgnored { address, fault });
        }
    }
}
