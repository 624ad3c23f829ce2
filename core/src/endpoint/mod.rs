//! One node's end of the link: everything between the agent's messages and the sockets' bytes.
//!
//! | Part | Does |
//! |---|---|
//! | `uplink`, `dialler` | Reach a coordinator on another node, and reach it again after a break |
//! | `server`, `pending`, `sessions` | Hold every other node's connection, and the coordinator itself |
//! | `session` | Delivers each message once, whatever becomes of the connections |
//! | `client` | Follows the conversation with the coordinator, wherever that is |
//! | `lease` | With a store, finds the coordinator or becomes it |
//! | `search` | Decides what a node without a coordinator does, and for how long |

mod client;
mod dialler;
mod io;
mod lease;
mod pending;
mod search;
mod server;
mod session;
mod sessions;
#[cfg(test)]
mod tests;
mod uplink;

use std::time::Duration;

use bytes::Bytes;

pub use io::{ConnectionId, Input, Output};

use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, Hello, LeaseState, RendezvousConfig, Term,
};
use crate::types::{AgentId, Cause};
use client::Client;
use io::Outputs;
use lease::{Lease, Standing};
use search::Search;
use server::{Local, Server};
use uplink::{End, Report, Uplink};

/// How long either end waits for the other once the job has ended: the coordinator to tell agents
/// that come late, and an agent to hear the coordinator's list of the missing.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);

/// One node's end of the link. Its clock starts at 0.
pub struct Endpoint {
    config: RendezvousConfig,
    client: Client,
    uplink: Uplink,
    server: Option<Server>,
    lease: Option<Lease>,
    search: Search,
    /// The agent's messages that still hold after a session ends, and so are sent again in the
    /// next.
    standing_messages: Vec<AgentMessage>,
    /// When the last result came.
    ended: Option<Duration>,
    outputs: Outputs,
}

impl Endpoint {
    /// Begins the rendezvous. That of a job of one is complete at once.
    pub fn new(config: RendezvousConfig, id: AgentId) -> Self {
        let mut endpoint = Self {
            client: Client::default(),
            uplink: Uplink::new(Hello::new(&config, id), config.token.clone()),
            server: None,
            lease: config.has_store.then(|| Lease::new(&config, id)),
            search: Search::default(),
            standing_messages: Vec::new(),
            ended: None,
            outputs: Outputs::default(),
            config,
        };
        endpoint.begin_search();
        endpoint.settle(Duration::ZERO);
        endpoint
    }

    /// Takes in one thing that has happened.
    pub fn handle(&mut self, now: Duration, input: Input<'_>) {
        self.lease.iter_mut().for_each(|lease| lease.check_expiry(now));
        self.follow_lease(now);
        let is_for_uplink = match input {
            Input::Received(id, _) | Input::Closed(id, _) => self.uplink.owns(id),
            Input::Resolved(_) | Input::Connecting(_) => true,
            _ => false,
        };
        match (input, &mut self.server) {
            (Input::Tick, _) => self.handle_timeout(now),
            (Input::Send(envelope), _) => {
                if envelope.message == AgentMessage::Ready || envelope.message.is_wish_to_leave() {
                    self.standing_messages.push(envelope.message.clone());
                }
                self.send(now, envelope)
            }
            (Input::Close, _) => self.close(),
            (Input::Store(answer), _) => {
                let (standing, past) = (self.standing(), self.client.past());
                self.lease
                    .iter_mut()
                    .for_each(|it| it.handle_answer(now, answer.clone(), standing, past));
            }
            (Input::Listening(port), None) => self.on_listening(now, port),
            (input, server) if is_for_uplink => {
                let own_call = self.uplink.handle(now, input, &mut self.outputs);
                server.iter_mut().for_each(|server| server.expect_own_call(own_call));
            }
            (input, Some(server)) => server.handle(now, input, &mut self.outputs),
            (input, None) => self.outputs.discard_call(&input),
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
        match self.uplink.owns(connection) {
            true => self.uplink.poll_transmit(connection),
            false => self.server.as_mut()?.poll_transmit(connection),
        }
    }

    /// When [`Input::Tick`] is due if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Duration> {
        let server = self.server.as_ref().and_then(Server::poll_timeout);
        let lease = self.lease.as_ref().and_then(|lease| lease.poll_timeout(self.standing()));
        [self.uplink.poll_timeout(), self.search_timeout(), server, lease]
            .into_iter()
            .flatten()
            .min()
    }

    /// After the last result, until when other nodes or the store may still need to hear of it.
    pub fn needed_until(&self) -> Option<Duration> {
        let is_needed = self.server.as_ref().is_some_and(Server::has_waiting_agents)
            || self.lease.as_ref().is_some_and(Lease::is_closing);
        self.ended.filter(|_| is_needed).map(|ended| ended + CLOSING_TIMEOUT)
    }

