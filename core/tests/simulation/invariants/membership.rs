//! What a change of members may cost, and who may be left out.

use std::collections::BTreeMap;

use muster_core::event::Event;
use muster_core::protocol::AgentMessage;
use muster_core::types::{Cause, Elasticity};

use super::results::is_name_of;
use crate::schedule::{Fault, Flaw, Schedule};
use crate::store::{EARLIER_FOUNDER, EARLIER_ROUND};
use crate::trace::{Entry, Injected, Outcome, Record, Trace};

pub fn survivors_keep_their_ranks(trace: &Trace) {
    let mut places = BTreeMap::new();
    for Record { node, entry, .. } in &trace.0 {
        match entry {
            Entry::Assigned(_, place) => {
                let (index, size) = (place.own.index, place.world.node_count);
                let last = places.insert(node, index).filter(|&last| last < size);
                assert!(
                    last.is_none_or(|last| last == index),
                    "{} changes its rank",
                    node.hostname()
                );
            }
            Entry::Spare(_) => _ = places.remove(node),
            // A node that was out of reach itself may find its rank taken.
            Entry::Event(Event::Rejoining(_)) => {
                let is_elsewhere = |fault| matches!(fault, Fault::Crash { .. } | Fault::Signal(..));
                if !trace.faults().all(|it| is_elsewhere(it.fault)) {
                    places.remove(node);
                }
            }
            _ => {}
        }
    }
}

pub fn only_a_failure_costs_a_restart(schedule: &Schedule, trace: &Trace) {
    let is_failure = |fault| matches!(fault, Fault::WorkerFails { .. } | Fault::Hang { .. });
    let failures = trace.faults().filter(|it| is_failure(it.fault)).count() as u32;
    let allowed = if schedule.flaw.is_some() { u32::MAX } else { failures };
    for Outcome { result, .. } in trace.results() {
        let number = result.restart.and_then(|restart| restart.number);
        let is_fatal = result.is_last()
            && result.restart_blocker.is_none()
            && result.cause().is_some_and(Cause::allows_restart);
        assert!(
            number.unwrap_or(is_fatal.into()) <= allowed,
            "a change of members counts as a failure"
        );
        assert!(number.is_none_or(|it| it <= schedule.policy.max_restarts), "a restart too many");
    }
}

pub fn a_bad_node_is_left_out_and_a_bad_script_tries_one_spare(
    schedule: &Schedule,
    rules: &Elasticity,
    trace: &Trace,
) {
    let is_plain_loss = |it: Injected| {
        matches!(it.fault, Fault::Crash { is_silent: true, replaced_after: None })
            && !it.is_on_coordinator
    };
    if !trace.faults().all(is_plain_loss) || schedule.has_tight_limit() {
        return;
    }
    let Some((first_start, _, round)) = trace.starts().next() else { return };
    let left_out = Vec::from_iter(trace.0.iter().filter_map(|record| match &record.entry {
        Entry::Event(Event::NodeLeftOut { node, .. }) if record.node == round.term.holder => {
            Some(node)
        }
        _ => None,
    }));
    assert!(left_out.len() <= usize::from(schedule.flaw.is_some()), "{left_out:?} are left out");
    let Some(Flaw::Node(host)) = schedule.flaw else { return };
    let bad = trace.nodes().find(|node| node.host == host).expect("every host has a node");
    assert!(left_out.iter().all(|name| is_name_of(name, bad)), "a sound node is left out");
    let mut clearances = trace.events(|event| matches!(event, Event::NodeCleared { .. }));
    assert!(clearances.next().is_none(), "a bad node is cleared");
    let is_ready =
        |entry: &Entry| matches!(entry, Entry::Sent(it) if it.message == AgentMessage::Ready);
    let others =
        Vec::from_iter(trace.find(is_ready).filter(|it| it.node != bad && it.at <= first_start));
    if trace.faults().next().is_none() && rules.size_for(others.len() as u32).is_some() {
        for outcome in
            trace.outcomes().filter(|it| others.iter().any(|ready| ready.node == it.node))
        {
            assert_eq!(
                outcome.result.blame, None,
                "a bad node ends a job that could do without it"
            );
        }
    }
}

pub fn a_new_job_inherits_nothing(trace: &Trace) {
    for Record { entry, .. } in &trace.0 {
        match entry {
            Entry::Stored(record) => {
                assert_ne!(record.term.founder, EARLIER_FOUNDER, "an earlier job is taken over");
                assert!(
                    record.round.is_none_or(|it| it.number < EARLIER_ROUND),
                    "its round is kept"
                );
            }
            Entry::Assigned(_, place) => assert!(place.round < EARLIER_ROUND, "its rounds go on"),
            _ => {}
        }
    }
}
