//! The values that every other module shares.

mod attempt;
mod diagnosis;
mod elasticity;
mod fault;
mod gpu;
mod hang;
mod imports;
mod node_history;
mod observation;
mod policy;
mod ranks;
mod result;
pub mod root_cause;
mod signal;
mod text;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use attempt::{Attempt, WorkerExit, WorkerOutcome};
pub use diagnosis::{Diagnosis, DiagnosisKind, Findings, Straggler, Suspect, Wait};
pub use elasticity::Elasticity;
pub use fault::{Absence, MissingNodes, NodeName, PeerFault};
pub use gpu::{GpuHealth, GpuIncident, GpuStatus};
pub use hang::{Hang, HangKind, HangRules, Milestone};
pub use imports::ImportStep;
pub use node_history::{NodeHistory, NodeState};
pub use observation::{
    Activity, Call, CallState, JobPhase, MetricSummary, NodeView, Observation, Overview, Partners,
    StackGroup, TimeSpent, WorkerState,
};
pub use policy::{ChiefRole, Deadline, Policy, Scheduler};
pub use ranks::Ranks;
pub use result::{
    Blame, Cause, Ending, FailedWorker, Restart, RestartBlocker, RoundResult, Shortage,
};
pub use signal::{Exit, Signal, UnknownSignal};
pub use text::{Host, Line, NotAHost, Paragraph, printable, steers_terminal};

/// muster's exit status when `--timeout` or `--hang-timeout` has run out.
pub const STATUS_TIMED_OUT: u8 = 124;
/// muster's exit status when it refuses, or cannot go on.
pub const STATUS_ABORTED: u8 = 125;

/// The most workers on one node.
pub const MAX_WORKERS_PER_NODE: u32 = 1_024;
/// The most workers whose addresses a job lists.
pub const MAX_PEERS: u32 = 65_536;

/// One muster process, whichever connection it speaks over. It is drawn at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AgentId(pub [u8; 16]);

/// One start of the whole job's workers. Rounds are numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Round(pub u32);

impl Round {
    /// The round after this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
