//! The report's format. Later versions may add keys, but keep these.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use muster_core::types::{
    Attempt, Ending, Exit, FailedWorker, NodeHistory, NodeState, Overview, WorkerExit,
    WorkerOutcome,
};
use muster_engine::observe::{describe_diagnosis, describe_waits};
use muster_engine::output::Series;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Report;
use super::goodput::GoodputJson;
use crate::present::PlanJson;
use crate::secrets::Secrets;

/// What came of one run of muster. Times are in seconds, and dates in seconds since 1970.
#[derive(Serialize, JsonSchema)]
pub struct ReportJson {
    /// The version of this format: 1.
    version: u32,
    muster_version: &'static str,
    /// muster's exit status.
    status: u8,
    #[serde(flatten)]
    ending: EndingJson,
    /// Why the status is not 0, most telling words first.
    cause: Option<String>,
    started_at: f64,
    duration_seconds: f64,
    attempts: Vec<AttemptJson>,
    /// Every node that has joined the job. It is empty without a roll call.
    nodes: Vec<NodeJson>,
    /// The hosts that were `left_out`, as `sbatch --exclude` takes them. Null if there are none.
    exclude: Option<String>,
    metrics: Vec<MetricJson>,
    /// Where this node's time went. Null if the run never came to its workers.
    goodput: Option<GoodputJson>,
    /// The plan of this node's first attempt, as `muster plan --json` prints it. Null if it never came to one.
    plan: Option<PlanJson>,
}

#[derive(Serialize, JsonSchema)]
struct EndingJson {
    ending: EndingName,
    /// If it was `stopped`, the signal that muster received.
    signal: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EndingName {
    Succeeded,
    Failed,
    Stopped,
    TimedOut,
    Hung,
    /// muster refused, or could not go on.
    Aborted,
}

#[derive(Serialize, JsonSchema)]
struct AttemptJson {
    attempt: u32,
    /// The framework's count of ranks. Null if this node had no plan for the attempt.
    world_size: Option<u32>,
    status: u8,
    #[serde(flatten)]
    ending: EndingJson,
    started_at: f64,
    duration_seconds: f64,
    /// The first failure on any node, if the attempt `failed`.
    failure: Option<FailureJson>,
    /// The ranks that the others had waited for, if the attempt ended in waiting.
    awaited: Vec<u32>,
    /// Who waited for whom, and in which calls, if it did.
    diagnosis: Option<String>,
    /// The worst that the job's GPUs reported, if the attempt did not succeed.
    gpu_incidents: Vec<String>,
    /// From its start to its first sign of training. Null if it showed none.
    first_step_seconds: Option<f64>,
    /// This node's workers.
    workers: Vec<WorkerJson>,
    /// Every node's workers. Only the attempt's first node has them, for its last ten attempts.
    all_workers: Option<Vec<PlacedWorkerJson>>,
}

#[derive(Serialize, JsonSchema)]
struct PlacedWorkerJson {
    host: String,
    #[serde(flatten)]
    worker: WorkerJson,
}

#[derive(Serialize, JsonSchema)]
struct NodeJson {
    host: String,
    /// Its rank in the last attempt that it took part in. Null if it took part in none.
    node_rank: Option<u32>,
    /// In how many attempts one of its workers was the first to fail, or was awaited.
    failures: u32,
    fate: Fate,
}

#[derive(Serialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Fate {
    /// It had workers in the last attempt.
    Active,
    /// It was waiting to be needed.
    Spare,
    /// It kept failing, so the job went on without it.
    LeftOut,
    /// It left of its own accord, as after a stop signal.
    Departed,
    /// It died, froze or was cut off.
    Lost,
}

