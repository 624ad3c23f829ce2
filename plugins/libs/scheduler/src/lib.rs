//! What the platforms for schedulers, launchers and Kubernetes share.

pub mod allocation;
pub mod azure;
pub mod coordinator;
pub mod ending;
pub mod flags;
pub mod hosts;
pub mod membership;
pub mod processes;
#[cfg(test)]
mod properties;
mod ranks;
pub mod signs;
pub mod torchrun;
mod variable;

use muster_sdk::{Absence, Detection};

pub use ranks::Ranks;
pub use variable::Variable;

/// Not this platform, perhaps with a warning that the user probably meant it to be.
pub fn near_miss(reason: impl Into<String>, warning: Option<String>) -> Detection {
    let warnings = warning.into_iter().collect();
    Detection::Absent(Absence { reason: reason.into(), warnings, extra: Vec::new() })
}
