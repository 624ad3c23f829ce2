//! Leaving out a node that keeps failing, and no others.

use std::time::Duration;

use super::{DONE, Job, just_now};
use crate::testing::failure;
use crate::types::{Elasticity, Exit, NodeState, Policy};

const ROUNDS: u32 = 12;

/// Two nodes train, and three are spares.
fn job() -> Job {
    let rules = Elasticity { spare_nodes: 3, ..Elasticity::fixed(5) };
    Job::new(5, Some(rules), Policy { max_restarts: ROUNDS, ..Policy::default() })
}

/// Plays rounds in which `failing` picks the members that fail, until it picks none. Gives every
/// agent that had workers.
fn play(job: &mut Job, failing: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut used = Vec::new();
    for _ in 0..ROUNDS {
        used.extend(job.members());
        let failed = failing(&job.members());
        if failed.is_empty() {
            break;
        }
        job.start();
        job.wait(Duration::from_secs(10));
        failed
            .into_iter()
            .for_each(|agent| _ = job.say(agent, just_now(failure(Exit::Code(1), ""))));
        job.conclude(&DONE);
    }
    used.sort();
    used.dedup();
    used
}

fn left_out(job: &Job) -> Vec<(&str, u32)> {
    let nodes = job.histories.iter().filter(|node| node.state == NodeState::LeftOut);
    nodes.map(|node| (node.host.as_str(), node.failures)).collect()
}

#[test]
fn a_bad_node_is_left_out_after_three_rounds_even_if_it_coordinates() {
    for (bad, members) in [(1, [0, 2]), (0, [2, 1])] {
        let mut job = job();
        play(&mut job, |members| members.iter().copied().filter(|&it| it == bad).collect());
        assert_eq!(job.members(), members);
        assert_eq!(left_out(&job), [(&*format!("host-{bad}"), 3)]);
    }
}

#[test]
fn a_fault_that_follows_the_rank_tries_one_spare_and_accuses_nobody() {
    let mut job = job();
    assert_eq!(play(&mut job, |members| vec![members[1]]), [0, 1, 2]);
    assert_eq!(left_out(&job), []);
}

#[test]
fn a_fault_that_hits_everyone_tries_no_spare() {
    let mut job = job();
    assert_eq!(play(&mut job, <[u8]>::to_vec), [0, 1]);
}

#[test]
fn a_fault_that_the_fastest_node_always_reaches_first_tries_one_spare() {
    let mut job = job();
    let lowest = |members: &[u8]| members.iter().copied().min().into_iter().collect();
    assert_eq!(play(&mut job, lowest), [0, 1, 2]);
    assert_eq!(left_out(&job), []);
}

#[test]
fn a_second_bad_node_is_left_out_once_the_job_has_run_well_without_the_first() {
    let mut job = job();
    let only =
        |bad| move |members: &[u8]| members.iter().copied().filter(|&it| it == bad).collect();
    play(&mut job, only(1));
    job.start();
    job.wait(Duration::from_secs(3_600));
    job.say(2, just_now(failure(Exit::Code(1), "")));
    job.conclude(&DONE);
    play(&mut job, only(2));
    assert_eq!(left_out(&job), [("host-1", 3), ("host-2", 3)]);
}

#[test]
fn a_node_that_is_left_out_is_not_cleared_by_failing_again_as_a_last_resort() {
    let mut job = job();
    let only_1 = |members: &[u8]| members.iter().copied().filter(|&it| it == 1).collect();
    play(&mut job, only_1);
    [3, 4, 2].into_iter().for_each(|agent| _ = job.lose(agent));
    assert_eq!(job.members(), [0, 1]);
    job.start();
    job.say(1, just_now(failure(Exit::Code(1), "")));
    job.conclude(&DONE);
    assert_eq!(left_out(&job), [("host-1", 4)]);
}
