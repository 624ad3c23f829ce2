//! One muster process: a real agent, driven as `muster-engine`'s supervisor drives one.

use std::iter;
use std::sync::LazyLock;
use std::time::Duration;

use muster_core::agent::{Agent, Command, Input, Output};
use muster_core::event::Event;
use muster_core::protocol::{AgentMessage, Assignment, Bytes, Envelope, LinkEvent};
use muster_core::types::{Attempt, Cause, Exit, Round};

use crate::environment::Environment;
use crate::link::Link;
use crate::random::{Random, millis};
use crate::schedule::{Flaw, Phase};
use crate::trace::{Entry, NodeId, RoundId, Term};
use crate::workers::Workers;

/// An agent that still decides something new after this many passes at one instant is spinning.
const MAX_PASSES: usize = 100;

/// Every payload is a prefix of these bytes.
static PAYLOAD: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random::new(0);
    iter::repeat_with(|| random.below(256) as u8).take(1 << 17).collect()
});

pub struct Node {
    pub id: NodeId,
    /// `None` once muster has closed it.
    pub link: Option<Link>,
    pub workers: Option<Workers>,
    pub frozen_until: Duration,
    agent: Agent,
    started: Duration,
    phase: Phase,
    is_coordinator: bool,
    /// The latest coordinator to have given this node a place, or to have made it a spare.
    term: Option<Term>,
    /// The latest place that it was asked to plan for.
    place: Option<(RoundId, Assignment)>,
    /// Whether the link is to be closed as soon as no other node needs it.
    is_closing: bool,
    /// Inputs for the agent, with when each is due.
    pending: Vec<(Duration, Input)>,
    /// When the workers send their payload.
    payload_at: Option<Duration>,
}

impl Node {
    pub fn launch(id: NodeId, env: &mut Environment) -> Self {
        env.network.power_on(id.host);
        env.record(id, Entry::Launched);
        let has_peers = env.schedule.hosts.len() > 1 || env.schedule.elasticity.is_some();
        let mut agent = Agent::new(env.schedule.policy.clone(), has_peers);
        agent.configure(env.schedule.policy.clone(), env.schedule.scheduler);
        Self {
            id,
            link: Some(Link::new(id, env)),
            workers: None,
            frozen_until: Duration::ZERO,
            agent,
            started: env.now,
            phase: Phase::Joining,
            is_coordinator: id.host == 0 && env.schedule.store.is_none(),
            term: None,
            place: None,
            is_closing: false,
            pending: vec![(env.now, Input::Tick)],
            payload_at: None,
        }
    }

    pub fn phase(&self) -> Phase {
        match self.phase {
            Phase::Working if self.link.as_ref().is_some_and(Link::has_full_socket) => {
                Phase::Sending
            }
            Phase::Finished | Phase::SettingUp => self.phase,
            _ if self.agent.is_spare() && self.workers.is_none() => Phase::Spare,
            phase => phase,
        }
    }

    pub fn is_coordinator(&self) -> bool {
        self.is_coordinator
    }

    pub fn round(&self) -> Round {
        self.agent.round()
    }

    pub fn has_exited(&self) -> bool {
        self.phase == Phase::Finished && self.link.is_none()
    }

    pub fn tell_at(&mut self, at: Duration, input: Input) {
        self.pending.push((at, input));
    }

    /// Makes the plan that is being worked out fail, and returns whether there was one.
    pub fn refuse_plan(&mut self) -> bool {
        let plan =
            self.pending.iter_mut().find(|(_, input)| matches!(input, Input::Planned { .. }));
        plan.map(|(_, input)| *input = Input::Leave(Cause::aborted("it has no plan"))).is_some()
    }

    /// When the next turn is due.
    pub fn deadline(&self, env: &Environment) -> Option<Duration> {
        let link = self.link.as_ref();
        let deadlines = [
            self.agent.poll_timeout().map(|timeout| self.started.saturating_add(timeout)),
            link.and_then(|link| link.deadline(env)),
            link.filter(|_| self.is_closing).and_then(Link::needed_until),
            self.workers.as_ref().and_then(Workers::deadline),
            self.pending.iter().map(|&(at, _)| at).min(),
            self.payload_at,
        ];
        deadlines.into_iter().flatten().min().map(|deadline| deadline.max(self.frozen_until))
    }

