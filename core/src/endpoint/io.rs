//! What an endpoint and its driver tell each other.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;

use bytes::Bytes;

use crate::event::Event;
use crate::protocol::{
    AgentMessage, Connection, Envelope, LinkEvent, StoreAnswer, StoreError, StoreRequest,
};
use crate::types::{Host, Line, PeerFault};

/// The driver's number for a connection. None is used twice, and later ones are higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Something that has happened to an endpoint.
#[derive(Debug)]
pub enum Input<'a> {
    /// Time has passed.
    Tick,
    /// This node's agent has a message for the coordinator.
    Send(Envelope<AgentMessage>),
    /// The driver is about to drop the endpoint, which can spare the others a wait by saying so.
    Close,
    /// The answer to [`Output::Store`], which may take long.
    Store(Result<StoreAnswer, StoreError>),
    /// The answer to [`Output::Listen`], with the port. It comes before any other input.
    Listening(Result<u16, Line>),
    /// The answer to [`Output::Resolve`], which may take long.
    Resolved(Result<Vec<SocketAddr>, Line>),
    /// The answer to [`Output::Connect`]: the new connection, and the address of this end.
    Connecting(Result<(ConnectionId, SocketAddr), PeerFault>),
    /// A connection has come in, from this address.
    Accepted(ConnectionId, SocketAddr),
    /// A connection cannot be accepted, because the process may open only this many files.
    OutOfFiles(u64),
    /// Bytes have come.
    Received(ConnectionId, &'a [u8]),
    /// A connection has ended, or could not be made.
    Closed(ConnectionId, PeerFault),
}

/// Something for the driver to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// Listen on this port, or for 0 on any, on every address. Other listeners stay open.
    Listen(u16),
    /// Close the listener that has this port.
    StopListening(u16),
    /// Call the store. No other call is made until this one is answered.
    Store(StoreRequest),
    /// Look up the addresses of this host and port.
    Resolve(Host, u16),
    /// Begin to connect.
    Connect(SocketAddr),
    /// The connection has bytes to write.
    Flush(ConnectionId),
    /// Write as much of these last bytes as the socket takes, and close it if it is still open.
    Close(ConnectionId, Bytes),
    /// Hand this to the rest of the node.
    Deliver(LinkEvent),
}

#[derive(Default)]
pub(super) struct Outputs {
    queue: VecDeque<Output>,
    /// The connections to flush, which happens after all other outputs. So one write carries
    /// several messages, and the listener is closed before any agent hears that the port is free.
    unflushed: BTreeSet<ConnectionId>,
}

impl Outputs {
    pub(super) fn pop(&mut self) -> Option<Output> {
        self.queue.pop_front().or_else(|| self.unflushed.pop_first().map(Output::Flush))
    }

    pub(super) fn push(&mut self, output: Output) {
        self.queue.push_back(output);
    }

    pub(super) fn deliver(&mut self, event: LinkEvent) {
        self.push(Output::Deliver(event));
    }

    pub(super) fn event(&mut self, event: Event) {
        self.deliver(LinkEvent::Event(event));
    }

    pub(super) fn flush(&mut self, connection: ConnectionId) {
        self.unflushed.insert(connection);
    }

    pub(super) fn close(&mut self, id: ConnectionId, connection: Connection) {
        self.unflushed.remove(&id);
        self.push(Output::Close(id, connection.into_last_bytes()));
    }

    /// Closes the connection that `input` brings, if any, since nothing wants it now.
    pub(super) fn discard_call(&mut self, input: &Input<'_>) {
        if let Input::Accepted(connection, _) | Input::Connecting(Ok((connection, _))) = *input {
            self.push(Output::Close(connection, Bytes::new()));
        }
    }
}
