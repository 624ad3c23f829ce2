//! What holds off `--hang-timeout`.

use std::time::Duration;

use super::node::{History, STEADY, exits, scenario};
use crate::agent::{Command, Input};
use crate::types::Ending;

/// Plays a job that may be silent for 2 s. One worker is done at once, and the other never is.
fn play(max_restarts: u32, outside: &[(u64, Input)]) -> History {
    let mut scenario = scenario(&[exits(0, 0), STEADY], outside);
    scenario.policy.hang_timeout = Some(Duration::from_secs(2));
    scenario.policy.max_restarts = max_restarts;
    scenario.play()
}

fn hangs(history: &History) -> Vec<u64> {
    assert_eq!(history.finish(), (Ending::Hung, 124));
    history.times(|command| *command == Command::DumpStacks)
}

#[test]
fn silence_is_counted_anew_in_each_round_and_stacks_come_before_the_stop() {
    let history = play(1, &[]);
    assert_eq!(history.starts(), [0, 4_001]);
    assert_eq!(hangs(&history), [2_000, 6_001]);
    assert_eq!(history.stops(), [4_000, 8_001]);
}

#[test]
fn output_from_any_worker_holds_off_the_hang_timeout() {
    let lines = [1_900, 3_800, 5_700].map(|at| (at, Input::Output));
    assert_eq!(hangs(&play(0, &lines)), [7_700]);
}

#[test]
fn workers_whose_output_is_blocked_have_not_hung() {
    let outside = [
        (1_000, Input::OutputBlocked(true)),
        (1_500, Input::Output),
        (60_000, Input::OutputBlocked(false)),
        // The supervisor says this in every turn, and it is no sign of life.
        (61_000, Input::OutputBlocked(false)),
    ];
    assert_eq!(hangs(&play(0, &outside)), [62_000]);
}

#[test]
fn a_suspended_job_has_not_hung() {
    let history = play(0, &[(1_000, Input::Suspended), (60_000, Input::Resumed)]);
    assert_eq!(
        history.times(|it| matches!(it, Command::Suspend | Command::Resume)),
        [1_000, 60_000]
    );
    assert_eq!(hangs(&history), [62_000]);
}
