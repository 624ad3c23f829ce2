//! The coordinator's side of the network: its ports, and what becomes of each connection to them.
//! What concerns the job is left to the coordinator.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;

use super::pending::{PendingConnection, PendingConnections};
use super::session::CLOSE_GRACE;
use super::sessions::{self, Sessions};
use super::{ConnectionId, Input, Output, Outputs};
use crate::coordinator::{self, Coordinator, Succession};
use crate::protocol::{
    Admission, AgentMessage, Call, Connection, CoordinatorMessage, Envelope, Hello, Message,
    RendezvousConfig, RoundRecord, Side, Term, Token, heartbeat_interval,
};
use crate::rendezvous::{Conflict, Rejection};
use crate::types::{AgentId, Blame, Cause, PeerFault, Round};

/// How many more connections than the job has agents may be waiting to say who they are.
const EXTRA_PENDING_CONNECTIONS: usize = 64;
/// How long an agent that has closed its connection is waited for, if the job could go on at once.
const SHORT_CLOSE_GRACE: Duration = Duration::from_millis(300);

/// Something that the coordinator has for its own node.
pub(super) enum Local {
    Message(Envelope<CoordinatorMessage>),
    Record(RoundRecord),
}

pub(super) struct Server {
    coordinator: Coordinator,
    own_id: AgentId,
    term: Term,
    token: Option<Token>,
    heartbeat_timeout: Duration,
    /// Where agents join.
    join_port: Option<u16>,
    /// Where they dial again. It differs from the first where that one goes to the framework.
    redial_port: Option<u16>,
    /// Whether the coordinator's address is known to lead here.
    is_confirmed: bool,
    /// Where this node's own call to the coordinator's address comes from.
    own_call: Option<SocketAddr>,
    pending: PendingConnections,
    sessions: Sessions,
    next_heartbeat: Duration,
}

impl Server {
    /// `port` is the one that this node listens on. A job of one has none.
    pub(super) fn new(
        now: Duration,
        config: &RendezvousConfig,
        (own, term): (Hello, Term),
        port: Option<u16>,
        succession: Option<Succession>,
    ) -> Self {
        Self {
            own_id: own.id,
            coordinator: Coordinator::new(now, config, own, term.founder, succession),
            term,
            token: config.token.clone(),
            heartbeat_timeout: config.heartbeat_timeout,
            join_port: port,
            redial_port: port.filter(|_| config.elasticity.is_some()),
            is_confirmed: false,
            own_call: None,
            pending: PendingConnections::new(config.is_polled),
            sessions: Sessions::default(),
            next_heartbeat: now + heartbeat_interval(config.heartbeat_timeout),
        }
    }

    /// The job's status, if it has ended for all.
    pub(super) fn job_status(&self) -> Option<u8> {
        self.coordinator.status()
    }

