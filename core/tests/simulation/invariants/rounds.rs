//! Who takes part in a round, and when it may start.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::event::Event;
use muster_core::protocol::{AgentMessage, Envelope};

use crate::schedule::{Fault, Schedule};
use crate::trace::{Entry, Record, Trace};

pub fn ranks_are_given_once_each(schedule: &Schedule, trace: &Trace) {
    let Some((_, first)) = trace.assignments().next() else { return };
    let (mut ranks, mut indices) = (BTreeSet::new(), BTreeSet::new());
    for (node, assignment) in trace.assignments() {
        let own = &assignment.own;
        assert_eq!(assignment.world, first.world, "two nodes have different layouts");
        assert_eq!(own.ranks.len(), schedule.hosts[node.host].workers as usize);
        assert!(own.ranks.clone().all(|rank| ranks.insert(rank)), "a rank is given twice");
        assert!(indices.insert(own.index), "a node's number is given twice");
        if schedule.is_ranked || node.is_coordinator() {
            assert_eq!(own.index as usize, node.host, "a node has not the rank that it asked for");
        }
    }
    let world = BTreeSet::from_iter(0..first.world.world_size);
    assert!(ranks.is_subset(&world), "a rank is outside the world");
    assert!(indices.len() < schedule.hosts.len() || ranks == world, "a rank is given to nobody");
}

pub fn rounds_start_with_all_nodes(schedule: &Schedule, trace: &Trace) {
    let (mut planned, mut has_lost_node) = (BTreeSet::new(), false);
    for Record { node, entry, .. } in &trace.0 {
        match *entry {
            Entry::Sent(Envelope { round, message: AgentMessage::Planned }) => {
                planned.insert((round, node));
            }
            Entry::Event(Event::NodeLost { .. }) => has_lost_node = true,
            Entry::Event(Event::RoundStarted { round, .. }) => {
                let ready = planned.iter().filter(|&&(planned, _)| planned == round).count();
                assert_eq!(
                    ready,
                    schedule.hosts.len(),
                    "round {round} starts before all are ready"
                );
                assert!(round.0 <= schedule.policy.max_restarts, "round {round} is one too many");
                assert!(
                    !(has_lost_node && node.is_coordinator()),
                    "round {round} starts after a loss"
                );
            }
            _ => {}
        }
    }
}

/// Membership is fixed, so this holds for the whole job, and not only for its connected part.
pub fn rounds_never_overlap(trace: &Trace) {
    let mut live = BTreeMap::new();
    for Record { node, entry, .. } in &trace.0 {
        match *entry {
            Entry::WorkersStarted(round) => {
                assert!(
                    live.values().all(|&other| other == round),
                    "round {round} starts beside {live:?}"
                );
                live.insert(node, round);
            }
            Entry::ProcessesGone | Entry::Fault(Fault::Crash { .. }, _) => {
                live.remove(node);
            }
            _ => {}
        }
    }
}

pub fn nothing_starts_after_a_stop_signal(trace: &Trace) {
    for start in trace.find(|entry| matches!(entry, Entry::WorkersStarted(_))) {
        let signalled = trace.first(start.node, |entry| matches!(entry, Entry::Signalled));
        assert!(signalled.is_none_or(|at| at >= start.at), "workers start after a stop signal");
    }
}

pub fn payloads_arrive_intact(schedule: &Schedule, trace: &Trace) {
    let (mut sent, mut received) = (Vec::new(), 0);
    for Record { node, entry, .. } in &trace.0 {
        match entry {
            Entry::PayloadSent(round) => {
                let own = trace.assignments().filter(|(assigned, _)| assigned == node);
                sent.extend(own.map(|(_, assignment)| (round, &assignment.own.ranks)));
            }
            Entry::PayloadReceived { round, from, is_intact } => {
                assert!(is_intact, "a payload has changed on its way");
                assert!(sent.contains(&(round, from)), "nobody sent the payload from {from:?}");
                received += 1;
            }
            _ => {}
        }
    }
    if trace.faults().next().is_none() && !schedule.has_tight_limit() && !sent.is_empty() {
        // One goes each way between node 0 and every other node.
        assert_eq!(received, 2 * (schedule.hosts.len() - 1), "a payload is lost");
    }
}
