//! Spares, shrinking and growing.

use std::time::Duration;

use super::{DONE, Job, SUCCEEDED, blame, just_now};
use crate::protocol::AgentMessage::{self, Failing};
use crate::protocol::CoordinatorMessage::{self, Stop};
use crate::testing::failure;
use crate::types::{
    Blame, Cause, Elasticity, Exit, PeerFault, Policy, Restart, RoundResult, Signal,
};

const SECOND: Duration = Duration::from_secs(1);
const LAST_CALL: Duration = Elasticity::DEFAULT_LAST_CALL;
const FREE: Option<Restart> = Some(Restart { delay: Duration::ZERO, number: None });

fn running(agents: u8, rules: Elasticity) -> Job {
    Job::new(agents, Some(rules), Policy::default()).started()
}

fn range(min_nodes: u32, max_nodes: u32) -> Elasticity {
    Elasticity { min_nodes, ..Elasticity::fixed(max_nodes) }
}

fn with_spares(nodes: u32, spare_nodes: u32) -> Elasticity {
    Elasticity { spare_nodes, ..Elasticity::fixed(nodes) }
}

fn growth(from: u32, to: u32) -> Option<CoordinatorMessage> {
    Some(Stop(Some(Blame { node: None, cause: Cause::Growing { from, to } })))
}

/// Loses a member, and gives the round's result.
fn after_losing(job: &mut Job, agent: u8) -> RoundResult {
    assert!(matches!(job.lose(agent), Some(Stop(_))));
    job.conclude(&DONE)
}

#[test]
fn a_spare_takes_the_rank_of_a_lost_node_and_the_job_ends_when_none_is_left() {
    let mut job = running(4, with_spares(4, 1));
    assert_eq!(job.members(), [0, 1, 2]);
    assert_eq!(after_losing(&mut job, 1).restart, FREE);
    assert_eq!(job.members(), [0, 3, 2]);
    job.start();
    assert_eq!(
        after_losing(&mut job, 2),
        RoundResult::last(Some(blame(2, Cause::Lost(PeerFault::Closed))), 125)
    );
}

#[test]
fn losing_a_spare_costs_nothing() {
    let mut job = running(3, with_spares(3, 1));
    assert_eq!(job.lose(2), None);
    assert_eq!(job.conclude(&SUCCEEDED), RoundResult::last(None, 0));
}

#[test]
fn a_job_shrinks_at_once_and_only_the_last_node_changes_its_rank() {
    let mut job = running(4, range(2, 4));
    assert_eq!(after_losing(&mut job, 1).restart, FREE);
    assert_eq!(job.members(), [0, 3, 2]);
}

#[test]
fn nodes_beyond_a_multiple_wait_as_spares() {
    let mut job = running(4, Elasticity { node_multiple: 2, ..range(2, 4) });
    after_losing(&mut job, 1);
    assert_eq!(job.members(), [0, 2]);
    job.start();
    assert_eq!(job.wait(2 * LAST_CALL), None);
    assert_eq!(job.arrive(4), growth(2, 4));
}

#[test]
fn nodes_that_arrive_within_the_last_call_are_taken_in_one_round() {
    let mut job = running(1, range(1, 5));
    assert_eq!((job.arrive(1), job.wait(LAST_CALL - SECOND), job.arrive(2)), (None, None, None));
    assert_eq!(job.wait(SECOND), growth(1, 3));
    assert_eq!(job.conclude(&DONE).restart, FREE);
    assert_eq!(job.members(), [0, 1, 2]);
}

#[test]
fn a_job_grows_only_for_a_node_that_has_done_its_set_up() {
    let mut job = running(1, range(1, 2));
    assert_eq!((job.admit(1), job.wait(2 * LAST_CALL)), (None, None));
    assert_eq!(job.say(1, AgentMessage::Ready), growth(1, 2));
}

#[test]
fn a_job_whose_workers_have_begun_to_finish_does_not_grow() {
    let mut job = running(2, range(2, 3));
    job.say(1, SUCCEEDED);
    assert_eq!((job.arrive(2), job.wait(2 * LAST_CALL)), (None, None));
}

