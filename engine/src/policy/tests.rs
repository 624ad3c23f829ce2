use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};

use super::simulation::{Behaviour, Record, Scenario, Step};
use super::*;

const TERM: Event = Event::Signal(Signal::TERM);
const INT: Event = Event::Signal(Signal::INT);

/// Runs until it is told to stop.
const STEADY: Behaviour =
    Behaviour { life: None, on_stop: Some((1, Exit::Signal(Signal::TERM))), daemon: None };
const DEAF: Behaviour = Behaviour { on_stop: None, ..STEADY };

fn exits(after: u64, code: u8) -> Behaviour {
    Behaviour { life: Some((after, Exit::Code(code))), ..STEADY }
}

fn scenario(workers: &[Behaviour], outside: &[(u64, Event)]) -> Scenario {
    Scenario {
        policy: Policy::default(),
        scheduler: Scheduler::default(),
        attempts: vec![workers.into()],
        outside: outside.into(),
    }
}

#[test]
fn a_crash_loop_backs_off_and_a_long_attempt_resets_that() {
    let mut scenario = scenario(&[exits(0, 1)], &[]);
    scenario.policy.max_restarts = 12;
    let delays: Vec<u64> = scenario.play().starts().windows(2).map(|at| at[1] - at[0]).collect();
    assert_eq!(delays[..5], [0, 250, 500, 1000, 2000]);
    assert_eq!(delays[8..], [30_000; 4]);

    scenario.attempts = [0, 0, 60_000, 0].map(|life| vec![exits(life, 1)]).into();
    assert_eq!(scenario.play().starts()[..6], [0, 0, 250, 60_250, 60_250, 60_500]);
}

#[test]
fn a_second_interrupt_kills_but_a_second_sigterm_does_not() {
    let kills = |second| {
        scenario(&[DEAF], &[(10, INT), (20, second)]).play().times(|did| *did == Action::Kill)
    };
    assert_eq!((kills(INT), kills(TERM)), (vec![20], vec![30_210]));
}

#[test]
fn strays_get_a_moment_then_sigterm_then_sigkill() {
    let history = scenario(&[Behaviour { daemon: Some(false), ..exits(100, 0) }], &[]).play();
    assert_eq!(history.times(|did| matches!(did, Action::StopStrays | Action::Kill)), [300, 1300]);
    assert_eq!(history.finish(), (Ending::Succeeded, 0));
}

#[test]
fn the_grace_period_waits_for_a_suspended_job() {
    let outside =
        [(0, Event::Output), (10, TERM), (300, Event::Suspended), (90_300, Event::Resumed)];
    let kills = scenario(&[DEAF], &outside).play().times(|did| *did == Action::Kill);
    assert_eq!(kills, [120_210]);
}

#[test]
fn the_worker_whose_traceback_came_first_is_blamed_though_it_exits_last() {
    let tracebacks = [(90, Event::Traceback { worker: 1 }), (95, Event::Traceback { worker: 0 })];
    let history = scenario(&[exits(100, 1), exits(600, 3), STEADY], &tracebacks).play();
    assert_eq!(history.verdicts().next().unwrap().culprit, Some(1));
    assert_eq!(history.finish(), (Ending::Failed, 3));

    let survivor = scenario(&[exits(100, 1), STEADY], &tracebacks).play();
    assert_eq!(survivor.times(|did| matches!(did, Action::Stop(_))), [2100]);
    assert_eq!(survivor.finish(), (Ending::Failed, 1));
}

#[test]
fn a_worker_that_only_lost_its_peer_is_blamed_only_if_no_other_fails() {
    let echo = [(90, Event::Traceback { worker: 0 }), (100, Event::Secondary { worker: 0 })];
    let history = scenario(&[exits(100, 1), exits(1500, 3), STEADY], &echo).play();
    assert_eq!(history.times(|did| matches!(did, Action::Stop(_))), [1500]);
    assert_eq!(history.finish(), (Ending::Failed, 3));
    assert_eq!(scenario(&[exits(100, 1), STEADY], &echo).play().finish(), (Ending::Failed, 1));
}

