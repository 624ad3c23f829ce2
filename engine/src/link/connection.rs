//! One socket, which never blocks, and the channel over it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};

use super::message::Message;
use super::wire::{self, Channel, Fault, Item, Payload, Side};
use super::{Line, Token};

/// How long either end waits for the other's proof.
pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Each end sends this many beats in the time for which the other may be silent.
const BEATS: u32 = 10;

/// The time between beats.
pub(super) fn beat_interval(patience: Duration) -> Duration {
    (patience / BEATS).clamp(Duration::from_millis(10), Duration::from_secs(86_400))
}

/// Why a connection is no good any more, as a clause about its other end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Broken {
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
}

pub(super) struct Connection {
    socket: TcpStream,
    /// What `epoll` calls it.
    key: u64,
    channel: Channel,
    outgoing: VecDeque<Arc<[u8]>>,
    /// How much of the first of those has been written.
    written: usize,
    is_waiting_to_write: bool,
    /// This end's beats since the other end was last heard. Counting them, and not seconds, means
    /// that a node which was itself held up does not blame the others.
    silent_beats: u32,
}

impl Connection {
    pub(super) fn new(
        socket: TcpStream,
        side: Side,
        token: Option<&Token>,
        poller: &OwnedFd,
        key: u64,
    ) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        epoll::add(poller, &socket, EventData::new_u64(key), EventFlags::IN)?;
        Ok(Self {
            socket,
            key,
            channel: Channel::new(side, token, wire::nonce()?),
            outgoing: VecDeque::new(),
            written: 0,
            is_waiting_to_write: false,
            silent_beats: 0,
        })
    }

    pub(super) fn greet(&mut self) {
        self.outgoing.push_back(self.channel.greeting().into());
    }

    pub(super) fn deny(&mut self) {
        self.outgoing.push_back(wire::DENIAL.into());
    }

    /// Queues a frame for [`Self::flush`].
    pub(super) fn send(&mut self, payload: &Payload) {
        self.outgoing.extend([self.channel.seal(payload).into(), payload.bytes.clone()]);
    }

    /// Writes what the socket takes, and has `poller` say when it takes more. A socket that fails
    /// is left for [`Self::read`] to find, after whatever the other end said before it went.
    pub(super) fn flush(&mut self, poller: &OwnedFd) {
        while !self.outgoing.is_empty() {
            match self.write_some() {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => (self.outgoing, self.written) = Default::default(),
            }
        }
        let is_waiting = !self.outgoing.is_empty();
        let flags = if is_waiting { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        if is_waiting != self.is_waiting_to_write
            && epoll::modify(poller, &self.socket, EventData::new_u64(self.key), flags).is_ok()
        {
            self.is_waiting_to_write = is_waiting;
        }
    }

    fn write_some(&mut self) -> io::Result<()> {
        let mut slices: Vec<_> = self.outgoing.iter().take(64).map(|b| IoSlice::new(b)).collect();
        slices[0].advance(self.written);
        self.written += self.socket.write_vectored(&slices)?;
        while let Some(sent) = self.outgoing.pop_front_if(|first| first.len() <= self.written) {
            self.written -= sent.len();
        }
        Ok(())
    }

    /// Takes in some of what has come, for [`Self::open`].
    pub(super) fn read(&mut self) -> Result<(), Broken> {
        let mut buffer = [0; 16 << 10];
        match self.socket.read(&mut buffer) {
            Ok(0) => return Err(Broken::Closed),
            Ok(count) => {
                self.channel.feed(&buffer[..count]);
                self.silent_beats = 0;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Err(Broken::Closed),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub(super) fn open(&mut self) -> Result<Option<Item>, Broken> {
        Ok(self.channel.open()?)
    }

    /// The next message after the handshake. The error is a clause about the other end.
    pub(super) fn next_message<M: Message>(&mut self) -> Result<Option<M>, Line> {
        match self.channel.open().map_err(|fault| fault.to_string())? {
            Some(Item::Payload(payload)) => M::decode(&payload).map(Some),
            Some(Item::Greeting) | None => Ok(None),
        }
    }

    /// Counts one beat of this end. The error says that the other has been silent for too many.
    pub(super) fn count_beat(&mut self, patience: Duration) -> Result<(), Line> {
        self.silent_beats += 1;
        if self.silent_beats < BEATS {
            return Ok(());
        }
        let clause = format!(
            "nothing was heard from it within --heartbeat-timeout ({patience:?}), so it is down, \
             frozen or cut off"
        );
        Err(clause.into())
    }
}
