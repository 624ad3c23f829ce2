//! TCP, as far as muster can tell: ordered bytes that are late and cut at any point, buffers that
//! fill, and ends that are closed, reset or simply gone.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use muster_core::protocol::Bytes;
use muster_core::types::PeerFault;

use crate::random::Random;
use crate::schedule::{Direction, HostId, Schedule};

/// One end of a connection. The two ends are neighbours in the network's list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketId(usize);

impl SocketId {
    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// Bytes, or the end of the connection.
pub type Segment = Result<Bytes, PeerFault>;

struct Socket {
    host: HostId,
    /// What has been sent to this socket and not read, with when each part arrives.
    incoming: VecDeque<(Duration, Segment)>,
    unread_bytes: usize,
    /// Whether nothing that is sent to this socket can reach it any more.
    is_severed: bool,
}

#[derive(Default)]
struct Host {
    is_up: bool,
    /// While something listens: the connections that it has yet to accept, with when each arrives.
    backlog: Option<Vec<(Duration, SocketId)>>,
    inbound_held_until: Duration,
    outbound_held_until: Duration,
}

pub struct Network {
    random: Random,
    latency: Duration,
    socket_buffer: usize,
    hosts: Vec<Host>,
    sockets: Vec<Socket>,
}

pub fn address_of(host: HostId) -> IpAddr {
    [10, 0, 0, 1 + host as u8].into()
}

impl Network {
    pub fn new(schedule: &Schedule, random: Random) -> Self {
        let hosts =
            schedule.hosts.iter().map(|plan| Host { is_up: plan.is_up_early, ..Host::default() });
        let Schedule { latency, socket_buffer, .. } = *schedule;
        Self { random, latency, socket_buffer, hosts: hosts.collect(), sockets: Vec::new() }
    }

    pub fn is_up(&self, host: HostId) -> bool {
        self.hosts[host].is_up
    }

    pub fn set_up(&mut self, host: HostId, is_up: bool) {
        self.hosts[host].is_up = is_up;
    }

    /// Gives whether the port was free.
    pub fn listen(&mut self, host: HostId) -> bool {
        let backlog = &mut self.hosts[host].backlog;
        let is_free = backlog.is_none();
        backlog.get_or_insert_default();
        is_free
    }

    pub fn stop_listening(&mut self, now: Duration, host: HostId) {
        for (_, socket) in self.hosts[host].backlog.take().unwrap_or_default() {
            self.close(now, socket);
        }
    }

    /// Calls host 0, which is the only one that muster ever calls.
    pub fn connect(&mut self, now: Duration, from: HostId) -> SocketId {
        let own = SocketId(self.sockets.len());
        let socket =
            |host| Socket { host, incoming: VecDeque::new(), unread_bytes: 0, is_severed: false };
        self.sockets.extend([from, 0].map(socket));
        let arrival = self.arrival(now, own);
        match &mut self.hosts[0].backlog {
            Some(backlog) => backlog.push((arrival, own.peer())),
            None => self.transmit(arrival, own.peer(), Err(PeerFault::NotListening)),
        }
        own
    }

    pub fn accept(&mut self, now: Duration, host: HostId) -> Option<(SocketId, SocketAddr)> {
        let backlog = self.hosts[host].backlog.as_mut()?;
        let (_, socket) = backlog.remove(backlog.iter().position(|&(arrival, _)| arrival <= now)?);
        Some((socket, self.local_address(socket.peer())))
    }

    pub fn next_call(&self, host: HostId) -> Option<Duration> {
        self.hosts[host].backlog.as_ref()?.iter().map(|&(arrival, _)| arrival).min()
    }

    pub fn local_address(&self, socket: SocketId) -> SocketAddr {
        (address_of(self.sockets[socket.0].host), 32_768 + socket.0 as u16).into()
    }

    /// How many more bytes the socket takes.
    pub fn room(&self, socket: SocketId) -> usize {
        self.socket_buffer - self.sockets[socket.peer().0].unread_bytes
    }

