//! Set-up steps, restarts, and the ways in which an agent leaves.

use std::iter;
use std::time::Duration;

use super::node::{DEAF, STEADY, Scenario, TERM, abort, exits, scenario};
use crate::agent::{Agent, Command, Input, Output};
use crate::endpoint::{self, Endpoint};
use crate::protocol::CoordinatorMessage::{self, Start, Stop};
use crate::protocol::{Envelope, LinkEvent, RendezvousConfig};
use crate::types::{AgentId, Cause, Ending, Policy, Round, RoundResult, Signal};

fn with_restarts(max_restarts: u32, mut scenario: Scenario) -> Scenario {
    scenario.policy.max_restarts = max_restarts;
    scenario
}

#[test]
fn a_crash_loop_backs_off_and_a_long_attempt_resets_that() {
    let mut scenario = with_restarts(12, scenario(&[exits(0, 1)], &[]));
    let delays: Vec<u64> = scenario.play().starts().windows(2).map(|at| at[1] - at[0]).collect();
    assert_eq!(delays[..5], [0, 250, 500, 1000, 2000]);
    assert_eq!(delays[8..], [30_000; 4]);

    scenario.attempts = [0, 0, 60_000, 0].map(|life| vec![exits(life, 1)]).into();
    assert_eq!(scenario.play().starts()[..6], [0, 0, 250, 60_250, 60_250, 60_500]);
}

#[test]
fn set_up_steps_run_in_turn_and_are_no_rounds() {
    let attempts = [exits(100, 0), exits(200, 0), exits(0, 1)].map(|it| vec![it]).into();
    let history = with_restarts(1, Scenario { steps: 2, attempts, ..scenario(&[], &[]) }).play();
    assert_eq!(history.starts(), [0, 100, 300, 300]);
    let plans: Vec<_> = history.outputs().filter(|it| matches!(it, Output::Plan(_))).collect();
    assert_eq!(plans, [&Output::Plan(Round(0)), &Output::Plan(Round(1))]);
}

#[test]
fn a_set_up_step_that_fails_or_is_stopped_is_not_restarted() {
    let finish = |step, outside: &[(u64, Input)]| {
        let mut scenario = with_restarts(3, Scenario { steps: 1, ..scenario(&[step], outside) });
        scenario.policy.timeout = Some(Duration::from_secs(60));
        scenario.policy.hang_timeout = Some(Duration::from_secs(1));
        let history = scenario.play();
        assert_eq!(history.starts(), [0]);
        assert!(!history.outputs().any(|output| matches!(output, Output::Plan(_))));
        assert_eq!(history.0.last().unwrap().processes, 0);
        history.finish()
    };
    assert_eq!(finish(exits(100, 3), &[]), (Ending::Failed, 3));
    assert_eq!(finish(STEADY, &[(5_000, TERM)]), (Ending::Stopped(Signal::TERM), 143));
    assert_eq!(finish(STEADY, &[]), (Ending::TimedOut, 124));
}

#[test]
fn an_agent_that_cannot_go_on_kills_its_workers_at_once() {
    let guardless = (Ending::Stopped(Signal::KILL), 137);
    for (input, finish) in [(abort(), (Ending::Aborted, 125)), (Input::GuardDied, guardless)] {
        let history = with_restarts(3, scenario(&[DEAF], &[(500, input)])).play();
        assert_eq!((history.starts(), history.stops()), (vec![0], vec![]));
        assert_eq!(history.kills(), [500]);
        assert_eq!(history.finish(), finish);
    }
}

#[test]
fn an_agent_that_leaves_between_rounds_does_not_wait_out_the_back_off() {
    let finish = |input| {
        let history = with_restarts(9, scenario(&[exits(0, 3)], &[(100, input)])).play();
        assert_eq!((history.starts(), history.duration()), (vec![0, 0], 100));
        history.finish()
    };
    assert_eq!(finish(TERM), (Ending::Stopped(Signal::TERM), 3));
    assert_eq!(finish(abort()), (Ending::Aborted, 125));
}

#[test]
fn a_job_that_ends_just_after_its_rendezvous_has_still_given_a_place() {
    let mut agent = assigned();
    let result = RoundResult::of(None, Cause::aborted("another node cannot go on"));
    commands_on(&mut agent, 0, CoordinatorMessage::Result(result.into()));
    assert!(agent.result().is_some() && agent.assignment().is_some());
}

/// An agent among others, which has its place in round 0.
fn assigned() -> Agent {
    let mut agent = Agent::new(Policy::default(), true);
    let mut endpoint = Endpoint::new(RendezvousConfig::alone(Policy::default()), AgentId([0; _]));
    while let Some(endpoint::Output::Deliver(event)) = endpoint.poll_output() {
        agent.handle(Duration::ZERO, Input::Link(event));
    }
    agent
}

/// Likewise, when it has planned that round.
fn awaiting_start() -> Agent {
    let mut agent = assigned();
    for input in [Input::Begin, Input::Tick, Input::Planned { workers: 1 }] {
        agent.handle(Duration::ZERO, input);
    }
    agent
}

/// The commands that an agent gives on one message of the coordinator.
fn commands_on(agent: &mut Agent, round: u32, message: CoordinatorMessage) -> Vec<Command> {
    let envelope = Envelope { round: Round(round), message };
    agent.handle(Duration::ZERO, Input::Link(LinkEvent::Message(envelope)));
    agent.handle(Duration::ZERO, Input::Tick);
    let command = |output| if let Output::Command(command) = output { Some(command) } else { None };
    iter::from_fn(|| agent.poll_output()).filter_map(command).collect()
}

#[test]
fn a_message_about_another_round_is_ignored() {
    let mut agent = awaiting_start();
    assert_eq!(commands_on(&mut agent, 1, Start), []);
    assert_eq!(commands_on(&mut agent, 0, Start), [Command::Start]);
    assert_eq!(commands_on(&mut agent, 1, Stop(None)), []);
    assert_eq!(commands_on(&mut agent, 0, Stop(None)), [Command::Stop(Signal::TERM)]);
}

#[test]
fn workers_that_start_after_ctrl_z_are_paused_until_another_node_stops_the_job() {
    let mut agent = awaiting_start();
    agent.handle(Duration::ZERO, Input::Suspended);
    assert_eq!(commands_on(&mut agent, 0, Start), [Command::Start, Command::Suspend]);
    let stop = [Command::Resume, Command::Stop(Signal::TERM)];
    assert_eq!(commands_on(&mut agent, 0, Stop(None)), stop);
}

#[test]
fn a_nodes_own_failure_does_not_wake_its_suspended_workers() {
    let outside = [(50, Input::Suspended), (9_000, Input::Resumed)];
    let history = scenario(&[exits(100, 1), DEAF], &outside).play();
    assert_eq!(history.times(|command| *command == Command::Resume), [9_000]);
}

#[test]
fn a_late_stop_does_not_end_the_next_round() {
    let finish = |round| {
        let stop = Envelope { round: Round(round), message: Stop(None) };
        let mut scenario = scenario(&[], &[(500, Input::Link(LinkEvent::Message(stop)))]);
        scenario.attempts = vec![vec![exits(0, 1)], vec![exits(1_000, 0)]];
        with_restarts(1, scenario).play().duration()
    };
    assert_eq!((finish(0), finish(1)), (1_000, 501));
}
