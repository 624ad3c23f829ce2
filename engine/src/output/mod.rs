//! Workers' output, on its way to the console, the log files and the metrics.
//!
//! The supervisor's thread never writes: it queues bytes for a thread per destination, and stops
//! reading from the workers while a queue is full. So memory is bounded, nothing is dropped, and
//! a destination that blocks delays nothing but the workers' own writes.

pub(crate) mod bar;
mod console;
mod destination;
mod journal;
mod lines;
mod metric;
mod router;
mod sink;
pub(crate) mod tail;

use std::path::PathBuf;

pub use destination::LogWriter;
pub(crate) use journal::Journal;
pub use metric::{BadMetric, Metric, Series};
pub(crate) use router::{Route, Router};

/// One of a process's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both, in the order of their descriptors.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// `stdout` or `stderr`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// Where the workers' output is kept: each attempt and rank in full, untagged, as
/// `attempt_A/RANK/stdout.log` and `stderr.log`.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    /// The directory that holds this run's files.
    pub directory: PathBuf,
    /// Lines of stdout that hold any of these also go to `attempt_A/filtered_stdout.log`.
    pub stdout_filters: Vec<String>,
    /// Lines of stderr that hold any of these also go to `attempt_A/filtered_stderr.log`.
    pub stderr_filters: Vec<String>,
}
