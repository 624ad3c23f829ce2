//! This node's part in one job: its agent, and all that the agent drives.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use muster_core::agent::{Agent, Input, Output, WorkerEvent};
use muster_core::event::Event;
use muster_core::protocol::{
    AgentMessage, Assignment, CoordinatorMessage, Envelope, LinkEvent, Survey,
};
use muster_core::types::{Attempt, Ending, Line, Observation, Overview, Policy, Scheduler};

use crate::control::ControlSocket;
use crate::gpu_watch::GpuWatch;
use crate::net::Link;
use crate::observe::{self, History};
use crate::output::Router;
use crate::probe::Probes;
use crate::workers::WorkerGroup;
use crate::workers::standby::Standbys;

pub(super) struct Node {
    pub(super) agent: Agent,
    pub(super) has_peers: bool,
    /// Whether the job's members may change, so that any round may be followed by another.
    pub(super) is_elastic: bool,
    /// What tells the job from others, once this node has gone to its rendezvous.
    pub(super) job: Option<String>,
    /// `None` once the agent has given it up.
    pub(super) link: Option<Link>,
    /// The workers of a round or of a set-up step, from their plan until their end.
    pub(super) workers: Option<WorkerGroup>,
    /// The latest round's socket. It stays open for as long as other nodes' workers run.
    pub(super) control: Option<ControlSocket>,
    pub(super) standbys: Option<Standbys>,
    /// This node's name and what the first node is to know of it, from the start of the rounds.
    pub(super) host: String,
    pub(super) facts: BTreeMap<Line, Line>,
    pub(super) gpus: Option<GpuWatch>,
    /// When the workers are stopped for a GPU's fatal error, unless they fail by themselves.
    pub(super) fatal_error_due: Option<Instant>,
    /// The end of an attempt that has not succeeded, while the GPUs are asked about it.
    conclusion: Option<(Input, Option<Observation>)>,
    pub(super) history: History,
    /// The events that the history has yet to get.
    pub(super) events: Vec<Event>,
    /// The coordinator's question, until it is answered, and its answer to this node's.
    pub(super) survey: Option<Survey>,
    pub(super) overview: Option<Box<Overview>>,
    /// What the agent has for the supervisor's caller.
    pub(super) is_plan_wanted: bool,
    pub(super) step: Option<Box<Attempt>>,
    /// Whether the caller has been given the job's outcome.
    pub(super) is_reported: bool,
}

impl Node {
    pub(super) fn alone(policy: Policy, host: &str) -> Self {
        Self::new(Agent::new(policy.clone(), false), false, Link::alone(policy, host))
    }

    pub(super) fn among_others(link: Link, policy: Policy, scheduler: Scheduler) -> Self {
        let mut agent = Agent::new(policy.clone(), true);
        agent.configure(policy, scheduler);
        Self::new(agent, true, link)
    }

