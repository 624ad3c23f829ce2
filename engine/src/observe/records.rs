//! `--events`: the job's events as lines of JSON. Later versions may add kinds and keys.

use std::time::{SystemTime, UNIX_EPOCH};

use muster_core::event::Event;
use muster_core::types::{Attempt, Blame, Cause, Findings, NodeName, Round};
use schemars::JsonSchema;
use serde::Serialize;

use super::goodput::LossCause;
use super::{describe_blame, reason_of};

/// One line of `--events`: something that happened in the job, as one node saw it.
#[derive(Serialize, JsonSchema)]
pub struct EventRecord {
    #[serde(flatten)]
    kind: EventKind,
    /// In seconds since 1970.
    time: f64,
    /// The host that wrote the line.
    host: String,
    /// The latest attempt that the node has planned, from 0.
    attempt: u32,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum EventKind {
    /// The first line of a run.
    JobStarted,
    /// The job waits for nodes.
    Waiting { message: String },
    /// This node has its place in the coming attempt.
    Assigned { node_rank: u32, nodes: u32, world_size: u32 },
    /// This node has no place in the coming attempt, and waits to be needed.
    Spare,
    /// This node starts its workers.
    AttemptStarted { workers: usize },
    /// The attempt has shown its first sign of training, on some node.
    Training,
    /// The ranks that are awaited or slow have changed. Both lists are empty in a healthy job.
    Findings { awaited: Vec<u32>, stragglers: Vec<u32> },
    /// One of this node's workers has exited. `worker` is its number among them.
    WorkerExited { worker: usize, status: u8 },
    /// The attempt is over on every node.
    AttemptEnded {
        status: u8,
        /// What went wrong. Null after a success.
        message: Option<String>,
        /// The rank that failed first, on any node.
        failed_rank: Option<u32>,
        /// The ranks that the others had waited too long for.
        awaited: Vec<u32>,
        /// The worst that the job's GPUs have reported.
        gpu_incidents: Vec<String>,
        /// Why another attempt follows. Null if none does.
        restart_cause: Option<LossCause>,
    },
    /// Another attempt follows.
    Restarting { delay_seconds: f64 },
    /// A node has joined the running job. Only the coordinator says so.
    NodeArrived { node: String },
    /// A node is dead, frozen or cut off. Only the coordinator says so.
    NodeLost { node: String, message: String },
    /// A node kept failing, and the job goes on without it.
    NodeLeftOut { node: String },
    /// The link to the coordinator was interrupted, and works again.
    Reconnected,
    /// This node has become the job's coordinator.
    Elected,
    /// muster has received a stop signal.
    Signalled { signal: String },
    /// The last line of a run, with muster's exit status.
    JobEnded { status: u8, message: Option<String> },
}

impl EventRecord {
    /// The record as a line of JSON.
    pub(crate) fn line(kind: EventKind, host: &str, round: Round) -> Vec<u8> {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let record = Self { kind, time, host: host.into(), attempt: round.0 };
        [serde_json::to_vec(&record).unwrap_or_default(), b"\n".into()].concat()
    }
}

impl EventKind {
    /// `None` for an event that only helps to debug muster.
    pub(crate) fn of(event: &Event) -> Option<Self> {
        let name = NodeName::to_string;
        Some(match event {
            Event::Waiting(absence) => Self::Waiting { message: absence.to_string() },
            &Event::Assigned { node_rank, nodes, world_size, .. } => {
                Self::Assigned { node_rank, nodes, world_size }
            }
            Event::Spare => Self::Spare,
            &Event::RoundStarted { workers, .. } => Self::AttemptStarted { workers },
            Event::Training => Self::Training,
            Event::Findings(Findings { awaited, stragglers }) => Self::Findings {
                awaited: awaited.iter().collect(),
                stragglers: stragglers.iter().map(|straggler| straggler.rank).collect(),
            },
            &Event::WorkerExited { worker, exit } => {
                Self::WorkerExited { worker, status: exit.status() }
            }
            Event::AttemptEnded(attempt) => Self::of_attempt(attempt),
            Event::Restarting { restart, .. } => {
                Self::Restarting { delay_seconds: restart.delay.as_secs_f64() }
            }
            Event::NodeArrived { node } => Self::NodeArrived { node: name(node) },
            Event::NodeLost { node, fault } => {
                Self::NodeLost { node: name(node), message: fault.to_string() }
            }
            Event::NodeLeftOut { node, .. } => Self::NodeLeftOut { node: name(node) },
            Event::Reconnected => Self::Reconnected,
            Event::Elected { .. } => Self::Elected,
            Event::Signalled(signal) => Self::Signalled { signal: signal.to_string() },
            _ => return None,
        })
    }

    fn of_attempt(attempt: &Attempt) -> Self {
        let result = &attempt.result;
        let message = |blame: &Blame| match &blame.cause {
            Cause::Failed(worker) if let Some(reason) = reason_of(worker) => {
                format!("{}: {reason}", describe_blame(blame))
            }
            _ => describe_blame(blame),
        };
        Self::AttemptEnded {
            status: result.status,
            message: result.blame.as_ref().map(message),
            failed_rank: result.failed_worker().filter(|it| it.service.is_none()).map(|it| it.rank),
            awaited: result.diagnosis.iter().flat_map(|it| it.awaited.iter()).collect(),
            gpu_incidents: result
                .gpu_incidents
                .iter()
                .map(|it| it.description.to_string())
                .collect(),
            restart_cause: (!result.is_last()).then(|| LossCause::of(attempt)),
        }
    }
}
