//! What a job keeps in a store, such as etcd, so that it can outlive its coordinator.
//!
//! A store holds one [`Record`] for each job, and changes it only by compare-and-swap. That is all
//! that muster asks of it: the nodes time the lease themselves, each by its own clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Term;
use crate::types::{AgentId, Host, Line, Round};

/// The coordinator's lease, and what a successor needs to know. Its size does not depend on the job's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Which job this is, and which of its coordinators.
    pub term: Term,
    /// The coordinator.
    pub holder: AgentId,
    /// What its machine calls itself.
    pub hostname: Line,
    /// Where it listens.
    pub address: (Host, u16),
    /// How long the lease lasts unless the record is written again.
    pub duration: Duration,
    /// Whether the lease is still held.
    pub state: LeaseState,
    /// The latest round to start. No round starts before it is recorded.
    pub round: Option<RoundRecord>,
}

/// Whether a lease is still held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeaseState {
    /// The holder coordinates the job for as long as it renews the lease.
    Held,
    /// The holder has left, and the job goes on.
    Released,
    /// The job has ended with this status.
    Ended(u8),
}

/// What a coordinator's successor needs to know of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoundRecord {
    /// The round.
    pub number: Round,
    /// How many nodes the job had when this was written, with the spares.
    pub nodes: u32,
    /// How many of `--max-restarts` were used.
    pub restarts: u32,
    /// Whether the round's workers cannot go on without the holder, as when it has some of them.
    pub needs_holder: bool,
}

/// The store's own mark for one state of a record. It changes with every write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub String);

/// A record, as a store has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The record.
    pub record: Record,
    /// Its version.
    pub version: Version,
    /// How long ago it was written, if this node's calendar agrees with the writer's.
    pub age: Duration,
}

/// A call to the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreRequest {
    /// Fetch the record.
    Read,
    /// Write the record if it still has this version or, for `None`, if there is none yet.
    Write(Option<Version>, Box<Record>),
}

/// What came of a [`StoreRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreAnswer {
    /// The record, if there is one.
    Found(Option<Box<Stored>>),
    /// The record was written, and has this version now.
    Written(Version),
    /// The record was not written, because it has changed.
    Conflict,
}

/// Why a call to the store failed. A write that failed may have taken effect all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Trying again may help. The text names the store, and what went wrong.
    #[error("{0}")]
    Unavailable(Line),
    /// Trying again will not help, as without a permission. The text has a cause and then a cure.
    #[error("{0}\n{1}")]
    Refused(Line, Line),
}
