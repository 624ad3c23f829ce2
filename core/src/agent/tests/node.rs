//! A made-up node for an agent to run on, which records what the agent did to it. Times are in
//! milliseconds.

use std::iter;
use std::time::Duration;

use crate::agent::{Agent, Command, Input, Output, Remaining, Summary, WorkerEvent};
use crate::endpoint::{self, Endpoint};
use crate::event::Event;
use crate::protocol::RendezvousConfig;
use crate::testing::failed_worker;
use crate::types::{AgentId, Cause, Ending, Exit, Policy, RoundResult, Scheduler, Signal};

pub(super) const TERM: Input = signal(Signal::TERM);
pub(super) const INT: Input = signal(Signal::INT);

/// Runs until it is told to stop.
pub(super) const STEADY: Behaviour = Behaviour {
    life: None,
    on_stop: Some((1, Exit::Signal(Signal::TERM))),
    daemon: None,
    is_killable: true,
};
pub(super) const DEAF: Behaviour = Behaviour { on_stop: None, ..STEADY };

pub(super) const fn signal(signal: Signal) -> Input {
    Input::Signal { signal, is_typed: false }
}

pub(super) fn abort() -> Input {
    Input::Leave(Cause::aborted("the disk is full"))
}

pub(super) fn exits(after: u64, code: u8) -> Behaviour {
    Behaviour { life: Some((after, Exit::Code(code))), ..STEADY }
}

/// A job with the default policy, whose workers behave alike in every attempt.
pub(super) fn scenario(workers: &[Behaviour], outside: &[(u64, Input)]) -> Scenario {
    Scenario {
        policy: Policy::default(),
        scheduler: Scheduler::default(),
        steps: 0,
        attempts: vec![workers.into()],
        outside: outside.into(),
    }
}

/// How one worker behaves.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behaviour {
    /// How long it runs if left alone, and how it then ends.
    pub(super) life: Option<(u64, Exit)>,
    /// How long it takes to obey a stop signal, and how it then ends.
    pub(super) on_stop: Option<(u64, Exit)>,
    /// Whether it leaves a daemon behind, and whether that obeys SIGTERM.
    pub(super) daemon: Option<bool>,
    pub(super) is_killable: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) policy: Policy,
    pub(super) scheduler: Scheduler,
    /// How many of the first attempts are set-up steps.
    pub(super) steps: usize,
    /// The workers of each attempt. The last entry repeats.
    pub(super) attempts: Vec<Vec<Behaviour>>,
    /// Inputs from outside, by time.
    pub(super) outside: Vec<(u64, Input)>,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    Saw(Input),
    Did(Output),
    Finished(Box<RoundResult>),
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) at: u64,
    pub(super) entry: Entry,
    /// How many workers, and how many processes in all, were alive just before.
    pub(super) workers: usize,
    pub(super) processes: usize,
}

impl Record {
    pub(super) fn command(&self) -> Option<&Command> {
        if let Entry::Did(Output::Command(command)) = &self.entry { Some(command) } else { None }
    }
}

pub(super) struct History(pub(super) Vec<Record>);

struct Worker {
    behaviour: Behaviour,
    is_alive: bool,
    end: Option<(u64, Exit)>,
}

struct Node<'a> {
    scenario: &'a Scenario,
    agent: Agent,
    /// `None` once the agent has dropped it.
    endpoint: Option<Endpoint>,
    now: u64,
    starts: usize,
    workers: Vec<Worker>,
    /// For each daemon, whether it obeys SIGTERM.
    daemons: Vec<bool>,
    records: Vec<Record>,
}

impl Scenario {
    /// Runs the job to its end. Panics if the agent would wait for ever, or spin.
    pub(super) fn play(&self) -> History {
        let mut node = Node::new(self);
        let mut outside = self.outside.clone();
        outside.sort_by_key(|&(at, _)| at);
        let mut outside = outside.into_iter().peekable();
        loop {
            while let Some((_, input)) = outside.next_if(|&(at, _)| at <= node.now) {
                node.tell(input);
            }
            node.reap();
            // As in the supervisor, the agent and its coordinator agree before more news is read.
            if iter::from_fn(|| node.dispatch().then_some(())).count() > 0 {
                continue;
            }
            if let Some(result) = node.agent.result().cloned() {
                node.record(Entry::Finished(result.into()));
                return History(node.records);
            }
            let exits = node.alive().filter_map(|worker| Some(worker.end?.0));
            let timeout = node.agent.poll_timeout().map(millis);
            let next = exits.chain(timeout).chain(outside.peek().map(|&(at, _)| at)).min();
            let next = next.expect("the agent waits for nothing");
            assert!(next > node.now, "the agent spins");
            node.now = next;
        }
    }
}

