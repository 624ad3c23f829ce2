//! A real endpoint on the made-up network. It is driven as `muster-engine` drives one on sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use muster_core::endpoint::{ConnectionId, Endpoint, Input, Output};
use muster_core::protocol::{
    AgentInfo, AgentMessage, Bytes, Envelope, LinkEvent, RendezvousConfig, StoreRequest, Token,
};
use muster_core::types::{AgentId, Host};

use crate::environment::Environment;
use crate::network::{SocketId, address_of};
use crate::random::millis;
use crate::schedule::{HostId, Schedule};
use crate::trace::{NodeId, Term};

struct Connection {
    socket: SocketId,
    /// What the socket has yet to take of the latest bytes.
    unsent: Bytes,
}

pub struct Link {
    node: NodeId,
    endpoint: Endpoint,
    started: Duration,
    /// The term that this node has, or has last claimed, as coordinator.
    own_term: Term,
    ports: BTreeSet<u16>,
    connections: BTreeMap<ConnectionId, Connection>,
    last_connection: u64,
    /// When the resolver answers, and for which host and port.
    resolving: Option<(Duration, HostId, u16)>,
    /// Each with the coordinator that it comes from.
    delivered: Vec<(Term, LinkEvent)>,
}

impl Link {
    pub fn new(node: NodeId, env: &Environment) -> Self {
        Self {
            node,
            endpoint: Endpoint::new(config(node, &env.schedule), AgentId([node.number as u8; _])),
            started: env.now,
            own_term: Term { founder: node.number, holder: node, number: 0 },
            ports: BTreeSet::new(),
            connections: BTreeMap::new(),
            last_connection: 0,
            resolving: None,
            delivered: Vec::new(),
        }
    }

    /// When the next turn is due.
    pub fn deadline(&self, env: &Environment) -> Option<Duration> {
        let network = &env.network;
        let sockets = self.connections.values().filter_map(|Connection { socket, unsent }| {
            let can_write = !unsent.is_empty() && network.room(*socket) > 0;
            if can_write { Some(Duration::ZERO) } else { network.next_arrival(*socket) }
        });
        let has_call = self.ports.iter().any(|&port| network.has_call(self.node.host, port));
        let answers = [self.resolving.map(|(at, ..)| at), env.store.answer_time(self.node)];
        let timeout =
            self.endpoint.poll_timeout().map(|timeout| self.started.saturating_add(timeout));
        [sockets.min(), has_call.then_some(Duration::ZERO), timeout]
            .into_iter()
            .chain(answers)
            .flatten()
            .min()
    }

    /// After the last result, until when other nodes may still need this one to hear it.
    pub fn needed_until(&self) -> Option<Duration> {
        self.endpoint.needed_until().map(|until| self.started + until)
    }

    pub fn has_full_socket(&self) -> bool {
        self.connections.values().any(|connection| !connection.unsent.is_empty())
    }

    pub fn send(&mut self, envelope: Envelope<AgentMessage>, env: &mut Environment) {
        self.handle(Input::Send(envelope), env);
    }

    /// Does all that is due, and gives what has come for this node.
    pub fn turn(&mut self, env: &mut Environment) -> Vec<(Term, LinkEvent)> {
        for id in Vec::from_iter(self.connections.keys().copied()) {
            if self.connections.get(&id).is_some_and(|connection| !connection.unsent.is_empty()) {
                self.flush(id, env);
            }
            self.read(id, env);
        }
        while let Some((socket, from)) = self
            .ports
            .iter()
            .find_map(|&port| env.network.accept(self.node.host, port, self.own_term))
        {
            let id = self.add(socket);
            self.handle(Input::Accepted(id, from), env);
        }
        if let Some((_, host, port)) = self.resolving.take_if(|(at, ..)| *at <= env.now) {
            let addresses = env.network.is_up(host).then(|| vec![(address_of(host), port).into()]);
            self.handle(Input::Resolved(addresses.ok_or_else(|| "no such host".into())), env);
        }
        if let Some(answer) = env.store.take_answer(env.now, self.node) {
            self.handle(Input::Store(answer), env);
        }
        self.handle(Input::Tick, env);
        mem::take(&mut self.delivered)
    }

    /// Resets every connection, and returns whether there was any.
    pub fn cut(&self, is_seen_by_both: bool, env: &mut Environment) -> bool {
        for connection in self.connections.values() {
            env.network.cut(env.now, connection.socket, is_seen_by_both);
        }
        !self.connections.is_empty()
    }

    /// Drops the endpoint, as a muster does that ends by itself.
    pub fn close(mut self, env: &mut Environment) {
        self.handle(Input::Close, env);
        self.close_sockets(env);
    }

