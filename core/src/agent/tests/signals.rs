//! Signals, and the grace period after them.

use std::time::Duration;

use super::node::{Behaviour, DEAF, INT, STEADY, Scenario, TERM, exits, scenario, signal};
use crate::agent::{Command, Input, WorkerEvent};
use crate::types::{Deadline, Ending, Exit, Scheduler, Signal};

#[test]
fn a_second_interrupt_kills_but_a_second_sigterm_does_not() {
    let kills = |second| scenario(&[DEAF], &[(10, INT), (20, second)]).play().kills();
    assert_eq!((kills(INT), kills(TERM)), (vec![20], vec![30_210]));
}

#[test]
fn only_a_key_cuts_short_a_stop_that_no_signal_began() {
    let kills = |input| scenario(&[DEAF, exits(0, 1)], &[(5_000, input)]).play().kills();
    let key = Input::Signal { signal: Signal::INT, is_typed: true };
    assert_eq!((kills(key), kills(INT)), (vec![5_000], vec![30_000]));
}

#[test]
fn the_grace_period_waits_for_a_suspended_job() {
    let outside =
        [(0, Input::Output), (10, TERM), (300, Input::Suspended), (90_300, Input::Resumed)];
    assert_eq!(scenario(&[DEAF], &outside).play().kills(), [120_210]);
}

#[test]
fn a_signal_that_the_witness_got_is_not_repeated() {
    let sent = |outside: &[(u64, Input)]| {
        let history = scenario(&[exits(5_000, 0)], outside).play();
        history.times(|command| matches!(command, Command::Stop(_) | Command::Forward(_)))
    };
    for kind in [Signal::TERM, Signal::USR1] {
        let own = |at| (at, signal(kind));
        let witnessed = |at| (at, Input::Worker(WorkerEvent::Witnessed(kind)));
        assert_eq!(sent(&[own(1_000)]), [1_200]);
        assert_eq!(sent(&[own(1_000), witnessed(1_100)]), [0; 0]);
        assert_eq!(sent(&[witnessed(900), own(1_000)]), [0; 0]);
        assert_eq!(sent(&[witnessed(100), own(4_000)]), [4_200]);
    }
}

#[test]
fn a_worker_that_dies_of_a_stop_signal_just_before_muster_gets_it_was_stopped() {
    let terminated = Behaviour { life: Some((100, Exit::Signal(Signal::TERM))), ..STEADY };
    let finish = |worker, outside| scenario(&[worker, STEADY], &[outside]).play().finish();
    assert_eq!(finish(terminated, (600, TERM)), (Ending::Stopped(Signal::TERM), 143));
    assert_eq!(finish(terminated, (600, INT)), (Ending::Failed, 143));
    assert_eq!(finish(terminated, (9_000, TERM)), (Ending::Failed, 143));
    assert_eq!(finish(exits(100, 1), (101, TERM)), (Ending::Failed, 1));
}

#[test]
fn a_schedulers_deadline_lengthens_the_grace_after_a_signal_and_not_after_a_failure() {
    let kill = |deadline, workers: &[Behaviour], outside: &[(u64, Input)]| {
        let scheduler = Scheduler { signals_every_process: true, deadline };
        Scenario { scheduler, ..scenario(workers, outside) }.play().kills()[0] / 1_000
    };
    let at = |seconds| Deadline::At(Duration::from_secs(seconds));
    assert_eq!(kill(at(300), &[DEAF], &[(5_000, TERM)]), 330);
    assert_eq!(kill(at(86_400), &[DEAF], &[(5_000, TERM)]), 3_606);
    assert_eq!(kill(at(1), &[DEAF], &[(5_000, TERM)]), 606);
    assert_eq!(kill(Deadline::None, &[DEAF], &[(5_000, TERM)]), 36);
    assert_eq!(kill(at(300), &[DEAF, exits(5_000, 1)], &[]), 35);
}
