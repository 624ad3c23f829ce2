//! Admission and seating.

use std::net::IpAddr;

use proptest::prelude::*;
use serde_json::json;

use super::{host, meeting, seeded};
use crate::link::message::{Hello, Message};
use crate::link::roll::{Admission, Roll};
use crate::link::{Card, Meeting, Place, Seat, Table, seating};

const ADMITTED: Admission = Admission::Admitted { replaces: None };

fn roll_of(hub: &Meeting) -> Roll {
    Roll::new(Hello::new(hub, [0; 32]), hub.names.clone())
}

/// Guest N comes from 192.0.2.N, and is instance N.
fn arrive(roll: &mut Roll, guest: u8, member: &Meeting) -> Admission {
    let hello = Hello::new(member, [guest; 32]).encode();
    roll.admit(guest.into(), source(guest), &hello.bytes)
}

fn source(guest: u8) -> IpAddr {
    [192, 0, 2, guest].into()
}

fn seat(members: &[Meeting]) -> Result<(Vec<Place>, Table), String> {
    let mut roll = roll_of(&members[0]);
    for (guest, member) in members.iter().enumerate().skip(1).rev() {
        assert_eq!(arrive(&mut roll, guest as u8, member), ADMITTED);
    }
    seating::seat(&roll.line_up(), &roll.names, 7)
}

fn with(mut member: Meeting, change: impl FnOnce(&mut Card)) -> Meeting {
    change(&mut member.card);
    member
}

#[track_caller]
fn assert_conflict(admission: Admission, phrase: &str) {
    assert!(
        matches!(&admission, Admission::Conflict(text) | Admission::Duplicate { conflict: text, .. } if text.contains(phrase)),
        "{admission:?}"
    );
}

#[test]
fn a_disagreement_gives_both_values() {
    let mut roll = roll_of(&meeting(0, 3));
    let size = arrive(&mut roll, 1, &meeting(3, 4));
    assert_conflict(size, "number of nodes: node 0 (host-0) has 3, but node 3 (host-3) has 4");
    let terms = [("the framework".into(), "jax".into())].into();
    let framework = arrive(&mut roll, 2, &Meeting { terms, ..meeting(1, 3) });
    assert_conflict(framework, "framework: node 0 (host-0) has torch, but node 1 (host-1) has jax");
}

#[test]
fn another_version_is_a_conflict_only_within_the_job() {
    let mut roll = roll_of(&meeting(0, 2));
    let mut from_the_future = |job| {
        let hello = json!({"protocol": 99, "job": job, "hostname": "new", "card": "unheard of"});
        roll.admit(1, source(1), format!("{hello}\n").as_bytes())
    };
    assert_conflict(from_the_future("ours"), "has 2, but new (from 192.0.2.1) has 99");
    assert!(matches!(from_the_future("theirs"), Admission::Stranger(_)));
}

#[test]
fn a_rank_is_taken_twice_only_by_two_processes() {
    let (mut roll, member) = (roll_of(&meeting(0, 3)), meeting(1, 3));
    assert_eq!(arrive(&mut roll, 1, &member), ADMITTED);
    let again = Hello::new(&member, [1; 32]).encode();
    assert_eq!(roll.admit(2, source(1), &again.bytes), Admission::Admitted { replaces: Some(1) });
    assert_conflict(arrive(&mut roll, 3, &member), "(from 192.0.2.1) and host-1 (from 192.0.2.3)");
    assert_eq!(arrive(&mut roll, 0, &meeting(0, 3)), Admission::Itself);
}

#[test]
fn a_member_that_cannot_exist_is_a_stranger() {
    let changes: [fn(&mut Card); 6] = [
        |card| card.index = Some(2),
        |card| card.node_rank = Some(2),
        |card| card.local_index = 1,
        |card| card.workers = 0,
        |card| card.workers = u32::MAX,
        |card| card.ports = vec![0],
    ];
    for change in changes {
        let admission = arrive(&mut roll_of(&meeting(0, 2)), 1, &with(meeting(1, 2), change));
        assert!(matches!(admission, Admission::Stranger(_)), "{admission:?}");
    }
}

