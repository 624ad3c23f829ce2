//! Member 0's sockets. It decides nothing: that is for the [`Chair`].

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit};

use super::chair::{Chair, Deed};
use super::connection::{Broken, Connection, HANDSHAKE_TIME, beat_interval};
use super::message::{Hello, Message, ToHub, ToMember};
use super::roll::{Guest, OWN};
use super::wire::{Item, Payload, Side};
use super::{Line, Meeting, News, Token};
use crate::process::open_files;

/// What `epoll` calls the listener. Connections go by their [`Guest`] number.
const LISTENER: u64 = OWN;
/// How many more connections than missing members may be waiting to prove themselves.
const SPARE_NEWCOMERS: usize = 64;
/// The descriptors that muster may need besides those of members.
const OTHER_FILES: u64 = 4_608;
/// How often the members hear who is missing.
const TICK: Duration = Duration::from_millis(500);

/// What the hub has for its own member.
pub(super) enum Delivery {
    Message(ToMember),
    News(News),
}

struct Newcomer {
    connection: Connection,
    source: IpAddr,
    since: Instant,
}

pub(super) struct Hub {
    pub(super) chair: Chair,
    listener: Option<TcpListener>,
    token: Option<Token>,
    patience: Duration,
    /// Oldest first.
    newcomers: BTreeMap<Guest, Newcomer>,
    members: HashMap<Guest, Connection>,
    last_guest: Guest,
    /// Where this node's own call to the coordinator's address comes from.
    pub(super) own_call: Option<SocketAddr>,
    started: Instant,
    next_tick: Instant,
    next_beat: Instant,
}

impl Hub {
    pub(super) fn open(meeting: &Meeting, own: Hello, poller: &OwnedFd) -> io::Result<Self> {
        let on = |address: IpAddr| listen((address, meeting.port).into());
        // On every address: the others may know this node by one that it does not know itself.
        let listener = on(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse => Err(error),
            _ => on(Ipv4Addr::UNSPECIFIED.into()),
        })?;
        epoll::add(poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        make_room_for(meeting.members);
        let now = Instant::now();
        Ok(Self {
            chair: Chair::new(meeting, own),
            listener: Some(listener),
            token: meeting.token.clone(),
            patience: meeting.patience,
            newcomers: BTreeMap::new(),
            members: HashMap::new(),
            last_guest: OWN,
            own_call: None,
            started: now,
            next_tick: now,
            next_beat: now + beat_interval(meeting.patience),
        })
    }

    pub(super) fn deadline(&self) -> Instant {
        if self.listener.is_some() { self.next_tick.min(self.next_beat) } else { self.next_beat }
    }

    pub(super) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(super) fn hear_own(&mut self, message: ToHub) {
        self.chair.hear(self.started.elapsed(), OWN, message);
    }

    /// Sends a parcel to every other member.
    pub(super) fn post(&mut self, parcel: Vec<u8>, poller: &OwnedFd) {
        self.send_to_all(&ToMember::Parcel(parcel).encode(), poller);
    }

    /// Serves the socket that `epoll` knows by this key. Follow it with [`Self::act`].
    pub(super) fn serve(&mut self, key: u64, poller: &OwnedFd) {
        if key == LISTENER {
            self.accept(poller);
        } else if let Some(connection) = self.members.get_mut(&key) {
            connection.flush(poller);
            let now = self.started.elapsed();
            if let Err(how) = relay(connection, |message| self.chair.hear(now, key, message)) {
                self.chair.lose(now, key, how, Duration::ZERO);
            }
        } else if let Some(Newcomer { connection, source, .. }) = self.newcomers.get_mut(&key) {
            match first_message(connection) {
                Ok(None) => {}
                Ok(Some(hello)) => self.chair.greet(self.started.elapsed(), key, *source, &hello),
                Err(broken) => {
                    connection.deny();
                    connection.flush(poller);
                    self.turn_away(key, &broken.to_string());
                }
            }
        }
    }