#[derive(Serialize, JsonSchema)]
struct FailureJson {
    host: String,
    /// Its name, if what failed is a service. The ranks are then those of its node's first worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<String>,
    #[serde(flatten)]
    worker: WorkerJson,
    out_of_memory: bool,
    /// Its exception, or why it could not start.
    message: Option<String>,
    /// Its traceback, or else its last lines.
    lines: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct WorkerJson {
    rank: u32,
    local_rank: u32,
    device: Option<String>,
    state: WorkerState,
    /// Its exit status, or 128 plus its signal. Null if it outlasted SIGKILL.
    status: Option<u8>,
    /// The signal that killed it.
    signal: Option<String>,
    /// In an attempt that ended in waiting, the innermost frames of its main thread.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WorkerState {
    Succeeded,
    Failed,
    /// It was still running when muster began to stop the workers.
    Stopped,
}

#[derive(Serialize, JsonSchema)]
struct MetricJson {
    name: String,
    /// The lowest rank that printed it, whose values these are.
    rank: Option<u32>,
    count: u64,
    /// A number if it is a finite one, else text; null if no line matched.
    last: Value,
    min: Option<f64>,
    max: Option<f64>,
    /// An even selection of at most 512 of the numbers, in order.
    samples: Vec<f64>,
}

impl ReportJson {
    /// `cause` and the plan are masked already.
    pub fn new(report: Report, status: u8, cause: Option<String>, secrets: &Secrets) -> Self {
        let (mut attempts, mut nodes, mut metrics) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(outcome) = &report.outcome {
            let attempt = |attempt: &Attempt| {
                let world_size = report.world_sizes.get(&attempt.round.0).copied();
                AttemptJson::new(attempt, world_size, outcome.epoch)
            };
            nodes.extend(outcome.nodes.iter().map(NodeJson::from));
            attempts.extend(outcome.attempts.iter().map(attempt));
            metrics.extend(outcome.metrics.iter().map(|series| MetricJson::new(series, secrets)));
        }
        Self {
            version: 1,
            muster_version: env!("CARGO_PKG_VERSION"),
            status,
            ending: report.ending.into(),
            cause,
            started_at: date(report.started.0),
            duration_seconds: report.started.1.elapsed().as_secs_f64(),
            attempts,
            exclude: exclude(&nodes),
            nodes,
            metrics,
            goodput: report.outcome.as_ref().map(|outcome| GoodputJson::from(&outcome.goodput)),
            plan: report.plan,
        }
    }
}

impl From<Ending> for EndingJson {
    fn from(ending: Ending) -> Self {
        let (ending, signal) = match ending {
            Ending::Succeeded => (EndingName::Succeeded, None),
            Ending::Failed => (EndingName::Failed, None),
            Ending::Stopped(signal) => (EndingName::Stopped, Some(signal.to_string())),
            Ending::TimedOut => (EndingName::TimedOut, None),
            Ending::Hung => (EndingName::Hung, None),
            Ending::Aborted => (EndingName::Aborted, None),
        };
        Self { ending, signal }
    }
}

impl AttemptJson {
    fn new(attempt: &Attempt, world_size: Option<u32>, epoch: SystemTime) -> Self {
        let diagnosis = attempt.result.diagnosis.as_deref();
        let has_waited = diagnosis.is_some() || attempt.result.ending() == Ending::Hung;
        Self {
            attempt: attempt.round.0,
            world_size,
            status: attempt.result.status,
            ending: attempt.result.ending().into(),
            started_at: date(epoch + attempt.began),
            duration_seconds: attempt.duration.as_secs_f64(),
            failure: attempt.result.failed_worker().map(FailureJson::from),
            awaited: diagnosis.iter().flat_map(|it| it.awaited.iter()).collect(),
            diagnosis: diagnosis.map(|it| {
                Vec::from_iter([describe_diagnosis(it)].into_iter().chain(describe_waits(it)))
                    .join("\n")
            }),
            gpu_incidents: attempt
                .result
                .gpu_incidents
                .iter()
                .map(|it| it.description.to_string())
                .collect(),
            first_step_seconds: attempt.first_step.map(|time| time.as_secs_f64()),
            workers: attempt.workers.iter().map(WorkerJson::from).collect(),
            all_workers: attempt
                .overview
                .as_deref()
                .map(|overview| all_workers(overview, has_waited)),
        }
    }
}

fn all_workers(overview: &Overview, with_stacks: bool) -> Vec<PlacedWorkerJson> {
    let groups = overview.stacks.iter().filter(|_| with_stacks);
    let stacks: BTreeMap<_, _> =
        groups.flat_map(|it| it.ranks.iter().map(move |rank| (rank, &it.frames))).collect();
    let workers =
        overview.nodes.iter().flat_map(|node| node.workers().iter().map(move |it| (node, it)));
    let placed = workers.filter_map(|(node, state)| {
        let worker = WorkerOutcome {
            rank: state.rank,
            local_rank: state.local_rank,
            device: state.device.as_ref().map(ToString::to_string),
            end: state.end?,
            stack: stacks
                .get(&state.rank)
                .iter()
                .flat_map(|it| it.iter().map(ToString::to_string))
                .collect(),
        };
        Some(PlacedWorkerJson { host: node.host.to_string(), worker: (&worker).into() })
    });
    placed.collect()
}

impl From<&NodeHistory> for NodeJson {
    fn from(node: &NodeHistory) -> Self {
        let fate = match node.state {
            NodeState::Active => Fate::Active,
            NodeState::Spare => Fate::Spare,
            NodeState::LeftOut => Fate::LeftOut,
            NodeState::Departed => Fate::Departed,
            NodeState::Lost => Fate::Lost,
        };
        Self { host: node.host.to_string(), node_rank: node.index, failures: node.failures, fate }
    }
}

/// A host that has joined twice is named once.
fn exclude(nodes: &[NodeJson]) -> Option<String> {
    let left_out = nodes.iter().filter(|node| node.fate == Fate::LeftOut);
    let hosts: BTreeSet<_> = left_out.map(|node| node.host.as_str()).collect();
    (!hosts.is_empty()).then(|| Vec::from_iter(hosts).join(","))
}

/// The node that a worker ran on has masked its lines.
impl From<&FailedWorker> for FailureJson {
    fn from(failure: &FailedWorker) -> Self {
        let worker = WorkerOutcome {
            rank: failure.rank,
            local_rank: failure.local_rank,
            device: failure.device.as_ref().map(ToString::to_string),
            end: WorkerExit { exit: Some(failure.exit), stopped: false },
            stack: Vec::new(),
        };
        Self {
            host: failure.host.to_string(),
            service: failure.service.as_ref().map(ToString::to_string),
            worker: (&worker).into(),
            out_of_memory: failure.is_out_of_memory,
            message: failure.message.as_ref().map(ToString::to_string),
            lines: failure.lines.iter().map(ToString::to_string).collect(),
        }
    }
}

impl From<&WorkerOutcome> for WorkerJson {
    fn from(worker: &WorkerOutcome) -> Self {
        let state = match worker.end {
            end if end.stopped => WorkerState::Stopped,
            end if end.failed() => WorkerState::Failed,
            _ => WorkerState::Succeeded,
        };
        let signal = match worker.end.exit {
            Some(Exit::Signal(signal)) => Some(signal.to_string()),
            Some(Exit::Code(_)) | None => None,
        };
        Self {
            rank: worker.rank,
            local_rank: worker.local_rank,
            device: worker.device.clone(),
            state,
            status: worker.end.exit.map(Exit::status),
            signal,
            stack: worker.stack.clone(),
        }
    }
}

impl MetricJson {
    fn new(series: &Series, secrets: &Secrets) -> Self {
        let text = || series.last.as_deref().map(|text| secrets.mask(text)).into();
        Self {
            name: series.name.clone(),
            rank: series.rank,
            count: series.count,
            last: series.last_number().map_or_else(text, Value::from),
            min: series.range.map(|(min, _)| min),
            max: series.range.map(|(_, max)| max),
            samples: series.samples.clone(),
        }
    }
}

fn date(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hosts_that_were_left_out_are_excluded() {
        let node = |(host, fate): (&str, _)| NodeJson {
            host: host.into(),
            node_rank: None,
            failures: 3,
            fate,
        };
        let nodes = [
            ("n1", Fate::Lost),
            ("n7", Fate::LeftOut),
            ("n2", Fate::LeftOut),
            ("n7", Fate::LeftOut),
        ]
        .map(node);
        assert_eq!(exclude(&nodes).as_deref(), Some("n2,n7"));
        assert_eq!(exclude(&nodes[..1]), None);
    }
}