#[test]
fn the_missing_are_named_up_to_a_point() {
    let mut hub = meeting(0, 3);
    hub.names.hosts.insert(2, "algo-3".into());
    let mut roll = roll_of(&hub);
    assert_eq!(roll.missing(), "2 of 3 nodes are missing: node 1, node 2 (algo-3)".into());
    arrive(&mut roll, 1, &meeting(2, 3));
    assert_eq!(roll.missing(), "1 of 3 nodes is missing: node 1".into());
    assert!(roll_of(&meeting(0, 100)).missing().to_string().ends_with("node 20 and 79 more"));
}

#[test]
fn members_without_ranks_get_them_by_name_whoever_comes_first() {
    let unranked = |name: &str, workers| {
        with(meeting(0, 3), |card| {
            (card.index, card.node_rank) = (None, None);
            (card.hostname, card.workers) = (name.into(), workers);
        })
    };
    for others in [[("a", 2), ("b", 4)], [("b", 4), ("a", 2)]] {
        let members = [("z", 1), others[0], others[1]].map(|(name, count)| unranked(name, count));
        let ranks: Vec<_> = seat(&members).unwrap().0.into_iter().map(|p| p.ranks).collect();
        assert_eq!(ranks, [0..1, 1..3, 3..7]);
    }
}

#[test]
fn workers_are_found_where_the_platform_says_or_else_where_they_called_from() {
    let mut members = [0, 1, 2].map(|index| with(meeting(index, 3), |card| card.ports = vec![7]));
    members[1].card.coordinator = host("first");
    members[2].card.address = Some(host("listed"));
    let hosts: Vec<_> = seat(&members).unwrap().1.peers.into_iter().map(|peer| peer.0).collect();
    assert_eq!(hosts, ["first", "192.0.2.1", "listed"].map(host));
    members[1].card.address = Some(host("listed"));
    assert!(seat(&members).unwrap_err().contains("two would have listed:7"));
}

#[test]
fn local_sizes_that_make_no_nodes_are_refused() {
    let second = with(meeting(1, 2), |card| (card.node_rank, card.local_count) = (None, 2));
    assert!(seat(&[meeting(0, 2), second]).unwrap_err().contains("whole nodes"));
}

/// As under mpirun: member N is on node `nodes[N]`, and knows only its place there.
fn dealt(nodes: &[u32], hostname: impl Fn(usize) -> String) -> Vec<Meeting> {
    let count = |among: &[u32], node| among.iter().filter(|&&other| other == node).count() as u32;
    let member = |(at, &node): (usize, &u32)| {
        with(meeting(at as u32, nodes.len() as u32), |card| {
            (card.local_index, card.local_count) = (count(&nodes[..at], node), count(nodes, node));
            (card.node_rank, card.hostname) = (None, hostname(at).into());
            card.workers = if card.local_count == 1 { node + 1 } else { 1 };
        })
    };
    nodes.iter().enumerate().map(member).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ranks_and_nodes_are_right_however_members_are_dealt(
        nodes in prop::collection::vec(0..6u32, 2..10),
    ) {
        let members = dealt(&nodes, |at| format!("host-{}", nodes[at]));
        let (places, table) = seat(&members).unwrap();
        let ranks = places.iter().flat_map(|place| place.ranks.clone());
        prop_assert!(ranks.eq(0..table.world_size));
        for (at, place) in places.iter().enumerate() {
            let seat = Seat { place: place.clone(), table: table.clone() };
            prop_assert!(seat.answers(&members[at].card, members[at].members));
            for (other, node) in places.iter().zip(&nodes) {
                prop_assert_eq!(other.node_rank == place.node_rank, *node == nodes[at]);
            }
        }
        let is_even = places.iter().all(|place| place.ranks.len() == places[0].ranks.len());
        prop_assert_eq!(table.imbalance.is_none(), is_even);
    }

    #[test]
    fn nodes_are_counted_where_host_names_do_not_tell_them_apart(
        nodes in prop::collection::vec(0..4u32, 2..10),
        has_containers: bool,
    ) {
        let members = dealt(&nodes, |at| if has_containers { at.to_string() } else { "same".into() });
        let distinct = nodes.iter().collect::<std::collections::HashSet<_>>().len();
        prop_assert_eq!(seat(&members).unwrap().1.node_count as usize, distinct);
    }
}
