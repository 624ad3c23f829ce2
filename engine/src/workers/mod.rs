//! One attempt's processes: starting them, signalling them, and finding out why one failed.
//!
//! A `WorkerGroup` carries out the agent's commands and reports back what happens. It decides
//! nothing about the attempt.

mod evidence;
pub mod fork;
#[cfg(fuzzing)]
pub mod fuzzing;
mod group;
mod pipes;
mod stacks;
pub mod standby;
mod starter;
mod stopping;
mod transcript;

use std::path::PathBuf;

use muster_core::types::Signal;

pub(crate) use group::{GroupSettings, WorkerGroup, may_take_terminal};

use crate::output::Stream;
use crate::process::Process;

/// One process of the job.
#[derive(Clone, Debug)]
pub struct Worker {
    /// Its number in the job. Only rank 0's progress bars are drawn.
    pub rank: u32,
    /// Its number on this node.
    pub local_rank: u32,
    /// What to start.
    pub process: Process,
    /// What to call its device in the summary, such as `GPU 3`.
    pub device: Option<String>,
    /// The indices of its GPUs.
    #[doc(hidden)] // `muster-runtime` re-exports the type, and gains no field.
    pub gpus: Vec<u32>,
    /// Its name, if it is no worker but a service beside them. Its ranks are then the first worker's.
    #[doc(hidden)] // As above.
    pub service: Option<String>,
    /// The CPUs that it may run on. If empty, any that muster may.
    pub cpus: Vec<usize>,
    /// What goes before each of its lines: `[RANK] ` at first. Empty for no tag.
    pub tag: String,
    /// Which of its streams reach the console: both at first.
    pub shown: Vec<Stream>,
    /// A JSON file in which it may describe its own failure.
    pub error_file: Option<PathBuf>,
    /// The signal that makes it print its stacks when the job hangs. Without one, the Pythons
    /// among its processes get SIGABRT, which does that under `PYTHONFAULTHANDLER=1`.
    pub stack_signal: Option<Signal>,
    /// Whether it goes without a session of its own.
    pub(crate) stays_in_session: bool,
}

impl Worker {
    /// A worker whose lines are all shown, tagged with its rank.
    pub fn new(rank: u32, local_rank: u32, process: Process) -> Self {
        Self {
            rank,
            local_rank,
            process,
            device: None,
            gpus: Vec::new(),
            service: None,
            cpus: Vec::new(),
            tag: format!("[{rank}] "),
            shown: Stream::BOTH.into(),
            error_file: None,
            stack_signal: None,
            stays_in_session: false,
        }
    }
}
