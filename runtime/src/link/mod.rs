//! The link between the members of a job of fixed size.
//!
//! Member 0 is the hub. It listens on the coordinator's port until every member has arrived, and
//! keeps those connections to the end. Members [`Report`] what happens to them, and the hub
//! answers with an [`Order`] for all.
//!
//! A [`Station`] does the input and output for one member, and never blocks. A [`Link`] runs one
//! on a thread of its own, so that a member that is busy is not taken for lost.

mod adapters;
mod culprit;
mod meeting;
mod messages;
mod translator;

#[cfg(fuzzing)]
pub use muster_core::protocol::fuzzing;
pub use muster_core::protocol::{
    AgentInfo as Card, AgentRanks as Place, MAX_PAYLOAD_BYTES as PARCEL_BYTES, Names, Token,
};
pub use muster_core::types::{Host, Line, NotAHost, Paragraph};

pub use adapters::{Link, Station};
pub use culprit::Culprit;
pub use meeting::{Meeting, Seat, Table};
pub use messages::{Blame, Cause, News, Order, Report, Verdict};