    /// Whether this node is the job's coordinator, and knows it.
    fn is_coordinator(&self) -> bool {
        self.server.as_ref().is_some_and(Server::is_confirmed)
    }

    fn standing(&self) -> Standing {
        match (self.uplink.has_session(), self.uplink.is_in_doubt()) {
            (true, false) => Standing::Connected,
            (true, true) => Standing::InDoubt,
            (false, _) => Standing::Seeking,
        }
    }

    fn send(&mut self, now: Duration, envelope: Envelope<AgentMessage>) {
        match (&mut self.server, envelope.message) {
            // Nothing is sent after giving up: a coordinator that wakes must count this node as lost.
            _ if self.client.is_over() => {}
            (Some(server), message) if server.is_confirmed() => {
                server.handle_own(now, Envelope { round: envelope.round, message })
            }
            (_, message) if self.uplink.has_session() => {
                self.uplink.send(Envelope { round: envelope.round, message }, &mut self.outputs)
            }
            (_, AgentMessage::Failure { cause, age }) if !cause.allows_restart() => {
                let message = AgentMessage::Failure { cause: cause.clone(), age };
                self.uplink.send_after_hello(Envelope { round: envelope.round, message });
                self.client.give_up(None, cause, &mut self.outputs);
            }
            _ => {}
        }
    }

    fn handle_timeout(&mut self, now: Duration) {
        self.continue_search(now);
        self.uplink.handle(now, Input::Tick, &mut self.outputs);
        self.server
            .iter_mut()
            .for_each(|server| server.handle(now, Input::Tick, &mut self.outputs));
        let standing = self.standing();
        self.lease.iter_mut().for_each(|lease| lease.handle_timeout(now, standing));
    }

    fn close(&mut self) {
        self.uplink.close(&mut self.outputs);
        if let Some(server) = self.server.take() {
            server.close(CoordinatorMessage::Goodbye, &mut self.outputs);
        }
    }

    /// Passes the parts' messages to each other and to the agent, until none is left.
    fn settle(&mut self, now: Duration) {
        while let Some(report) = self.uplink.poll_report() {
            match report {
                Report::Admitted(term) => {
                    self.server
                        .take()
                        .into_iter()
                        .for_each(|it| it.close(CoordinatorMessage::Goodbye, &mut self.outputs));
                    self.begin_session(now, term);
                }
                Report::Message(envelope) => self.deliver(envelope),
                Report::Ended(end) => self.on_session_ended(now, end),
            }
        }
        self.follow_lease(now);
        if self.is_coordinator() && self.uplink.dial_fault().is_some() {
            self.uplink.close(&mut self.outputs);
        }
        while let Some(local) = self.server.as_mut().and_then(|it| it.poll_local(&mut self.outputs))
        {
            match local {
                Local::Message(envelope) => self.deliver(envelope),
                Local::Record(round) => {
                    self.lease.iter_mut().for_each(|it| it.record_round(now, round))
                }
            }
        }
        if let (Some(lease), Some(nodes)) =
            (&mut self.lease, self.server.as_ref().and_then(Server::node_count))
        {
            lease.note_nodes(nodes);
        }
        self.uplink.hello.past = self.client.past();
        if self.client.is_over() && self.ended.is_none() {
            self.finish(now);
        }
    }

    fn begin_session(&mut self, now: Duration, term: Term) {
        self.client.begin_session(term);
        self.search.note_found();
        for message in self.standing_messages.clone() {
            self.send(now, Envelope { round: self.client.round(), message });
        }
    }

    fn deliver(&mut self, envelope: Envelope<CoordinatorMessage>) {
        match self.client.handle(&self.config, envelope, &mut self.outputs) {
            Ok(()) => {}
            Err(fault) if self.server.is_some() => {
                self.client.give_up(None, Cause::Lost(fault), &mut self.outputs)
            }
            Err(fault) => self.uplink.abandon(fault, &mut self.outputs),
        }
    }

    /// This node's part is over. If the job's is not, the others must find a new coordinator.
    fn finish(&mut self, now: Duration) {
        self.ended = Some(now);
        self.uplink.close(&mut self.outputs);
        let status = self.server.as_ref().and_then(Server::job_status);
        if let (Some(server), None) = (&mut self.server, status) {
            server.announce_leaving(CoordinatorMessage::Goodbye, &mut self.outputs);
        }
        let state = status.map_or(LeaseState::Released, LeaseState::Ended);
        self.lease.iter_mut().for_each(|lease| lease.close(now, state));
    }
}
