//! The supervisor's handle on its endpoint.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use mio::Waker;
use muster_core::endpoint::{Endpoint, Input, Output};
use muster_core::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, LinkEvent, RendezvousConfig,
};
use muster_core::types::{AgentId, Cause, Policy, Round, RoundResult};
use rustix::event::{EventfdFlags, eventfd};

use super::SocketEndpoint;
use crate::store::Store;

/// A node's link to the coordinator. Nothing in it blocks.
///
/// Dropping it after the last result waits briefly until the other nodes have that too. Dropping it
/// earlier makes this node lost to them.
pub struct Link(Kind);

enum Kind {
    /// A job of one has no sockets, so it needs no thread.
    Alone { endpoint: Box<Endpoint>, started: Instant },
    /// The thread keeps up the heartbeats while the supervisor is busy, as in starting workers.
    Threaded(LinkThread),
}

struct LinkThread {
    /// `None` tells the thread to end.
    messages: Option<Sender<Envelope<AgentMessage>>>,
    waker: Arc<Waker>,
    events: Receiver<LinkEvent>,
    /// Readable when there are events.
    ready: Arc<OwnedFd>,
    handle: Option<JoinHandle<()>>,
}

impl Link {
    /// The link of a job of one node to its own coordinator.
    pub fn alone(policy: Policy, host: &str) -> Self {
        let mut config = RendezvousConfig::alone(policy);
        config.agent.hostname = host.into();
        let endpoint = Endpoint::new(config, AgentId([0; _]));
        Self(Kind::Alone { endpoint: endpoint.into(), started: Instant::now() })
    }

    /// Begins the rendezvous.
    pub fn open(config: RendezvousConfig, store: Option<Box<dyn Store>>) -> io::Result<Self> {
        let mut endpoint = SocketEndpoint::new(config, store)?;
        let waker = endpoint.waker()?;
        let ready = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((messages, to_send), (delivered, events)) = (mpsc::channel(), mpsc::channel());
        let outbox = Outbox { delivered: Some(delivered), ready: Arc::clone(&ready) };
        let handle = thread::Builder::new()
            .name("link".into())
            .spawn(move || serve(endpoint, &to_send, &outbox))?;
        Ok(Self(Kind::Threaded(LinkThread {
            messages: Some(messages),
            waker,
            events,
            ready,
            handle: Some(handle),
        })))
    }

    /// Sends a message to the coordinator.
    pub fn send(&mut self, envelope: Envelope<AgentMessage>) {
        match &mut self.0 {
            Kind::Alone { endpoint, started } => {
                endpoint.handle(started.elapsed(), Input::Send(envelope))
            }
            Kind::Threaded(thread) => {
                // If the thread is gone, `receive` says so.
                let _ = (thread.messages.as_ref().map(|it| it.send(envelope)), thread.waker.wake());
            }
        }
    }

    /// All that has come, in order.
    pub fn receive(&mut self) -> Vec<LinkEvent> {
        match &mut self.0 {
            Kind::Alone { endpoint, started } => {
                if endpoint.poll_timeout().is_some_and(|due| started.elapsed() >= due) {
                    endpoint.handle(started.elapsed(), Input::Tick);
                }
                let delivered =
                    |output| if let Output::Deliver(event) = output { Some(event) } else { None };
                std::iter::from_fn(|| endpoint.poll_output()).filter_map(delivered).collect()
            }
            Kind::Threaded(thread) => thread.receive(),
        }
    }

    /// When to call [`Self::receive`] even if the descriptor stays silent.
    pub fn deadline(&self) -> Option<Instant> {
        let Kind::Alone { endpoint, started } = &self.0 else { return None };
        started.checked_add(endpoint.poll_timeout()?)
    }

    /// A descriptor that can be read when something has come, if anything can come unasked.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        if let Kind::Threaded(thread) = &self.0 { Some(thread.ready.as_fd()) } else { None }
    }
}

impl LinkThread {
    fn receive(&mut self) -> Vec<LinkEvent> {
        // The read fails only if the link's thread has sent nothing.
        let _ = rustix::io::read(&*self.ready, &mut [0; 8]);
        let mut events = Vec::new();
        loop {
            match self.events.try_recv() {
                Ok(event) => events.push(event),
                // The thread has panicked, and the job must not wait for it.
                Err(TryRecvError::Disconnected) if self.messages.take().is_some() => {
                    let result =
                        RoundResult::of(None, Cause::aborted("the link to the other nodes failed"));
                    let message = CoordinatorMessage::Result(result.into());
                    events.push(LinkEvent::Message(Envelope { round: Round::default(), message }));
                }
                Err(_) => return events,
            }
        }
    }
}

impl Drop for LinkThread {
    fn drop(&mut self) {
        self.messages = None;
        // A panic in the thread has been printed already.
        let _ = self.waker.wake().map(|()| self.handle.take().map(JoinHandle::join));
    }
}

/// The thread's way to the supervisor, which it also wakes when it ends.
struct Outbox {
    delivered: Option<Sender<LinkEvent>>,
    ready: Arc<OwnedFd>,
}

impl Outbox {
    fn deliver(&self, events: Vec<LinkEvent>) {
        let send = |event| self.delivered.as_ref().is_some_and(|it| it.send(event).is_ok());
        if !events.is_empty() && events.into_iter().all(send) {
            self.wake();
        }
    }

    fn wake(&self) {
        // If the counter is full, the descriptor is readable already.
        let _ = rustix::io::write(&*self.ready, &1_u64.to_ne_bytes());
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.delivered = None;
        self.wake();
    }
}

fn serve(
    mut endpoint: SocketEndpoint,
    to_send: &Receiver<Envelope<AgentMessage>>,
    outbox: &Outbox,
) {
    loop {
        let is_closing = loop {
            match to_send.try_recv() {
                Ok(envelope) => endpoint.send(envelope),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        let needed_until = endpoint.needed_until();
        if is_closing && needed_until.is_none() {
            return;
        }
        let deadline = endpoint.deadline().into_iter().chain(needed_until).min();
        outbox.deliver(
            endpoint.turn_after(deadline.map(|at| at.saturating_duration_since(Instant::now()))),
        );
    }
}
