//! One node's end of the link: everything between the agent's messages and the sockets' bytes.
//!
//! An [`Endpoint`] has up to three parts. The `dialler` reaches the coordinator. The `client` then
//! follows the conversation with it. On node 0, the `server` holds every other node's connection,
//! and the coordinator itself.
//!
//! A node that may be node 0 both listens and dials the coordinator's address. If its own call comes
//! in, or another agent's, it is the coordinator. If its call reaches another coordinator, it joins
//! that one. So nodes without ranks need not know their own addresses, and two with rank 0 find
//! each other.

mod client;
mod dialler;
mod io;
mod server;
#[cfg(test)]
mod tests;

use std::mem;
use std::time::Duration;

use bytes::Bytes;

pub use io::{ConnectionId, Input, Output};

use crate::event::Event;
use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, Hello, Message, RendezvousConfig, Session,
    heartbeat_interval,
};
use crate::types::{Absence, AgentId, Cause, Line, NodeName, PeerFault, Round};
use client::Client;
use dialler::Dialler;
use io::Outputs;
use server::Server;

/// How often a node that waits for the others looks at the time.
const TICK: Duration = Duration::from_millis(250);
/// How long node 0 waits for its port, which the end of another job may be about to free.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long either end waits for the other once the job has ended: the coordinator to tell agents
/// that come late, and an agent to hear the coordinator's list of the missing.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);

/// How this node's agent reaches the coordinator.
enum Uplink {
    Dialling(Box<Dialler>),
    Connected {
        connection: ConnectionId,
        session: Box<Session>,
        next_heartbeat: Duration,
    },
    /// The coordinator is in this endpoint.
    Local,
    Closed,
}

/// One node's end of the link. Its clock starts at 0.
pub struct Endpoint {
    config: RendezvousConfig,
    hello: Hello,
    client: Client,
    uplink: Uplink,
    server: Option<Server>,
    /// Why this node has no server, though it is node 0.
    listen_error: Option<Line>,
    next_tick: Duration,
    has_join_timed_out: bool,
    /// When the last result came.
    ended: Option<Duration>,
    outputs: Outputs,
}

impl Endpoint {
    /// Begins the rendezvous. That of a job of one is complete at once.
    pub fn new(config: RendezvousConfig, id: AgentId) -> Self {
        let hello = Hello::new(&config, id);
        let is_alone = config.size == 1;
        let dialler = || Uplink::Dialling(Dialler::new(PeerFault::NoAnswer, Duration::ZERO).into());
        let mut endpoint = Self {
            client: Client::new(&config),
            uplink: if is_alone { Uplink::Local } else { dialler() },
            server: is_alone.then(|| Server::new(&config, hello.clone(), Duration::ZERO)),
            listen_error: None,
            next_tick: Duration::ZERO,
            has_join_timed_out: false,
            ended: None,
            outputs: Outputs::default(),
            hello,
            config,
        };
        endpoint.settle(Duration::ZERO);
        endpoint
    }

    /// Takes in one thing that has happened.
    pub fn handle(&mut self, now: Duration, input: Input<'_>) {
        match input {
            Input::Tick => self.handle_timeout(now),
            Input::Send(envelope) => self.send(now, envelope),
            Input::Listening(result) => self.on_listening(now, result),
            Input::Resolved(_) | Input::Connecting(_) => {
                let Uplink::Dialling(dialler) = &mut self.uplink else {
                    return self.outputs.discard_call(&input);
                };
                let own_call =
                    dialler.handle(now, input, &self.config, self.hello.id, &mut self.outputs);
                self.server.iter_mut().for_each(|server| server.expect_own_call(own_call));
            }
            Input::Received(connection, bytes) if self.is_uplink(connection) => {
                if let Err(fault) = self.receive(now, bytes) {
                    self.lose_coordinator(now, fault);
                }
            }
            Input::Closed(connection, fault) if self.is_uplink(connection) => {
                self.lose_coordinator(now, fault)
            }
            input => match &mut self.server {
                Some(server) => server.handle(now, input, &mut self.outputs),
                None => self.outputs.discard_call(&input),
            },
        }
        self.settle(now);
    }

