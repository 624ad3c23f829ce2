//! TCP, as far as muster can tell: ordered bytes that are late and cut at any point, buffers that
//! fill, retransmissions that back off, and ends that are closed, reset or simply gone.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use muster_core::protocol::Bytes;
use muster_core::types::PeerFault;

use crate::partitions::{HostSet, Partitions};
use crate::random::{Random, millis, seconds};
use crate::schedule::{Direction, HostId, Schedule};
use crate::trace::Term;

/// Linux's first pauses before it repeats a segment and a SYN. Each later pause is twice as long.
const FIRST_RETRANSMISSION: Duration = millis(200);
const FIRST_SYN_RETRY: Duration = seconds(1);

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
    /// The coordinator that has accepted the call which this socket made.
    answered_by: Option<Term>,
}

/// A connection that is being made.
struct Syn {
    dialler: SocketId,
    port: u16,
    arrives: Duration,
    pause: Duration,
}

pub struct Network {
    pub partitions: Partitions,
    random: Random,
    latency: Duration,
    socket_buffer: usize,
    are_up: Vec<bool>,
    /// The connections that each listener has yet to accept.
    backlogs: BTreeMap<(HostId, u16), VecDeque<SocketId>>,
    last_free_port: u16,
    syns: Vec<Syn>,
    sockets: Vec<Socket>,
}

pub fn address_of(host: HostId) -> IpAddr {
    [10, 0, 0, 1 + host as u8].into()
}

impl Network {
    pub fn new(schedule: &Schedule, random: Random) -> Self {
        Self {
            partitions: Partitions::default(),
            random,
            latency: schedule.latency,
            socket_buffer: schedule.socket_buffer,
            are_up: schedule.hosts.iter().map(|plan| plan.is_up_early).collect(),
            backlogs: BTreeMap::new(),
            last_free_port: 60_000,
            syns: Vec::new(),
            sockets: Vec::new(),
        }
    }

    pub fn is_up(&self, host: HostId) -> bool {
        self.are_up[host]
    }

    pub fn power_on(&mut self, host: HostId) {
        self.are_up[host] = true;
    }

    /// Gives the port, if it was free. Port 0 is any.
    pub fn listen(&mut self, host: HostId, port: u16) -> Option<u16> {
        self.last_free_port += u16::from(port == 0);
        let port = if port == 0 { self.last_free_port } else { port };
        let is_free = !self.backlogs.contains_key(&(host, port));
        self.backlogs.entry((host, port)).or_default();
        is_free.then_some(port)
    }

    pub fn stop_listening(&mut self, now: Duration, host: HostId, port: u16) {
        for socket in self.backlogs.remove(&(host, port)).unwrap_or_default() {
            self.transmit(now, socket, Err(PeerFault::Reset));
        }
    }

    pub fn connect(&mut self, now: Duration, from: HostId, to: SocketAddr) -> SocketId {
        let host = (0..self.are_up.len()).find(|&host| address_of(host) == to.ip());
        let dialler = SocketId(self.sockets.len());
        self.sockets.extend([from, host.expect("muster calls only its job's hosts")].map(|host| {
            let incoming = VecDeque::new();
            Socket { host, incoming, unread_bytes: 0, is_severed: false, answered_by: None }
        }));
        let arrives = now + self.random.up_to(self.latency);
        self.syns.push(Syn { dialler, port: to.port(), arrives, pause: FIRST_SYN_RETRY });
        dialler
    }

    /// When the next call reaches its host, or fails to.
    pub fn deadline(&self) -> Option<Duration> {
        self.syns.iter().map(|syn| syn.arrives).min()
    }

    /// Queues, refuses or repeats the calls that are due.
    pub fn advance(&mut self, now: Duration) {
        for syn in Vec::from_iter(self.syns.extract_if(.., |syn| syn.arrives <= now)) {
            let (from, to) = self.hosts_of(syn.dialler);
            let is_open = |from, to| self.partitions.is_open(now, from, to);
            if !(self.is_up(to) && is_open(from, to) && is_open(to, from)) {
                self.syns.push(Syn { arrives: now + syn.pause, pause: 2 * syn.pause, ..syn });
            } else if let Some(backlog) = self.backlogs.get_mut(&(to, syn.port)) {
                backlog.push_back(syn.dialler.peer());
            } else {
                self.transmit(now, syn.dialler.peer(), Err(PeerFault::NotListening));
            }
        }
    }

