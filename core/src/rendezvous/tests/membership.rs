//! Who holds which rank, and who is still alive.

use std::time::Duration;

use super::{actions, id, join, rendezvous_of, with};
use crate::rendezvous::Decision::{self, Complete, Dismiss, Fail, Probe};
use crate::rendezvous::{Conflict, PROBE_TIMEOUT, Rendezvous};
use crate::testing::config;
use crate::types::{AgentId, PeerFault};

const EARLY: Duration = Duration::ZERO;
const LATE: Duration = Duration::from_secs(60);

/// A job of three, which agent 1 has joined early, with rank 1.
fn awaiting_rank_2() -> Rendezvous {
    let mut rendezvous = rendezvous_of(&config(0, 3));
    assert_eq!(join(&mut rendezvous, EARLY, 1, &config(1, 3)), []);
    rendezvous
}

fn members(rendezvous: &Rendezvous) -> Vec<AgentId> {
    rendezvous.members.in_order().into_iter().map(|(id, _)| id).collect()
}

fn after_waiting(rendezvous: &mut Rendezvous, until: Duration) -> Vec<Decision> {
    rendezvous.handle_timeout(until);
    actions(rendezvous)
}

#[track_caller]
fn assert_fails(decisions: &[Decision], phrase: &str) {
    assert!(matches!(decisions, [Fail(it)] if it.to_string().contains(phrase)), "{decisions:?}");
}

#[test]
fn an_agent_that_dials_again_under_its_id_keeps_its_place() {
    let mut rendezvous = awaiting_rank_2();
    assert_eq!(join(&mut rendezvous, LATE, 1, &config(1, 3)), []);
    assert_eq!(members(&rendezvous), [0, 1].map(id));
    assert_eq!(join(&mut rendezvous, LATE, 2, &config(2, 3)), [Complete]);
}

#[test]
fn an_agent_that_has_dropped_out_is_missing_until_it_dials_again() {
    let mut rendezvous = awaiting_rank_2();
    rendezvous.remove(EARLY, id(1), PeerFault::Closed);
    assert_eq!(join(&mut rendezvous, EARLY, 2, &config(2, 3)), []);
    assert_eq!(rendezvous.members.missing().names, ["node 1".into()]);
    assert_eq!(join(&mut rendezvous, EARLY, 1, &config(1, 3)), [Complete]);
}

#[test]
fn a_rank_is_taken_twice_only_by_two_live_processes() {
    let mut rendezvous = awaiting_rank_2();
    assert_eq!(join(&mut rendezvous, LATE, 3, &config(1, 3)), [Probe(id(1))]);
    rendezvous.note_alive(LATE, id(1));
    assert_fails(&actions(&mut rendezvous), "(from 192.0.2.1) and host-1 (from 192.0.2.3)");
}

#[test]
fn the_coordinators_own_rank_is_a_duplicate_without_a_probe() {
    let decisions = join(&mut awaiting_rank_2(), LATE, 3, &config(0, 3));
    assert_fails(&decisions, "host-0 (where the job meets) and host-0 (from 192.0.2.3)");
}

#[test]
fn a_member_that_does_not_answer_is_replaced() {
    let mut rendezvous = awaiting_rank_2();
    assert_eq!(join(&mut rendezvous, LATE, 3, &config(1, 3)), [Probe(id(1))]);
    assert_eq!(join(&mut rendezvous, LATE, 2, &config(2, 3)), []);
    assert_eq!(after_waiting(&mut rendezvous, LATE + PROBE_TIMEOUT / 2), []);
    let replaced = Dismiss(id(1), Some(Conflict::Replaced));
    assert_eq!(after_waiting(&mut rendezvous, LATE + PROBE_TIMEOUT), [replaced, Probe(id(2))]);
    rendezvous.note_alive(LATE + PROBE_TIMEOUT, id(2));
    assert_eq!(actions(&mut rendezvous), [Complete]);
    assert_eq!(members(&rendezvous), [0, 3, 2].map(id));
}

#[test]
fn a_member_whose_connection_breaks_on_a_probe_is_replaced_at_once() {
    let mut rendezvous = awaiting_rank_2();
    assert_eq!(join(&mut rendezvous, LATE, 3, &config(1, 3)), [Probe(id(1))]);
    rendezvous.remove(LATE, id(1), PeerFault::Closed);
    assert_eq!(members(&rendezvous), [0, 3].map(id));
}

#[test]
fn the_rendezvous_completes_only_once_its_silent_members_have_answered() {
    let probing = || {
        let mut rendezvous = awaiting_rank_2();
        assert_eq!(join(&mut rendezvous, LATE, 2, &config(2, 3)), [Probe(id(1))]);
        rendezvous
    };
    let mut answered = probing();
    answered.note_alive(LATE, id(1));
    assert_eq!(actions(&mut answered), [Complete]);

    let mut unanswered = probing();
    assert_eq!(after_waiting(&mut unanswered, LATE + PROBE_TIMEOUT), [Dismiss(id(1), None)]);
    assert_eq!(members(&unanswered), [0, 2].map(id));
}

#[test]
fn the_missing_are_named_up_to_a_point() {
    let missing = |rendezvous: &Rendezvous| rendezvous.members.missing().to_string();
    let mut own = config(0, 3);
    own.names.hosts.insert(2, "algo-3".into());
    let mut rendezvous = rendezvous_of(&own);
    assert_eq!(missing(&rendezvous), "2 of 3 nodes are missing: node 1, node 2 (algo-3)");
    join(&mut rendezvous, EARLY, 1, &config(2, 3));
    assert_eq!(missing(&rendezvous), "1 of 3 nodes is missing: node 1");
    assert!(missing(&rendezvous_of(&config(0, 100))).ends_with("node 20 and 79 more"));
}

#[test]
fn a_replacement_without_a_rank_is_not_surplus_while_a_member_may_be_dead() {
    let unranked = |agent| with(config(agent, 3), |it| (it.index, it.node_rank) = (None, None));
    let mut rendezvous = rendezvous_of(&unranked(0));
    assert_eq!(join(&mut rendezvous, EARLY, 1, &unranked(1)), []);
    assert_eq!(join(&mut rendezvous, LATE, 2, &unranked(2)), [Probe(id(1))]);
    // Agent 2 has died since its hello, and agent 3 comes in its place.
    assert_eq!(join(&mut rendezvous, LATE, 3, &unranked(2)), [Probe(id(2))]);
    rendezvous.note_alive(LATE, id(1));
    let decisions = after_waiting(&mut rendezvous, LATE + PROBE_TIMEOUT);
    assert_eq!(decisions[0], Dismiss(id(2), None));
    assert_eq!(members(&rendezvous), [0, 1, 3].map(id));
}
