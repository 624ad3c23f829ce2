//! What the schedules must reach in jobs whose members may change.

use muster_core::event::Event;
use muster_core::protocol::LeaseState;
use muster_core::types::{Blame, Cause, PeerFault};

use super::{Situation, ends_with, succeeds};
use crate::schedule::{Direction, Fault, Phase};
use crate::trace::{Entry, Record};

/// The ways in which the holder of a lease must be lost, in every phase.
pub const HOLDER_FAULTS: [&str; 5] = ["partition", "freeze", "kill", "power loss", "signal"];

pub const SITUATIONS: &[Situation] = &[
    ("a spare takes a place", |job, it| {
        job.elasticity.as_ref().is_some_and(|rules| !rules.is_range())
            && matches!(event(it), Some(Event::Assigned { is_change: true, .. }))
    }),
    ("a spare is lost", |_, it| matches!(event(it), Some(Event::IdleNodeGone(_)))),
    ("a node waits for a multiple", |job, it| {
        job.elasticity.as_ref().is_some_and(|rules| rules.node_multiple > 1)
            && matches!(it.entry, Entry::Spare(_))
    }),
    ("a job grows", |_, it| {
        matches!(
            event(it),
            Some(Event::StoppedByOthers(Some(Blame { cause: Cause::Growing { .. }, .. })))
        )
    }),
    ("a node returns for the fourth time, and succeeds", |job, it| {
        it.node.number >= job.hosts.len() + 3 && succeeds(it)
    }),
    ("no replacement comes in time", |_, it| matches!(ends_with(it), Some(Cause::TooFewNodes(_)))),
    ("a node that does not answer is dropped", |_, it| {
        matches!(event(it), Some(Event::NodeLost { fault: PeerFault::Unresponsive, .. }))
    }),
    ("a dropped node tries to get back", |job, it| {
        job.store.is_none() && matches!(event(it), Some(Event::Rejoining(_)))
    }),
    ("workers are fenced", |_, it| matches!(event(it), Some(Event::Fenced(_)))),
    ("a node is left out", |_, it| matches!(event(it), Some(Event::NodeLeftOut { .. }))),
    ("a node is cleared", |_, it| matches!(event(it), Some(Event::NodeCleared { .. }))),
    ("a job splits, and both halves reach the store", |job, it| {
        job.store.is_some()
            && matches!(
                it.entry,
                Entry::Fault { fault: Fault::Split { keeps_store: true, .. }, .. }
            )
    }),
    ("a third coordinator starts a round", |job, it| {
        job.store.is_some_and(|store| store.earlier_record.is_none())
            && matches!(it.entry, Entry::WorkersStarted(round) if round.term.number > 2)
    }),
    ("a coordinator without workers is struck", |job, it| {
        job.store.is_some()
            && matches!(it.entry, Entry::Fault { phase: Phase::Spare, is_on_coordinator: true, .. })
    }),
    ("a lease runs out", |_, it| {
        matches!(
            event(it),
            Some(Event::Rejoining(Blame { cause: Cause::Lost(PeerFault::LeaseLost(_)), .. }))
        )
    }),
    (
        "a lease is handed on",
        |_, it| matches!(&it.entry, Entry::Stored(record) if record.state == LeaseState::Released),
    ),
    ("the store comes back in time", |_, it| matches!(event(it), Some(Event::StoreAvailable))),
    ("the holder's writes only seem to fail", |_, it| {
        matches!(
            it.entry,
            Entry::Fault {
                fault: Fault::StoreOutage { direction: Direction::Inbound, .. },
                is_on_coordinator: true,
                ..
            }
        )
    }),
    ("a job succeeds after one that never gave up its lease", |job, it| {
        matches!(job.store.and_then(|store| store.earlier_record), Some((LeaseState::Held, _)))
            && succeeds(it)
    }),
];

fn event(record: &Record) -> Option<&Event> {
    if let Entry::Event(event) = &record.entry { Some(event) } else { None }
}
