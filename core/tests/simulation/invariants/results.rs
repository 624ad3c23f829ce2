//! That a job ends, and that its status can be believed.

use muster_core::event::Event;
use muster_core::types::{Blame, Cause, Exit, NodeName, RestartBlocker, RoundResult};

use crate::schedule::{Fault, Schedule};
use crate::trace::{Entry, NodeId, Outcome, RoundId, Trace};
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

/// Without a store, the others know node 0 by the address that they dial.
pub fn is_name_of(name: &NodeName, node: NodeId) -> bool {
    match &name.host {
        Some(host) if host.as_str().starts_with("node-") => host.as_str() == node.hostname(),
        _ => name.index == Some(0) && node.is_node_0(),
    }
}

pub fn every_node_ends_and_leaves_nothing(trace: &Trace) {
    let is_end = |entry: &Entry| {
        matches!(entry, Entry::Exited | Entry::Fault { fault: Fault::Crash { .. }, .. })
    };
    for node in trace.nodes() {
        assert!(trace.first(node, is_end).is_some(), "{} never ends", node.hostname());
    }
    let mut leaks =
        trace.find(|entry| matches!(entry, Entry::Finished { has_processes: true, .. }));
    assert!(leaks.next().is_none(), "a worker outlives its agent");
}

pub fn nodes_that_hear_the_coordinator_agree(trace: &Trace) {
    let Some(coordinator) = trace.outcomes().find(|outcome| outcome.node.is_node_0()) else {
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

/// This is how a spare comes to exit with the job's status.
pub fn nodes_that_stay_share_their_coordinators_result(trace: &Trace) {
    for Outcome { node, term, result, .. } in trace.outcomes() {
        let Some(coordinator) = trace
            .outcomes()
            .find(|it| it.term == term && Some(it.node) == term.map(|it| it.holder))
        else {
            continue;
        };
        let mut own = trace.0.iter().rev().filter(|record| record.node == node);
        let is_out = own.find_map(|record| match record.entry {
            Entry::Assigned(..) | Entry::Spare(_) => Some(false),
            Entry::Event(Event::Rejoining(_)) => Some(true),
            _ => None,
        });
        let has_left = trace.has_asked_to_leave(node) || trace.has_disconnected(coordinator.node);
        let is_cut_off = trace.faults().any(|it| it.fault.breaks_link())
            && lost_nodes(result).any(|name| is_name_of(name, coordinator.node));
        if is_out == Some(false) && !has_left && !is_cut_off {
            assert_eq!(result, coordinator.result, "{} disagrees", node.hostname());
        }
    }
}

pub fn status_0_means_that_every_worker_exited_0(schedule: &Schedule, trace: &Trace) {
    for Outcome { at, node, term, result, .. } in
        trace.outcomes().filter(|it| it.result.status == 0)
    {
        // A job that was stopped exits 0 if all its workers saved. One without a cause has finished.
        let is_stopped = matches!(result.cause(), Some(Cause::Stopped(_)));
        // A node that was out of its job reads the status in the store, and cannot tell which it was.
        let was_out = trace.has_rejoined(node);
        let good_exits = |of: RoundId| {
            let exits = trace.find(move |entry| {
                matches!(*entry, Entry::WorkerExited { round, exit: Exit::Code(0), reason, .. }
                    if round == of && (is_stopped || was_out || reason == ExitReason::Completed))
            });
            exits.filter(|exit| exit.at <= at)
        };
        let has_ended_well = |(_, member, round)| {
            good_exits(round).count() == trace.place(member, round).world.world_size as usize
        };
        let last_of_term =
            trace.starts().filter(|(.., round)| Some(round.term) == term).max_by_key(|it| it.2);
        let founder = term.map(|term| term.founder);
        let of_job = trace
            .starts()
            .filter(|(started, _, it)| *started <= at && Some(it.term.founder) == founder);
        let last_of_job = of_job.max_by_key(|it| it.2).filter(|_| was_out);
        // A node that leaves a job which can go on answers for its own workers.
        let has_left =
            schedule.elasticity.is_some() && is_stopped && trace.has_asked_to_leave(node);
        let has_saved = trace.starts().filter(|it| has_left && it.1 == node).last().is_some_and(
            |(.., round)| {
                good_exits(round).filter(|exit| exit.node == node).count()
                    == trace.place(node, round).own.ranks.len()
            },
        );
        assert!(
            has_saved || last_of_term.into_iter().chain(last_of_job).any(has_ended_well),
            "{} has status 0, though not every worker ended well",
            node.hostname()
        );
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
