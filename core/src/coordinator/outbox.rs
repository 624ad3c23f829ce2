//! What the coordinator asks of its endpoint.

use std::collections::VecDeque;

use crate::event::Event;
use crate::protocol::{CoordinatorMessage, Envelope, RoundRecord};
use crate::types::{AgentId, Round};

/// Something for the endpoint to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Send(Vec<AgentId>, Envelope<CoordinatorMessage>),
    /// Send to every agent, the coordinator's own included.
    Broadcast(Envelope<CoordinatorMessage>),
    /// End this agent's session, after what has been sent.
    Disconnect(AgentId),
    /// No more agents can join, so the rendezvous's port is free for the framework.
    StopAdmitting,
    /// Write this to the store, and say when that is done.
    Record(RoundRecord),
    /// For the coordinator's own node alone.
    Event(Event),
}

#[derive(Default)]
pub(super) struct Outbox {
    /// The latest round, which every message names.
    pub(super) round: Round,
    outputs: VecDeque<Output>,
}

impl Outbox {
    pub(super) fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(super) fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub(super) fn event(&mut self, event: Event) {
        self.push(Output::Event(event));
    }

    pub(super) fn send(&mut self, id: AgentId, message: CoordinatorMessage) {
        self.send_to_each(vec![id], message);
    }

    pub(super) fn send_to_each(&mut self, ids: Vec<AgentId>, message: CoordinatorMessage) {
        self.push(Output::Send(ids, Envelope { round: self.round, message }));
    }

    pub(super) fn broadcast(&mut self, message: CoordinatorMessage) {
        self.push(Output::Broadcast(Envelope { round: self.round, message }));
    }

    /// Sends an agent its last message.
    pub(super) fn dismiss(&mut self, id: AgentId, message: CoordinatorMessage) {
        self.send(id, message);
        self.push(Output::Disconnect(id));
    }
}