#[test]
fn of_workers_that_die_together_the_one_that_was_killed_is_blamed() {
    let killed = Behaviour { life: Some((100, Exit::Signal(Signal::KILL))), ..STEADY };
    let history =
        scenario(&[exits(100, 1), killed], &[(99, Event::Traceback { worker: 0 })]).play();
    assert_eq!(history.finish(), (Ending::Failed, 137));
}

const KILLED_BY_TERM: Behaviour =
    Behaviour { life: Some((100, Exit::Signal(Signal::TERM))), ..STEADY };

#[test]
fn a_signal_that_the_witness_got_is_not_repeated() {
    let sent = |outside: &[(u64, Event)]| {
        let history = scenario(&[exits(5_000, 0)], outside).play();
        history.times(|did| matches!(did, Action::Stop(_) | Action::Forward(_)))
    };
    for signal in [Signal::TERM, Signal::USR1] {
        let (own, witnessed) = (Event::Signal(signal), Event::Witnessed(signal));
        assert_eq!(sent(&[(1_000, own)]), [1_200]);
        assert_eq!(sent(&[(1_000, own), (1_100, witnessed)]), [0; 0]);
        assert_eq!(sent(&[(900, witnessed), (1_000, own)]), [0; 0]);
        assert_eq!(sent(&[(100, witnessed), (4_000, own)]), [4_200]);
    }
}

#[test]
fn a_worker_that_dies_of_a_stop_signal_just_before_muster_gets_it_was_stopped() {
    let finish = |worker, outside| scenario(&[worker, STEADY], &[outside]).play().finish();
    assert_eq!(finish(KILLED_BY_TERM, (600, TERM)), (Ending::Stopped(Signal::TERM), 143));
    assert_eq!(finish(KILLED_BY_TERM, (600, INT)), (Ending::Failed, 143));
    assert_eq!(finish(KILLED_BY_TERM, (9_000, TERM)), (Ending::Failed, 143));
    assert_eq!(finish(exits(100, 1), (101, TERM)), (Ending::Failed, 1));
}

#[test]
fn a_schedulers_deadline_lengthens_the_grace_after_a_signal_and_not_after_a_failure() {
    let kill = |deadline, workers: &[Behaviour], outside: &[(u64, Event)]| {
        let scheduler = Scheduler { signals_every_process: true, deadline };
        let history = Scenario { scheduler, ..scenario(workers, outside) }.play();
        history.times(|did| *did == Action::Kill)[0] / 1_000
    };
    let after = |seconds| Deadline::After(Duration::from_secs(seconds));
    assert_eq!(kill(after(300), &[DEAF], &[(5_000, TERM)]), 330);
    assert_eq!(kill(after(86_400), &[DEAF], &[(5_000, TERM)]), 3_606);
    assert_eq!(kill(after(1), &[DEAF], &[(5_000, TERM)]), 606);
    assert_eq!(kill(Deadline::None, &[DEAF], &[(5_000, TERM)]), 36);
    assert_eq!(kill(after(300), &[DEAF, exits(5_000, 1)], &[]), 35);
}

#[test]
fn only_a_key_cuts_short_a_stop_that_no_signal_began() {
    let kill = |event| {
        scenario(&[DEAF, exits(0, 1)], &[(5_000, event)]).play().times(|did| *did == Action::Kill)
    };
    assert_eq!((kill(Event::Key(Signal::INT)), kill(INT)), (vec![5_000], vec![30_000]));
}

