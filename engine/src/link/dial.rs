//! Reaching the hub, which may not exist yet, and whose name may not either.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, socket_with};

use super::connection::{Broken, Connection, HANDSHAKE_TIME};
use super::message::{Message, ToMember};
use super::wire::{Item, Payload, Side};
use super::{Line, Meeting};

/// What `epoll` calls the connection to the hub.
pub(super) const UPLINK: u64 = u64::MAX;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often a look-up is asked whether it has finished.
const LOOK_UP_POLL: Duration = Duration::from_millis(5);

enum Step {
    Resting,
    /// The system's resolver blocks, so it has a thread.
    LookingUp(JoinHandle<io::Result<Vec<SocketAddr>>>),
    Calling {
        connection: Box<Connection>,
        from: SocketAddr,
    },
}

pub(super) struct Dialler {
    hello: Payload,
    step: Step,
    /// When the step ends, or is next looked at.
    pub(super) deadline: Instant,
    pause: Duration,
    /// The addresses that are left in this round.
    addresses: Vec<SocketAddr>,
    /// Whether any address has answered in this round. What it said matters more than the silence
    /// of the others.
    was_answered: bool,
    /// Why the hub has not been reached, as a clause about it.
    pub(super) trouble: Line,
}

impl Dialler {
    pub(super) fn new(hello: Payload, now: Instant) -> Self {
        Self {
            hello,
            step: Step::Resting,
            deadline: now,
            pause: FIRST_PAUSE,
            addresses: Vec::new(),
            was_answered: false,
            trouble: "it does not answer".into(),
        }
    }

    /// The address of this end of the call that is under way.
    pub(super) fn calling_from(&self) -> Option<SocketAddr> {
        if let Step::Calling { from, .. } = self.step { Some(from) } else { None }
    }

    /// Goes on to the next step. Call it at the deadline.
    pub(super) fn advance(&mut self, meeting: &Meeting, poller: &OwnedFd, now: Instant) {
        let found = match mem::replace(&mut self.step, Step::Resting) {
            Step::Calling { .. } => return self.fail("it does not answer".into(), false, now),
            Step::Resting if !self.addresses.is_empty() => return self.call(meeting, poller, now),
            Step::Resting => match meeting.card.coordinator.as_str().parse::<IpAddr>() {
                Ok(address) => Ok(vec![(address, meeting.port).into()]),
                Err(_) => match look_up(meeting) {
                    Ok(thread) => return self.wait_for(thread, now),
                    Err(error) => Err(error),
                },
            },
            Step::LookingUp(thread) if !thread.is_finished() => return self.wait_for(thread, now),
            Step::LookingUp(thread) => thread.join().unwrap_or(Ok(Vec::new())),
        };
        self.was_answered = false;
        match found {
            Ok(addresses) => {
                self.addresses = addresses.into_iter().rev().collect();
                self.call(meeting, poller, now);
            }
            Err(error) => {
                self.fail(format!("its name does not resolve: {error}").into(), false, now)
            }
        }
    }

    /// Reads from the call. If a hub of this job has answered, gives it up with that answer.
    pub(super) fn listen(&mut self, poller: &OwnedFd) -> Option<(Connection, ToMember)> {
        let Step::Calling { connection, .. } = &mut self.step else { return None };
        let (trouble, is_answer) = match handshake(connection, &self.hello, poller) {
            Ok(payload) => match ToMember::decode(&payload?) {
                Ok(ToMember::TurnedAway(clause)) | Err(clause) => (clause, true),
                Ok(answer) => match mem::replace(&mut self.step, Step::Resting) {
                    Step::Calling { connection, .. } => return Some((*connection, answer)),
                    _ => return None,
                },
            },
            Err(Broken::Io(error)) => (describe(&error), false),
            Err(broken) => (broken.to_string().into(), true),
        };
        self.fail(trouble, is_answer, Instant::now());
        None
    }

    fn wait_for(&mut self, thread: JoinHandle<io::Result<Vec<SocketAddr>>>, now: Instant) {
        (self.step, self.deadline) = (Step::LookingUp(thread), now + LOOK_UP_POLL);
    }

    fn call(&mut self, meeting: &Meeting, poller: &OwnedFd, now: Instant) {
        let call = |address| {
            let (socket, from) = start_connecting(address)?;
            let token = meeting.token.as_ref();
            let connection = Connection::new(socket, Side::Dialler, token, poller, UPLINK)?;
            Ok(Step::Calling { connection: Box::new(connection), from })
        };
        match self.addresses.pop().ok_or(ErrorKind::AddrNotAvailable.into()).and_then(call) {
            Ok(step) => (self.step, self.deadline) = (step, now + HANDSHAKE_TIME),
            Err(error) => self.fail(describe(&error), false, now),
        }
    }

    fn fail(&mut self, trouble: Line, is_answer: bool, now: Instant) {
        if is_answer || (self.addresses.is_empty() && !self.was_answered) {
            self.trouble = trouble;
        }
        self.was_answered |= is_answer;
        (self.step, self.deadline) = (Step::Resting, now);
        if self.addresses.is_empty() {
            self.deadline += self.pause;
            self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }
}

/// Answers the hub's greeting, and gives the hub's first message once that has come.
fn handshake(
    connection: &mut Connection,
    hello: &Payload,
    poller: &OwnedFd,
) -> Result<Option<Vec<u8>>, Broken> {
    connection.read()?;
    let mut item = connection.open()?;
    if item == Some(Item::Greeting) {
        connection.greet();
        connection.send(hello);
        item = connection.open()?;
    }
    connection.flush(poller);
    Ok(if let Some(Item::Payload(payload)) = item { Some(payload) } else { None })
}

fn look_up(meeting: &Meeting) -> io::Result<JoinHandle<io::Result<Vec<SocketAddr>>>> {
    let target = (meeting.card.coordinator.as_str().to_owned(), meeting.port);
    thread::Builder::new()
        .name("resolver".into())
        .spawn(move || Ok(target.to_socket_addrs()?.collect()))
}

fn start_connecting(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = TcpStream::from(socket_with(family, SocketType::STREAM, flags, None)?);
    match connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    // A socket that is given the very port it dials connects to itself, and keeps the hub out.
    let from = socket.local_addr()?;
    if from == address {
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok((socket, from))
}

fn describe(error: &io::Error) -> Line {
    match error.kind() {
        ErrorKind::ConnectionRefused => "nothing listens there".into(),
        _ => error.to_string().into(),
    }
}
