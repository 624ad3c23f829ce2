//! What nodes say to each other, and how it travels.
//!
//! Every agent talks only to the coordinator. It sends a `Hello`, and once all have joined it gets
//! its [`Assignment`]. Each round then goes `Planned`, `Start`, perhaps `Stop`, `Done`, `Result`.

mod assignment;
mod channel;
mod config;
#[cfg(fuzzing)]
pub mod fuzzing;
mod message;
mod session;
mod store;
#[cfg(test)]
mod tests;
mod version_1;

use std::ops::Range;

pub use assignment::{AgentRanks, Assignment, WorldLayout};
pub use bytes::Bytes;
pub(crate) use channel::Side;
pub use config::{AgentInfo, Names, RendezvousConfig, Token};
pub use message::{AgentMessage, CoordinatorMessage, Envelope};
pub(crate) use message::{Hello, Introduction, Message, PROTOCOL_VERSION};
pub(crate) use session::{HANDSHAKE_TIMEOUT, Session, heartbeat_interval};
pub use store::{
    LeaseState, Record, RoundRecord, StoreAnswer, StoreError, StoreRequest, Stored, Version,
};

use crate::event::Event;
use crate::types::Round;

/// The most bytes in one payload of a collective: 16 MiB, and room for its own framing.
pub const MAX_PAYLOAD_BYTES: usize = (16 << 20) + (64 << 10);

/// What a node's endpoint hands to the rest of the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// The rendezvous is complete, and the coordinator's port is free for the framework.
    Assigned(Assignment),
    /// `Start`, `Stop` or `Result`. Before the assignment, only a last result.
    Message(Envelope<CoordinatorMessage>),
    /// A collective's bytes: from node 0, or at node 0 from any other.
    Payload {
        /// The round whose workers it is for.
        round: Round,
        /// The ranks of the sender's workers.
        from: Range<u32>,
        /// At most [`MAX_PAYLOAD_BYTES`], which the link does not look at.
        bytes: Bytes,
    },
    /// Something for the operator.
    Event(Event),
}
