//! What can be wrong with another node.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Line;

/// What a node is called in messages, such as `node 2 (algo-3)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeName {
    /// `node`, or `task` where several musters share a machine.
    pub noun: Line,
    /// Its number among the job's agents, if it has one yet.
    pub index: Option<u32>,
    /// Its host, if that is known.
    pub host: Option<Line>,
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{} {index}", self.noun)?,
            None => write!(f, "a {}", self.noun)?,
        }
        self.host.iter().try_for_each(|host| write!(f, " ({host})"))
    }
}

/// Why the other end of a connection is of no use. Each reads as a clause about that end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each variant's message says what it is")]
pub enum PeerFault {
    #[error("its name does not resolve: {0}")]
    Unresolved(Line),
    #[error("nothing listens there")]
    NotListening,
    #[error("it does not answer")]
    NoAnswer,
    #[error("it closed the connection")]
    Closed,
    #[error("the connection to it was reset")]
    Reset,
    #[error("it did not answer when the workers had failed, so it is down, frozen or cut off")]
    Unresponsive,
    #[error("the coordinator had given up on it when it called again")]
    GivenUp,
    #[error("it could not renew its lease as coordinator: {0}")]
    LeaseLost(Line),
    #[error(
        "nothing was heard from it within --heartbeat-timeout ({0:?}), so it is down, frozen or cut off"
    )]
    Silent(Duration),
    #[error("it does not speak muster's protocol")]
    NotMuster,
    #[error("it announced a message of {0} bytes, which is over the limit")]
    TooLong(usize),
    #[error("its MUSTER_TOKEN differs from this node's")]
    WrongToken,
    #[error("it has no MUSTER_TOKEN, and this node has one")]
    LacksToken,
    #[error("it has a MUSTER_TOKEN, and this node has none")]
    HasToken,
    #[error("a message from it failed authentication")]
    Tampered,
    #[error("it sent a message that muster cannot read: {0}")]
    Unreadable(Line),
    #[error("it sent a message out of turn")]
    OutOfTurn,
    #[error("it did not say who it is in time")]
    SlowToJoin,
    #[error("it had not said who it is when the roll call ended")]
    LateToJoin,
    #[error("it is of another job: {} called on {}", job_name(dialling), job_name(listening))]
    OtherJob { dialling: Option<Line>, listening: Option<Line> },
    #[error("it describes a node that cannot exist")]
    ImpossibleAgent,
    #[error("it gave this node a place that cannot be its own")]
    ImpossibleAssignment,
    /// The system's words, or those of the other end.
    #[error("{0}")]
    Other(Line),
}

fn job_name(id: &Option<Line>) -> String {
    id.as_ref().map_or("a job with no id".into(), |id| format!("job {id}"))
}

/// Who is missing from the rendezvous, as far as one node can tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each variant's message says what it is")]
pub enum Absence {
    #[error("{0}")]
    Nodes(MissingNodes),
    #[error("{node} is missing at {address}: {fault}")]
    Coordinator { node: NodeName, address: Line, fault: PeerFault },
    /// This node is node 0, and cannot reach itself at the address that the others will dial.
    #[error("{missing}; they will look for this node at {address}, but {fault}")]
    Unreachable { missing: MissingNodes, address: Line, fault: PeerFault },
    #[error("{node} cannot listen on port {port}: {error}; when that port is called, {fault}")]
    CannotListen { node: NodeName, port: u16, error: Line, fault: PeerFault },
    #[error("{0}")]
    Other(Line),
}

/// The coordinator's account of who has yet to join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingNodes {
    /// What a node is called.
    pub noun: Line,
    /// How many are missing.
    pub count: u32,
    /// How many the job has.
    pub total: u32,
    /// The first of those that are missing, or of those that have joined.
    pub names: Vec<Line>,
    /// Whether the names are of those that have joined, since the others have none yet.
    pub lists_those_present: bool,
}

impl MissingNodes {
    /// The most names that are listed.
    pub const MAX_NAMES: usize = 20;
}

impl fmt::Display for MissingNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { noun, count, total, names, lists_those_present } = self;
        let verb = if *count == 1 { "is" } else { "are" };
        let (lead, listed) = match lists_those_present {
            true => ("; here so far:", total.saturating_sub(*count)),
            false => (":", *count),
        };
        let names: Vec<_> = names.iter().take(Self::MAX_NAMES).map(Line::as_str).collect();
        write!(f, "{count} of {total} {noun}s {verb} missing{lead} {}", names.join(", "))?;
        match (listed as usize).saturating_sub(names.len()) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