    pub(super) fn node_count(&self) -> Option<u32> {
        self.coordinator.node_count()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub(super) fn confirm(&mut self, now: Duration) {
        self.is_confirmed = true;
        self.coordinator.confirm(now);
    }

    /// Whether any agent may still be waiting to hear from this server.
    pub(super) fn has_waiting_agents(&self) -> bool {
        self.sessions.len() > 0 || self.coordinator.owes_a_refusal()
    }

    pub(super) fn expect_own_call(&mut self, from: Option<SocketAddr>) {
        self.own_call = from.or(self.own_call);
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        let heartbeat = (self.sessions.len() > 0).then_some(self.next_heartbeat);
        let timers = [
            self.coordinator.poll_timeout(),
            self.pending.poll_timeout(),
            self.sessions.poll_timeout(),
        ];
        timers.into_iter().chain([heartbeat]).flatten().min()
    }

    pub(super) fn poll_transmit(&mut self, id: ConnectionId) -> Option<Bytes> {
        match self.sessions.on(id) {
            Some((_, session)) => session.poll_transmit(),
            None => self.pending.get_mut(id)?.poll_transmit(),
        }
    }

    /// Follow this and the other `handle` methods with [`Self::poll_local`].
    pub(super) fn handle(&mut self, now: Duration, input: Input<'_>, outputs: &mut Outputs) {
        self.pending.expects_redials = !self.coordinator.is_gathering();
        match input {
            Input::Tick => self.handle_timeout(now, outputs),
            // Without a second port the job runs all the same, but cannot mend a connection.
            Input::Listening(port) => self.redial_port = port.ok(),
            Input::Accepted(id, from) => self.accept(now, id, from, outputs),
            Input::OutOfFiles(limit) => self.run_out_of_files(now, limit, outputs),
            Input::Received(id, bytes) => {
                if let Err(fault) = self.receive(now, id, bytes, outputs) {
                    self.on_closed(now, id, fault, outputs);
                }
            }
            Input::Closed(id, fault) => self.on_closed(now, id, fault, outputs),
            input => outputs.discard_call(&input),
        }
    }

    /// Takes in a message from this node's own agent.
    pub(super) fn handle_own(&mut self, now: Duration, envelope: Envelope<AgentMessage>) {
        self.coordinator.handle_message(now, self.own_id, envelope);
    }

    pub(super) fn handle_recorded(&mut self, now: Duration, round: Round) {
        self.coordinator.handle_recorded(now, round);
    }

    /// Does what the coordinator has decided, up to the next thing for this node itself.
    pub(super) fn poll_local(&mut self, outputs: &mut Outputs) -> Option<Local> {
        loop {
            match self.coordinator.poll_output()? {
                coordinator::Output::Send(ids, envelope) => {
                    self.sessions.send(&ids, &envelope, outputs);
                    if ids.contains(&self.own_id) {
                        return Some(Local::Message(envelope));
                    }
                }
                coordinator::Output::Broadcast(envelope) => {
                    self.sessions.broadcast(&envelope, outputs);
                    return Some(Local::Message(envelope));
                }
                coordinator::Output::Disconnect(id) => self.sessions.end(id, outputs),
                coordinator::Output::StopAdmitting => self.stop_admitting(outputs),
                coordinator::Output::Record(round) => return Some(Local::Record(round)),
                coordinator::Output::Event(event) => outputs.event(event),
            }
        }
    }

    /// Tells every agent that this coordinator is leaving the job, and takes no more calls.
    pub(super) fn announce_leaving(&mut self, message: CoordinatorMessage, outputs: &mut Outputs) {
        self.stop_listening(outputs);
        self.pending.drop_all(None, outputs);
        self.sessions.broadcast(&Envelope { round: self.coordinator.round(), message }, outputs);
    }

    /// Does what [`Self::announce_leaving`] does, and ends every session without waiting for
    /// delivery.
    pub(super) fn close(mut self, message: CoordinatorMessage, outputs: &mut Outputs) {
        self.announce_leaving(message, outputs);
        self.sessions.end_all(outputs);
    }

    fn accept(&mut self, now: Duration, id: ConnectionId, from: SocketAddr, outputs: &mut Outputs) {
        let source = from.ip().to_canonical();
        let is_own = self.own_call.take_if(|own| (own.ip(), own.port()) == (source, from.port()));
        if is_own.is_some() {
            self.confirm(now);
        }
        if is_own.is_some() || self.join_port.or(self.redial_port).is_none() {
            return outputs.push(Output::Close(id, Bytes::new()));
        }
        if self.pending.len() >= self.expected_calls() + EXTRA_PENDING_CONNECTIONS {
            self.pending.drop_oldest(outputs);
        }
        let connection = Connection::new(Side::Listener, self.token.as_ref(), self.own_id, id.0);
        self.pending.insert(id, PendingConnection { connection, source, since: now });
        outputs.flush(id);
    }

    /// How many of the job's agents may be calling at once.
    fn expected_calls(&self) -> usize {
        let redials = if self.coordinator.is_gathering() { 0 } else { self.sessions.len() };
        self.coordinator.missing_count() as usize + redials
    }

    fn receive(
        &mut self,
        now: Duration,
        id: ConnectionId,
        bytes: &[u8],
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        if let Some((_, session)) = self.sessions.on(id) {
            session.feed(bytes);
        } else if let Some(connection) = self.pending.get_mut(id) {
            connection.feed(bytes);
            outputs.flush(id);
            if let Some(hello) = connection.next_hello()? {
                self.on_hello(now, id, &hello, outputs)?;
            }
        }
        let Some((agent, session)) = self.sessions.on(id) else { return Ok(()) };
        while let Some(envelope) = session.next_message::<Envelope<AgentMessage>>()? {
            match envelope.message {
                AgentMessage::Goodbye => {
                    self.coordinator.handle_loss(now, agent, PeerFault::Closed, Duration::ZERO)
                }
                _ => self.coordinator.handle_message(now, agent, envelope),
            }
        }
        if session.owes_acknowledgement() {
            session.send_heartbeat(sessions::heartbeat(self.coordinator.round()), outputs);
        }
        Ok(())
    }

    fn on_hello(
        &mut self,
        now: Duration,
        id: ConnectionId,
        hello: &Bytes,
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        let Some(PendingConnection { mut connection, source, .. }) = self.pending.remove(id) else {
            return Ok(());
        };
        let hello = self.coordinator.examine(source, hello);
        let is_stranger = matches!(hello, Err(Rejection::Stranger(_)));
        let admission = match hello {
            Ok(hello) => self.admit(now, source, hello),
            Err(Rejection::Itself) => Err(None),
            Err(Rejection::Conflict(conflict)) => Err(Some(CoordinatorMessage::Refused(
                self.coordinator.handle_conflict(now, &conflict),
            ))),
            Err(Rejection::Stranger(fault)) => {
                self.pending.report_stranger(source, fault.clone(), outputs);
                Err(Some(CoordinatorMessage::TurnedAway(fault.to_string().into())))
            }
        };
        if !is_stranger {
            self.confirm(now);
        }
        match admission {
            Ok(caller) => {
                let (term, heartbeat_timeout, port) =
                    (self.term, self.heartbeat_timeout, self.redial_port);
                let answer = |received, delivered| {
                    let admission =
                        Admission { term, heartbeat_timeout, port, received, delivered };
                    let message = CoordinatorMessage::Admitted(admission);
                    Envelope { round: self.coordinator.round(), message }.encode()
                };
                self.sessions.attach(caller, (id, connection), answer, outputs)
            }
            Err(answer) => {
                answer.into_iter().for_each(|answer| connection.reject(answer));
                outputs.close(id, connection);
                Ok(())
            }
        }
    }

    /// Gives the agent whose session goes on over this call, or else what to answer, if anything.
    fn admit(
        &mut self,
        now: Duration,
        source: IpAddr,
        hello: Hello,
    ) -> Result<(AgentId, Call), Option<CoordinatorMessage>> {
        let (id, call) = (hello.id, hello.call);
        match self.sessions.latest_call(id) {
            Some(latest) if call.connection < latest.connection => Err(None),
            Some(latest) if call.session == latest.session => Ok((id, call)),
            // The agent has given up its session, so it counts as lost. Its next call joins afresh.
            Some(_) => {
                self.coordinator.handle_loss(now, id, PeerFault::Closed, Duration::ZERO);
                Err(None)
            }
            None if call.received.is_some() => {
                let index = hello.past.and_then(|past| past.index);
                let node = Some(self.coordinator.name_of(&hello.agent, index));
                Err(Some(CoordinatorMessage::Dropped(Blame {
                    node,
                    cause: Cause::Lost(PeerFault::GivenUp),
                })))
            }
            None => match self.coordinator.admit(now, source, hello) {
                Ok(()) => Ok((id, call)),
                Err(reason) => Err(Some(CoordinatorMessage::Refused(reason))),
            },
        }
    }

    fn on_closed(
        &mut self,
        now: Duration,
        id: ConnectionId,
        fault: PeerFault,
        outputs: &mut Outputs,
    ) {
        match self.sessions.on(id) {
            // Nothing is lost by taking the agent for missing until it calls again.
            Some((agent, _)) if self.coordinator.is_gathering() => {
                self.coordinator.handle_loss(now, agent, fault, Duration::ZERO)
            }
            Some(_) => {
                let grace = if self.coordinator.can_do_without_one() {
                    SHORT_CLOSE_GRACE
                } else {
                    CLOSE_GRACE
                };
                self.sessions.note_break(now, id, fault, grace, outputs);
            }
            None => self.pending.drop_one(id, fault, outputs),
        }
    }

    fn handle_timeout(&mut self, now: Duration, outputs: &mut Outputs) {
        self.pending.handle_timeout(now, outputs);
        // A process that is killed with a message unread resets its connection.
        if self.coordinator.can_give_up_early() {
            self.sessions.shorten_graces(SHORT_CLOSE_GRACE);
        }
        while let Some((id, fault, age)) = self.sessions.poll_expired(now) {
            self.coordinator.handle_loss(now, id, fault, age);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + heartbeat_interval(self.heartbeat_timeout);
            for (id, fault, age) in
                self.sessions.beat(self.coordinator.round(), self.heartbeat_timeout, outputs)
            {
                self.coordinator.handle_loss(now, id, fault, age);
            }
        }
        self.coordinator.handle_timeout(now);
    }

    fn stop_admitting(&mut self, outputs: &mut Outputs) {
        if let Some(port) = self.join_port.take().filter(|&port| Some(port) != self.redial_port) {
            outputs.push(Output::StopListening(port));
            self.pending.drop_all(Some(PeerFault::LateToJoin), outputs);
        }
    }

    fn stop_listening(&mut self, outputs: &mut Outputs) {
        let join_port = self.join_port.take().filter(|&port| Some(port) != self.redial_port);
        for port in join_port.into_iter().chain(self.redial_port.take()) {
            outputs.push(Output::StopListening(port));
        }
    }

    fn run_out_of_files(&mut self, now: Duration, limit: u64, outputs: &mut Outputs) {
        if self.pending.len() > self.coordinator.missing_count() as usize {
            return self.pending.drop_oldest(outputs);
        }
        self.coordinator.refuse(&Conflict::OutOfFiles(limit));
        self.confirm(now);
        // The connections that are pending stay, to be told why.
        self.stop_listening(outputs);
    }
}
