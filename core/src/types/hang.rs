//! The ways in which a job can be found to have hung.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A time limit that has run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hang {
    /// What did not happen.
    pub kind: HangKind,
    /// For how long.
    pub limit: Duration,
}

/// What did not happen in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HangKind {
    /// No worker wrote anything.
    #[default]
    Silent,
    /// No worker wrote a line that shows progress.
    NoProgress,
    /// The first such line, or the first output, has not come.
    NoStart,
    /// A rank's collective did not finish.
    Stalled,
}

/// The rules for a hang, besides [`super::Policy::hang_timeout`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HangRules {
    /// How long a rank may wait in one collective.
    pub stall_timeout: Option<Duration>,
    /// What stands in for the hang timeout until the first line, on any node.
    pub start_timeout: Option<Duration>,
    /// Whether only certain lines count as output.
    pub has_progress_pattern: bool,
}

/// Something that a round reaches once, on any node, and that then holds for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Milestone {
    /// The line that ends the start timeout.
    FirstLine,
    /// The first sign of training.
    Training,
    /// The workers of the [chief](super::ChiefRole) have succeeded.
    ChiefFinished,
}
