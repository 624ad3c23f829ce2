//! A real endpoint on the made-up network. It is driven as `muster-engine` drives one on sockets.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use muster_core::endpoint::{ConnectionId, Endpoint, Input, Output};
use muster_core::protocol::{
    AgentInfo, AgentMessage, Bytes, Envelope, LinkEvent, RendezvousConfig, Token,
};
use muster_core::types::{AgentId, Host};

use crate::environment::Environment;
use crate::network::{Network, SocketId, address_of};
use crate::random::millis;
use crate::schedule::Schedule;
use crate::trace::NodeId;

const PORT: u16 = 29_500;

struct Connection {
    socket: SocketId,
    /// What the socket has yet to take of the latest bytes.
    unsent: Bytes,
}

pub struct Link {
    node: NodeId,
    endpoint: Endpoint,
    started: Duration,
    is_listening: bool,
    connections: BTreeMap<ConnectionId, Connection>,
    last_connection: u64,
    /// When the resolver answers.
    resolved_at: Option<Duration>,
    delivered: Vec<LinkEvent>,
}

impl Link {
    pub fn new(node: NodeId, env: &Environment) -> Self {
        Self {
            node,
            endpoint: Endpoint::new(config(node, &env.schedule), AgentId([node.number as u8; _])),
            started: env.now,
            is_listening: false,
            connections: BTreeMap::new(),
            last_connection: 0,
            resolved_at: None,
            delivered: Vec::new(),
        }
    }

    /// When the next turn is due.
    pub fn deadline(&self, network: &Network) -> Option<Duration> {
        let sockets = self.connections.values().filter_map(|Connection { socket, unsent }| {
            let can_write = !unsent.is_empty() && network.room(*socket) > 0;
            if can_write { Some(Duration::ZERO) } else { network.next_arrival(*socket) }
        });
        let call = network.next_call(self.node.host).filter(|_| self.is_listening);
        let timeout =
            self.endpoint.poll_timeout().map(|timeout| self.started.saturating_add(timeout));
        [sockets.min(), call, timeout, self.resolved_at].into_iter().flatten().min()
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
    pub fn turn(&mut self, env: &mut Environment) -> Vec<LinkEvent> {
        for id in Vec::from_iter(self.connections.keys().copied()) {
            if self.connections.get(&id).is_some_and(|connection| !connection.unsent.is_empty()) {
                self.flush(id, env);
            }
            self.read(id, env);
        }
        while self.is_listening
            && let Some((socket, from)) = env.network.accept(env.now, self.node.host)
        {
            let id = self.add(socket);
            self.handle(Input::Accepted(id, from), env);
        }
        if self.resolved_at.take_if(|at| *at <= env.now).is_some() {
            let addresses = env.network.is_up(0).then(|| vec![(address_of(0), PORT).into()]);
            self.handle(Input::Resolved(addresses.ok_or_else(|| "no such host".into())), env);
        }
        self.handle(Input::Tick, env);
        mem::take(&mut self.delivered)
    }

    /// Resets every connection, and gives whether there was any.
    pub fn cut(&self, is_seen_by_both: bool, env: &mut Environment) -> bool {
        for connection in self.connections.values() {
            env.network.cut(env.now, connection.socket, is_seen_by_both);
        }
        !self.connections.is_empty()
    }

    /// Closes every socket, as the kernel does when a process ends.
    pub fn close(mut self, env: &mut Environment) {
        self.perform(Output::StopListening, env);
        for connection in self.connections.values() {
            env.network.close(env.now, connection.socket);
        }
    }

    fn handle(&mut self, input: Input<'_>, env: &mut Environment) {
        self.endpoint.handle(env.now - self.started, input);
        while let Some(output) = self.endpoint.poll_output() {
            if let Some(answer) = self.perform(output, env) {
                self.endpoint.handle(env.now - self.started, answer);
            }
        }
    }

    fn perform(&mut self, output: Output, env: &mut Environment) -> Option<Input<'static>> {
        match output {
            Output::Listen(_) => {
                self.is_listening = env.network.listen(self.node.host);
                let answer = if self.is_listening { Ok(()) } else { Err("it is in use".into()) };
                return Some(Input::Listening(answer));
            }
            Output::StopListening if mem::take(&mut self.is_listening) => {
                env.network.stop_listening(env.now, self.node.host);
            }
            Output::StopListening => {}
            Output::Resolve(..) => self.resolved_at = Some(env.within(millis(50))),
            Output::Connect(address) => {
                assert_eq!(address, (address_of(0), PORT).into());
                let socket = env.network.connect(env.now, self.node.host);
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
            Output::Deliver(event) => self.delivered.push(event),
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

fn config(node: NodeId, schedule: &Schedule) -> RendezvousConfig {
    let alone = RendezvousConfig::alone(schedule.policy.clone());
    let rank = schedule.is_ranked.then_some(node.host as u32);
    let coordinator = match schedule.dials_by_name {
        true => Host::try_from("coordinator".to_owned()).expect("it is a host's name"),
        false => address_of(0).into(),
    };
    RendezvousConfig {
        port: PORT,
        token: schedule.has_token.then(|| Token::new(b"token".into())),
        size: schedule.hosts.len() as u32,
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
