//! What nodes say to each other, and how it travels.
//!
//! Every agent talks only to the coordinator. It sends a `Hello` on each connection. A round then
//! goes [`Assignment`], `Planned`, `Start`, perhaps `Stop`, `Done`, `Result`.

mod assignment;
mod channel;
mod config;
mod connection;
#[cfg(fuzzing)]
pub mod fuzzing;
mod heartbeat;
mod hello;
mod message;
mod store;
#[cfg(test)]
mod tests;
mod version_1;

use std::ops::Range;
use std::time::Duration;

pub use assignment::{AgentRanks, Assignment, WorldLayout};
pub use bytes::Bytes;
pub(crate) use channel::Side;
pub use config::{AgentInfo, Names, RendezvousConfig, Token};
pub(crate) use connection::{Connection, HANDSHAKE_TIMEOUT};
pub use heartbeat::Heartbeat;
pub(crate) use heartbeat::{HEARTBEATS_PER_TIMEOUT, heartbeat_interval};
pub(crate) use hello::{Call, Hello, Introduction, PROTOCOL_VERSION, Past};
pub(crate) use message::Message;
pub use message::{Admission, AgentMessage, CoordinatorMessage, Envelope, Survey, Term};
pub use store::{
    LeaseState, Record, RoundRecord, StoreAnswer, StoreError, StoreRequest, Stored, Version,
};

use crate::event::Event;
use crate::types::{Blame, Round};

/// The most bytes in one payload of a collective: 16 MiB, and room for its own framing.
pub const MAX_PAYLOAD_BYTES: usize = (16 << 20) + (64 << 10);

/// How long the coordinator waits for the answers to a survey.
pub const SURVEY_TIMEOUT: Duration = Duration::from_millis(1_400);

/// What a node's endpoint hands to the rest of the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// This node has a place in the coming round.
    Assigned(Assignment),
    /// This node has no place in the coming round.
    Spare,
    /// This node's round is over for it, and no result will come.
    Detached {
        /// Who was lost: this node, or the coordinator.
        blame: Blame,
        /// Whether the job may go on without waiting for the workers here to stop.
        may_be_replaced: bool,
    },
    /// A message about a round or its workers. Before the assignment, only a last result.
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
