//! The link between the members of a job: first the roll call, then one fate.
//!
//! Member 0 is the hub. It listens on the coordinator's port until every member has arrived, and
//! keeps those connections to the end. Members [`Report`] what happens to them, and the hub
//! answers with an [`Order`] for all.
//!
//! What is decided is pure, and has no socket or clock:
//!
//! | Module | Decides |
//! |---|---|
//! | `wire` | Which bytes are a message from the other end |
//! | `roll`, `seating` | Who belongs to the job, and at which ranks |
//! | `referee` | When an attempt starts and ends, and who is to blame |
//! | `chair` | Which of those a message at the hub is for |
//! | `attendee` | What a member makes of the hub's messages |
//!
//! A [`Station`] does the input and output for one member, and never blocks. A [`Link`] runs one
//! on a thread of its own, so that a supervisor that is busy is not taken for lost.

mod attendee;
mod background;
mod chair;
mod connection;
mod dial;
mod fate;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hub;
mod meeting;
mod message;
mod referee;
mod roll;
mod seating;
mod station;
#[cfg(test)]
mod tests;
mod text;
mod wire;

use std::ops::Range;

pub use background::Link;
pub use fate::{Blame, Cause, Culprit, Order, Report, Verdict};
pub use meeting::{Card, Meeting, Names, Token};
pub use seating::{Place, Seat, Table};
pub use station::Station;
pub use text::{Host, Line, NotAHost, Paragraph};

/// The most bytes in one parcel: 16 MiB, and room for its sender's own framing.
pub const PARCEL_BYTES: usize = (16 << 20) + (64 << 10);

/// Something that the link has to tell its member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// The roll call is taking a while, and this says who is missing.
    Waiting(String),
    /// Something that the operator should know, and that changes nothing.
    Warning(String),
    /// The roll call is over, and the coordinator's port is free.
    Seated(Seat),
    /// A decision for the whole job. Before [`News::Seated`], only a final verdict.
    Order(Order),
    /// Bytes from member 0, or at member 0 from any other. Those posted during an attempt come
    /// after its [`Order::Go`] and before the next.
    Parcel {
        /// The ranks of the sender's workers.
        from: Range<u32>,
        /// At most [`PARCEL_BYTES`], which the link does not look at.
        bytes: Vec<u8>,
    },
}
