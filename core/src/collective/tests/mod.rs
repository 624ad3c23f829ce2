mod wire;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use proptest::prelude::*;

use super::local::Caller;
use super::message::{Action, Answer, Call};
use super::*;
use crate::types::{Exit, Signal};

const WORKERS_EACH: u32 = 2;

/// Nodes' collectives, joined by links that deliver in order, but only when told to.
struct Job {
    nodes: Vec<LocalCollective>,
    /// As (from, to).
    links: HashMap<(usize, usize), VecDeque<Vec<u8>>>,
    answers: HashMap<u32, Vec<Answer>>,
}

fn ranks_of(node: usize) -> Range<u32> {
    node as u32 * WORKERS_EACH..(node as u32 + 1) * WORKERS_EACH
}

fn give(label: &str, value: &[u8]) -> Action {
    Action::Give { label: label.parse().unwrap(), value: value.into() }
}

impl Job {
    fn new(size: usize) -> Self {
        let root = Reach::Root { world_size: size as u32 * WORKERS_EACH };
        let node =
            |node| LocalCollective::new(if node == 0 { root } else { Reach::Link }, ranks_of(node));
        let nodes = (0..size).map(node).collect();
        Self { nodes, links: HashMap::new(), answers: HashMap::new() }
    }

    fn act(&mut self, rank: u32, action: Action) {
        let node = (rank / WORKERS_EACH) as usize;
        let local = &mut self.nodes[node];
        match action {
            Action::Exit(exit) => local.on_exit(rank, exit),
            action => local.on_call(Caller(rank.into()), &Call { rank, action }.encode()),
        }
        self.collect(node);
    }

    fn collect(&mut self, node: usize) {
        let receivers = if node == 0 { 1..self.nodes.len() } else { 0..1 };
        for effect in self.nodes[node].take_effects() {
            match effect {
                Effect::Answer(callers, answer) => callers.into_iter().for_each(|Caller(rank)| {
                    self.answers.entry(rank as u32).or_default().push(answer.clone());
                }),
                Effect::Send(payload) => receivers.clone().for_each(|to| {
                    self.links.entry((node, to)).or_default().push_back(payload.clone());
                }),
            }
        }
    }

    fn deliver(&mut self, (from, to): (usize, usize)) {
        if let Some(payload) = self.links.entry((from, to)).or_default().pop_front() {
            self.nodes[to].on_payload(ranks_of(from), &payload);
            self.collect(to);
        }
    }

    fn settle(&mut self) {
        while let Some((&link, _)) = self.links.iter().find(|(_, queue)| !queue.is_empty()) {
            self.deliver(link);
        }
    }

    fn play(size: usize, actions: impl IntoIterator<Item = (u32, Action)>) -> Self {
        let mut job = Self::new(size);
        for (rank, action) in actions {
            job.act(rank, action);
            job.settle();
        }
        job
    }

    fn answers(&self, rank: u32) -> &[Answer] {
        self.answers.get(&rank).map_or(&[], Vec::as_slice)
    }

    #[track_caller]
    fn assert_refused(&self, ranks: &[u32], words: &str) {
        for &rank in ranks {
            let answers = self.answers(rank);
            let is_so = matches!(answers, [Answer::Refused(reason)] if reason.contains(words));
            assert!(is_so, "rank {rank} got {answers:?}");
        }
    }
}

#[test]
fn nobody_is_answered_before_the_last_has_given() {
    let mut job = Job::play(2, [0, 3, 1].map(|rank| (rank, give("a", b""))));
    assert!(job.answers.is_empty());
    job.act(2, give("a", b"x"));
    job.settle();
    (0..4).for_each(|rank| assert_eq!(job.answers(rank), [Answer::Values(vec![(2, b"x".into())])]));
}

#[test]
fn another_label_fails_those_that_wait_and_those_that_come_later() {
    let job = Job::play(2, [(0, give("a", b"")), (3, give("b", b"")), (2, give("a", b""))]);
    job.assert_refused(&[0, 2, 3], "rank 3 called `b`, but rank 0 called `a`");
}

