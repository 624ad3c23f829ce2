//! What the nodes' observations say about the job as a whole. These are plain functions.

mod awaited;
mod stragglers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

pub use awaited::describe_call;
pub(crate) use awaited::diagnose;
pub use stragglers::WINDOWS;
pub(crate) use stragglers::stragglers;

use crate::types::{JobPhase, Line, NodeView, Overview, Paragraph, Round, StackGroup};

/// In a running job, a rank is awaited once others have waited this long for it.
pub const AWAITED_AFTER: Duration = Duration::from_secs(5);

/// The most different stacks in an overview.
const MAX_STACK_GROUPS: usize = 1_024;

/// Combines the nodes' observations. A wait counts once it has lasted for `min_wait`.
pub fn overview(
    round: Round,
    phase: JobPhase,
    mut nodes: Vec<NodeView>,
    min_wait: Duration,
) -> Overview {
    let observations = nodes.iter_mut().filter_map(|node| node.observation.as_mut());
    let groups = observations.flat_map(|observation| mem::take(&mut observation.stacks));
    let stacks =
        group_stacks(groups.map(|group| (Vec::from_iter(group.ranks.iter()), group.frames)));
    let diagnosis = diagnose(&nodes, &stacks, min_wait);
    let mut overview =
        Overview { round, phase, stragglers: stragglers(&nodes), nodes, stacks, diagnosis };
    if let Some(diagnosis) = &overview.diagnosis {
        let is_awaited =
            |group: &StackGroup| group.ranks.iter().any(|it| diagnosis.awaited.contains(it));
        overview.stacks.sort_by_cached_key(|group| !is_awaited(group));
    }
    if overview.stacks.len() > MAX_STACK_GROUPS {
        // The rarest and the commonest stacks tell the most, so those in between are dropped.
        overview.stacks.drain(MAX_STACK_GROUPS / 2..overview.stacks.len() - MAX_STACK_GROUPS / 2);
    }
    overview
}

/// Joins the ranks that have the same frames. The rarest stack comes first.
pub fn group_stacks<R: IntoIterator<Item = u32>>(
    stacks: impl IntoIterator<Item = (R, Paragraph)>,
) -> Vec<StackGroup> {
    let mut groups: BTreeMap<Vec<Line>, (Vec<u32>, Paragraph)> = BTreeMap::new();
    for (ranks, frames) in stacks.into_iter().filter(|(_, frames)| !frames.is_empty()) {
        groups.entry(frames.to_vec()).or_insert_with(|| (Vec::new(), frames)).0.extend(ranks);
    }
    let group =
        |(ranks, frames): (Vec<u32>, _)| StackGroup { ranks: ranks.into_iter().collect(), frames };
    let mut groups: Vec<_> = groups.into_values().map(group).collect();
    groups.sort_by_cached_key(|group| (group.ranks.len(), group.ranks.iter().next()));
    groups
}
