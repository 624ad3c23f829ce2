//! The job's decisions, for chosen histories and for arbitrary ones.

use std::time::Duration;

use proptest::prelude::*;

use super::seeded;
use crate::link::referee::Referee;
use crate::link::{Cause, Culprit, Order, Report, Verdict};
use crate::policy::Policy;
use crate::process::{Exit, Signal};

const MEMBERS: usize = 3;
const NOW: Duration = Duration::from_secs(1_000);

fn gathering(max_restarts: u32) -> Referee {
    let names = (0..MEMBERS).map(|member| member.to_string().into()).collect();
    Referee::new(Policy { max_restarts, ..Policy::default() }, names)
}

fn running(max_restarts: u32) -> Referee {
    let mut referee = gathering(max_restarts);
    assert_eq!(all_say(&mut referee, &Report::Ready), [Order::Go]);
    referee
}

fn all_say(referee: &mut Referee, report: &Report) -> Vec<Order> {
    (0..MEMBERS).flat_map(|member| referee.hear(NOW, member, report.clone())).collect()
}

pub(super) fn failure(exit: Exit, message: &str) -> Cause {
    Cause::Failed(Box::new(Culprit {
        host: "host".into(),
        rank: 0,
        local_rank: 0,
        device: None,
        exit,
        has_started: true,
        is_out_of_memory: false,
        message: Some(message.into()),
        lines: Default::default(),
    }))
}

/// The verdict when member N has the Nth trouble, which began so many milliseconds ago.
fn judge<const N: usize>(troubles: [(Cause, u64); N]) -> Verdict {
    let mut referee = running(1);
    for (member, (cause, age)) in troubles.into_iter().enumerate() {
        referee.hear(NOW, member, Report::Trouble { cause, age: Duration::from_millis(age) });
    }
    match &all_say(&mut referee, &Report::Done { status: 0 })[..] {
        [Order::Verdict(verdict)] => verdict.clone(),
        orders => panic!("{orders:?}"),
    }
}

#[test]
fn the_root_cause_is_the_first_to_begin_and_not_the_first_to_be_told() {
    let plain = |code| failure(Exit::Code(code), "KeyError");
    let echo = failure(Exit::Code(1), "RuntimeError: Connection closed by peer");
    let killed = failure(Exit::Signal(Signal::KILL), "");
    assert_eq!(judge([(plain(1), 10), (plain(2), 20)]).status, 2);
    assert_eq!(judge([(echo.clone(), 500), (plain(2), 20)]).status, 2);
    assert_eq!(judge([(echo, 9_000), (plain(2), 20)]).status, 1);
    assert_eq!(judge([(plain(1), 500), (killed, 20)]).status, 137);
    assert_eq!(judge([(plain(1), 10), (Cause::Lost("gone".into()), 0)]).status, 125);
}

#[test]
fn a_node_that_is_lost_after_a_failure_rules_out_the_restart() {
    let first = (failure(Exit::Code(3), ""), 5_000);
    assert!(judge([first.clone()]).restarts);
    let verdict = judge([first, (Cause::Lost("gone".into()), 0)]);
    assert_eq!((verdict.status, verdict.restarts), (3, false));
    assert_eq!(verdict.obstacle.unwrap().member, Some("1".into()));
}

#[test]
fn a_node_that_is_lost_while_it_saves_fails_a_stop() {
    let verdict = |lost_is_done: bool| {
        let mut referee = running(0);
        let stop =
            Report::Trouble { cause: Cause::Stopped(Signal::TERM), age: Duration::from_secs(4) };
        referee.hear(NOW, 0, stop);
        if lost_is_done {
            referee.hear(NOW, 2, Report::Done { status: 0 });
        }
        referee.lose(NOW, 2, "gone".into(), Duration::ZERO);
        match &all_say(&mut referee, &Report::Done { status: 0 })[..] {
            [Order::Verdict(it)] => (it.status, it.blame.clone().unwrap().member.unwrap()),
            orders => panic!("{orders:?}"),
        }
    };
    assert_eq!(verdict(false), (125, "2".into()));
    assert_eq!(verdict(true), (0, "0".into()));
}

#[test]
fn losing_a_finished_node_can_complete_the_silence() {
    let mut referee = running(0);
    referee.hear(NOW, 2, Report::Done { status: 0 });
    (0..2).for_each(|member| drop(referee.hear(NOW, member, Report::Quiet(true))));
    let orders = referee.lose(NOW, 2, "gone".into(), Duration::ZERO);
    assert!(matches!(&orders[..], [Order::Halt(Some(blame))] if blame.cause == Cause::Hung));
}

#[test]
fn a_job_hangs_only_while_every_member_is_quiet() {
    let mut referee = running(0);
    for (member, is_quiet) in [(0, true), (1, true), (0, false), (2, true)] {
        assert_eq!(referee.hear(NOW, member, Report::Quiet(is_quiet)), []);
    }
    let orders = referee.hear(NOW, 0, Report::Quiet(true));
    assert!(matches!(&orders[..], [Order::Halt(Some(blame))] if blame.cause == Cause::Hung));
}

fn any_report() -> impl Strategy<Value = Report> {
    let cause = prop_oneof![
        4 => any::<u8>().prop_map(|code| failure(Exit::Code(code), "")),
        1 => Just(Cause::Stopped(Signal::TERM)),
        1 => Just(Cause::Lost("gone".into())),
    ];
    let trouble = |(cause, age)| Report::Trouble { cause, age: Duration::from_secs(age) };
    prop_oneof![
        30 => Just(Report::Ready),
        20 => (0..2u8).prop_map(|status| Report::Done { status }),
        20 => prop::bool::weighted(0.9).prop_map(Report::Quiet),
        1 => Just(Report::Failing),
        3 => (cause, any::<u64>()).prop_map(trouble),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    /// Members may say anything at any time, as a faulty one would.
    #[test]
    fn orders_keep_their_grammar_whatever_members_say(
        max_restarts in 0..3u32,
        reports in prop::collection::vec((0..MEMBERS, any_report()), 0..200),
    ) {
        let mut referee = gathering(max_restarts);
        let (mut starts, mut last) = (0, None);
        let (mut ready, mut done) = ([false; MEMBERS], [false; MEMBERS]);
        for (member, report) in reports {
            ready[member] |= report == Report::Ready;
            done[member] |= matches!(report, Report::Done { .. });
            for order in referee.hear(NOW, member, report) {
                let is_running = matches!(last, Some(Order::Go | Order::Halt(_)));
                prop_assert!(!matches!(&last, Some(Order::Verdict(last)) if !last.restarts));
                match &order {
                    Order::Go => {
                        prop_assert!(!is_running && ready == [true; MEMBERS]);
                        (starts, done) = (starts + 1, [false; MEMBERS]);
                    }
                    Order::Halt(_) => prop_assert_eq!(&last, &Some(Order::Go)),
                    Order::Verdict(verdict) => {
                        let is_due = if is_running { done == [true; MEMBERS] } else { !verdict.restarts };
                        prop_assert!(is_due);
                        prop_assert!(!verdict.restarts || verdict.status != 0);
                        ready = [false; MEMBERS];
                    }
                }
                last = Some(order);
            }
        }
        prop_assert!(starts <= max_restarts + 1);
    }
}