    fn new(agent: Agent, has_peers: bool, link: Link) -> Self {
        Self {
            agent,
            has_peers,
            is_elastic: false,
            job: None,
            link: Some(link),
            workers: None,
            control: None,
            standbys: None,
            host: String::new(),
            facts: BTreeMap::new(),
            gpus: None,
            fatal_error_due: None,
            conclusion: None,
            history: History::default(),
            events: Vec::new(),
            survey: None,
            overview: None,
            is_plan_wanted: false,
            step: None,
            is_reported: false,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.agent.result().is_some()
    }

    /// Whether this node has got a place among several, or has been made a spare.
    pub(super) fn has_joined(&self) -> bool {
        self.assignment().is_some() || self.agent.is_spare()
    }

    /// This node's place among several.
    pub(super) fn assignment(&self) -> Option<&Assignment> {
        self.agent.assignment().filter(|_| self.has_peers)
    }

    /// Gives the agent all that is new, and carries out what it decides. Says whether it decided
    /// anything, in which case there may be more.
    pub(super) fn dispatch(&mut self, now: Duration, router: &mut Router) -> bool {
        self.read_workers(now);
        for event in self.link.as_mut().map(Link::receive).unwrap_or_default() {
            match (event, &mut self.control) {
                (LinkEvent::Payload { round, from, bytes }, Some(control)) => {
                    control.on_payload(round, from, &bytes)
                }
                (LinkEvent::Message(envelope), _) => self.on_message(now, envelope),
                (event, _) => self.agent.handle(now, Input::Link(event)),
            }
        }
        // Before the agent's messages, so that `Done` never overtakes a worker's last call.
        self.flush_collectives();
        self.agent.handle(now, Input::Tick);
        let mut has_decided = false;
        while let Some(output) = self.agent.poll_output() {
            self.perform(output, router);
            has_decided = true;
        }
        has_decided
    }

    pub(super) fn probes(&mut self) -> Option<&mut Probes> {
        self.workers.as_mut()?.probes.as_mut()
    }

    /// Tells the coordinator something that the agent has no part in.
    pub(super) fn send(&mut self, message: AgentMessage) {
        let envelope = Envelope { round: self.agent.round(), message };
        self.link.iter_mut().for_each(|link| link.send(envelope.clone()));
    }

    fn on_message(
        &mut self,
        now: Duration,
        Envelope { round, message }: Envelope<CoordinatorMessage>,
    ) {
        match message {
            CoordinatorMessage::Survey(survey) => {
                if let Some(probes) = self.probes().filter(|_| survey.wants_stacks) {
                    probes.request_stacks(Instant::now());
                }
                self.survey = Some(survey);
            }
            CoordinatorMessage::Overview(overview) => self.overview = Some(overview),
            CoordinatorMessage::Imports(steps) => {
                self.standbys.iter_mut().for_each(|it| it.learn(None, &steps, Instant::now()))
            }
            message => {
                self.agent.handle(now, Input::Link(LinkEvent::Message(Envelope { round, message })))
            }
        }
    }

    fn read_workers(&mut self, now: Duration) {
        for input in self.workers.as_mut().map(WorkerGroup::take_inputs).unwrap_or_default() {
            match (&input, &self.workers, &mut self.control) {
                (
                    &Input::Worker(WorkerEvent::Exited(worker, exit)),
                    Some(workers),
                    Some(control),
                ) => {
                    control.on_exit(workers.rank_of(worker), exit);
                }
                (Input::Concluded { summary, .. }, ..) => {
                    let gpus = self.gpus.iter_mut().filter(|_| summary.ending != Ending::Succeeded);
                    gpus.for_each(|gpus| gpus.request(Instant::now()));
                    let observation =
                        self.workers.take().and_then(|mut it| it.take_last_observation());
                    self.conclusion = Some((input, observation));
                    continue;
                }
                _ => {}
            }
            self.agent.handle(now, input);
        }
        let is_awaiting_gpus = self.is_awaiting_gpus();
        if let Some((conclusion, observation)) = self.conclusion.take_if(|_| !is_awaiting_gpus) {
            self.conclude(now, conclusion, observation);
        }
    }

    /// The coordinator gets the last observation before it hears that the workers are done.
    fn conclude(&mut self, now: Duration, conclusion: Input, observation: Option<Observation>) {
        if let Some(observation) = observation {
            let gpu_incidents =
                self.gpus.as_ref().map(|gpus| gpus.incidents(&self.host)).unwrap_or_default();
            self.send(AgentMessage::Observed(
                Observation { gpu_incidents, facts: self.facts.clone(), ..observation }.into(),
            ));
        }
        if let Input::Concluded { summary, .. } = &conclusion {
            self.judge_gpus(now, summary.ending);
        }
        self.agent.handle(now, conclusion);
    }

    fn flush_collectives(&mut self) {
        let Some(control) = &mut self.control else { return };
        for payload in control.flush() {
            let envelope =
                Envelope { round: control.round(), message: AgentMessage::Payload(payload.into()) };
            self.link.iter_mut().for_each(|link| link.send(envelope.clone()));
        }
    }

    fn perform(&mut self, output: Output, router: &mut Router) {
        match (output, &mut self.link, &mut self.workers) {
            (Output::Send(envelope), Some(link), _) => link.send(envelope),
            (Output::Disconnect, ..) => self.link = None,
            (Output::Plan(_), ..) => self.is_plan_wanted = true,
            (Output::Command(command), _, Some(workers)) => workers.perform(command, router),
            (Output::StepEnded(step), ..) => self.step = Some(step),
            (Output::Event(event), ..) => {
                observe::log(&event);
                self.events.push(event);
            }
            (Output::Send(_) | Output::Command(_), ..) => {}
        }
    }
}