#[test]
fn a_flapping_node_interrupts_the_job_twice_and_a_steady_one_is_still_taken() {
    const LIFETIME: Duration = Duration::from_secs(20);
    let mut job = running(1, range(1, 2));
    let mut growths = 0;
    for agent in 1..=50 {
        let has_grown = job.arrive(agent).is_some();
        if has_grown {
            job.conclude(&DONE);
            job.start();
            growths += 1;
        }
        assert_eq!(job.wait(LIFETIME), None);
        if job.lose(agent).is_some() {
            job.conclude(&DONE);
            job.start();
        }
    }
    assert_eq!(growths, 2);
    assert_eq!((job.arrive(51), job.wait(2 * LIFETIME)), (None, growth(1, 2)));
}

#[test]
fn a_job_with_too_few_nodes_waits_for_as_long_as_it_was_told() {
    let short_of_one = || {
        let rules = Elasticity { replace_timeout: Some(60 * SECOND), ..Elasticity::fixed(3) };
        let mut job = running(3, rules);
        assert_eq!(after_losing(&mut job, 1).restart, FREE);
        assert_eq!(job.wait(59 * SECOND), None);
        job
    };
    let mut job = short_of_one();
    job.admit(7);
    assert_eq!(job.members(), [0, 7, 2]);

    let Some(CoordinatorMessage::Result(result)) = short_of_one().wait(SECOND) else { panic!() };
    let Some(Cause::TooFewNodes(shortage)) = result.cause() else { panic!("{result:?}") };
    assert_eq!((result.status, &shortage.loss), (125, &blame(1, Cause::Lost(PeerFault::Closed))));
}

#[test]
fn after_a_failure_a_silent_node_is_not_waited_for_if_a_spare_is_ready() {
    let result = |agents| {
        let mut job = Job::new(agents, Some(with_spares(3, 1)), Policy::default()).started();
        job.say(0, Failing);
        job.say(0, just_now(failure(Exit::Code(1), "timed out")));
        job.say(0, DONE);
        job.wait(5 * SECOND)
    };
    assert_eq!(result(2), None);
    let Some(CoordinatorMessage::Result(result)) = result(3) else { panic!() };
    assert_eq!(result.blame, Some(blame(1, Cause::Lost(PeerFault::Unresponsive))));
    assert_eq!(result.restart, FREE);
}

#[test]
fn a_stop_signal_takes_one_node_out_of_the_job_unless_it_is_the_coordinators() {
    const STOPPED: Cause = Cause::Stopped(Signal::TERM);
    let stop = |agent| {
        let mut job = running(3, range(2, 3));
        assert_eq!(job.say(agent, just_now(STOPPED)), Some(Stop(Some(blame(agent, STOPPED)))));
        (job.conclude(&DONE), job)
    };
    let (result, job) = stop(1);
    assert_eq!((result.restart, job.members()), (FREE, vec![0, 2]));
    assert_eq!(job.farewells[&1], RoundResult::last(Some(blame(1, STOPPED)), 0));
    assert_eq!(stop(0).0, RoundResult::last(Some(blame(0, STOPPED)), 0));
}

#[test]
fn a_spare_that_is_stopped_with_the_whole_job_gets_the_jobs_result() {
    let mut job = running(3, with_spares(3, 1));
    let stopped = || just_now(Cause::Stopped(Signal::TERM));
    assert_eq!((job.say(2, stopped()), job.wait(SECOND)), (None, None));
    job.all_say(&stopped());
    job.wait(60 * SECOND);
    assert!(job.conclude(&DONE).is_last());
    assert!(job.farewells.is_empty());
}

#[test]
fn a_change_of_members_leaves_the_restarts_for_failures() {
    let policy = Policy { max_restarts: 1, ..Policy::default() };
    let mut job = Job::new(3, Some(range(1, 3)), policy).started();
    after_losing(&mut job, 2);
    for number in [Some(1), None] {
        job.start();
        job.say(1, just_now(failure(Exit::Code(1), "")));
        assert_eq!(job.conclude(&DONE).restart.and_then(|restart| restart.number), number);
    }
}