    pub fn accept(&mut self, host: HostId, port: u16, by: Term) -> Option<(SocketId, SocketAddr)> {
        let socket = self.backlogs.get_mut(&(host, port))?.pop_front()?;
        self.sockets[socket.peer().0].answered_by = Some(by);
        Some((socket, self.local_address(socket.peer())))
    }

    pub fn answered_by(&self, socket: SocketId) -> Option<Term> {
        self.sockets[socket.0].answered_by
    }

    pub fn has_call(&self, host: HostId, port: u16) -> bool {
        self.backlogs.get(&(host, port)).is_some_and(|backlog| !backlog.is_empty())
    }

    pub fn local_address(&self, socket: SocketId) -> SocketAddr {
        (address_of(self.sockets[socket.0].host), 30_000 + (socket.0 % 30_000) as u16).into()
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

    /// The kernel resets a connection that is closed with bytes unread.
    pub fn close(&mut self, now: Duration, socket: SocketId) {
        self.syns.retain(|syn| syn.dialler != socket);
        let next = self.sockets[socket.0].incoming.front();
        let has_unread = next.is_some_and(|(arrival, bytes)| *arrival <= now && bytes.is_ok());
        self.transmit(
            now,
            socket,
            Err(if has_unread { PeerFault::Reset } else { PeerFault::Closed }),
        );
    }

    /// Resets a connection. What was on its way is lost.
    pub fn cut(&mut self, now: Duration, socket: SocketId, is_seen_by_both: bool) {
        for (end, sees_it) in [(socket, true), (socket.peer(), is_seen_by_both)] {
            self.drop_in_flight(now, end);
            if sees_it {
                self.transmit(now, end.peer(), Err(PeerFault::Reset));
            }
            self.sockets[end.0].is_severed = true;
        }
    }

    /// Takes a host away without a word to anyone.
    pub fn power_off(&mut self, now: Duration, host: HostId) {
        self.are_up[host] = false;
        for socket in (0..self.sockets.len()).map(SocketId) {
            if self.sockets[socket.0].host == host {
                self.drop_in_flight(now, socket.peer());
                self.sockets[socket.peer().0].is_severed = true;
            }
        }
    }

    /// Drops the traffic between `sides` for `length`, as seen from the first side.
    pub fn partition(
        &mut self,
        now: Duration,
        sides: [HostSet; 2],
        direction: Direction,
        length: Duration,
    ) {
        self.partitions.add(sides, direction, now.saturating_add(length));
        for socket in (0..self.sockets.len()).map(SocketId) {
            let repeated = self.first_success(now, socket.peer());
            let in_flight =
                self.sockets[socket.0].incoming.iter_mut().filter(|(arrival, _)| *arrival > now);
            in_flight.for_each(|(arrival, _)| *arrival = repeated.max(*arrival));
        }
    }

    fn transmit(&mut self, now: Duration, from: SocketId, segment: Segment) {
        let arrival = self.first_success(now, from).saturating_add(self.random.up_to(self.latency));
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

    /// When a segment that is first sent now gets through. That can be as long again after a
    /// partition has healed as the partition lasted.
    fn first_success(&self, now: Duration, socket: SocketId) -> Duration {
        let (from, to) = self.hosts_of(socket);
        let heals_at = self.partitions.heals_at(from, to);
        let (mut sent, mut pause) = (now, FIRST_RETRANSMISSION);
        while sent < heals_at {
            (sent, pause) = (sent.saturating_add(pause), pause.saturating_mul(2));
        }
        sent
    }

    fn hosts_of(&self, socket: SocketId) -> (HostId, HostId) {
        (self.sockets[socket.0].host, self.sockets[socket.peer().0].host)
    }
}
