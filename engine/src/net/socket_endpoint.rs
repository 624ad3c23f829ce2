//! An endpoint on real sockets, with the real clock.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use muster_core::endpoint::{ConnectionId, Endpoint, Input, Output};
use muster_core::protocol::{
    AgentMessage, Envelope, LinkEvent, RendezvousConfig, StoreAnswer, StoreError, StoreRequest,
};
use muster_core::types::{Host, Line, PeerFault};
use rustix::process::{Resource, getrlimit};

use super::socket::{self, Connection};
use crate::process::open_files;
use crate::store::Store;

/// Connections have the tokens after these two. All listeners share one.
const LISTENER: Token = Token(0);
const WAKER: Token = Token(1);
/// The most sockets served in one turn.
const EVENTS_PER_TURN: usize = 256;
/// The most connections taken in one turn, so that a flood of them cannot starve the others.
const ACCEPTS_PER_TURN: usize = 32;
/// The descriptors that muster may need besides those of the other nodes.
const OTHER_FILES: u64 = 4_608;

/// Where a thread leaves the answer to a call that blocks. With a channel the endpoint would not be
/// `Sync`, which `muster-runtime` needs it to be.
type Pending<T> = Option<Arc<OnceLock<T>>>;

/// One node's end of the link. Call [`Self::turn`] when it can be read, and at its deadline.
pub struct SocketEndpoint {
    endpoint: Endpoint,
    started: Instant,
    job_size: u32,
    poll: Poll,
    waker: Option<Arc<Waker>>,
    /// By port.
    listeners: HashMap<u16, TcpListener>,
    /// Whether connections may be waiting that the poll will not announce again.
    has_backlog: bool,
    connections: HashMap<ConnectionId, Connection>,
    last_token: Token,
    resolving: Pending<Result<Vec<SocketAddr>, Line>>,
    store: Option<Arc<Mutex<Box<dyn Store>>>>,
    calling_store: Pending<Result<StoreAnswer, StoreError>>,
    delivered: Vec<LinkEvent>,
}

impl SocketEndpoint {
    /// Begins the rendezvous. There must be a `store` if `config` says that the job has one.
    pub fn new(config: RendezvousConfig, store: Option<Box<dyn Store>>) -> io::Result<Self> {
        let mut this = Self {
            job_size: config.size,
            endpoint: Endpoint::new(config, super::new_agent_id()?),
            started: Instant::now(),
            poll: Poll::new()?,
            waker: None,
            listeners: HashMap::new(),
            has_backlog: false,
            connections: HashMap::new(),
            last_token: WAKER,
            resolving: None,
            store: store.map(|store| Arc::new(Mutex::new(store))),
            calling_store: None,
            delivered: Vec::new(),
        };
        // A job of one has its assignment at once, and no timer that would bring on a first turn.
        this.perform_outputs();
        Ok(this)
    }

    /// When the next turn is due if nothing comes.
    pub fn deadline(&self) -> Option<Instant> {
        match self.has_backlog || !self.delivered.is_empty() {
            true => Some(self.started),
            false => self.started.checked_add(self.endpoint.poll_timeout()?),
        }
    }

    /// After the last result, until when other nodes may still need this one to hear it.
    pub fn needed_until(&self) -> Option<Instant> {
        let until = self.endpoint.needed_until().map(|until| self.started + until);
        until.filter(|&until| Instant::now() < until)
    }

    /// Sends a message to the coordinator.
    pub fn send(&mut self, envelope: Envelope<AgentMessage>) {
        self.handle(Input::Send(envelope));
    }

    /// Does what can be done without waiting, and gives what has come for this node.
    pub fn turn(&mut self) -> Vec<LinkEvent> {
        self.turn_after(Some(Duration::ZERO))
    }