    /// Closes every socket, as the kernel does when a process ends.
    pub fn close_sockets(self, env: &mut Environment) {
        for port in self.ports {
            env.network.stop_listening(env.now, self.node.host, port);
        }
        for connection in self.connections.values() {
            env.network.close(env.now, connection.socket);
        }
    }

    fn handle(&mut self, input: Input<'_>, env: &mut Environment) {
        let connection =
            if let Input::Received(id, _) = input { self.connections.get(&id) } else { None };
        let sender = connection.and_then(|it| env.network.answered_by(it.socket));
        self.endpoint.handle(env.now - self.started, input);
        while let Some(output) = self.endpoint.poll_output() {
            if let Some(answer) = self.perform(output, sender.unwrap_or(self.own_term), env) {
                self.endpoint.handle(env.now - self.started, answer);
            }
        }
    }

    fn perform(
        &mut self,
        output: Output,
        term: Term,
        env: &mut Environment,
    ) -> Option<Input<'static>> {
        match output {
            Output::Listen(port) => {
                let port = env.network.listen(self.node.host, port);
                self.ports.extend(port);
                return Some(Input::Listening(port.ok_or_else(|| "it is in use".into())));
            }
            Output::StopListening(port) => {
                assert!(self.ports.remove(&port), "a listener is closed that is not open");
                env.network.stop_listening(env.now, self.node.host, port);
            }
            Output::Store(request) => {
                if let StoreRequest::Write(_, record) = &request {
                    self.own_term.founder = record.term.founder.0[0].into();
                    self.own_term.number = record.term.number;
                }
                env.store.call(env.now, self.node, request);
            }
            Output::Resolve(name, port) => {
                let host = (0..env.schedule.hosts.len()).find(|&host| name_of(host) == name);
                self.resolving =
                    Some((env.within(millis(50)), host.expect("it is a host's name"), port));
            }
            Output::Connect(address) => {
                let socket = env.network.connect(env.now, self.node.host, address);
                return Some(Input::Connecting(Ok((
                    self.add(socket),
                    env.network.local_address(socket),
                ))));
            }
            Output::Flush(id) => self.flush(id, env),
            Output::Close(id, last) => {
                let Connection { socket, unsent } = self.connections.remove(&id)?;
                for mut bytes in [unsent, last] {
                    env.network.write(env.now, socket, &mut bytes);
                }
                env.network.close(env.now, socket);
            }
            Output::Deliver(event) => self.delivered.push((term, event)),
        }
        None
    }

    fn add(&mut self, socket: SocketId) -> ConnectionId {
        self.last_connection += 1;
        let id = ConnectionId(self.last_connection);
        self.connections.insert(id, Connection { socket, unsent: Bytes::new() });
        id
    }

    fn flush(&mut self, id: ConnectionId, env: &mut Environment) {
        let Some(Connection { socket, unsent }) = self.connections.get_mut(&id) else { return };
        env.network.write(env.now, *socket, unsent);
        while unsent.is_empty()
            && let Some(bytes) = self.endpoint.poll_transmit(id)
        {
            *unsent = bytes;
            env.network.write(env.now, *socket, unsent);
        }
    }

    fn read(&mut self, id: ConnectionId, env: &mut Environment) {
        while let Some(&Connection { socket, .. }) = self.connections.get(&id)
            && let Some(segment) = env.network.read(env.now, socket)
        {
            match segment {
                Ok(bytes) => self.handle(Input::Received(id, &bytes), env),
                Err(fault) => {
                    self.connections.remove(&id);
                    env.network.close(env.now, socket);
                    self.handle(Input::Closed(id, fault), env);
                }
            }
        }
    }
}

fn name_of(host: HostId) -> Host {
    format!("host-{host}").try_into().expect("it is a host's name")
}

fn config(node: NodeId, schedule: &Schedule) -> RendezvousConfig {
    let alone = RendezvousConfig::alone(schedule.policy.clone());
    let rank = schedule.is_ranked.then_some(node.host as u32);
    let host = if schedule.store.is_some() { node.host } else { 0 };
    let coordinator = if schedule.dials_by_name { name_of(host) } else { address_of(host).into() };
    let elasticity = schedule.elasticity.clone();
    RendezvousConfig {
        port: schedule.port(),
        token: schedule.has_token.then(|| Token::new(b"token".into())),
        size: elasticity.as_ref().map_or(schedule.hosts.len() as u32, |rules| rules.max_nodes),
        framework_port: elasticity.as_ref().map(|_| 20_000 + node.number as u16),
        elasticity,
        has_store: schedule.store.is_some(),
        agent: AgentInfo {
            index: rank,
            node_rank: rank,
            hostname: node.hostname().into(),
            coordinator,
            workers: schedule.hosts[node.host].workers,
            ..alone.agent.clone()
        },
        join_timeout: schedule.join_timeout,
        heartbeat_timeout: schedule.heartbeat_timeout,
        ..alone
    }
}
