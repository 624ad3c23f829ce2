//! Which faults a job must get over, and which it must not even notice.

use std::time::Duration;

use muster_core::event::Event;
use muster_core::protocol::{LeaseState, Record};
use muster_core::types::{Blame, Cause, Elasticity, PeerFault};

use super::results::is_name_of;
use crate::partitions::HostSet;
use crate::random::{millis, seconds};
use crate::schedule::{Fault, Phase, Reach, Schedule};
use crate::store::CALL_TIMEOUT;
use crate::trace::{Entry, Injected, NodeId, Outcome, Trace};
use crate::workers::ExitReason;

/// A reset, a partition, a freeze or an outage of the store that is over in time, and the loss of a
/// spare. Only a growth may stop workers then.
pub fn a_passing_fault_touches_no_worker(schedule: &Schedule, trace: &Trace) {
    let faults = Vec::from_iter(trace.faults());
    let is_harmless = match faults[..] {
        [fault] => is_passing(fault.fault, schedule) || is_loss_of_spare(fault, schedule, trace),
        _ => faults.iter().all(|it| it.fault == Fault::Cut { is_seen_by_both: true }),
    };
    if !is_harmless || !schedule.is_sound() || !faults.is_empty() && schedule.has_long_silence() {
        return;
    }
    if has_lost_admission(trace) {
        return;
    }
    for exit in &trace.0 {
        if let Entry::WorkerExited { round, reason, .. } = exit.entry {
            let is_for_growth = || {
                trace
                    .events(|event| {
                        matches!(
                            event,
                            Event::StoppedByOthers(Some(Blame {
                                cause: Cause::Growing { .. },
                                ..
                            }))
                        )
                    })
                    .any(|stop| stop.node == exit.node && stop.at <= exit.at)
            };
            assert!(
                reason == ExitReason::Completed || is_for_growth(),
                "a worker of {round:?} is stopped"
            );
        }
    }
    let Some((.., first)) = trace.starts().next() else { panic!("no round starts") };
    let end = trace.outcomes().find(|it| it.node == first.term.holder).expect("every node ends");
    assert_eq!(end.result.blame, None, "the job should succeed");
    // The last result is offered only briefly, so a node that is away by then may miss it.
    if faults
        .iter()
        .all(|it| is_passing(it.fault, schedule) && it.at + schedule.heartbeat_timeout < end.at)
    {
        for Outcome { node, result, .. } in trace.outcomes().filter(|it| it.term == end.term) {
            assert_eq!(result.blame, None, "{} should succeed", node.hostname());
        }
    }
}

/// A node whose first admission is lost on the way has no session to mend, though it is a member.
fn has_lost_admission(trace: &Trace) -> bool {
    trace.nodes().any(|node| {
        let connected = trace.first(node, |entry| matches!(entry, Entry::Event(Event::Connected { .. })));
        trace
            .events(|event| matches!(event, Event::NodeLost { node: name, .. } if is_name_of(name, node)))
            .any(|loss| connected.is_none_or(|at| at > loss.at))
    })
}

fn is_passing(fault: Fault, schedule: &Schedule) -> bool {
    let beat = schedule.heartbeat_timeout / 10;
    // One call that is given up, the pause after it, and the handshake of the next.
    let redial = beat.clamp(millis(500), seconds(2)) * 9 / 8 + 7 * schedule.latency;
    // One write that fails, the pause after it, a conflict with itself, a read and another write.
    let renewal =
        schedule.store.map_or(Duration::ZERO, |it| CALL_TIMEOUT + millis(210) + 8 * it.latency);
    let (length, recovery) = match fault {
        Fault::Cut { .. } => return true,
        Fault::Partition(_, length) | Fault::Split { length, .. } => (length, redial.max(renewal)),
        Fault::Freeze { length, replaced_after: None } => (length, redial.max(renewal)),
        Fault::StoreOutage { length, .. } => (length, renewal),
        _ => return false,
    };
    length.saturating_add(2 * beat + recovery) < schedule.heartbeat_timeout
}

