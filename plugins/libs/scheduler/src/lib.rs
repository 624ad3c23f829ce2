//! What the platforms for Slurm, MPI, Kubernetes, LSF and PBS share.

pub mod allocation;
pub mod coordinator;
pub mod ending;
pub mod flags;
pub mod hosts;
#[cfg(test)]
mod properties;
mod ranks;
mod variable;

use muster_sdk::{Absence, Detection};

pub use ranks::Ranks;
pub use variable::Variable;

/// Not this platform, perhaps with a warning that the user probably meant it to be.
pub fn near_miss(reason: impl Into<String>, warning: Option<String>) -> Detection {
    let warnings = warning.into_iter().collect();
    Detection::Absent(Absence { reason: reason.into(), warnings, extra: Vec::new() })
}