    /// Does what [`Self::turn`] does, but first waits up to `timeout` for something to do.
    pub(super) fn turn_after(&mut self, timeout: Option<Duration>) -> Vec<LinkEvent> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        // Sockets that an interrupted call misses are still ready in the next turn.
        let _ = self.poll.poll(&mut events, timeout);
        for event in &events {
            match event.token() {
                LISTENER => self.has_backlog = true,
                WAKER => {}
                Token(number) => {
                    let connection = ConnectionId(number as u64);
                    self.flush(connection);
                    self.read(connection);
                }
            }
        }
        self.accept();
        if let Some(resolved) = take_answer(&mut self.resolving) {
            self.handle(Input::Resolved(resolved));
        }
        if let Some(answer) = take_answer(&mut self.calling_store) {
            self.handle(Input::Store(answer));
        }
        self.handle(Input::Tick);
        mem::take(&mut self.delivered)
    }

    /// Lets another thread end a wait in [`Self::turn_after`].
    pub(super) fn waker(&mut self) -> io::Result<Arc<Waker>> {
        let waker = match self.waker.take() {
            Some(waker) => waker,
            None => Waker::new(self.poll.registry(), WAKER)?.into(),
        };
        Ok(Arc::clone(self.waker.insert(waker)))
    }

    fn handle(&mut self, input: Input<'_>) {
        self.endpoint.handle(self.started.elapsed(), input);
        self.perform_outputs();
    }

    fn perform_outputs(&mut self) {
        while let Some(output) = self.endpoint.poll_output() {
            if let Some(answer) = self.perform(output) {
                self.endpoint.handle(self.started.elapsed(), answer);
            }
        }
    }

    fn perform(&mut self, output: Output) -> Option<Input<'static>> {
        match output {
            Output::Listen(port) => {
                return Some(Input::Listening(self.listen(port).map_err(line_of)));
            }
            Output::StopListening(port) => drop(self.listeners.remove(&port)),
            Output::Store(request) => {
                let unavailable =
                    |error| Input::Store(Err(StoreError::Unavailable(line_of(error))));
                return self.call_store(request).err().map(unavailable);
            }
            Output::Resolve(host, port) => {
                return self
                    .resolve(host, port)
                    .err()
                    .map(|error| Input::Resolved(Err(line_of(error))));
            }
            Output::Connect(address) => {
                let call = socket::connect(address)
                    .and_then(|(stream, own_end)| Ok((self.add(stream)?, own_end)));
                return Some(Input::Connecting(call.map_err(|error| socket::fault_of(&error))));
            }
            Output::Flush(connection) => self.flush(connection),
            Output::Close(connection, last) => {
                let mut last = Some(last).filter(|last| !last.is_empty());
                self.connections.remove(&connection)?.flush(|| last.take());
            }
            Output::Deliver(event) => self.delivered.push(event),
        }
        None
    }

    fn listen(&mut self, port: u16) -> io::Result<u16> {
        let mut listener = socket::listen(port)?;
        let port = listener.local_addr()?.port();
        self.poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        self.listeners.insert(port, listener);
        // After a partition, each node has two connections for a moment.
        let size = u64::from(self.job_size);
        open_files::raise_limit(2 * size + 256, 2 * size + OTHER_FILES);
        Ok(port)
    }

    fn resolve(&mut self, host: Host, port: u16) -> io::Result<()> {
        let look_up =
            move || (host.as_str(), port).to_socket_addrs().map(Vec::from_iter).map_err(line_of);
        self.resolving = self.in_thread("resolver", look_up)?;
        Ok(())
    }

    fn call_store(&mut self, request: StoreRequest) -> io::Result<()> {
        let store = self.store.clone().ok_or_else(|| io::Error::other("the job has no store"))?;
        let call = move || store.lock().unwrap_or_else(PoisonError::into_inner).call(&request);
        self.calling_store = self.in_thread("store", call)?;
        Ok(())
    }

    fn in_thread<T: Send + Sync + 'static>(
        &mut self,
        name: &str,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Pending<T>> {
        let (waker, pending) = (self.waker()?, Arc::new(OnceLock::new()));
        let answer = Arc::clone(&pending);
        thread::Builder::new().name(name.into()).spawn(move || {
            answer.get_or_init(call);
            // Waking fails only if the endpoint is gone.
            let _ = waker.wake();
        })?;
        Ok(Some(pending))
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            let would_block = |it: &io::Result<_>| {
                it.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
            };
            let listeners = self.listeners.values().filter(|_| self.has_backlog);
            match listeners.map(TcpListener::accept).find(|call| !would_block(call)) {
                None => return self.has_backlog = false,
                // If it cannot be added, the dialler sees its connection close, and tries again.
                Some(Ok((stream, from))) => {
                    if let Ok(connection) = self.add(stream) {
                        self.handle(Input::Accepted(connection, from));
                    }
                }
                Some(Err(error))
                    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) =>
                {
                    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                    self.handle(Input::OutOfFiles(limit));
                }
                Some(Err(_)) => {}
            }
        }
    }

    fn add(&mut self, mut stream: TcpStream) -> io::Result<ConnectionId> {
        self.last_token.0 += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, self.last_token, interest)?;
        let id = ConnectionId(self.last_token.0 as u64);
        self.connections.insert(id, Connection::new(stream)?);
        Ok(id)
    }

    fn flush(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.flush(|| self.endpoint.poll_transmit(id));
        }
    }

    fn read(&mut self, id: ConnectionId) {
        let mut buffer = [0; 16 << 10];
        while let Some(connection) = self.connections.get_mut(&id) {
            let fault = match connection.stream.read(&mut buffer) {
                Ok(0) => connection.write_fault.take().unwrap_or(PeerFault::Closed),
                Ok(count) => {
                    self.handle(Input::Received(id, &buffer[..count]));
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => socket::fault_of(&error),
            };
            self.connections.remove(&id);
            self.handle(Input::Closed(id, fault));
        }
    }
}

impl Drop for SocketEndpoint {
    fn drop(&mut self) {
        self.handle(Input::Close);
    }
}

impl AsFd for SocketEndpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}

fn take_answer<T: Clone>(pending: &mut Pending<T>) -> Option<T> {
    pending.take_if(|answer| answer.get().is_some())?.get().cloned()
}

fn line_of(error: io::Error) -> Line {
    error.to_string().into()
}

#[cfg(test)]
mod tests {
    use muster_core::types::Policy;

    use super::*;

    #[test]
    fn a_job_of_one_has_a_turn_due_that_brings_its_assignment() {
        let mut endpoint =
            SocketEndpoint::new(RendezvousConfig::alone(Policy::default()), None).unwrap();
        assert!(endpoint.deadline().is_some_and(|due| due <= Instant::now()));
        assert!(endpoint.turn().iter().any(|event| matches!(event, LinkEvent::Assigned(_))));
    }
}
