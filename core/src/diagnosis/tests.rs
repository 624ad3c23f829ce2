use super::*;
use crate::types::DiagnosisKind::{self, *};
use crate::types::{Activity, Call, CallState, NodeState, Observation, Partners, WorkerState};

fn call(group: &str, operation: &str, partners: Partners) -> Call {
    let (waited, state) = (Duration::from_secs(9), CallState::Pending);
    Call { group: group.into(), operation: operation.into(), partners, waited, state }
}

fn collective(group: &str, operation: &str, number: u64, members: &[u32]) -> Vec<Call> {
    let ranks = members.iter().copied().collect();
    vec![call(group, operation, Partners::Members { number, ranks })]
}

fn all_reduce(number: u64) -> Vec<Call> {
    collective("", "all_reduce", number, &[0, 1, 2])
}

/// A node for each rank.
fn nodes(calls: impl IntoIterator<Item = Vec<Call>>) -> Vec<NodeView> {
    let node = |(rank, calls): (u32, _)| {
        let worker =
            WorkerState { rank, calls, activity: Activity::Observed, ..Default::default() };
        NodeView {
            host: format!("host-{rank}").into(),
            index: Some(rank),
            state: NodeState::Active,
            ranks: rank..rank + 1,
            observation: Some(Observation { workers: vec![worker], ..Observation::default() }),
        }
    };
    (0..).zip(calls).map(node).collect()
}

fn worker(node: &mut NodeView) -> &mut WorkerState {
    &mut node.observation.as_mut().unwrap().workers[0]
}

fn verdict(nodes: &[NodeView]) -> Option<(DiagnosisKind, Vec<u32>)> {
    diagnose(nodes, &[], AWAITED_AFTER).map(|it| (it.kind, it.awaited.iter().collect()))
}

#[test]
fn the_rank_that_has_not_entered_is_awaited_once_the_wait_is_long() {
    let mut job = nodes([all_reduce(7), all_reduce(7), vec![]]);
    let found = diagnose(&job, &[], AWAITED_AFTER).unwrap();
    assert_eq!((found.kind, found.suspects[0].host.as_str()), (Missing, "host-2"));
    assert_eq!(found.waits[0].call.as_str(), "all_reduce number 7");
    assert_eq!(found.waits[0].ranks.to_string(), "ranks 0-1");
    job[..2].iter_mut().for_each(|it| worker(it).calls[0].waited = Duration::from_secs(4));
    assert_eq!(verdict(&job), None);
}

#[test]
fn a_chain_is_followed_through_groups_and_transfers() {
    let (first, second) =
        (collective("1", "barrier", 3, &[0, 1]), collective("2", "barrier", 1, &[1, 2]));
    let mut job =
        nodes([first, second, vec![call("", "recv", Partners::Sender(3))], vec![], vec![]]);
    worker(&mut job[1]).calls[0].waited = Duration::from_secs(1);
    assert_eq!(verdict(&job), Some((Missing, vec![3])));
}

#[test]
fn nobody_is_accused_when_all_have_entered() {
    assert_eq!(verdict(&nodes([7, 7, 7].map(all_reduce))), Some((AllEntered, vec![])));
    // Two have finished, and wait for the third, whose own call lacks nobody.
    assert_eq!(verdict(&nodes([8, 8, 7].map(all_reduce))), Some((AllEntered, vec![])));
    let (send, receive) = (Partners::Receiver(1), Partners::Sender(0));
    let job = nodes([vec![call("", "send", send)], vec![call("", "recv", receive)]]);
    assert_eq!(verdict(&job), Some((AllEntered, vec![])));
}

#[test]
fn the_minority_is_blamed_for_a_mismatch_and_nobody_for_a_tie() {
    let broadcast = collective("", "broadcast", 7, &[0, 1, 2]);
    assert_eq!(
        verdict(&nodes([all_reduce(7), broadcast.clone(), all_reduce(7)])),
        Some((Mismatch, vec![1]))
    );
    assert_eq!(verdict(&nodes([all_reduce(7), broadcast])), Some((Mismatch, vec![])));
}

#[test]
fn ranks_that_wait_for_each_other_are_in_a_deadlock() {
    let receive = |from| vec![call("", "recv", Partners::Sender(from))];
    assert_eq!(
        verdict(&nodes([receive(1), receive(0), all_reduce(7)])),
        Some((Deadlock, vec![0, 1]))
    );
}

#[test]
fn a_stopped_rank_is_awaited_even_inside_the_call() {
    let mut job = nodes([7, 7, 7].map(all_reduce));
    worker(&mut job[1]).activity = Activity::Stopped;
    assert_eq!(verdict(&job), Some((Missing, vec![1])));
}

#[test]
fn a_rank_that_nothing_is_known_of_is_blamed_only_for_want_of_another() {
    let mut job = nodes([all_reduce(7), vec![], vec![]]);
    job[1].observation = None;
    assert_eq!(verdict(&job), Some((Missing, vec![2])));
    worker(&mut job[2]).calls = all_reduce(7);
    assert_eq!(verdict(&job), Some((Missing, vec![1])));
}

#[test]
fn a_rank_that_failed_in_the_call_had_entered_it() {
    let mut job = nodes([all_reduce(7), all_reduce(7), vec![]]);
    worker(&mut job[0]).calls[0].state = CallState::TimedOut;
    worker(&mut job[1]).calls[0].state = CallState::Left;
    assert_eq!(verdict(&job), Some((Missing, vec![2])));
}

#[test]
fn a_straggler_stands_out_in_every_window() {
    let slow_ranks = |shares: &[&[u16]]| {
        let mut job = nodes(shares.iter().map(|_| vec![]));
        job.iter_mut().zip(shares).for_each(|(node, it)| worker(node).waiting_shares = it.to_vec());
        Vec::from_iter(stragglers(&job).iter().map(|it| (it.rank, it.percent_slower)))
    };
    assert_eq!(slow_ranks(&[&[100; 3], &[10; 3], &[100; 3]]), [(1, 10)]);
    assert_eq!(slow_ranks(&[&[10; 3], &[100; 3]]), [(0, 10)]);
    assert_eq!(slow_ranks(&[&[100; 3], &[10, 90, 10], &[100; 3]]), []);
    assert_eq!(slow_ranks(&[&[100; 2], &[10; 2], &[100; 2]]), []);
    assert_eq!(slow_ranks(&[&[990; 3], &[960; 3], &[990; 3]]), []);
}

#[test]
fn like_stacks_are_merged_and_the_awaited_come_first() {
    let mut job = nodes([all_reduce(7), vec![], vec![]]);
    for (node, place) in job.iter_mut().zip(["reduce", "load", "load"]) {
        let stack = (node.ranks.clone(), Paragraph::new(place));
        node.observation.as_mut().unwrap().stacks = group_stacks([stack]);
    }
    let stacks = overview(Round(0), JobPhase::Training, job, AWAITED_AFTER).stacks;
    let shown = Vec::from_iter(stacks.iter().map(|it| format!("{}: {}", it.ranks, it.frames)));
    assert_eq!(shown, ["ranks 1-2: load", "rank 0: reduce"]);
}
