//! The supervisor's end of a local socket. A connection carries one call and its answer.
//!
//! An abstract socket has no permissions, so each caller's user is checked.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use mio::net::{UnixListener, UnixStream};
use mio::{Events, Interest, Poll, Token};
use muster_core::collective::{Caller, MAX_MESSAGE_BYTES};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

/// The listener's key among those of the callers.
const LISTENER: Caller = Caller(0);
const EVENTS_AT_ONCE: usize = 256;
const LENGTH_BYTES: usize = 4;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Socket {
    listener: UnixListener,
    /// Watches all the descriptors, so that the supervisor waits on one.
    poll: Poll,
    connections: HashMap<Caller, Connection>,
    latest: Caller,
    /// When to try again for a caller that could not be accepted, as for want of a descriptor. The
    /// listener is edge-triggered, so it does not announce that caller twice.
    retry_at: Option<Instant>,
}

struct Connection {
    stream: UnixStream,
    stage: Stage,
}

enum Stage {
    Calling(Vec<u8>),
    Waiting,
    /// With what is left to write.
    Answering(Bytes),
}

enum Progress {
    Pending,
    Called(Vec<u8>),
    Over,
}

impl Socket {
    pub(crate) fn open(address: &SocketAddr) -> io::Result<Self> {
        let mut listener = UnixListener::bind_addr(address)?;
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, token_of(LISTENER), Interest::READABLE)?;
        let connections = HashMap::new();
        Ok(Self { listener, poll, connections, latest: LISTENER, retry_at: None })
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Does what can be done without waiting, and returns the calls that have arrived in full.
    pub(crate) fn serve(&mut self) -> Vec<(Caller, Vec<u8>)> {
        if self.retry_at.is_some() {
            self.accept();
        }
        let mut events = Events::with_capacity(EVENTS_AT_ONCE);
        // If this is interrupted, the descriptor stays readable.
        let _ = self.poll.poll(&mut events, Some(Duration::ZERO));
        let mut calls = Vec::new();
        for caller in events.iter().map(|event| Caller(event.token().0 as u64)) {
            match caller {
                LISTENER => self.accept(),
                _ => calls.extend(self.advance(caller).map(|call| (caller, call))),
            }
        }
        calls
    }

    pub(crate) fn answer(&mut self, callers: &[Caller], message: &[u8]) {
        let frame = framed(message);
        for &caller in callers {
            if let Some(connection) = self.connections.get_mut(&caller) {
                connection.stage = Stage::Answering(frame.clone());
                self.advance(caller);
            }
        }
    }

    /// A connection that cannot be watched is closed, which its caller reports.
    fn accept(&mut self) {
        loop {
            let mut stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) => {
                    let has_backlog = error.kind() != ErrorKind::WouldBlock;
                    self.retry_at = has_backlog.then(|| Instant::now() + ACCEPT_RETRY);
                    return;
                }
            };
            let caller = Caller(self.latest.0 + 1);
            if socket_peercred(&stream).is_ok_and(|peer| peer.uid == geteuid())
                && self
                    .poll
                    .registry()
                    .register(
                        &mut stream,
                        token_of(caller),
                        Interest::READABLE | Interest::WRITABLE,
                    )
                    .is_ok()
            {
                self.latest = caller;
                let stage = Stage::Calling(Vec::new());
                self.connections.insert(caller, Connection { stream, stage });
            }
        }
    }

    fn advance(&mut self, caller: Caller) -> Option<Vec<u8>> {
        match self.connections.get_mut(&caller)?.advance() {
            Ok(Progress::Called(call)) => return Some(call),
            Ok(Progress::Pending) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(Progress::Over) | Err(_) => drop(self.connections.remove(&caller)),
        }
        None
    }
}

impl Connection {
    fn advance(&mut self) -> io::Result<Progress> {
        match &mut self.stage {
            Stage::Calling(received) => {
                let call = read_frame(&self.stream, received)?;
                self.stage = Stage::Waiting;
                Ok(Progress::Called(call))
            }
            Stage::Waiting => Ok(Progress::Pending),
            Stage::Answering(unsent) => {
                while !unsent.is_empty() {
                    unsent.advance(self.stream.write(unsent)?);
                }
                Ok(Progress::Over)
            }
        }
    }
}

/// A message after its length, as it travels on the socket.
pub(crate) fn framed(message: &[u8]) -> Bytes {
    [&(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// Reads one message. If that would block, `received` keeps the part that came.
pub(crate) fn read_frame(mut stream: impl Read, received: &mut Vec<u8>) -> io::Result<Vec<u8>> {
    loop {
        let length = received.first_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes) as usize);
        if length > MAX_MESSAGE_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let missing = LENGTH_BYTES + length - received.len();
        if missing == 0 {
            return Ok(received.split_off(LENGTH_BYTES));
        }
        if stream.by_ref().take(missing as u64).read_to_end(received)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}

fn token_of(caller: Caller) -> Token {
    Token(caller.0 as usize)
}