#[test]
fn a_process_that_outlasts_sigkill_ends_the_job_without_a_restart() {
    let mut machine = Machine::new(Policy { max_restarts: 5, ..Policy::default() });
    machine.decide(Duration::ZERO);
    machine.observe(Duration::ZERO, Event::Started { workers: 2 });
    machine.observe(Duration::ZERO, Event::Exited { worker: 0, exit: Exit::Code(3) });
    let mut actions = machine.decide(Duration::ZERO);
    while let Some(deadline) = machine.deadline() {
        actions.extend(machine.decide(deadline));
    }
    assert!(actions.contains(&Action::Announce(Notice::Unkillable)));
    assert_eq!(actions.last(), Some(&Action::Finish { ending: Ending::Failed, status: 3 }));
}

/// A coarse grid, so that things often happen at the same moment.
fn time() -> impl Strategy<Value = u64> {
    prop_oneof![(0..8u64).prop_map(|n| n * 500), (0..40u64).prop_map(|n| n * 2000)]
}

fn any_behaviour() -> impl Strategy<Value = Behaviour> {
    let codes = [0, 0, 0, 1, 7, 78, 127].map(Exit::Code);
    let exits = [&codes[..], &[Signal::KILL, Signal::ABRT].map(Exit::Signal)].concat();
    let end = || option::weighted(0.8, (time(), sample::select(exits.clone())));
    (end(), end(), option::weighted(0.2, any::<bool>()))
        .prop_map(|(life, on_stop, daemon)| Behaviour { life, on_stop, daemon })
}

fn any_scenario() -> impl Strategy<Value = Scenario> {
    let duration = || time().prop_map(Duration::from_millis);
    let limit = || option::weighted(0.3, duration());
    let policy = (0..4u32, duration(), limit(), limit()).prop_map(
        |(max_restarts, grace, timeout, hang_timeout)| Policy {
            max_restarts,
            grace,
            timeout,
            hang_timeout,
            no_restart_on: vec![78],
            ..Policy::default()
        },
    );
    let usual = sample::select(vec![
        Event::Output,
        Event::OutputBlocked(true),
        Event::OutputBlocked(false),
        Event::Signal(Signal::USR1),
        Event::Suspended,
        Event::Resumed,
    ]);
    let last = sample::select(vec![TERM, INT, INT, Event::GuardDied, Event::Aborted]);
    let outside = collection::vec((time(), prop_oneof![4 => usual, 1 => last]), 0..10);
    let attempts = collection::vec(collection::vec(any_behaviour(), 1..5), 1..4);
    (policy, attempts, outside).prop_map(|(policy, attempts, mut outside)| {
        // Nothing else ends a job whose workers run for ever.
        outside.extend([(1_000_000, Event::Resumed), (2_000_000, TERM)]);
        Scenario { policy, scheduler: Scheduler::default(), attempts, outside }
    })
}

fn saw(records: &[Record], events: &[Event]) -> bool {
    records.iter().any(|record| matches!(record.step, Step::Saw(event) if events.contains(&event)))
}

