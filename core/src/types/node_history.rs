//! What has become of each node of a job.

use serde::{Deserialize, Serialize};

use super::{AgentId, Line};

/// One node's part in the job so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeHistory {
    /// Its muster process.
    pub id: AgentId,
    /// The platform's name for its host, or else the host's own.
    pub host: Line,
    /// Its rank in the last round that it took part in.
    pub index: Option<u32>,
    /// In how many rounds one of its workers was the first to fail.
    pub failures: u32,
    /// Where it stands.
    pub state: NodeState,
}

/// Where a node stands in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    /// It has workers in the latest round.
    Active,
    /// It waits to be needed.
    Spare,
    /// It kept failing, so the job goes on without it.
    LeftOut,
    /// It left of its own accord, as after a stop signal.
    Departed,
    /// It is dead, frozen or cut off.
    Lost,
}
