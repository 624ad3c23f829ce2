//! Devices, processes and output for muster.
//!
//! **This crate is deprecated.** It keeps working and gains nothing. Run the `muster` binary to
//! launch a job, and write a plugin with `muster-sdk` to add a platform or a framework.
//!
//! Start at [`supervisor`], which runs the workers of one node.
//!
//! The work is done by `muster-core` and `muster-engine`, which have no stable API. A type that is
//! the same there is re-exported under its released name. A type that differs is defined here, and
//! its conversions are private, so that the internal types stay out of this API.

#![deprecated(
    note = "run the `muster` binary to launch a job, or write a plugin with `muster-sdk`"
)]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

pub mod devices;
pub mod link;
pub mod supervisor;

/// The exchange: every worker gives bytes under a label, and gets everyone's.
pub mod exchange {
    #[cfg(fuzzing)]
    pub use muster_core::collective::fuzzing;
    pub use muster_core::collective::{BadLabel, Label, MAX_BYTES as MOST_BYTES};
    pub use muster_engine::control::{ExchangeError, SOCKET_VARIABLE, exchange};
}

/// Forking workers from a Python process that has done their imports already.
pub mod fork {
    pub use muster_engine::workers::fork::{SEED_VARIABLE, Template, Unforkable};
}

/// Workers' output, on its way to the console, the log files and the metrics.
pub mod output {
    pub use muster_engine::output::{BadMetric, LogWriter as Voice, Logs, Metric, Series, Stream};
}

/// When a job stops and restarts, and how it ends.
pub mod policy {
    pub use muster_core::types::{Ending, Policy, WorkerExit as Fate};
}

/// Linux processes, their signals and their exits.
pub mod process {
    pub use muster_core::types::{Exit, Signal, UnknownSignal};
    pub use muster_engine::process::Process;
}

pub use muster_engine::observe::JOB_TARGET as NEWS;
