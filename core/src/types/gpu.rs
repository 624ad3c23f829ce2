//! How a node's GPUs are doing.

use serde::{Deserialize, Serialize};

use super::Line;

/// One GPU, at one moment. What its driver does not say is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuStatus {
    /// Its number as muster sees it, which is not always the driver's own.
    pub index: u32,
    /// Whether it can be trained on.
    pub health: GpuHealth,
    /// Why it is not healthy, as a clause such as `has fallen off the bus (Xid 79)`.
    pub problem: Option<Line>,
    /// For how much of the last moment it was at work, in percent.
    pub utilization: Option<u32>,
    /// Its memory that is in use.
    pub used_bytes: Option<u64>,
    /// All its memory.
    pub total_bytes: Option<u64>,
    /// In degrees Celsius.
    pub temperature: Option<u32>,
    /// What has lately held its clock down.
    pub throttled_by: Option<Line>,
}

/// Whether a GPU can be trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GpuHealth {
    /// Nothing is wrong.
    Ok,
    /// Its driver does not answer.
    #[default]
    Unknown,
    /// Something has happened that does not rule it out.
    Warning,
    /// No attempt should start on it.
    Bad,
}

impl GpuHealth {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }
}

/// Something that a GPU has reported during an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuIncident {
    /// Such as `GPU 3 on birch has fallen off the bus (Xid 79)`.
    pub description: Line,
    /// Whether the GPU is at fault, and not the program.
    pub is_bad_gpu: bool,
}
