//! What each node sees of its workers, and all of that put together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Diagnosis, GpuIncident, GpuStatus, Line, NodeState, Paragraph, Ranks, Round, Straggler,
    WorkerExit,
};

/// One node's workers, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// Those that have been started.
    pub workers: Vec<WorkerState>,
    /// Where their main threads are, as far as that is known.
    pub stacks: Vec<StackGroup>,
    /// The metrics that they have printed. Only in answer to a survey.
    pub metrics: Vec<MetricSummary>,
    /// Where the job's time has gone. Only the first node says, in answer to a survey.
    pub time_spent: Option<TimeSpent>,
    /// The workers' GPUs. Only in answer to a survey.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuStatus>,
    /// What those have reported during the attempt, the worst first. Only at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_incidents: Vec<GpuIncident>,
    /// Whatever the node's caller wants the first node to know. Only at the attempt's end.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: BTreeMap<Line, Line>,
}

/// What one worker is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerState {
    /// Its number in the job.
    pub rank: u32,
    /// Its number on its node.
    pub local_rank: u32,
    /// The process that muster started for it.
    pub pid: Option<u32>,
    /// Its device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Line>,
    /// The indices of its GPUs, among [`Observation::gpus`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<u32>,
    /// What has lately held the clock of one of those down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_by: Option<Line>,
    /// Whether it runs.
    pub activity: Activity,
    /// The calls in which it waits for other ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// How much of each of the latest windows of time it spent in such calls, in thousandths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_shares: Vec<u16>,
    /// How it ended, once the attempt has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<WorkerExit>,
}

/// Whether a worker runs, and whether its calls are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// It runs, and nothing tells of its calls.
    #[default]
    Unobserved,
    /// It runs, and its calls are known.
    Observed,
    /// Its probe has stopped answering, as when compiled code keeps the interpreter's lock.
    Unresponsive,
    /// A signal has stopped it.
    Stopped,
    /// It is at a debugger's prompt.
    Debugged,
    /// It has exited.
    Exited,
}

/// A collective, a send or a receive that has not finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The framework's name for its group of ranks. It is empty for the whole job.
    pub group: Line,
    /// What every member must call alike, such as `all_reduce(1024)`.
    pub operation: Line,
    /// Who has to take part.
    pub partners: Partners,
    /// For how long the worker has been in it.
    pub waited: Duration,
    /// Whether it still is.
    pub state: CallState,
}

/// Who has to take part in a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Partners {
    /// All of a group.
    Members {
        /// The collective's number in its group, which is the same on every member.
        number: u64,
        /// The group.
        ranks: Ranks,
    },
    /// The rank that a receive waits for.
    Sender(u32),
    /// The rank that a send waits for.
    Receiver(u32),
    /// The framework does not say.
    Unknown,
}

/// Whether a worker is still in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallState {
    /// It is.
    Pending,
    /// It has just left, whether the call finished or failed. That shows only that it had entered.
    Left,
    /// The framework has given up on the call.
    TimedOut,
}

/// Ranks whose main threads are at the same place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackGroup {
    /// The ranks.
    pub ranks: Ranks,
    /// The frames, innermost first.
    pub frames: Paragraph,
}

/// One `--metric`, as the lowest rank of a node has printed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetricSummary {
    /// The metric's name.
    pub name: Line,
    /// The rank that has printed it.
    pub rank: u32,
    /// Its last value.
    pub last: Line,
    /// Its values so far, as bars.
    pub sparkline: Line,
}

/// A node's time so far, by what the job was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeSpent {
    /// Before the first workers started.
    pub setting_up: Duration,
    /// From each start of the workers until their first step.
    pub starting: Duration,
    /// From then until the attempt stalled or began to end.
    pub training: Duration,
    /// Until a stall was noticed.
    pub stalled: Duration,
    /// Until the last process was gone.
    pub stopping: Duration,
    /// Between attempts: for other nodes, as a spare, or to back off.
    pub waiting: Duration,
}

impl TimeSpent {
    /// Each phase with its name, in order.
    pub fn phases(&self) -> [(&'static str, Duration); 6] {
        [
            ("setting_up", self.setting_up),
            ("starting", self.starting),
            ("training", self.training),
            ("stalled", self.stalled),
            ("stopping", self.stopping),
            ("waiting", self.waiting),
        ]
    }

    /// All of it.
    pub fn total(&self) -> Duration {
        self.phases().iter().fold(Duration::ZERO, |sum, &(_, time)| sum.saturating_add(time))
    }

    /// The share of it that went into training, from 0 to 1.
    pub fn goodput(&self) -> f64 {
        self.training.div_duration_f64(self.total().max(Duration::from_nanos(1)))
    }
}

/// The whole job, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overview {
    /// The latest round.
    pub round: Round,
    /// Where that round stands.
    pub phase: JobPhase,
    /// The members by rank, and then the others.
    pub nodes: Vec<NodeView>,
    /// The nodes' stacks, merged, with the rarest first.
    pub stacks: Vec<StackGroup>,
    /// Who is waited for, if anyone has waited long.
    pub diagnosis: Option<Diagnosis>,
    /// Who keeps the others waiting at every step.
    pub stragglers: Vec<Straggler>,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobPhase {
    /// It has too few nodes for a round.
    #[default]
    WaitingForNodes,
    /// Its nodes are setting up, planning, or backing off.
    Preparing,
    /// Its workers run, and have shown no sign of training.
    Running,
    /// They have shown one.
    Training,
    /// They are being stopped.
    Stopping,
}

/// One node in an [`Overview`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeView {
    /// Its host.
    pub host: Line,
    /// Its rank in the round, if it has one.
    pub index: Option<u32>,
    /// Where it stands.
    pub state: NodeState,
    /// The ranks of its workers.
    pub ranks: Range<u32>,
    /// `None` if it has not answered.
    pub observation: Option<Observation>,
}

impl NodeView {
    /// Its workers, as far as it has told of them.
    pub fn workers(&self) -> &[WorkerState] {
        self.observation.as_ref().map_or(&[], |observation| &observation.workers)
    }
}
