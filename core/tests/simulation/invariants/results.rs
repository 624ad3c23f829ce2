//! That a job ends, and that its status can be believed.

use muster_core::types::{Blame, Cause, Exit, NodeName, RestartBlocker, RoundResult};

use crate::schedule::Fault;
use crate::trace::{Entry, NodeId, Outcome, Trace};
use crate::workers::ExitReason;

/// Every cause that a result mentions.
pub fn causes(result: &RoundResult) -> impl Iterator<Item = &Blame> {
    let blocker = match &result.restart_blocker {
        Some(RestartBlocker::Cause(blame)) => Some(blame),
        _ => None,
    };
    result.blame.iter().chain(blocker).chain(&result.also_lost)
}

/// The nodes that a result calls lost.
pub fn lost_nodes(result: &RoundResult) -> impl Iterator<Item = &NodeName> {
    let losses = causes(result).filter(|blame| matches!(blame.cause, Cause::Lost(_)));
    losses.map(|blame| blame.node.as_ref().expect("a lost node has a name"))
}

/// The others know node 0 by the address that they dial, and not by its host's own name.
pub fn is_name_of(name: &NodeName, node: NodeId) -> bool {
    match name.index {
        Some(0) => node.is_coordinator(),
        _ => name.host == Some(node.hostname().into()),
    }
}

pub fn every_node_ends_and_leaves_nothing(trace: &Trace) {
    let is_end =
        |entry: &Entry| matches!(entry, Entry::Exited | Entry::Fault(Fault::Crash { .. }, _));
    for node in trace.nodes() {
        assert!(trace.first(node, is_end).is_some(), "{} never ends", node.hostname());
    }
    let mut leaks =
        trace.find(|entry| matches!(entry, Entry::Finished { has_processes: true, .. }));
    assert!(leaks.next().is_none(), "a worker outlives its agent");
}

pub fn nodes_that_hear_the_coordinator_agree(trace: &Trace) {
    let Some(coordinator) = trace.outcomes().find(|outcome| outcome.node.is_coordinator()) else {
        return;
    };
    for Outcome { node, result, .. } in trace.outcomes().filter(|it| !trace.is_surplus(it.node)) {
        let is_undisturbed = trace.has_connected(node) && !trace.is_link_disturbed(node.host);
        // A node of a running job that had no word from the coordinator says so.
        let has_overcome_faults = trace.is_assigned(node)
            && !trace.has_disconnected(node)
            && !trace.has_disconnected(coordinator.node)
            && !lost_nodes(result).any(|name| is_name_of(name, node) || name.index == Some(0));
        if is_undisturbed || has_overcome_faults {
            assert_eq!(result, coordinator.result, "{} disagrees with node 0", node.hostname());
        }
    }
}

pub fn status_0_means_that_every_worker_exited_0(trace: &Trace) {
    for outcome in trace.outcomes().filter(|outcome| outcome.result.status == 0) {
        // A job that was stopped exits 0 if all its workers saved. One without a cause has finished.
        let is_stopped = matches!(outcome.result.cause(), Some(Cause::Stopped(_)));
        let good_exits = trace.find(|entry| {
            matches!(*entry, Entry::WorkerExited { round, exit: Exit::Code(0), reason, .. }
                if round == outcome.round && (is_stopped || reason == ExitReason::Completed))
        });
        let count = good_exits.filter(|exit| exit.at <= outcome.at).count() as u32;
        let world_size = trace.assignments().next().map(|(_, it)| it.world.world_size);
        assert_eq!(Some(count), world_size, "status 0, though not every worker ended well");
    }
}

/// A result has room for only the first of several losses.
pub fn a_node_lost_with_workers_is_named(trace: &Trace) {
    for crash in trace
        .faults()
        .filter(|it| matches!(it.fault, Fault::Crash { .. }) && it.phase.has_workers())
    {
        let is_only_loss = trace.faults().filter(|other| other.fault.breaks_link()).count() == 1
            && !trace.nodes().any(|node| trace.has_disconnected(node));
        for Outcome { node, result, .. } in trace.outcomes() {
            if trace.is_assigned(node) && !trace.has_disconnected(node) {
                let is_named =
                    lost_nodes(result).any(|name| !is_only_loss || is_name_of(name, crash.node));
                assert!(
                    is_named,
                    "{} does not name lost {}",
                    node.hostname(),
                    crash.node.hostname()
                );
            }
        }
    }
}