fn is_loss_of_spare(injected: Injected, schedule: &Schedule, trace: &Trace) -> bool {
    let Injected { at, node, phase, is_on_coordinator, .. } = injected;
    let is_needed_later = trace
        .find(|entry| matches!(entry, Entry::Assigned(..)))
        .any(|it| it.node == node && it.at > at);
    phase == Phase::Spare
        && !is_on_coordinator
        && victims(injected, schedule, trace) == Some(HostSet::of(node.host))
        && !is_needed_later
}

/// The hosts that a fault may take out of the job, or `None` if it may end the job for all.
fn victims(injected: Injected, schedule: &Schedule, trace: &Trace) -> Option<HostSet> {
    let own = HostSet::of(injected.node.host);
    match injected.fault {
        Fault::Split { half, keeps_store: false, .. } if schedule.store.is_some() => {
            Some(half | own)
        }
        // The coordinator's half goes on, and only further faults can change which that is.
        Fault::Split { half, .. } if trace.faults().count() == 1 => {
            let earlier = trace.find(|entry| matches!(entry, Entry::Event(Event::Elected { .. })));
            let holder =
                earlier.filter(|it| it.at <= injected.at).last().map_or(0, |it| it.node.host);
            Some(if (half | own).contains(holder) { !(half | own) } else { half | own })
        }
        // The job stops when the lease runs out, and its nodes wait for the store to come back.
        Fault::StoreOutage { is_everywhere: true, length, .. } => {
            (length < 2 * schedule.heartbeat_timeout && trace.faults().count() == 1)
                .then_some(HostSet::NONE)
        }
        Fault::Split { .. }
        | Fault::Signal(_, Reach::Job)
        | Fault::WorkerFails { .. }
        | Fault::Hang { .. } => None,
        _ => Some(own),
    }
}

/// Whatever befalls the other nodes, those that had joined and that no fault strikes finish the
/// work, if they are enough for a round. Without a store, node 0 must be one of them.
pub fn a_job_with_enough_sound_nodes_succeeds(
    schedule: &Schedule,
    rules: &Elasticity,
    trace: &Trace,
) {
    let struck =
        trace.faults().try_fold(HostSet::NONE, |all, it| Some(all | victims(it, schedule, trace)?));
    let Some(struck) = struck.filter(|_| schedule.is_sound()) else { return };
    let Some((.., first)) = trace.starts().next() else { return };
    let first_fault = trace.faults().next().map_or(Duration::MAX, |it| it.at);
    let is_sound = |node: &NodeId| {
        let joins = |entry: &Entry| matches!(*entry, Entry::Assigned(term, _) | Entry::Spare(term) if term.founder == first.term.founder);
        trace.first(*node, joins).is_some_and(|at| at < first_fault)
            && !struck.contains(node.host)
            && !is_dropped_after_reset(trace, *node)
    };
    let sound = Vec::from_iter(trace.nodes().filter(is_sound));
    let has_coordinator = schedule.store.is_some() || sound.iter().any(|node| node.is_node_0());
    if has_coordinator && rules.size_for(sound.len() as u32).is_some() {
        for Outcome { node, result, .. } in trace.outcomes().filter(|it| sound.contains(&it.node)) {
            let has_missed_success =
                trace.has_rejoined(node) && is_success_overwritten(trace, first.term.founder);
            assert!(
                result.blame.is_none() || has_missed_success,
                "{} should succeed",
                node.hostname()
            );
        }
    }
}

/// A reset at the coordinator strikes its peers too, and a round that has failed does not wait for them.
fn is_dropped_after_reset(trace: &Trace, node: NodeId) -> bool {
    let drops = |event: &Event| matches!(event, Event::NodeLost { node: name, fault: PeerFault::Reset } if is_name_of(name, node));
    trace.events(drops).next().is_some()
}

/// Whether the job succeeded, and a node that came afterwards began a new job in its record.
fn is_success_overwritten(trace: &Trace, founder: usize) -> bool {
    let records = trace
        .0
        .iter()
        .filter_map(|it| if let Entry::Stored(record) = &it.entry { Some(record) } else { None });
    let is_success = |it: &Record| {
        usize::from(it.term.founder.0[0]) == founder && it.state == LeaseState::Ended(0)
    };
    records.skip_while(|record| !is_success(record)).count() > 1
}
