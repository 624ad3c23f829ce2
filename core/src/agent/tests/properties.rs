//! What holds for any workers, any policy and any inputs from outside.

use std::slice;
use std::time::Duration;

use proptest::prelude::*;
use proptest::{collection, option, sample};

use super::node::{Behaviour, Entry, INT, Record, Scenario, TERM, abort, millis, signal};
use crate::agent::{Command, Input, Summary, WorkerEvent};
use crate::testing::seeded;
use crate::types::{Ending, Exit, Policy, Scheduler, Signal};

/// A coarse grid, so that things often happen at the same moment.
fn time() -> impl Strategy<Value = u64> {
    prop_oneof![(0..8u64).prop_map(|n| n * 500), (0..40u64).prop_map(|n| n * 2000)]
}

fn any_behaviour() -> impl Strategy<Value = Behaviour> {
    let codes = [0, 0, 0, 1, 7, 78, 127].map(Exit::Code);
    let exits = [&codes[..], &[Signal::KILL, Signal::ABRT].map(Exit::Signal)].concat();
    let end = || option::weighted(0.8, (time(), sample::select(exits.clone())));
    (end(), end(), option::weighted(0.2, any::<bool>()))
        .prop_map(|(life, on_stop, daemon)| Behaviour { life, on_stop, daemon, is_killable: true })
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
        Input::Output,
        Input::OutputBlocked(true),
        Input::OutputBlocked(false),
        signal(Signal::USR1),
        Input::Suspended,
        Input::Resumed,
    ]);
    let last = sample::select(vec![TERM, INT, INT, Input::GuardDied, abort()]);
    let outside = collection::vec((time(), prop_oneof![4 => usual, 1 => last]), 0..10);
    let attempts = collection::vec(collection::vec(any_behaviour(), 1..5), 1..4);
    (policy, attempts, outside).prop_map(|(policy, attempts, mut outside)| {
        // Nothing else ends a job whose workers run for ever.
        outside.extend([(1_000_000, Input::Resumed), (2_000_000, TERM)]);
        Scenario { policy, scheduler: Scheduler::default(), steps: 0, attempts, outside }
    })
}

fn saw(records: &[Record], inputs: &[Input]) -> bool {
    records.iter().any(|it| matches!(&it.entry, Entry::Saw(input) if inputs.contains(input)))
}

fn is_start(record: &Record) -> bool {
    record.command() == Some(&Command::Start)
}

/// The records since the latest start.
fn this_attempt(records: &[Record]) -> &[Record] {
    &records[records.iter().rposition(is_start).unwrap_or(0)..]
}

/// Checks one command against all that came before it.
fn check(policy: &Policy, before: &[Record], now: &Record, command: &Command) {
    let is_stop = |record: &&Record| matches!(record.command(), Some(Command::Stop(_)));
    let stop = this_attempt(before).iter().find(is_stop);
    match command {
        Command::Start => {
            assert_eq!(now.processes, 0, "the old processes go first");
            assert!(
                before.iter().filter(|it| is_start(it)).count() <= policy.max_restarts as usize
            );
            assert!(!saw(before, &[TERM, INT, Input::GuardDied, abort()]));
            assert!(policy.timeout.is_none_or(|limit| now.at < millis(limit)));
        }
        Command::Kill if now.workers > 0 && !saw(before, &[INT, Input::GuardDied, abort()]) => {
            assert!(now.at >= stop.expect("a request comes first").at + millis(policy.grace));
        }
        Command::Stop(_) => assert!(stop.is_none(), "workers are asked once"),
        Command::DumpStacks => check_hang(policy, before, now),
        Command::Conclude(summary) => check_summary(summary, this_attempt(before)),
        _ => {}
    }
}

fn check_hang(policy: &Policy, before: &[Record], now: &Record) {
    let latest = |inputs: &[Input]| before.iter().rposition(|it| saw(slice::from_ref(it), inputs));
    assert!(latest(&[Input::Suspended]) <= latest(&[Input::Resumed]));
    assert!(latest(&[Input::OutputBlocked(true)]) <= latest(&[Input::OutputBlocked(false)]));
    let activity = latest(&[Input::Output, Input::Resumed, Input::OutputBlocked(true)]);
    let quiet_since = activity.map_or(0, |index| before[index].at).max(this_attempt(before)[0].at);
    assert!(now.at >= quiet_since + millis(policy.hang_timeout.unwrap()));
}

fn check_summary(summary: &Summary, attempt: &[Record]) {
    let mut bad_exits = attempt.iter().filter_map(|record| match record.entry {
        Entry::Saw(Input::Worker(WorkerEvent::Exited(worker, exit))) if exit.status() != 0 => {
            Some((record.at, worker, exit.status()))
        }
        _ => None,
    });
    let first = bad_exits.clone().next();
    match summary.ending {
        Ending::Succeeded => {
            assert_eq!((summary.status, first), (0, None));
            assert!(summary.exits.iter().all(|end| !end.stopped));
        }
        Ending::Failed => {
            let first_failed =
                bad_exits.find(|&(_, worker, _)| Some(worker) == summary.first_failed).unwrap();
            assert_eq!((first_failed.0, first_failed.2), (first.unwrap().0, summary.status));
            assert!(summary.exits[first_failed.1].failed());
        }
        Ending::Stopped(_) => assert_eq!(summary.status, first.map_or(0, |(.., status)| status)),
        Ending::TimedOut | Ending::Hung => assert_eq!(summary.status, 124),
        Ending::Aborted => assert_eq!(summary.status, 125),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn every_history_ends_and_every_command_in_it_is_justified(scenario in any_scenario()) {
        let history = scenario.play();
        for (index, record) in history.0.iter().enumerate() {
            if let Some(command) = record.command() {
                check(&scenario.policy, &history.0[..index], record, command);
            }
        }
        prop_assert_eq!(history.0.last().unwrap().processes, 0, "nothing outlives the job");
        prop_assert_eq!(history.summaries().count(), history.starts().len());
        let is_success = history.summaries().last().is_some_and(|last| last.status == 0);
        prop_assert_eq!(history.finish().1 == 0, is_success);
    }

    #[test]
    fn a_stop_signal_or_the_timeout_ends_the_job_within_the_grace_period(
        mut scenario in any_scenario(),
    ) {
        scenario.outside.retain(|(_, input)| *input != Input::Suspended);
        let signals = scenario.outside.iter().filter(|(_, input)| [TERM, INT].contains(input));
        let asked = signals.map(|&(at, _)| at).chain(scenario.policy.timeout.map(millis)).min();
        // Beyond the grace: two seconds for stacks, a little over one for orphans, and the hold.
        let limit = asked.unwrap() + millis(scenario.policy.grace) + 3401;
        prop_assert!(scenario.play().duration() <= limit);
    }

    #[test]
    fn an_undisturbed_job_is_restarted_exactly_when_that_is_allowed(mut scenario in any_scenario()) {
        scenario.policy.timeout = None;
        scenario.outside = vec![(2_000_000, TERM)];
        let history = scenario.play();
        for (number, summary) in history.summaries().enumerate() {
            let is_allowed = matches!(summary.ending, Ending::Failed | Ending::Hung)
                && ![78, 127].contains(&summary.status)
                && number < scenario.policy.max_restarts as usize;
            prop_assert_eq!(number + 1 < history.starts().len(), is_allowed);
        }
    }
}
