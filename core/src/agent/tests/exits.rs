//! Which worker is blamed, and what becomes of the processes that are left.

use super::node::{Behaviour, DEAF, STEADY, exits, scenario};
use crate::agent::{Command, Input, WorkerEvent};
use crate::event::Event;
use crate::types::{Ending, Exit, Signal};

fn traceback(worker: usize) -> Input {
    Input::Worker(WorkerEvent::Traceback(worker))
}

#[test]
fn the_worker_whose_traceback_came_first_is_blamed_though_it_exits_last() {
    let tracebacks = [(90, traceback(1)), (95, traceback(0))];
    let history = scenario(&[exits(100, 1), exits(600, 3), STEADY], &tracebacks).play();
    assert_eq!(history.summaries().next().unwrap().first_failed, Some(1));
    assert_eq!(history.finish(), (Ending::Failed, 3));

    let survivor = scenario(&[exits(100, 1), STEADY], &tracebacks).play();
    assert_eq!(survivor.stops(), [2100]);
    assert_eq!(survivor.finish(), (Ending::Failed, 1));
}

#[test]
fn a_worker_that_only_lost_its_peer_is_blamed_only_if_no_other_fails() {
    let secondary = [(90, traceback(0)), (100, Input::Worker(WorkerEvent::Secondary(0)))];
    let history = scenario(&[exits(100, 1), exits(1500, 3), STEADY], &secondary).play();
    assert_eq!(history.stops(), [1500]);
    assert_eq!(history.finish(), (Ending::Failed, 3));
    assert_eq!(scenario(&[exits(100, 1), STEADY], &secondary).play().finish(), (Ending::Failed, 1));
}

#[test]
fn of_workers_that_die_together_the_one_that_was_killed_is_blamed() {
    let killed = Behaviour { life: Some((100, Exit::Signal(Signal::KILL))), ..STEADY };
    let history = scenario(&[exits(100, 1), killed], &[(99, traceback(0))]).play();
    assert_eq!(history.finish(), (Ending::Failed, 137));
}

#[test]
fn workers_that_outlast_their_chief_are_stopped_after_a_while_and_have_succeeded() {
    let chief_finishes = [(100, Input::ChiefFinished)];
    let history = scenario(&[STEADY, exits(200, 1)], &chief_finishes).play();
    assert_eq!(history.stops(), [10_100]);
    assert_eq!(history.finish(), (Ending::Succeeded, 0));

    let failed_before = scenario(&[STEADY, exits(50, 3)], &chief_finishes).play();
    assert_eq!(failed_before.finish(), (Ending::Failed, 3));
}

#[test]
fn orphans_get_a_moment_then_sigterm_then_sigkill() {
    let history = scenario(&[Behaviour { daemon: Some(false), ..exits(100, 0) }], &[]).play();
    assert_eq!(history.times(|it| matches!(it, Command::StopOrphans | Command::Kill)), [300, 1300]);
    assert_eq!(history.finish(), (Ending::Succeeded, 0));
}

#[test]
fn a_process_that_outlasts_sigkill_ends_the_job_without_a_restart() {
    let mut scenario = scenario(&[exits(0, 3), Behaviour { is_killable: false, ..DEAF }], &[]);
    scenario.policy.max_restarts = 5;
    let history = scenario.play();
    assert!(history.has_event(Event::Unkillable));
    assert_eq!(history.starts(), [0]);
    assert_eq!(history.finish(), (Ending::Failed, 3));
}