    /// Does what is due. Follow it with [`Self::act`].
    pub(super) fn keep_time(&mut self, now: Instant, poller: &OwnedFd) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.chair.tick(now - self.started);
            while let Some((&guest, oldest)) = self.newcomers.first_key_value()
                && now >= oldest.since + HANDSHAKE_TIME
            {
                self.turn_away(guest, "it did not say who it is in time");
            }
        }
        if now >= self.next_beat {
            self.next_beat = now + beat_interval(self.patience);
            self.send_to_all(&ToMember::Beat.encode(), poller);
            for (&guest, connection) in &mut self.members {
                if let Err(how) = connection.count_beat(self.patience) {
                    self.chair.lose(now - self.started, guest, how, self.patience);
                }
            }
        }
    }

    /// Does what the chair has decided, and gives what is for the hub's own member.
    pub(super) fn act(&mut self, poller: &OwnedFd) -> Vec<Delivery> {
        let mut own = Vec::new();
        for deed in self.chair.take_deeds() {
            match deed {
                Deed::Admit(guest) => {
                    self.members
                        .extend(self.newcomers.remove(&guest).map(|n| (guest, n.connection)));
                }
                Deed::Dismiss(guest) => {
                    self.newcomers.remove(&guest);
                    self.members.remove(&guest);
                }
                Deed::Send(OWN, message) => own.push(Delivery::Message(message)),
                Deed::Send(guest, message) => self.send(guest, message, poller),
                Deed::Broadcast(message) => {
                    self.send_to_all(&message.clone().encode(), poller);
                    own.push(Delivery::Message(message));
                }
                Deed::CloseDoor => {
                    self.listener = None;
                    while let Some((&guest, _)) = self.newcomers.first_key_value() {
                        self.turn_away(guest, "it had not said who it is when the roll call ended");
                    }
                    own.extend(self.act(poller));
                }
                Deed::Tell(news) => own.push(Delivery::News(news)),
            }
        }
        own
    }

    fn send(&mut self, guest: Guest, message: ToMember, poller: &OwnedFd) {
        let newcomer = self.newcomers.get_mut(&guest).map(|newcomer| &mut newcomer.connection);
        if let Some(connection) = self.members.get_mut(&guest).or(newcomer) {
            // The table follows a place at once, and one write does for both.
            let is_followed = matches!(message, ToMember::Place(_));
            connection.send(&message.encode());
            if !is_followed {
                connection.flush(poller);
            }
        }
    }

    fn send_to_all(&mut self, payload: &Payload, poller: &OwnedFd) {
        for connection in self.members.values_mut() {
            connection.send(payload);
            connection.flush(poller);
        }
    }

    /// Takes a few connections at a time, so that a flood of them cannot starve the members.
    fn accept(&mut self, poller: &OwnedFd) {
        for _ in 0..SPARE_NEWCOMERS / 2 {
            let Some(listener) = &self.listener else { return };
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            match net::acceptfrom_with(listener, flags) {
                Ok((socket, from)) => {
                    if let Some(from) = from.and_then(|from| from.try_into().ok()) {
                        self.welcome(socket, from, poller);
                    }
                }
                Err(Errno::MFILE | Errno::NFILE) => return self.run_out_of_files(),
                Err(_) => return,
            }
        }
    }

    fn welcome(&mut self, socket: OwnedFd, from: SocketAddr, poller: &OwnedFd) {
        let source = from.ip().to_canonical();
        if self.own_call.is_some_and(|own| (own.ip(), own.port()) == (source, from.port())) {
            self.chair.is_confirmed = true;
            return;
        }
        if self.newcomers.len() >= self.chair.vacancies() + SPARE_NEWCOMERS {
            self.evict();
        }
        self.last_guest += 1;
        let (guest, token) = (self.last_guest, self.token.as_ref());
        // If this fails the dialler sees its connection close, and tries again.
        if let Ok(mut connection) = Connection::new(socket.into(), Side::Hub, token, poller, guest)
        {
            connection.greet();
            connection.flush(poller);
            self.newcomers.insert(guest, Newcomer { connection, source, since: Instant::now() });
        }
    }

    fn run_out_of_files(&mut self) {
        if self.newcomers.len() > self.chair.vacancies() {
            return self.evict();
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.listener = None;
        self.chair.refuse(&format!(
            "the first node keeps a connection to every member, but may open only {limit} files\n\
             Raise its hard limit, as with `ulimit -Hn`."
        ));
    }

    fn evict(&mut self) {
        if let Some((&oldest, _)) = self.newcomers.first_key_value() {
            self.turn_away(oldest, "it did not say who it is in time");
        }
    }

    fn turn_away(&mut self, guest: Guest, clause: &str) {
        if let Some(newcomer) = self.newcomers.remove(&guest) {
            self.chair.note_stranger(newcomer.source, &clause.into());
        }
    }
}

fn first_message(connection: &mut Connection) -> Result<Option<Vec<u8>>, Broken> {
    connection.read()?;
    loop {
        match connection.open()? {
            Some(Item::Greeting) => {}
            Some(Item::Payload(payload)) => return Ok(Some(payload)),
            None => return Ok(None),
        }
    }
}

/// Reads, and passes on each message that is complete.
fn relay(connection: &mut Connection, mut hear: impl FnMut(ToHub)) -> Result<(), Line> {
    connection.read().map_err(|broken| broken.to_string())?;
    while let Some(message) = connection.next_message()? {
        hear(message);
    }
    Ok(())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    // The connections inherit this, which lets the framework bind the port while they last.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

/// Raises the limit on open files, if the job is too large for it.
fn make_room_for(members: u32) {
    let members = u64::from(members);
    open_files::raise_limit(2 * members + 256, members + OTHER_FILES);
}