    /// Takes from the front of `bytes` as much as there is room for.
    pub fn write(&mut self, now: Duration, socket: SocketId, bytes: &mut Bytes) {
        let mut taken = bytes.split_to(bytes.len().min(self.room(socket)));
        self.sockets[socket.peer().0].unread_bytes += taken.len();
        while !taken.is_empty() {
            let length = if self.random.one_in(5) {
                1 + self.random.below(taken.len())
            } else {
                taken.len()
            };
            self.transmit(now, socket, Ok(taken.split_to(length)));
        }
    }

    pub fn read(&mut self, now: Duration, socket: SocketId) -> Option<Segment> {
        let socket = &mut self.sockets[socket.0];
        let (_, segment) = socket.incoming.pop_front_if(|(arrival, _)| *arrival <= now)?;
        socket.unread_bytes -= segment.as_ref().map_or(0, Bytes::len);
        Some(segment)
    }

    pub fn next_arrival(&self, socket: SocketId) -> Option<Duration> {
        self.sockets[socket.0].incoming.front().map(|&(arrival, _)| arrival)
    }

    pub fn close(&mut self, now: Duration, socket: SocketId) {
        self.transmit(now, socket, Err(PeerFault::Closed));
    }

    /// Resets a connection. What was on its way is lost.
    pub fn cut(&mut self, now: Duration, socket: SocketId, is_seen_by_both: bool) {
        for (end, sees_it) in [(socket, true), (socket.peer(), is_seen_by_both)] {
            self.drop_in_flight(now, end);
            if sees_it {
                self.close(now, end.peer());
            }
            self.sockets[end.0].is_severed = true;
        }
    }

    /// Takes a host away without a word to anyone.
    pub fn power_off(&mut self, now: Duration, host: HostId) {
        self.set_up(host, false);
        for socket in (0..self.sockets.len()).map(SocketId) {
            if self.sockets[socket.0].host == host {
                self.drop_in_flight(now, socket.peer());
                self.sockets[socket.peer().0].is_severed = true;
            }
        }
    }

    /// Holds up a host's traffic, which TCP delivers after all if the partition heals.
    pub fn partition(
        &mut self,
        now: Duration,
        host: HostId,
        direction: Direction,
        until: Duration,
    ) {
        let Host { inbound_held_until, outbound_held_until, .. } = &mut self.hosts[host];
        if direction != Direction::Outbound {
            *inbound_held_until = until.max(*inbound_held_until);
        }
        if direction != Direction::Inbound {
            *outbound_held_until = until.max(*outbound_held_until);
        }
        for socket in (0..self.sockets.len()).map(SocketId) {
            let held_until = self.held_until(socket.peer());
            let in_flight =
                self.sockets[socket.0].incoming.iter_mut().filter(|(arrival, _)| *arrival > now);
            in_flight.for_each(|(arrival, _)| *arrival = held_until.max(*arrival));
        }
    }

    fn transmit(&mut self, now: Duration, from: SocketId, segment: Segment) {
        let arrival = self.arrival(now, from);
        let is_sender_up = self.is_up(self.sockets[from.0].host);
        let to = &mut self.sockets[from.peer().0];
        if is_sender_up && !to.is_severed {
            let after_previous = to.incoming.back().map_or(arrival, |&(last, _)| last.max(arrival));
            to.incoming.push_back((after_previous, segment));
        }
    }

    fn drop_in_flight(&mut self, now: Duration, to: SocketId) {
        self.sockets[to.0].incoming.retain(|&(arrival, _)| arrival <= now);
    }

    fn arrival(&mut self, now: Duration, from: SocketId) -> Duration {
        now.max(self.held_until(from)).saturating_add(self.random.up_to(self.latency))
    }

    fn held_until(&self, from: SocketId) -> Duration {
        match [from, from.peer()].map(|socket| self.sockets[socket.0].host) {
            [from, to] if from == to => Duration::ZERO,
            [from, to] => {
                self.hosts[from].outbound_held_until.max(self.hosts[to].inbound_held_until)
            }
        }
    }
}