    /// The next thing for the driver to do. Call it until there is none.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop()
    }

    /// The next bytes to write to a connection. After [`Output::Flush`], call it until there are
    /// none or the socket is full, and then again when the socket has room.
    pub fn poll_transmit(&mut self, connection: ConnectionId) -> Option<Bytes> {
        let is_uplink = self.is_uplink(connection);
        match &mut self.uplink {
            Uplink::Dialling(dialler) if is_uplink => dialler.poll_transmit(),
            Uplink::Connected { session, .. } if is_uplink => session.poll_transmit(),
            _ => self.server.as_mut()?.poll_transmit(connection),
        }
    }

    /// When [`Input::Tick`] is due if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let uplink = match &self.uplink {
            Uplink::Dialling(dialler) => dialler.poll_timeout(),
            Uplink::Connected { next_heartbeat, .. } => Some(*next_heartbeat),
            Uplink::Local | Uplink::Closed => None,
        };
        let tick = self.client.is_joining().then_some(self.next_tick);
        [uplink, tick, self.server.as_ref().and_then(Server::poll_timeout)]
            .into_iter()
            .flatten()
            .min()
    }

    /// After the last result, until when other nodes may still need this endpoint to hear it.
    pub fn needed_until(&self) -> Option<Duration> {
        let is_needed = self.server.as_ref().is_some_and(Server::has_waiting_agents);
        self.ended.filter(|_| is_needed).map(|ended| ended + CLOSING_TIMEOUT)
    }

    fn is_uplink(&self, other: ConnectionId) -> bool {
        match &self.uplink {
            Uplink::Dialling(dialler) => dialler.connection() == Some(other),
            Uplink::Connected { connection, .. } => *connection == other,
            Uplink::Local | Uplink::Closed => false,
        }
    }

    fn send(&mut self, now: Duration, envelope: Envelope<AgentMessage>) {
        match (&mut self.uplink, &mut self.server, envelope.message) {
            // Nothing is sent after giving up: a coordinator that wakes must count this node as lost.
            _ if self.client.is_over() => {}
            (Uplink::Dialling(dialler), _, AgentMessage::Failure { cause, age }) => {
                let message = AgentMessage::Failure { cause: cause.clone(), age };
                dialler.send_after_hello(Envelope { round: envelope.round, message });
                self.client.give_up(None, cause, &mut self.outputs);
            }
            (Uplink::Connected { connection, session, .. }, _, message) => {
                session.send(Envelope { round: envelope.round, message }.encode());
                self.outputs.flush(*connection);
            }
            (Uplink::Local, Some(server), message) => {
                server.handle_own(
                    now,
                    Envelope { round: envelope.round, message },
                    &mut self.outputs,
                );
            }
            _ => {}
        }
    }

    fn send_heartbeat(&mut self, now: Duration) {
        self.send(now, Envelope { round: self.client.round(), message: AgentMessage::Heartbeat });
    }

    fn receive(&mut self, now: Duration, bytes: &[u8]) -> Result<(), PeerFault> {
        match &mut self.uplink {
            Uplink::Dialling(dialler) => {
                let answer = dialler.receive(now, bytes, &self.hello, &mut self.outputs);
                let Some((connection, session, message)) = answer else { return Ok(()) };
                self.server.take().into_iter().for_each(|server| server.close(&mut self.outputs));
                self.outputs.event(Event::Connected { is_encrypted: session.is_encrypted() });
                let answer = self.client.handle(
                    &self.config,
                    Envelope { round: Round::default(), message },
                    &mut self.outputs,
                );
                let next_heartbeat = now + heartbeat_interval(self.client.heartbeat_timeout());
                self.uplink = Uplink::Connected { connection, session, next_heartbeat };
                answer?;
            }
            Uplink::Connected { session, .. } => session.feed(bytes),
            Uplink::Local | Uplink::Closed => {}
        }
        while let Uplink::Connected { session, .. } = &mut self.uplink
            && let Some(envelope) = session.next_message::<Envelope<CoordinatorMessage>>()?
        {
            match envelope.message {
                CoordinatorMessage::Probe => self.send_heartbeat(now),
                _ => self.client.handle(&self.config, envelope, &mut self.outputs)?,
            }
        }
        Ok(())
    }

    /// During the rendezvous the node dials again, under the same id. After it, nobody listens.
    fn lose_coordinator(&mut self, now: Duration, fault: PeerFault) {
        if let Uplink::Dialling(dialler) = &mut self.uplink {
            return dialler.fail(now, fault, &mut self.outputs);
        }
        if self.client.is_joining() {
            self.set_uplink(Uplink::Dialling(Dialler::new(fault, now + TICK).into()));
            self.has_join_timed_out = false;
        } else {
            self.client.give_up(
                Some(self.coordinator_name()),
                Cause::Lost(fault),
                &mut self.outputs,
            );
        }
    }

    fn set_uplink(&mut self, uplink: Uplink) {
        match mem::replace(&mut self.uplink, uplink) {
            Uplink::Dialling(mut dialler) => dialler.hang_up(&mut self.outputs),
            Uplink::Connected { connection, session, .. } => {
                self.outputs.close(connection, *session)
            }
            Uplink::Local | Uplink::Closed => {}
        }
    }

    /// Delivers the local coordinator's messages, and closes the uplink once it is not needed.
    fn settle(&mut self, now: Duration) {
        if self.server.as_ref().is_some_and(Server::is_confirmed)
            && matches!(self.uplink, Uplink::Dialling(_))
        {
            self.set_uplink(Uplink::Local);
        }
        while let Some(envelope) =
            self.server.as_mut().and_then(|it| it.poll_own(&mut self.outputs))
        {
            if let Err(fault) = self.client.handle(&self.config, envelope, &mut self.outputs) {
                self.client.give_up(None, Cause::Lost(fault), &mut self.outputs);
            }
        }
        if self.client.is_over() && self.ended.is_none() {
            self.ended = Some(now);
            self.set_uplink(Uplink::Closed);
        }
    }

    fn handle_timeout(&mut self, now: Duration) {
        if self.client.is_joining() && now >= self.next_tick {
            self.next_tick = now + TICK;
            let may_be_first = self.config.agent.index.is_none_or(|index| index == 0);
            if may_be_first && self.server.is_none() && matches!(self.uplink, Uplink::Dialling(_)) {
                self.outputs.push(Output::Listen(self.config.port));
            }
            self.check_join_timeout(now);
        }
        match &mut self.uplink {
            Uplink::Dialling(dialler) => {
                dialler.handle_timeout(now, &self.config, &mut self.outputs)
            }
            Uplink::Connected { session, next_heartbeat, .. } if now >= *next_heartbeat => {
                let timeout = self.client.heartbeat_timeout();
                *next_heartbeat = now + heartbeat_interval(timeout);
                match session.count_heartbeat(timeout) {
                    Ok(()) => self.send_heartbeat(now),
                    Err(fault) => self.lose_coordinator(now, fault),
                }
            }
            _ => {}
        }
        if let Some(server) = &mut self.server {
            server.handle(now, Input::Tick, &mut self.outputs);
        }
    }

    fn on_listening(&mut self, now: Duration, result: Result<(), Line>) {
        match result {
            Ok(()) if matches!(self.uplink, Uplink::Dialling(_)) => {
                self.outputs.event(Event::Listening { port: self.config.port });
                self.server = Some(Server::new(&self.config, self.hello.clone(), now));
                self.listen_error = None;
            }
            Ok(()) => self.outputs.push(Output::StopListening),
            // Another node without a rank may share this machine, and have the port.
            Err(_) if self.config.agent.index.is_none() => {}
            Err(error) => {
                self.listen_error = Some(error);
                if let Some(absence) = self.absence().filter(|_| now >= LISTEN_TIMEOUT) {
                    let cure = "End the program that has it, or choose another with --master-port.";
                    self.client.give_up(
                        None,
                        Cause::aborted(format!("{absence}\n{cure}")),
                        &mut self.outputs,
                    );
                }
            }
        }
    }

    fn check_join_timeout(&mut self, now: Duration) {
        let absence = self.absence();
        let Some(overdue) = now.checked_sub(self.config.join_timeout) else {
            // A node that connects only to report its start-up error does not log who is missing.
            if let Some(absence) = absence.filter(|_| self.config.startup_error.is_none()) {
                self.client.report_absence(now, absence, &mut self.outputs);
            }
            return;
        };
        let unknown = || {
            Absence::Other(
                format!("{} has not said who is missing", self.coordinator_name()).into(),
            )
        };
        let cause = Cause::Absent(absence.unwrap_or_else(unknown).into());
        if !mem::replace(&mut self.has_join_timed_out, true) {
            let message = AgentMessage::Failure { cause, age: Duration::ZERO };
            self.send(now, Envelope { round: self.client.round(), message });
        } else if overdue >= CLOSING_TIMEOUT {
            self.client.give_up(None, cause, &mut self.outputs);
        }
    }

    /// Who is missing, as far as this node can tell.
    fn absence(&self) -> Option<Absence> {
        let missing = self.client.missing().cloned();
        let Uplink::Dialling(dialler) = &self.uplink else { return missing.map(Absence::Nodes) };
        let (RendezvousConfig { agent, port, .. }, fault) = (&self.config, dialler.fault().clone());
        let (node, address) = (self.coordinator_name(), agent.coordinator.with_port(*port).into());
        Some(match (self.listen_error.clone(), missing) {
            (Some(error), _) => Absence::CannotListen { node, port: *port, error, fault },
            (None, Some(missing)) if agent.index == Some(0) => {
                Absence::Unreachable { missing, address, fault }
            }
            (None, _) => Absence::Coordinator { node, address, fault },
        })
    }

    fn coordinator_name(&self) -> NodeName {
        self.config.names.of(Some(0), Some(&self.config.agent.coordinator.as_str().into()))
    }
}
