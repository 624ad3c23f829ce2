//! A real endpoint with one connection, whose other end the test plays byte by byte.

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use crate::endpoint::{ConnectionId, Endpoint, Input, Output};
use crate::event::Event;
use crate::protocol::{Assignment, CoordinatorMessage, Envelope, LinkEvent, RendezvousConfig};
use crate::types::{AgentId, Cause, PeerFault};

/// These two decide the subject's greeting, and so the tags of any recorded answer to it.
const ID: AgentId = AgentId([9; _]);
const CONNECTION: ConnectionId = ConnectionId(1);

pub(super) struct Subject {
    endpoint: Endpoint,
    sent: Vec<u8>,
    delivered: Vec<LinkEvent>,
    pub(super) has_closed: bool,
}

impl Subject {
    /// Node 0, which has just accepted a connection from 192.0.2.1.
    pub(super) fn listening(config: RendezvousConfig) -> Self {
        Self::new(config, [Input::Listening(Ok(29_500)), Input::Accepted(CONNECTION, address())])
    }

    /// Another node, which has just connected.
    pub(super) fn dialling(config: RendezvousConfig) -> Self {
        Self::new(config, [Input::Connecting(Ok((CONNECTION, address())))])
    }

    fn new<const N: usize>(config: RendezvousConfig, inputs: [Input<'_>; N]) -> Self {
        let endpoint = Endpoint::new(config, ID);
        let mut subject =
            Self { endpoint, sent: Vec::new(), delivered: Vec::new(), has_closed: false };
        subject.handle(Duration::ZERO, Input::Tick);
        inputs.into_iter().for_each(|input| subject.handle(Duration::ZERO, input));
        subject
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) {
        self.handle(Duration::ZERO, Input::Received(CONNECTION, bytes));
    }

    pub(super) fn handle(&mut self, now: Duration, input: Input<'_>) {
        self.endpoint.handle(now, input);
        while let Some(output) = self.endpoint.poll_output() {
            match output {
                Output::Flush(connection) => {
                    while let Some(bytes) = self.endpoint.poll_transmit(connection) {
                        self.sent.extend(bytes);
                    }
                }
                Output::Close(_, last) => {
                    self.sent.extend(last);
                    self.has_closed = true;
                }
                Output::Deliver(event) => self.delivered.push(event),
                _ => {}
            }
        }
    }

    pub(super) fn take_sent(&mut self) -> Vec<u8> {
        mem::take(&mut self.sent)
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.delivered.iter().filter_map(|event| match event {
            LinkEvent::Event(event) => Some(event),
            _ => None,
        })
    }

    pub(super) fn strangers(&self) -> Vec<&PeerFault> {
        let faults = self.events().filter_map(|event| match event {
            Event::StrangerIgnored { fault, .. } => Some(fault),
            _ => None,
        });
        faults.collect()
    }

    pub(super) fn assignment(&self) -> Option<&Assignment> {
        self.delivered.iter().find_map(|event| match event {
            LinkEvent::Assigned(assignment) => Some(assignment),
            _ => None,
        })
    }

    /// Why the job has ended for this node, if it has.
    pub(super) fn cause(&self) -> Option<&Cause> {
        self.delivered.iter().find_map(|event| match event {
            LinkEvent::Message(Envelope { message: CoordinatorMessage::Result(it), .. }) => {
                it.cause()
            }
            _ => None,
        })
    }
}

fn address() -> SocketAddr {
    ([192, 0, 2, 1], 50_000).into()
}