    /// Does all that is due.
    pub fn turn(&mut self, env: &mut Environment) {
        let has_settled = (0..MAX_PASSES).any(|_| !self.dispatch(env));
        assert!(has_settled, "the agent of {} spins", self.id.hostname());
        if let Some(result) =
            self.agent.result().filter(|_| self.phase != Phase::Finished).cloned().map(Box::new)
        {
            let has_processes = self.workers.take().is_some_and(|workers| workers.has_processes());
            env.record(
                self.id,
                Entry::Finished { round: self.round(), term: self.term, result, has_processes },
            );
            (self.phase, self.is_closing) = (Phase::Finished, true);
        }
        let is_unneeded =
            |link: &mut Link| link.needed_until().is_none_or(|until| until <= env.now);
        if self.is_closing
            && let Some(link) = self.link.take_if(is_unneeded)
        {
            link.close(env);
        }
        if self.has_exited() {
            env.record(self.id, Entry::Exited);
        }
    }

    /// Gives the agent all that is new, and carries out what it decides. Says whether there may be more.
    fn dispatch(&mut self, env: &mut Environment) -> bool {
        let now = env.now;
        let mut inputs = self.workers.as_mut().map(|it| it.take_inputs(env)).unwrap_or_default();
        inputs.extend(self.pending.extract_if(.., |(at, _)| *at <= now).map(|(_, input)| input));
        if self.payload_at.take_if(|at| *at <= now).is_some() {
            self.send_payload(env);
        }
        let events = self.link.as_mut().map(|link| link.turn(env)).unwrap_or_default();
        for input in inputs {
            self.observe_input(&input, env);
            self.agent.handle(now - self.started, input);
        }
        for (term, event) in events {
            self.observe_link(term, &event, env);
            self.agent.handle(now - self.started, Input::Link(event));
        }
        self.agent.handle(now - self.started, Input::Tick);
        let mut has_decided = false;
        while let Some(output) = self.agent.poll_output() {
            self.perform(output, env);
            has_decided = true;
        }
        has_decided
    }

    fn observe_input(&mut self, input: &Input, env: &mut Environment) {
        match input {
            Input::Signal { .. } => env.record(self.id, Entry::Signalled),
            Input::Begin if self.phase == Phase::SettingUp => self.phase = Phase::Planning,
            Input::Concluded { .. } => {
                // Dropping processes that still run would hide them from the invariants.
                self.workers.take_if(|workers| !workers.has_processes());
                self.payload_at = None;
            }
            _ => {}
        }
    }

    fn observe_link(&mut self, term: Term, event: &LinkEvent, env: &mut Environment) {
        let entry = match event {
            LinkEvent::Assigned(assignment) => Entry::Assigned(term, assignment.clone()),
            LinkEvent::Spare => Entry::Spare(term),
            LinkEvent::Message(envelope) => Entry::Received(envelope.clone()),
            LinkEvent::Payload { round, from, bytes } => {
                let is_intact =
                    env.schedule.payload_bytes.is_some_and(|length| *bytes == PAYLOAD[..length]);
                let round = RoundId { number: *round, term };
                Entry::PayloadReceived { round, from: from.clone(), is_intact }
            }
            LinkEvent::Detached { .. } | LinkEvent::Event(_) => return,
        };
        let has_joined = matches!(entry, Entry::Assigned(..) | Entry::Spare(_));
        if has_joined && self.term.replace(term).is_none() && self.phase == Phase::Joining {
            self.phase = Phase::SettingUp;
            let has_step = env.schedule.hosts[self.id.host].has_set_up_step;
            let input = if has_step { Input::StartStep } else { Input::Begin };
            self.tell_at(env.within(millis(50)), input);
        }
        env.record(self.id, entry);
    }

