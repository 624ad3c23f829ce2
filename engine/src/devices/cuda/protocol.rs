//! What the driver child is asked, and what it answers: one line of JSON a message.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::DriverFault;
use crate::devices::{Devices, GpuFault, Measurements};

/// The child's work, named by its only argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Describe the GPUs, which takes none of their memory.
    Describe,
    /// Describe them, then test those of the [`Selection`] that arrives on stdin.
    Check,
}

impl Task {
    pub(super) const ALL: [Self; 2] = [Self::Describe, Self::Check];

    pub(super) fn argument(self) -> &'static str {
        match self {
            Self::Describe => "--internal-describe-gpus",
            Self::Check => "--internal-check-gpus",
        }
    }
}

/// The indices of the GPUs to test.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Selection(pub(super) Vec<u32>);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// Precedes each call, so that a hang or a crash can be blamed on it.
    Calling(String),
    Described(Devices),
    /// What follows concerns the GPU of this index.
    Testing(u32),
    /// That GPU's result, which replaces any earlier one.
    Tested(Result<Measurements, GpuFault>),
    Finished,
    /// The child can go no further.
    Failed(DriverFault),
}

impl Message {
    pub(super) fn send(&self) {
        let line = serde_json::to_string(self).expect("messages have only string keys");
        // The first newline ends anything that the driver has printed. A write fails only when the
        // parent is gone, and then this process is about to be killed.
        let _ = writeln!(io::stdout(), "\n{line}");
    }
}