/// The records since the latest start.
fn this_attempt(records: &[Record]) -> &[Record] {
    let is_start = |record: &Record| matches!(record.step, Step::Did(Action::Start { .. }));
    &records[records.iter().rposition(is_start).unwrap_or(0)..]
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

/// Checks one action against all that came before it.
fn check(policy: &Policy, before: &[Record], now: &Record, action: &Action) {
    let stop = this_attempt(before).iter().find(|r| matches!(r.step, Step::Did(Action::Stop(_))));
    match action {
        Action::Start { attempt } => {
            assert_eq!(now.processes, 0, "the old processes go first");
            assert!(*attempt <= policy.max_restarts);
            assert!(!saw(before, &[TERM, INT, Event::GuardDied, Event::Aborted]));
            assert!(policy.timeout.is_none_or(|limit| now.at < millis(limit)));
        }
        Action::Kill
            if now.workers > 0 && !saw(before, &[INT, Event::GuardDied, Event::Aborted]) =>
        {
            assert!(now.at >= stop.expect("a request comes first").at + millis(policy.grace));
        }
        Action::Stop(_) => assert!(stop.is_none(), "workers are asked once"),
        Action::DumpStacks => check_hang(policy, before, now),
        Action::Conclude(verdict) => check_verdict(verdict, this_attempt(before)),
        Action::Finish { .. } => assert_eq!(now.processes, 0, "nothing outlives the job"),
        _ => {}
    }
}

fn check_hang(policy: &Policy, before: &[Record], now: &Record) {
    let latest =
        |events: &[Event]| before.iter().rposition(|r| saw(std::slice::from_ref(r), events));
    assert!(latest(&[Event::Suspended]) <= latest(&[Event::Resumed]));
    assert!(latest(&[Event::OutputBlocked(true)]) <= latest(&[Event::OutputBlocked(false)]));
    let activity = latest(&[Event::Output, Event::Resumed, Event::OutputBlocked(true)]);
    let quiet_since = activity.map_or(0, |index| before[index].at).max(this_attempt(before)[0].at);
    assert!(now.at >= quiet_since + millis(policy.hang_timeout.unwrap()));
}

fn check_verdict(verdict: &Verdict, attempt: &[Record]) {
    let mut bad_exits = attempt.iter().filter_map(|record| match record.step {
        Step::Saw(Event::Exited { worker, exit }) if exit.status() != 0 => {
            Some((record.at, worker, exit.status()))
        }
        _ => None,
    });
    let first = bad_exits.clone().next();
    match verdict.ending {
        Ending::Succeeded => {
            assert_eq!((verdict.status, first), (0, None));
            assert!(verdict.fates.iter().all(|fate| !fate.stopped));
        }
        Ending::Failed => {
            let culprit =
                bad_exits.find(|&(_, worker, _)| Some(worker) == verdict.culprit).unwrap();
            assert_eq!((culprit.0, culprit.2), (first.unwrap().0, verdict.status));
            assert!(verdict.fates[culprit.1].failed());
        }
        Ending::Stopped(_) => assert_eq!(verdict.status, first.map_or(0, |(.., status)| status)),
        Ending::TimedOut | Ending::Hung => assert_eq!(verdict.status, 124),
        Ending::Aborted => assert_eq!(verdict.status, 125),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_history_ends_and_every_action_in_it_is_justified(scenario in any_scenario()) {
        let history = scenario.play();
        for (index, record) in history.0.iter().enumerate() {
            if let Step::Did(action) = &record.step {
                check(&scenario.policy, &history.0[..index], record, action);
            }
        }
        prop_assert_eq!(history.verdicts().count(), history.starts().len());
        let is_success = history.verdicts().last().is_some_and(|last| last.status == 0);
        prop_assert_eq!(history.finish().1 == 0, is_success);
    }

    #[test]
    fn a_stop_signal_or_the_timeout_ends_the_job_within_the_grace_period(
        mut scenario in any_scenario(),
    ) {
        scenario.outside.retain(|&(_, event)| event != Event::Suspended);
        let signals = scenario.outside.iter().filter(|(_, event)| [TERM, INT].contains(event));
        let asked = signals.map(|&(at, _)| at).chain(scenario.policy.timeout.map(millis)).min();
        // Beyond the grace: two seconds for stacks, a little over one for strays, and the hold.
        let limit = asked.unwrap() + millis(scenario.policy.grace) + 3401;
        prop_assert!(scenario.play().0.last().unwrap().at <= limit);
    }

    #[test]
    fn an_undisturbed_job_is_restarted_exactly_when_that_is_allowed(mut scenario in any_scenario()) {
        scenario.policy.timeout = None;
        scenario.outside = vec![(2_000_000, TERM)];
        let history = scenario.play();
        for (number, verdict) in history.verdicts().enumerate() {
            let is_allowed = matches!(verdict.ending, Ending::Failed | Ending::Hung)
                && ![78, 127].contains(&verdict.status)
                && number < scenario.policy.max_restarts as usize;
            prop_assert_eq!(number + 1 < history.starts().len(), is_allowed);
        }
    }
}