    fn perform(&mut self, output: Output, env: &mut Environment) {
        match output {
            Output::Send(envelope) => {
                if matches!(envelope.message, AgentMessage::Done { .. }) {
                    self.phase = Phase::Waiting;
                }
                if let (AgentMessage::Planned, Some((round, _))) = (&envelope.message, &self.place)
                {
                    env.record(self.id, Entry::Planned(*round));
                } else {
                    env.record(self.id, Entry::Sent(envelope.clone()));
                }
                self.link.iter_mut().for_each(|link| link.send(envelope.clone(), env));
            }
            Output::Disconnect => {
                env.record(self.id, Entry::Disconnected);
                self.is_closing = true;
            }
            Output::Plan(round) => {
                self.phase = if round == Round(0) { Phase::Planning } else { Phase::Restarting };
                let workers = env.schedule.hosts[self.id.host].workers as usize;
                let id = self.term.map(|term| RoundId { number: round, term });
                self.place = id.zip(self.agent.planning().cloned());
                // The plan for a round that was called off is never given to the agent.
                self.pending.retain(|(_, input)| !matches!(input, Input::Planned { .. }));
                self.tell_at(env.within(millis(400)), Input::Planned { workers });
            }
            Output::Command(Command::Start) => self.start_workers(env),
            Output::Command(command) => {
                if self.phase == Phase::Working {
                    self.phase = Phase::Stopping;
                }
                env.record(self.id, Entry::Command(command.clone()));
                self.workers.as_mut().expect("a command is for workers").perform(command, env);
            }
            Output::StepEnded(step) => self.tell_at(env.now, after_step(&step)),
            Output::Event(event) => {
                match event {
                    Event::Restarting { .. } => self.phase = Phase::Restarting,
                    Event::Elected { .. } => self.is_coordinator = true,
                    Event::Rejoining(_) => {
                        self.is_coordinator = false;
                        if self.phase != Phase::SettingUp {
                            self.phase = Phase::Rejoining;
                        }
                    }
                    // These are long, and the invariants have no use for them.
                    Event::Nodes(_) => return,
                    _ => {}
                }
                env.record(self.id, Entry::Event(event));
            }
        }
    }

    fn start_workers(&mut self, env: &mut Environment) {
        assert!(
            self.workers.is_none(),
            "{} starts workers beside earlier ones",
            self.id.hostname()
        );
        if self.phase == Phase::SettingUp {
            self.workers = Some(Workers::start(self.id, None, 0..1, env));
            return;
        }
        let (round, Assignment { own, .. }) = self.place.clone().expect("workers need ranks");
        env.record(self.id, Entry::WorkersStarted(round));
        let workers = self.workers.insert(Workers::start(self.id, Some(round), own.ranks, env));
        let flaws = [Flaw::Node(self.id.host), Flaw::Rank(own.index), Flaw::Script];
        if env.schedule.flaw.is_some_and(|flaw| flaws.contains(&flaw)) {
            workers.fail_one(Exit::Code(1), env.random.up_to(millis(250)), env);
        }
        self.payload_at = env.schedule.payload_bytes.map(|_| env.within(millis(300)));
        self.phase = Phase::Working;
    }

    fn send_payload(&mut self, env: &mut Environment) {
        let length = env.schedule.payload_bytes.unwrap_or_default();
        if let (Some(link), &Some((round, _))) = (&mut self.link, &self.place) {
            env.record(self.id, Entry::PayloadSent(round));
            let message = AgentMessage::Payload(Bytes::from_static(&PAYLOAD[..length]));
            link.send(Envelope { round: round.number, message }, env);
        }
    }
}

/// What the supervisor's caller does when a set-up step has ended.
fn after_step(step: &Attempt) -> Input {
    match step.result.cause() {
        None => Input::Begin,
        Some(Cause::Failed(_)) => Input::Leave(Cause::aborted("its set-up failed")),
        Some(cause) => Input::Leave(cause.clone()),
    }
}
