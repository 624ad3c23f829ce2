//! The decisions about each round, for chosen histories and for arbitrary ones.

use std::time::Duration;

use proptest::prelude::*;

use super::{DONE, Job, SUCCEEDED, blame, just_now, name};
use crate::protocol::AgentMessage::{self, Failing, Failure, Planned};
use crate::protocol::CoordinatorMessage::{self, Start, Stop};
use crate::testing::{failure, seeded};
use crate::types::Hang;
use crate::types::{
    Blame, Cause, Exit, PeerFault, Policy, RestartBlocker, Round, RoundResult, Signal,
};

const AGENTS: u8 = 3;
const LOST: Cause = Cause::Lost(PeerFault::Closed);

fn stop_for_hang() -> CoordinatorMessage {
    Stop(Some(Blame { node: None, cause: Cause::Hung(Hang::default()) }))
}

fn quiet(is_quiet: bool) -> AgentMessage {
    AgentMessage::Quiet(is_quiet.then(Hang::default))
}

fn planning(max_restarts: u32) -> Job {
    Job::new(AGENTS, None, Policy { max_restarts, ..Policy::default() })
}

fn running(max_restarts: u32) -> Job {
    planning(max_restarts).started()
}

/// The result when agent N has the Nth failure, which began so many milliseconds ago.
fn result_of<const N: usize>(failures: [(Cause, u64); N]) -> RoundResult {
    let mut job = running(1);
    for (agent, (cause, age)) in (0..).zip(failures) {
        job.say(agent, Failure { cause, age: Duration::from_millis(age) });
    }
    job.conclude(&DONE)
}

#[test]
fn the_root_cause_is_the_first_to_begin_and_not_the_first_to_be_told() {
    let plain = |code| failure(Exit::Code(code), "KeyError");
    let secondary = failure(Exit::Code(1), "RuntimeError: Connection closed by peer");
    let killed = failure(Exit::Signal(Signal::KILL), "");
    assert_eq!(result_of([(plain(1), 10), (plain(2), 20)]).status, 2);
    assert_eq!(result_of([(secondary.clone(), 500), (plain(2), 20)]).status, 2);
    assert_eq!(result_of([(secondary, 9_000), (plain(2), 20)]).status, 1);
    assert_eq!(result_of([(plain(1), 500), (killed, 20)]).status, 137);
    assert_eq!(result_of([(plain(1), 10), (LOST, 0)]).status, 125);
}

#[test]
fn a_node_that_is_lost_after_a_failure_rules_out_the_restart() {
    let first = (failure(Exit::Code(3), ""), 5_000);
    assert!(!result_of([first.clone()]).is_last());
    let result = result_of([first, (LOST, 0)]);
    assert_eq!((result.status, result.is_last()), (3, true));
    assert_eq!(result.restart_blocker, Some(RestartBlocker::Cause(blame(1, LOST))));
}

#[test]
fn a_node_that_is_lost_while_it_saves_fails_a_stop() {
    const STOPPED: Cause = Cause::Stopped(Signal::TERM);
    let result = |is_done_first: bool| {
        let mut job = running(0);
        job.say(0, Failure { cause: STOPPED, age: Duration::from_secs(4) });
        if is_done_first {
            job.say(2, DONE);
        }
        job.lose(2);
        let result = job.conclude(&DONE);
        (result.status, result.blame.unwrap())
    };
    assert_eq!(result(false), (125, blame(2, LOST)));
    assert_eq!(result(true), (0, blame(0, STOPPED)));
}

#[test]
fn a_timeout_that_finds_every_worker_finished_has_stopped_nothing() {
    let result = |done| {
        let mut job = running(0);
        job.say(1, just_now(Cause::TimedOut));
        job.conclude(&done)
    };
    assert_eq!(result(SUCCEEDED), RoundResult::last(None, 0));
    assert_eq!(result(DONE), RoundResult::of(Some(name(1)), Cause::TimedOut));
}