#[test]
fn a_worker_that_is_gone_is_named_even_if_it_had_given() {
    let killed = Action::Exit(Exit::Signal(Signal::KILL));
    let actions = [(0, give("a", b"")), (3, give("a", b"")), (3, killed), (2, give("a", b""))];
    Job::play(2, actions).assert_refused(&[0, 2], "rank 3 was killed by SIGKILL");
}

#[test]
fn the_limit_is_on_all_values_together() {
    let half = vec![0; MAX_BYTES / 2];
    let job = Job::play(2, [(0, give("a", &half)), (2, give("a", &half))]);
    job.assert_refused(&[0, 2], "over the limit of 16 MiB");
}

#[test]
fn a_second_call_by_one_worker_is_refused_and_the_first_stands() {
    let job = Job::play(1, [(0, give("a", b"1")), (0, give("a", b"2")), (1, give("a", b""))]);
    assert!(matches!(&job.answers(0)[0], Answer::Refused(reason) if reason.contains("already")));
    assert_eq!(job.answers(1), [Answer::Values(vec![(0, b"1".into())])]);
}

#[test]
fn a_worker_that_has_finished_waits_for_all_the_others_to_exit() {
    let exit = || Action::Exit(Exit::Code(0));
    let mut job =
        Job::play(2, [(0, Action::Finish), (1, exit()), (2, exit()), (3, give("a", b""))]);
    job.assert_refused(&[3], "rank 0 has finished");
    assert_eq!(job.answers(0), []);
    job.act(3, exit());
    job.settle();
    job.act(0, Action::Finish);
    assert_eq!(job.answers(0), [Answer::AllLeft, Answer::AllLeft]);
}

#[test]
fn a_node_cannot_speak_for_the_workers_of_another() {
    let mut job = Job::play(3, [(0, give("a", b""))]);
    job.nodes[0].on_payload(ranks_of(1), &Call { rank: 4, action: give("a", b"") }.encode());
    job.collect(0);
    job.assert_refused(&[0], "the muster of rank 2 sent a damaged message");
}

#[test]
fn without_a_link_a_call_is_refused_at_once() {
    let mut job = Job::new(2);
    job.nodes[1] = LocalCollective::new(Reach::CutOff, ranks_of(1));
    job.act(2, give("a", b""));
    job.act(3, Action::Finish);
    job.assert_refused(&[2, 3], "--no-roll-call");
}

proptest! {
    /// A quick worker's exit, or its next call, must not overtake a slow worker's answer.
    #[test]
    fn workers_in_step_all_succeed_whatever_the_timing(
        schedule in prop::collection::vec((0..6u32, 0..3usize), 0..120),
    ) {
        const ROUNDS: usize = 3;
        let mut job = Job::new(3);
        let mut steps_taken = [0; 6];
        let to_the_end = (0..6).flat_map(|rank| (0..3).map(move |choice| (rank, choice))).cycle();
        for (rank, choice) in schedule.into_iter().chain(to_the_end.take(400)) {
            let (node, step) = ((rank / WORKERS_EACH) as usize, steps_taken[rank as usize]);
            match choice {
                0 => job.deliver((node, 0)),
                1 => job.deliver((0, node)),
                _ if step > ROUNDS || job.answers(rank).len() < step => {}
                _ => {
                    let next = give(&step.to_string(), &[rank as u8, step as u8]);
                    job.act(rank, if step < ROUNDS { next } else { Action::Exit(Exit::Code(0)) });
                    steps_taken[rank as usize] += 1;
                }
            }
        }
        let exchange = |step| (0..6).map(|rank| (rank, vec![rank as u8, step as u8])).collect();
        let expected: Vec<_> = (0..ROUNDS).map(exchange).map(Answer::Values).collect();
        for rank in 0..6 {
            prop_assert_eq!(job.answers(rank), &expected[..]);
        }
    }
}