impl<'a> Node<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let policy = || scenario.policy.clone();
        let mut node = Self {
            scenario,
            agent: Agent::new(policy(), false),
            endpoint: Some(Endpoint::new(RendezvousConfig::alone(policy()), AgentId([0; _]))),
            now: 0,
            starts: 0,
            workers: Vec::new(),
            daemons: Vec::new(),
            records: Vec::new(),
        };
        node.agent.configure(policy(), scenario.scheduler);
        node.dispatch();
        node.continue_set_up();
        node
    }

    fn clock(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    fn alive(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.is_alive)
    }

    fn record(&mut self, entry: Entry) {
        let workers = self.alive().count();
        let processes = workers + self.daemons.len();
        self.records.push(Record { at: self.now, entry, workers, processes });
    }

    fn tell(&mut self, input: Input) {
        self.record(Entry::Saw(input.clone()));
        self.agent.handle(self.clock(), input);
    }

    fn continue_set_up(&mut self) {
        self.tell(if self.starts < self.scenario.steps { Input::StartStep } else { Input::Begin });
    }

    fn reap(&mut self) {
        for worker in 0..self.workers.len() {
            let Worker { is_alive, end, .. } = self.workers[worker];
            if let Some((_, exit)) = end.filter(|&(at, _)| is_alive && at <= self.now) {
                self.workers[worker].is_alive = false;
                self.tell(Input::Worker(WorkerEvent::Exited(worker, exit)));
            }
        }
        let is_empty = self.alive().count() + self.daemons.len() == 0;
        let remaining = if is_empty { Remaining::Nothing } else { Remaining::Orphans };
        self.agent.handle(self.clock(), Input::Worker(WorkerEvent::Remaining(remaining)));
    }

    /// Ends a batch of inputs, and does what the agent asks. Returns whether it asked for anything.
    fn dispatch(&mut self) -> bool {
        while let Some(output) = self.endpoint.as_mut().and_then(Endpoint::poll_output) {
            match output {
                endpoint::Output::Deliver(event) => self.tell(Input::Link(event)),
                other => panic!("a job of one needs no network, but asks for {other:?}"),
            }
        }
        self.agent.handle(self.clock(), Input::Tick);
        let outputs: Vec<_> = iter::from_fn(|| self.agent.poll_output()).collect();
        let has_outputs = !outputs.is_empty();
        outputs.into_iter().for_each(|output| self.perform(output));
        has_outputs
    }

    fn perform(&mut self, output: Output) {
        self.record(Entry::Did(output.clone()));
        let now = self.clock();
        match output {
            Output::Send(envelope) => {
                let endpoint = self.endpoint.as_mut().expect("the agent has disconnected");
                endpoint.handle(now, endpoint::Input::Send(envelope));
            }
            Output::Disconnect => self.endpoint = None,
            Output::Plan(_) => self.tell(Input::Planned { workers: self.next_attempt().len() }),
            Output::Command(command) => self.obey(command),
            Output::StepEnded(step) => match step.result.cause() {
                Some(cause) => self.tell(Input::Leave(cause.clone())),
                None => self.continue_set_up(),
            },
            Output::Event(_) => {}
        }
    }

    fn next_attempt(&self) -> &'a [Behaviour] {
        &self.scenario.attempts[self.starts.min(self.scenario.attempts.len() - 1)]
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start => {
                let new = |&behaviour| Worker { behaviour, is_alive: true, end: None };
                self.workers = self.next_attempt().iter().map(new).collect();
                self.daemons = self.workers.iter().filter_map(|it| it.behaviour.daemon).collect();
                self.starts += 1;
                self.schedule_exits(|behaviour| behaviour.life);
            }
            Command::Stop(_) => self.schedule_exits(|behaviour| behaviour.on_stop),
            Command::StopOrphans => self.daemons.retain(|obeys| !obeys),
            Command::Kill => {
                self.daemons.clear();
                self.schedule_exits(|it| it.is_killable.then_some((1, Exit::Signal(Signal::KILL))));
            }
            Command::Conclude(summary) => {
                let exit =
                    summary.first_failed.and_then(|first_failed| summary.exits[first_failed].exit);
                let failure = exit.map(|exit| failed_worker(exit, ""));
                self.tell(Input::Concluded { summary, workers: Vec::new(), failure });
            }
            _ => {}
        }
    }

    /// Gives each worker this end, unless it has an earlier one.
    fn schedule_exits(&mut self, end: impl Fn(&Behaviour) -> Option<(u64, Exit)>) {
        for worker in &mut self.workers {
            let new = end(&worker.behaviour).map(|(delay, exit)| (self.now + delay, exit));
            worker.end = worker.end.into_iter().chain(new).min_by_key(|&(at, _)| at);
        }
    }
}

impl History {
    /// When the agent gave commands that match.
    pub(super) fn times(&self, matches: impl Fn(&Command) -> bool) -> Vec<u64> {
        let records = self.0.iter().filter(|record| record.command().is_some_and(&matches));
        records.map(|record| record.at).collect()
    }

    pub(super) fn starts(&self) -> Vec<u64> {
        self.times(|command| *command == Command::Start)
    }

    pub(super) fn stops(&self) -> Vec<u64> {
        self.times(|command| matches!(command, Command::Stop(_)))
    }

    pub(super) fn kills(&self) -> Vec<u64> {
        self.times(|command| *command == Command::Kill)
    }

    pub(super) fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.0.iter().filter_map(|record| match record.command()? {
            Command::Conclude(summary) => Some(summary),
            _ => None,
        })
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.0.iter().filter_map(|record| match &record.entry {
            Entry::Did(output) => Some(output),
            _ => None,
        })
    }

    pub(super) fn has_event(&self, event: Event) -> bool {
        let event = Output::Event(event);
        self.outputs().any(|output| *output == event)
    }

    pub(super) fn duration(&self) -> u64 {
        self.0.last().map_or(0, |record| record.at)
    }

    pub(super) fn finish(&self) -> (Ending, u8) {
        match self.0.last().map(|record| &record.entry) {
            Some(Entry::Finished(result)) => (result.ending(), result.status),
            other => panic!("a history ends with {other:?}"),
        }
    }
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
