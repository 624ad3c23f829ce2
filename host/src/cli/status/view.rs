//! What the text and the JSON both read from a status.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::types::{
    Activity, Call, CallState, GpuStatus, MetricSummary, NodeView, Overview, Ranks, TimeSpent,
    WorkerState,
};
use muster_engine::status::Status;
use schemars::JsonSchema;
use serde::Serialize;

/// What a rank is doing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum RankState {
    /// Its node did not answer.
    Unknown,
    /// Its probe has stopped answering, as when compiled code holds the GIL.
    Unresponsive,
    /// A signal has stopped it.
    Stopped,
    /// It is in a debugger.
    Debugged,
    Exited,
    /// It has yet to be started, or the attempt is over on its node.
    Idle,
    /// It has been in one call for half a second or more.
    Waiting,
    Running,
}

/// One rank, with what its node has said of it.
pub(super) struct Rank<'a> {
    pub(super) number: u32,
    pub(super) node: &'a NodeView,
    pub(super) worker: Option<&'a WorkerState>,
}

impl<'a> Rank<'a> {
    pub(super) fn all(overview: &'a Overview) -> Vec<Self> {
        let mut ranks = BTreeMap::new();
        for node in &overview.nodes {
            // A framework may number its workers otherwise than the rendezvous did.
            let expected = node.ranks.clone().filter(|_| node.workers().len() < node.ranks.len());
            ranks.extend(expected.map(|number| (number, (node, None))));
            ranks.extend(node.workers().iter().map(|worker| (worker.rank, (node, Some(worker)))));
        }
        ranks.into_iter().map(|(number, (node, worker))| Self { number, node, worker }).collect()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &'a Call> + use<'a> {
        self.worker
            .into_iter()
            .flat_map(|it| &it.calls)
            .filter(|call| call.state != CallState::Left)
    }

    pub(super) fn state(&self) -> RankState {
        match self.worker.map(|worker| worker.activity) {
            None if self.node.observation.is_none() => RankState::Unknown,
            None => RankState::Idle,
            Some(Activity::Unresponsive) => RankState::Unresponsive,
            Some(Activity::Stopped) => RankState::Stopped,
            Some(Activity::Debugged) => RankState::Debugged,
            Some(Activity::Exited) => RankState::Exited,
            Some(_) if self.calls().next().is_some() => RankState::Waiting,
            Some(Activity::Observed | Activity::Unobserved) => RankState::Running,
        }
    }
}

/// The hosts of the nodes that did not answer.
pub(super) fn unanswered(status: &Status) -> impl Iterator<Item = &str> {
    status
        .overview
        .nodes
        .iter()
        .filter(|node| node.observation.is_none())
        .map(|node| node.host.as_str())
}

/// Each metric, from the lowest rank that has printed it.
pub(super) fn metrics(overview: &Overview) -> Vec<&MetricSummary> {
    let mut by_name = BTreeMap::new();
    for metric in
        overview.nodes.iter().flat_map(|node| &node.observation).flat_map(|it| &it.metrics)
    {
        let lowest = by_name.entry(&metric.name).or_insert(metric);
        if metric.rank < lowest.rank {
            *lowest = metric;
        }
    }
    by_name.into_values().collect()
}

/// The first node's, so that every node shows the same.
pub(super) fn time_spent(status: &Status) -> TimeSpent {
    let mut observations = status.overview.nodes.iter().flat_map(|node| &node.observation);
    observations.find_map(|it| it.time_spent).unwrap_or(status.local.time_spent)
}

pub(super) fn without_stack(overview: &Overview) -> Ranks {
    let known = BTreeSet::from_iter(overview.stacks.iter().flat_map(|group| group.ranks.iter()));
    Rank::all(overview)
        .iter()
        .map(|rank| rank.number)
        .filter(|rank| !known.contains(rank))
        .collect()
}

pub(super) fn gpus(node: &NodeView) -> &[GpuStatus] {
    node.observation.as_ref().map_or(&[], |observation| &observation.gpus)
}
