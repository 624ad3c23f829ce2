//! Asking a running muster about its job.
//!
//! The supervisor listens on a socket in its scratch directory, and keeps that directory open. A
//! caller gets there through `/proc/PID/fd`, so it needs neither the job's `TMPDIR` nor its mount or
//! network namespace, and the kernel lets no other user in.

mod client;
mod server;

use std::collections::BTreeMap;

use muster_core::types::{
    Findings, GpuStatus, JobPhase, Line, MetricSummary, Overview, Round, TimeSpent,
};
use serde::{Deserialize, Serialize};

pub use client::RunningJob;
pub(crate) use server::StatusSocket;

use crate::observe::LossCause;

const SOCKET_NAME: &str = "status";

/// How much a caller wants to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Question {
    /// What this node knows without asking the others.
    Local,
    /// Every node's workers as well.
    Job,
    /// And their stacks.
    Stacks,
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// What this node knows.
    pub local: LocalStatus,
    /// The job's nodes. It is empty for [`Question::Local`].
    pub overview: Overview,
    /// Whether the coordinator gave the overview. If not, that has this node alone.
    pub is_whole: bool,
}

/// What one node knows of its job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LocalStatus {
    /// This node's host.
    pub host: Line,
    /// What tells the job from others: the same for all its musters, and absent if it has only one.
    pub job: Option<String>,
    /// The latest round that this node has planned.
    pub round: Round,
    /// Where the job stands, as this node sees it.
    pub phase: JobPhase,
    /// Whether this node waits to be needed.
    pub is_spare: bool,
    /// The nodes that have workers, as of this node's latest place.
    pub nodes: u32,
    /// Their ranks.
    pub world_size: u32,
    /// Which nodes the job waits for, if it does.
    pub absence: Option<Line>,
    /// The ranks that are awaited or slow.
    pub findings: Findings,
    /// Where this node's time has gone.
    pub time_spent: TimeSpent,
    /// How often its workers were started again.
    pub restarts: BTreeMap<LossCause, u32>,
    /// Its workers' GPUs.
    pub gpus: Vec<GpuStatus>,
    /// What its workers have printed for each `--metric`.
    pub metrics: Vec<MetricSummary>,
}
