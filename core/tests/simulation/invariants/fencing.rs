//! That one round's workers are out of the way before the next one's start.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_core::agent::Command;
use muster_core::event::Event;
use muster_core::types::{Cause, PeerFault};

use super::results::is_name_of;
use crate::schedule::{Fault, Schedule};
use crate::trace::{Entry, NodeId, Record, RoundId, Trace};
use crate::workers::DEATH_TIME;

/// A job of fixed members never goes on without one, so nothing is excepted.
pub fn rounds_never_overlap(trace: &Trace) {
    if let Some(Overlap { earlier, later, .. }) = overlaps(trace).first() {
        panic!("{later:?} starts beside {earlier:?}");
    }
}

/// A round trains while all its workers are alive, and none has been asked to stop.
pub fn two_halves_never_both_train(schedule: &Schedule, trace: &Trace) {
    let mut training = BTreeMap::new();
    for (&Record { at, node, ref entry }, next) in trace.0.iter().zip(&trace.0[1..]) {
        match *entry {
            Entry::WorkersStarted(round) => {
                training.insert(node, (round, trace.place(node, round).world.node_count));
            }
            Entry::Command(
                Command::Stop(_) | Command::Follow(_) | Command::DumpStacks | Command::Kill,
            )
            | Entry::WorkerExited { .. }
            | Entry::Fault { fault: Fault::Crash { .. }, .. } => _ = training.remove(&node),
            _ => {}
        }
        if next.at == at || training.values().min() == training.values().max() {
            continue;
        }
        let awake =
            training.iter().filter(|&(&node, _)| wakes_at(schedule, trace, node, at) < next.at);
        let awake = Vec::from_iter(awake.map(|(_, &round)| round));
        let is_whole = |round: &&(RoundId, u32)| {
            awake.iter().filter(|it| it == round).count() == round.1 as usize
        };
        let whole = Vec::from_iter(awake.iter().filter(is_whole).map(|&(round, _)| round));
        let rival =
            whole.iter().find(|&&round| round != whole[0] && are_rivals(schedule, whole[0], round));
        assert!(rival.is_none(), "at {at:?}, {rival:?} trains beside {:?}", whole[0]);
    }
}

/// After a loss by the heartbeat timeout or by the lease, the lost workers are dead by the next round.
pub fn a_round_waits_for_the_workers_of_the_last(schedule: &Schedule, trace: &Trace) {
    for Overlap { at, node, earlier, later } in overlaps(trace) {
        let is_given_up_early = trace
            .events(|event| {
                matches!(event, Event::NodeLost { node: name, fault }
                    if is_name_of(name, node) && !matches!(fault, PeerFault::Silent(_)))
            })
            .any(|loss| loss.at <= at);
        let has_found_successor = trace.first(node, |entry| {
            matches!(*entry, Entry::Assigned(term, _) | Entry::Spare(term) if term == later.term)
        });
        let is_left_behind = has_found_successor.is_none_or(|found| at <= found + DEATH_TIME)
            && (has_ended_openly(trace, earlier.term.holder, at)
                || has_missed_resignation(trace, earlier.term.holder, node, at));
        assert!(
            at <= wakes_at(schedule, trace, node, at) + DEATH_TIME
                || is_given_up_early
                || is_left_behind
                || !are_rivals(schedule, earlier, later),
            "at {at:?}, {later:?} starts while {} has workers of {earlier:?}",
            node.hostname()
        );
    }
}

/// A round's first workers start while `node` has processes of an earlier one.
struct Overlap {
    at: Duration,
    node: NodeId,
    earlier: RoundId,
    later: RoundId,
}

fn overlaps(trace: &Trace) -> Vec<Overlap> {
    let (mut live, mut started, mut overlaps) = (BTreeMap::new(), Vec::new(), Vec::new());
    for &Record { at, node, ref entry } in &trace.0 {
        match *entry {
            Entry::WorkersStarted(later) => {
                if !started.contains(&later) {
                    started.push(later);
                    overlaps.extend(live.iter().map(|(&node, &earlier)| Overlap {
                        at,
                        node,
                        earlier,
                        later,
                    }));
                }
                live.insert(node, later);
            }
            Entry::ProcessesGone | Entry::Fault { fault: Fault::Crash { .. }, .. } => {
                _ = live.remove(&node)
            }
            _ => {}
        }
    }
    overlaps
}

/// Whether the others could tell by `now` that a coordinator had gone, without waiting out its lease.
fn has_ended_openly(trace: &Trace, holder: NodeId, now: Duration) -> bool {
    let ends = |entry: &Entry| {
        matches!(
            entry,
            Entry::Disconnected
                | Entry::Finished { .. }
                | Entry::Fault { fault: Fault::Crash { is_silent: false, .. }, .. }
        )
    };
    trace.first(holder, ends).is_some_and(|at| at <= now)
}

/// Whether `node` was cut off from a coordinator that lost its lease. It counts its timeout from the
/// cut, which may be later than the lease's last renewal.
fn has_missed_resignation(trace: &Trace, holder: NodeId, node: NodeId, now: Duration) -> bool {
    let knows = |who| {
        let is_resignation = |event: &Event| matches!(event, Event::Rejoining(it) if matches!(it.cause, Cause::Lost(PeerFault::LeaseLost(_))));
        trace.events(is_resignation).any(|it| it.node == who && it.at <= now)
    };
    knows(holder) && !knows(node)
}

/// Without a store, a new node 0 begins a new job, and cannot know of the old one.
fn are_rivals(schedule: &Schedule, one: RoundId, other: RoundId) -> bool {
    schedule.store.is_some() || one.term == other.term
}

/// When a node that has been frozen by `now` can act again. If it cannot hear the coordinator then,
/// it waits three beats, since the whole job may have been suspended.
fn wakes_at(schedule: &Schedule, trace: &Trace, node: NodeId, now: Duration) -> Duration {
    let freezes = trace.faults().filter_map(|it| match it.fault {
        Fault::Freeze { length, .. } if it.node == node && it.at <= now => Some(it.at + length),
        _ => None,
    });
    let may_be_cut_off = trace.faults().filter(|it| it.fault.breaks_link()).count() > 1;
    let wait = if may_be_cut_off { schedule.heartbeat_timeout * 3 / 10 } else { Duration::ZERO };
    freezes.max().map_or(Duration::ZERO, |thaw| thaw + wait)
}
