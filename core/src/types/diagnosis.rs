//! Who a job is waiting for, and who slows it down.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Activity, Line, Paragraph, Ranks};

/// Why some ranks have waited long. Its size is bounded, since every node gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// What is wrong.
    pub kind: DiagnosisKind,
    /// The ranks that are to blame, if any are.
    pub awaited: Ranks,
    /// The first of those.
    pub suspects: Vec<Suspect>,
    /// The calls that ranks are in, with the most ranks first.
    pub waits: Vec<Wait>,
}

/// Why calls do not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DiagnosisKind {
    /// The awaited ranks have not made the call, and wait for nobody.
    Missing,
    /// Ranks have made different calls at the same point. The awaited are the minority.
    Mismatch,
    /// The awaited ranks wait for each other.
    Deadlock,
    /// Every rank has made the call, so the network or a device is at fault.
    AllEntered,
    /// The framework does not say who takes part in the call.
    Unknown,
}

/// A rank that is awaited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    /// Its number in the job.
    pub rank: u32,
    /// Its host.
    pub host: Line,
    /// `None` if its node has not answered.
    pub activity: Option<Activity>,
    /// Its main thread's innermost frames, if they are known.
    pub stack: Paragraph,
}

/// Ranks that are in the same call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The ranks.
    pub ranks: Ranks,
    /// Such as `all_reduce(4) number 12 of group 3`.
    pub call: Line,
    /// The longest that one of them has waited.
    pub waited: Duration,
}

/// A rank that the others wait for at every step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Straggler {
    /// Its number in the job.
    pub rank: u32,
    /// Its host.
    pub host: Line,
    /// How much longer than most it works between collectives.
    pub percent_slower: u32,
    /// What holds its GPU's clock down, if anything does.
    pub throttled_by: Option<Line>,
}

/// What the coordinator has found out about the running round.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// The ranks that others have waited 5 s for.
    pub awaited: Ranks,
    /// The slowest of the stragglers.
    pub stragglers: Vec<Straggler>,
}