#[test]
fn a_finished_node_that_is_lost_falls_quiet_after_the_hang_timeout() {
    const LIMIT: Duration = Duration::from_secs(4);
    let policy = Policy { hang_timeout: Some(LIMIT), ..Policy::default() };
    let mut job = Job::new(AGENTS, None, policy).started();
    job.say(2, SUCCEEDED);
    (0..2).for_each(|agent| assert_eq!(job.say(agent, quiet(true)), None));
    assert_eq!(job.lose(2), None);
    assert_eq!(job.wait(LIMIT / 2), None);
    assert_eq!(job.wait(LIMIT / 2), Some(stop_for_hang()));
}

#[test]
fn a_job_hangs_only_while_every_agent_is_quiet() {
    let mut job = running(0);
    for (agent, is_quiet) in [(0, true), (1, true), (0, false), (2, true)] {
        assert_eq!(job.say(agent, quiet(is_quiet)), None);
    }
    assert_eq!(job.say(0, quiet(true)), Some(stop_for_hang()));
}

#[test]
fn a_message_about_an_earlier_round_counts_only_if_it_ends_the_job() {
    let crash = || just_now(failure(Exit::Code(1), ""));
    let mut job = running(1);
    job.say(0, crash());
    assert!(!job.conclude(&DONE).is_last());
    assert_eq!(job.all_say(&Planned), [Start]);

    let mut late = |agent, message| job.say_of(Round(0), agent, message);
    for message in [Failing, crash(), quiet(true), DONE] {
        (0..AGENTS).for_each(|agent| assert_eq!(late(agent, message.clone()), None));
    }
    let stop = Stop(Some(blame(1, Cause::TimedOut)));
    assert_eq!(late(1, just_now(Cause::TimedOut)), Some(stop));
}

fn any_message() -> impl Strategy<Value = AgentMessage> {
    let cause = prop_oneof![
        4 => any::<u8>().prop_map(|code| failure(Exit::Code(code), "")),
        1 => Just(Cause::Stopped(Signal::TERM)),
        1 => Just(LOST),
    ];
    let done = |(status, has_succeeded)| AgentMessage::Done { status, has_succeeded };
    let failure = |(cause, age)| Failure { cause, age: Duration::from_secs(age) };
    prop_oneof![
        30 => Just(Planned),
        20 => (0..2u8, any::<bool>()).prop_map(done),
        20 => prop::bool::weighted(0.9).prop_map(quiet),
        1 => Just(Failing),
        3 => (cause, any::<u64>()).prop_map(failure),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    /// Agents may say anything at any time, as a faulty one would.
    #[test]
    fn answers_keep_their_order_whatever_agents_say(
        max_restarts in 0..3u32,
        messages in prop::collection::vec((0..AGENTS, any_message()), 0..200),
    ) {
        let mut job = planning(max_restarts);
        let (mut starts, mut last) = (0, None);
        let (mut planned, mut done) = ([false; AGENTS as usize], [false; AGENTS as usize]);
        for (agent, message) in messages {
            planned[agent as usize] |= message == Planned;
            done[agent as usize] |= matches!(message, AgentMessage::Done { .. });
            let Some(answer) = job.say(agent, message) else { continue };
            let is_running = matches!(last, Some(Start | Stop(_)));
            prop_assert!(!matches!(&last, Some(CoordinatorMessage::Result(it)) if it.is_last()));
            match &answer {
                Start => {
                    prop_assert!(!is_running && planned == [true; AGENTS as usize]);
                    (starts, done) = (starts + 1, [false; AGENTS as usize]);
                }
                Stop(_) => prop_assert_eq!(&last, &Some(Start)),
                CoordinatorMessage::Result(result) => {
                    let is_due = if is_running { done == [true; AGENTS as usize] } else { result.is_last() };
                    prop_assert!(is_due);
                    prop_assert!(result.is_last() || result.status != 0);
                    planned = [false; AGENTS as usize];
                }
                other => panic!("{other:?} is no part of a round"),
            }
            last = Some(answer);
        }
        prop_assert!(starts <= max_restarts + 1);
    }
}
