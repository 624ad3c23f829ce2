//! The formats of `status --json` and `stacks --json`. Later versions may add keys, but keep these.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::diagnosis::describe_call;
use muster_core::types::{JobPhase, MetricSummary, NodeState, NodeView, Overview};
use muster_engine::observe::describe_diagnosis;
use muster_engine::status::Status;
use schemars::JsonSchema;
use serde::Serialize;

use super::view::{self, Rank, RankState, unanswered};
use crate::launch::TimeSpentJson;
use crate::present::GpuJson;

/// A running job, as one of its nodes finds it.
#[derive(Serialize, JsonSchema)]
pub struct StatusJson {
    /// The version of this format: 1.
    version: u32,
    phase: Phase,
    /// The job's latest attempt, from 0.
    attempt: u32,
    world_size: u32,
    /// False if the coordinator could not be asked. `nodes` and `workers` are then this node's only.
    whole_job: bool,
    /// Which nodes the job waits for, if it does.
    waiting_for: Option<String>,
    nodes: Vec<NodeJson>,
    /// The hosts of the nodes that did not answer.
    unanswered: Vec<String>,
    /// By rank.
    workers: Vec<WorkerJson>,
    /// The ranks that others have waited 5 s for, in order.
    awaited: Vec<u32>,
    /// Who waits for whom, if anyone has for 5 s.
    diagnosis: Option<String>,
    /// The ranks that are steadily slower than most, in order.
    stragglers: Vec<u32>,
    metrics: Vec<MetricJson>,
    /// Where the first node's time has gone.
    goodput: TimeSpentJson,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Phase {
    WaitingForNodes,
    /// The nodes are setting up, planning, or backing off.
    Preparing,
    /// The workers run, and have shown no sign of training.
    Running,
    Training,
    Stopping,
}

#[derive(Serialize, JsonSchema)]
struct NodeJson {
    host: String,
    /// Null if it has no workers.
    node_rank: Option<u32>,
    state: NodeStateName,
    /// Its workers' GPUs.
    gpus: Vec<GpuJson>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NodeStateName {
    Active,
    Spare,
    /// It kept failing, so the job goes on without it.
    LeftOut,
    Lost,
}

#[derive(Serialize, JsonSchema)]
struct WorkerJson {
    rank: u32,
    host: String,
    /// On its own host. Null if it has not been started, or its node did not answer.
    pid: Option<u32>,
    device: Option<String>,
    state: RankState,
    /// The collectives, sends and receives that it is in.
    calls: Vec<CallJson>,
}

#[derive(Serialize, JsonSchema)]
struct CallJson {
    /// Such as `all_reduce(4) number 12`.
    call: String,
    waited_seconds: f64,
}

#[derive(Serialize, JsonSchema)]
struct MetricJson {
    name: String,
    /// The lowest rank that has printed it.
    rank: u32,
    /// Its last value, as printed.
    last: String,
}

/// Where the ranks of a running job are.
#[derive(Serialize, JsonSchema)]
pub struct StacksJson {
    /// The version of this format: 1.
    version: u32,
    attempt: u32,
    /// False if the coordinator could not be asked. The stacks are then this node's only.
    whole_job: bool,
    /// Ranks whose main threads are at the same place: the awaited first, and then the rarest.
    groups: Vec<StackJson>,
    /// The ranks that gave no stack.
    without_stack: Vec<u32>,
    /// The hosts of the nodes that did not answer.
    unanswered: Vec<String>,
    awaited: Vec<u32>,
}

#[derive(Serialize, JsonSchema)]
struct StackJson {
    ranks: Vec<u32>,
    hosts: BTreeSet<String>,
    /// Innermost first.
    frames: Vec<String>,
}

impl StatusJson {
    pub(super) fn new(status: &Status) -> Self {
        let (overview, ranks) = (&status.overview, Rank::all(&status.overview));
        let metric = |it: &MetricSummary| MetricJson {
            name: it.name.to_string(),
            rank: it.rank,
            last: it.last.to_string(),
        };
        Self {
            version: 1,
            phase: match overview.phase {
                JobPhase::WaitingForNodes => Phase::WaitingForNodes,
                JobPhase::Preparing => Phase::Preparing,
                JobPhase::Running => Phase::Running,
                JobPhase::Training => Phase::Training,
                JobPhase::Stopping => Phase::Stopping,
            },
            attempt: overview.round.0,
            world_size: if status.is_whole { ranks.len() as u32 } else { status.local.world_size },
            whole_job: status.is_whole,
            waiting_for: status.local.absence.as_ref().map(ToString::to_string),
            nodes: overview.nodes.iter().map(NodeJson::from).collect(),
            unanswered: unanswered(status).map(String::from).collect(),
            workers: ranks.iter().map(WorkerJson::from).collect(),
            awaited: awaited(overview),
            diagnosis: overview.diagnosis.as_ref().map(describe_diagnosis),
            stragglers: overview.stragglers.iter().map(|straggler| straggler.rank).collect(),
            metrics: view::metrics(overview).into_iter().map(metric).collect(),
            goodput: (&view::time_spent(status)).into(),
        }
    }
}

impl StacksJson {
    pub(super) fn new(status: &Status) -> Self {
        let overview = &status.overview;
        let hosts: BTreeMap<_, _> =
            Rank::all(overview).iter().map(|it| (it.number, &it.node.host)).collect();
        let groups = overview.stacks.iter().map(|group| StackJson {
            ranks: group.ranks.iter().collect(),
            hosts: group
                .ranks
                .iter()
                .filter_map(|rank| hosts.get(&rank))
                .map(ToString::to_string)
                .collect(),
            frames: group.frames.iter().map(ToString::to_string).collect(),
        });
        Self {
            version: 1,
            attempt: overview.round.0,
            whole_job: status.is_whole,
            groups: groups.collect(),
            without_stack: view::without_stack(overview).iter().collect(),
            unanswered: unanswered(status).map(String::from).collect(),
            awaited: awaited(overview),
        }
    }
}

fn awaited(overview: &Overview) -> Vec<u32> {
    overview.diagnosis.iter().flat_map(|diagnosis| diagnosis.awaited.iter()).collect()
}

impl From<&NodeView> for NodeJson {
    fn from(node: &NodeView) -> Self {
        let state = match node.state {
            NodeState::Active => NodeStateName::Active,
            NodeState::Spare => NodeStateName::Spare,
            NodeState::LeftOut => NodeStateName::LeftOut,
            NodeState::Departed | NodeState::Lost => NodeStateName::Lost,
        };
        Self {
            host: node.host.to_string(),
            node_rank: node.index,
            state,
            gpus: view::gpus(node).iter().map(GpuJson::from).collect(),
        }
    }
}

impl From<&Rank<'_>> for WorkerJson {
    fn from(rank: &Rank<'_>) -> Self {
        Self {
            rank: rank.number,
            host: rank.node.host.to_string(),
            pid: rank.worker.and_then(|worker| worker.pid),
            device: rank.worker.and_then(|worker| worker.device.as_ref()).map(ToString::to_string),
            state: rank.state(),
            calls: rank
                .calls()
                .map(|it| CallJson {
                    call: describe_call(it),
                    waited_seconds: it.waited.as_secs_f64(),
                })
                .collect(),
        }
    }
}
