//! Several members' state machines and the referee, joined by a slow network, in made-up time.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::referee::failure;
use super::seeded;
use crate::link::referee::Referee;
use crate::link::{Cause, Order, Report};
use crate::policy::{Action, Ending, Event, Machine, Policy, Remaining, Word};
use crate::process::{Exit, Signal};

/// All other times are in these.
const TICK: Duration = Duration::from_millis(250);
const TIMEOUT: u32 = 100;

/// How one member, which has one worker, behaves.
#[derive(Clone, Debug)]
struct Script {
    latency: u32,
    /// For each attempt in turn, how long the worker runs and its status, if it ends by itself.
    lives: Vec<Option<(u32, u8)>>,
    time_to_stop: u32,
    is_talkative: bool,
    signalled_at: Option<u32>,
}

struct Member {
    script: Script,
    machine: Machine,
    /// The attempt of the running worker, and when and how it will exit.
    worker: Option<(u32, Option<(u32, u8)>)>,
    /// Each with the time of its arrival.
    orders: VecDeque<(u32, Order)>,
    reports: VecDeque<(u32, Report)>,
    finish: Option<(Ending, u8)>,
}

impl Member {
    fn take_turn(&mut self, tick: u32) {
        let now = TICK * tick;
        if self.script.signalled_at == Some(tick) {
            self.machine.observe(now, Event::Signal(Signal::TERM));
        }
        match self.worker {
            Some((_, Some((at, code)))) if at <= tick => {
                self.worker = None;
                self.machine.observe(now, Event::Exited { worker: 0, exit: Exit::Code(code) });
                self.machine.observe(now, Event::Remaining(Remaining::Nothing));
            }
            Some(_) if self.script.is_talkative => self.machine.observe(now, Event::Output),
            _ => {}
        }
        loop {
            let actions = self.machine.decide(now);
            if actions.is_empty() {
                let Some((_, order)) = self.orders.pop_front_if(|(at, _)| *at <= tick) else {
                    return;
                };
                self.machine.observe(now, order.event());
            }
            actions.into_iter().for_each(|action| self.perform(action, tick));
        }
    }

    fn perform(&mut self, action: Action, tick: u32) {
        let mut send = |report| self.reports.push_back((tick + self.script.latency, report));
        let trouble = |cause| Report::Trouble { cause, age: Duration::ZERO };
        match action {
            Action::Start { attempt } => {
                let life = self.script.lives[attempt as usize];
                self.worker = Some((attempt, life.map(|(length, code)| (tick + length, code))));
                self.machine.observe(TICK * tick, Event::Started { workers: 1 });
            }
            Action::Stop(_) => {
                if let Some((_, end)) = &mut self.worker {
                    *end = Some((tick + self.script.time_to_stop, 143));
                }
            }
            Action::Conclude(verdict) if verdict.culprit.is_some() => {
                send(trouble(failure(Exit::Code(verdict.status), "")));
            }
            Action::Tell(Word::Ready) => send(Report::Ready),
            Action::Tell(Word::Quiet(is_quiet)) => send(Report::Quiet(is_quiet)),
            Action::Tell(Word::Failing) => send(Report::Failing),
            Action::Tell(Word::Leaving(ending)) => send(trouble(Cause::of_leaving(ending, ""))),
            Action::Tell(Word::Done { status }) => send(Report::Done { status }),
            Action::Finish { ending, status } => self.finish = Some((ending, status)),
            _ => {}
        }
    }
}

/// Gives how the job ended for each member. Panics if two attempts overlap.
fn play(policy: &Policy, scripts: &[Script]) -> Vec<Option<(Ending, u8)>> {
    let mut referee = Referee::new(policy.clone(), vec!["node".into(); scripts.len()]);
    let member = |script: &Script| Member {
        script: script.clone(),
        machine: Machine::among_others(policy.clone()),
        worker: None,
        orders: VecDeque::new(),
        reports: VecDeque::new(),
        finish: None,
    };
    let mut members: Vec<_> = scripts.iter().map(member).collect();
    for tick in 0..2 * TIMEOUT {
        for at in 0..members.len() {
            members[at].take_turn(tick);
            while let Some((_, report)) = members[at].reports.pop_front_if(|(due, _)| *due <= tick)
            {
                for order in referee.hear(TICK * tick, at, report) {
                    let send = |to: &mut Member| {
                        to.orders.push_back((tick + to.script.latency, order.clone()))
                    };
                    members.iter_mut().for_each(send);
                }
            }
            let attempts = || members.iter().filter_map(|member| Some(member.worker?.0));
            assert_eq!(attempts().min(), attempts().max(), "two attempts overlap");
        }
    }
    assert!(members.iter().all(|member| member.worker.is_none()), "a worker is left");
    members.iter().map(|member| member.finish).collect()
}

fn any_script() -> impl Strategy<Value = Script> {
    let life = option::weighted(0.85, (0..20u32, prop::sample::select(vec![0, 0, 0, 1, 7, 127])));
    (0..4u32, vec(life, 3), 0..12u32, any::<bool>(), option::weighted(0.2, 0..40u32)).prop_map(
        |(latency, lives, time_to_stop, is_talkative, signalled_at)| Script {
            latency,
            lives,
            time_to_stop,
            is_talkative,
            signalled_at,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, ..seeded() })]

    #[test]
    fn all_members_end_and_end_alike_whatever_crosses_on_the_wire(
        scripts in vec(any_script(), 2..4),
        max_restarts in 0..3u32,
        hang_timeout in option::of(2..12u32),
    ) {
        let (timeout, hang_timeout) = (Some(TICK * TIMEOUT), hang_timeout.map(|n| TICK * n));
        let ends = play(&Policy { max_restarts, timeout, hang_timeout, ..Policy::default() }, &scripts);
        prop_assert!(ends[0].is_some() && ends.iter().all(|end| *end == ends[0]), "{:?}", ends);
        if ends[0].is_some_and(|(ending, _)| ending == Ending::Succeeded) {
            let succeeds = |script: &Script, attempt: usize| matches!(script.lives[attempt], Some((_, 0)));
            prop_assert!((0..3).any(|attempt| scripts.iter().all(|it| succeeds(it, attempt))));
        }
    }
}
