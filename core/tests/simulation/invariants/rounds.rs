//! Who takes part in a round, and when it may start.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::event::Event;

use crate::schedule::Schedule;
use crate::trace::{Entry, Outcome, Record, Trace};

pub fn ranks_are_given_once_each(schedule: &Schedule, trace: &Trace) {
    let mut rounds = BTreeMap::new();
    for (node, round, assignment) in trace.assignments() {
        let (world, ranks, indices) =
            rounds.entry(round).or_insert((&assignment.world, BTreeSet::new(), BTreeSet::new()));
        let own = &assignment.own;
        assert_eq!(assignment.world, **world, "two nodes have different layouts");
        assert_eq!(own.ranks.len(), schedule.hosts[node.host].workers as usize);
        assert!(own.ranks.clone().all(|rank| ranks.insert(rank)), "a rank is given twice");
        assert!(indices.insert(own.index), "a node's number is given twice");
        if schedule.elasticity.is_none() && (schedule.is_ranked || node.is_node_0()) {
            assert_eq!(own.index as usize, node.host, "a node has not the rank that it asked for");
        }
    }
    for (world, ranks, indices) in rounds.into_values() {
        let (size, all) = (world.node_count, BTreeSet::from_iter(0..world.world_size));
        let allowed = schedule
            .elasticity
            .as_ref()
            .map_or(Some(schedule.hosts.len() as u32), |it| it.size_for(size));
        assert_eq!(Some(size), allowed, "a round has a size that the rules forbid");
        assert!(ranks.is_subset(&all), "a rank is outside the world");
        assert!(indices.len() < size as usize || ranks == all, "a rank is given to nobody");
    }
}

pub fn rounds_start_with_all_nodes(trace: &Trace) {
    let mut planned = BTreeSet::new();
    for Record { node, entry, .. } in &trace.0 {
        match *entry {
            Entry::Planned(round) => _ = planned.insert((round, node)),
            Entry::WorkersStarted(round) => {
                let ready = planned.iter().filter(|&&(planned, _)| planned == round).count();
                let size = trace.place(*node, round).world.node_count as usize;
                assert_eq!(ready, size, "{round:?} starts before all are ready");
            }
            _ => {}
        }
    }
}

/// Workers name their checkpoints and logs by it, whichever coordinator has started them.
pub fn a_rounds_number_is_used_once(trace: &Trace) {
    let rounds = Vec::from_iter(BTreeSet::from_iter(trace.starts().map(|(.., round)| round)));
    for pair in rounds.windows(2).filter(|pair| pair[0].term.founder == pair[1].term.founder) {
        assert!(pair[0].number < pair[1].number, "{:?} follows {:?}", pair[1], pair[0]);
    }
}

pub fn only_a_restart_makes_another_round(schedule: &Schedule, trace: &Trace) {
    let loss = trace.events(|event| matches!(event, Event::NodeLost { .. })).next();
    for (at, node, round) in trace.starts() {
        assert!(round.number.0 <= schedule.policy.max_restarts, "{round:?} is one too many");
        assert!(
            loss.is_none_or(|it| it.node != node || it.at >= at),
            "{round:?} starts after a loss"
        );
    }
}

pub fn nothing_starts_after_a_stop_signal(trace: &Trace) {
    for (started, node, _) in trace.starts() {
        let signalled = trace.first(node, |entry| matches!(entry, Entry::Signalled));
        assert!(signalled.is_none_or(|at| at >= started), "workers start after a stop signal");
    }
}

pub fn payloads_arrive_intact_and_once(trace: &Trace) {
    let (mut sent, mut received) = (Vec::new(), BTreeSet::new());
    for &Record { node, ref entry, .. } in &trace.0 {
        match *entry {
            Entry::PayloadSent(round) => sent.push((round, &trace.place(node, round).own.ranks)),
            Entry::PayloadReceived { round, ref from, is_intact } => {
                assert!(is_intact, "a payload has changed on its way");
                assert!(sent.contains(&(round, from)), "nobody sent the payload from {from:?}");
                assert!(received.insert((node, round, from.start)), "a payload arrives twice");
            }
            _ => {}
        }
    }
    // One goes each way between rank 0 and every other node, and the round's result follows them.
    for Outcome { node, result, .. } in trace.outcomes().filter(|it| !trace.has_rejoined(it.node)) {
        let last = trace.assignments().filter(|&(it, ..)| it == node).last();
        let is_last = |round| trace.starts().all(|(.., it)| it <= round);
        let Some((_, round, place)) = last.filter(|it| result.blame.is_none() && is_last(it.1))
        else {
            continue;
        };
        let is_due = |from: u32| (from == 0) != (place.own.index == 0);
        for (_, from) in sent.iter().filter(|(it, from)| *it == round && is_due(from.start)) {
            assert!(received.contains(&(node, round, from.start)), "a payload is lost");
        }
    }
}
