//! The supervisor's end of the workers' socket. A connection carries one call and its answer.
//!
//! The socket is abstract, so it has no file to outlive the job and no limit on the length of a
//! directory. It has no permissions either, so each caller's user is checked instead.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use super::desk::Caller;
use super::message::{MESSAGE_BYTES, framed};

/// Stands for the listener among the callers.
const LISTENER: Caller = Caller(0);
const EVENTS_AT_ONCE: usize = 256;
const LENGTH_BYTES: usize = 4;

pub(super) struct Socket {
    name: String,
    listener: UnixListener,
    /// Watches all the descriptors, so that the supervisor waits on one.
    epoll: OwnedFd,
    connections: HashMap<Caller, Connection>,
    latest: Caller,
}

struct Connection {
    stream: UnixStream,
    stage: Stage,
}

enum Stage {
    Calling(Vec<u8>),
    Waiting,
    Answering { frame: Rc<[u8]>, written: usize },
}

enum Progress {
    Pending,
    Called(Vec<u8>),
    Over,
}

impl Socket {
    pub(super) fn open() -> io::Result<Self> {
        let name = format!("muster/exchange/{:016x}", RandomState::new().hash_one(()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        watch(&epoll, &listener, LISTENER)?;
        Ok(Self { name, listener, epoll, connections: HashMap::new(), latest: LISTENER })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Does what can be done without waiting, and returns the calls that have arrived in full.
    pub(super) fn serve(&mut self) -> Vec<(Caller, Vec<u8>)> {
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        // If this is interrupted, the descriptor stays readable.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&Timespec::default()));
        let mut calls = Vec::new();
        for caller in events.into_iter().map(|event| Caller(event.data.u64())) {
            match caller {
                LISTENER => self.accept(),
                _ => calls.extend(self.advance(caller).map(|call| (caller, call))),
            }
        }
        calls
    }

    pub(super) fn answer(&mut self, callers: &[Caller], message: &[u8]) {
        let frame: Rc<[u8]> = framed(message).into();
        for &caller in callers {
            if let Some(connection) = self.connections.get_mut(&caller) {
                connection.stage = Stage::Answering { frame: Rc::clone(&frame), written: 0 };
                self.advance(caller);
            }
        }
    }

    /// A connection that cannot be served is closed, which its caller reports.
    fn accept(&mut self) {
        while let Ok((stream, _)) = self.listener.accept() {
            let caller = Caller(self.latest.0 + 1);
            if socket_peercred(&stream).is_ok_and(|peer| peer.uid == geteuid())
                && stream.set_nonblocking(true).is_ok()
                && watch(&self.epoll, &stream, caller).is_ok()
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
            Stage::Answering { frame, written } => {
                while *written < frame.len() {
                    *written += self.stream.write(&frame[*written..])?;
                }
                Ok(Progress::Over)
            }
        }
    }
}

/// Reads one message. If that would block, `received` keeps the part that came.
pub(super) fn read_frame(stream: &UnixStream, received: &mut Vec<u8>) -> io::Result<Vec<u8>> {
    loop {
        let length = received.first_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes) as usize);
        if length > MESSAGE_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let missing = LENGTH_BYTES + length - received.len();
        if missing == 0 {
            return Ok(received.split_off(LENGTH_BYTES));
        }
        if stream.take(missing as u64).read_to_end(received)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Edge-triggered, so a caller that has hung up, or cannot be accepted, causes no busy loop.
fn watch(epoll: &OwnedFd, source: impl AsFd, caller: Caller) -> io::Result<()> {
    let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
    Ok(epoll::add(epoll, source, EventData::new_u64(caller.0), flags)?)
}
