//! A made-up node for the machine to run on, which records what the machine did to it.

use std::time::Duration;

use super::{Action, Ending, Event, Machine, Policy, Remaining, Scheduler, Verdict};
use crate::process::{Exit, Signal};

/// How one worker behaves. Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behaviour {
    /// How long it runs if left alone, and how it then ends.
    pub(super) life: Option<(u64, Exit)>,
    /// How long it takes to obey a stop signal, and how it then ends.
    pub(super) on_stop: Option<(u64, Exit)>,
    /// Whether it leaves a daemon behind, and whether that obeys SIGTERM.
    pub(super) daemon: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) policy: Policy,
    pub(super) scheduler: Scheduler,
    /// The workers of each attempt. The last entry repeats.
    pub(super) attempts: Vec<Vec<Behaviour>>,
    /// Events from outside, by time.
    pub(super) outside: Vec<(u64, Event)>,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Saw(Event),
    Did(Action),
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) at: u64,
    pub(super) step: Step,
    /// How many workers, and how many processes in all, were alive just before.
    pub(super) workers: usize,
    pub(super) processes: usize,
}

pub(super) struct History(pub(super) Vec<Record>);

struct Worker {
    behaviour: Behaviour,
    is_alive: bool,
    end: Option<(u64, Exit)>,
}

struct Node {
    machine: Machine,
    now: u64,
    workers: Vec<Worker>,
    /// For each daemon, whether it obeys SIGTERM.
    daemons: Vec<bool>,
    records: Vec<Record>,
}

impl Scenario {
    /// Runs it to its end. Panics if the machine would wait for ever, or spin.
    pub(super) fn play(&self) -> History {
        let machine = Machine::new(self.policy.clone()).under(self.scheduler);
        let mut node = Node { machine, now: 0, workers: vec![], daemons: vec![], records: vec![] };
        let mut outside = self.outside.clone();
        outside.sort_by_key(|&(at, _)| at);
        let mut outside = outside.into_iter().peekable();
        loop {
            while let Some((_, event)) = outside.next_if(|&(at, _)| at <= node.now) {
                node.observe(event);
            }
            node.reap();
            let actions = node.machine.decide(Duration::from_millis(node.now));
            if actions.is_empty() {
                let exits = node.alive().filter_map(|worker| Some(worker.end?.0));
                let deadline = node.machine.deadline().map(|at| at.as_millis() as u64);
                let next = exits.chain(deadline).chain(outside.peek().map(|&(at, _)| at)).min();
                let next = next.expect("the machine waits for nothing");
                assert!(next > node.now, "the machine spins");
                node.now = next;
            }
            for action in actions {
                node.record(Step::Did(action.clone()));
                if matches!(action, Action::Finish { .. }) {
                    return History(node.records);
                }
                node.perform(&action, self);
            }
        }
    }
}

impl Node {
    fn alive(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.is_alive)
    }

    fn record(&mut self, step: Step) {
        let workers = self.alive().count();
        let processes = workers + self.daemons.len();
        self.records.push(Record { at: self.now, step, workers, processes });
    }

    fn observe(&mut self, event: Event) {
        self.record(Step::Saw(event));
        self.machine.observe(Duration::from_millis(self.now), event);
    }

    fn reap(&mut self) {
        for worker in 0..self.workers.len() {
            let Worker { is_alive, end, .. } = self.workers[worker];
            if let Some((_, exit)) = end.filter(|&(at, _)| is_alive && at <= self.now) {
                self.workers[worker].is_alive = false;
                self.observe(Event::Exited { worker, exit });
            }
        }
        let is_empty = self.alive().count() + self.daemons.len() == 0;
        let remaining = if is_empty { Remaining::Nothing } else { Remaining::Strays };
        self.machine.observe(Duration::from_millis(self.now), Event::Remaining(remaining));
    }

    fn perform(&mut self, action: &Action, scenario: &Scenario) {
        match *action {
            Action::Start { attempt } => {
                let behaviours = scenario.attempts.iter().take(attempt as usize + 1).next_back();
                let new = |&behaviour| Worker { behaviour, is_alive: true, end: None };
                self.workers = behaviours.into_iter().flatten().map(new).collect();
                self.daemons = self.workers.iter().filter_map(|w| w.behaviour.daemon).collect();
                self.doom(|behaviour| behaviour.life);
                self.observe(Event::Started { workers: self.workers.len() });
            }
            Action::Stop(_) => self.doom(|behaviour| behaviour.on_stop),
            Action::StopStrays => self.daemons.retain(|obeys| !obeys),
            Action::Kill => {
                self.daemons.clear();
                self.doom(|_| Some((1, Exit::Signal(Signal::KILL))));
            }
            _ => {}
        }
    }

    /// Gives each worker this end, unless it has an earlier one.
    fn doom(&mut self, end: impl Fn(&Behaviour) -> Option<(u64, Exit)>) {
        for worker in &mut self.workers {
            let new = end(&worker.behaviour).map(|(delay, exit)| (self.now + delay, exit));
            worker.end = worker.end.into_iter().chain(new).min_by_key(|&(at, _)| at);
        }
    }
}

impl History {
    /// When the machine did things that match.
    pub(super) fn times(&self, matches: impl Fn(&Action) -> bool) -> Vec<u64> {
        let did = |record: &&Record| matches!(&record.step, Step::Did(action) if matches(action));
        self.0.iter().filter(did).map(|record| record.at).collect()
    }

    pub(super) fn starts(&self) -> Vec<u64> {
        self.times(|action| matches!(action, Action::Start { .. }))
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.0.iter().filter_map(|record| match &record.step {
            Step::Did(Action::Conclude(verdict)) => Some(verdict),
            _ => None,
        })
    }

    pub(super) fn finish(&self) -> (Ending, u8) {
        match self.0.last().map(|record| &record.step) {
            Some(&Step::Did(Action::Finish { ending, status })) => (ending, status),
            other => panic!("a history ends with {other:?}"),
        }
    }
}
