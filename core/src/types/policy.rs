//! The operator's rules for a job, and what its platform does to it.

use std::time::Duration;

use super::Signal;

/// The operator's rules for a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How many times the workers are started again after a failure or a hang.
    pub max_restarts: u32,
    /// Exit statuses that rule out a restart, besides 126 and 127.
    pub no_restart_on: Vec<u8>,
    /// How long workers have between a request to stop and SIGKILL.
    pub grace: Duration,
    /// The limit for the whole job, set-up and restarts included.
    pub timeout: Option<Duration>,
    /// How long all workers together may write nothing.
    pub hang_timeout: Option<Duration>,
    /// Which of [`Signal::PASSED_ON`] end the job. After the others it continues.
    pub stop_signals: Vec<Signal>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_restarts: 0,
            no_restart_on: Vec::new(),
            grace: Duration::from_secs(30),
            timeout: None,
            hang_timeout: None,
            stop_signals: vec![Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT],
        }
    }
}

/// A node's part in a job that is finished when its first node is, since the others only serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChiefRole {
    /// The first node.
    Chief,
    /// Another node. Its services last until the chief has finished, and its workers are then stopped.
    Follower,
}

/// What the platform does to the job by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scheduler {
    /// Whether its signals go to the workers as well as to muster.
    pub signals_every_process: bool,
    /// When it kills the job. After a stop signal the workers have until then.
    pub deadline: Deadline,
}

/// When a scheduler kills the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deadline {
    /// It does not.
    #[default]
    None,
    /// It does not say when.
    Unknown,
    /// At this time on the agent's clock.
    At(Duration),
}
