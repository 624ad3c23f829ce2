//! A real coordinator, whose agents the tests play. Agent N has the id N and the host `host-N`, and
//! asks for rank N. Agent 0 is the coordinator's own.

mod bad_nodes;
mod membership;
mod rounds;
mod succession;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Coordinator, Output};
use crate::protocol::AgentMessage::{self, Failure, Heartbeat, Planned, Ready};
use crate::protocol::CoordinatorMessage::{self, Start};
use crate::protocol::{Envelope, Hello, RendezvousConfig};
use crate::testing::config;
use crate::types::{
    AgentId, Blame, Cause, Elasticity, NodeHistory, NodeName, PeerFault, Policy, Round, RoundResult,
};

/// The agent's workers were stopped, and exited cleanly.
const DONE: AgentMessage = AgentMessage::Done { status: 0, has_succeeded: false };
const SUCCEEDED: AgentMessage = AgentMessage::Done { status: 0, has_succeeded: true };

fn id(agent: u8) -> AgentId {
    AgentId([agent; _])
}

fn name(agent: u8) -> NodeName {
    let host = Some(format!("host-{agent}").into());
    NodeName { noun: "node".into(), index: Some(agent.into()), host }
}

fn blame(agent: u8, cause: Cause) -> Blame {
    Blame { node: Some(name(agent)), cause }
}

fn just_now(cause: Cause) -> AgentMessage {
    Failure { cause, age: Duration::ZERO }
}

/// Each method that plays something gives the `Start`, `Stop` or `Result` that it brought about.
struct Job {
    coordinator: Coordinator,
    config: RendezvousConfig,
    now: Duration,
    /// The agents of the latest round, by rank.
    members: BTreeMap<u32, u8>,
    histories: Vec<NodeHistory>,
    /// The results that went to one agent alone.
    farewells: BTreeMap<u8, RoundResult>,
}

impl Job {
    /// A job that `agents` agents have joined, and have done their set-up for.
    fn new(agents: u8, elasticity: Option<Elasticity>, policy: Policy) -> Self {
        let framework_port = elasticity.is_some().then_some(20_000);
        let size = elasticity.as_ref().map_or(agents.into(), |rules| rules.max_nodes);
        let config = RendezvousConfig { elasticity, framework_port, policy, ..config(0, size) };
        let now = Duration::from_secs(1_000);
        let coordinator = Coordinator::new(now, &config, Hello::new(&config, id(0)), id(0), None);
        let (members, histories, farewells) = Default::default();
        let mut job = Self { coordinator, config, now, members, histories, farewells };
        job.coordinator.confirm(now);
        (1..agents).for_each(|agent| _ = job.admit(agent));
        if u32::from(agents) < size {
            job.wait(Elasticity::DEFAULT_LAST_CALL);
            (1..agents).for_each(|agent| _ = job.say(agent, Heartbeat(Default::default())));
        }
        (0..agents).for_each(|agent| _ = job.say(agent, Ready));
        job
    }

    #[track_caller]
    fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    fn start(&mut self) {
        assert_eq!(self.all_say(&Planned), [Start]);
    }

    fn members(&self) -> Vec<u8> {
        self.members.values().copied().collect()
    }

    fn admit(&mut self, agent: u8) -> Option<CoordinatorMessage> {
        let config =
            RendezvousConfig { agent: config(agent.into(), 1).agent, ..self.config.clone() };
        let source = [192, 0, 2, agent].into();
        self.coordinator.admit(self.now, source, Hello::new(&config, id(agent))).unwrap();
        self.settle()
    }

    /// An agent comes to the running job, and does its set-up at once.
    fn arrive(&mut self, agent: u8) -> Option<CoordinatorMessage> {
        self.admit(agent).or(self.say(agent, Ready))
    }

    fn lose(&mut self, agent: u8) -> Option<CoordinatorMessage> {
        self.lose_to(agent, PeerFault::Closed)
    }

    fn lose_to(&mut self, agent: u8, fault: PeerFault) -> Option<CoordinatorMessage> {
        self.coordinator.handle_loss(self.now, id(agent), fault, Duration::ZERO);
        self.settle()
    }

    fn wait(&mut self, time: Duration) -> Option<CoordinatorMessage> {
        let (until, mut answer) = (self.now + time, None);
        while let Some(due) = self.coordinator.poll_timeout().filter(|&due| due <= until) {
            self.now = self.now.max(due);
            answer = self.settle().or(answer);
        }
        self.now = until;
        answer
    }

    fn say(&mut self, agent: u8, message: AgentMessage) -> Option<CoordinatorMessage> {
        self.say_of(self.coordinator.round(), agent, message)
    }

    fn say_of(
        &mut self,
        round: Round,
        agent: u8,
        message: AgentMessage,
    ) -> Option<CoordinatorMessage> {
        self.coordinator.handle_message(self.now, id(agent), Envelope { round, message });
        self.settle()
    }

    fn all_say(&mut self, message: &AgentMessage) -> Vec<CoordinatorMessage> {
        let (round, members) = (self.coordinator.round(), self.members());
        members.into_iter().filter_map(|agent| self.say_of(round, agent, message.clone())).collect()
    }

    #[track_caller]
    fn conclude(&mut self, done: &AgentMessage) -> RoundResult {
        match &self.all_say(done)[..] {
            [CoordinatorMessage::Result(result)] => RoundResult::clone(result),
            answers => panic!("{answers:?}"),
        }
    }

    fn settle(&mut self) -> Option<CoordinatorMessage> {
        use CoordinatorMessage::{Nodes, Ranks, Result, Stop};
        self.coordinator.handle_timeout(self.now);
        let mut answer = None;
        while let Some(output) = self.coordinator.poll_output() {
            match output {
                Output::Send(ids, Envelope { message: Ranks(own), .. }) => {
                    self.members.retain(|_, _| own.index > 0);
                    self.members.insert(own.index, ids[0].0[0]);
                }
                Output::Send(ids, Envelope { message: Result(result), .. }) => {
                    self.farewells.insert(ids[0].0[0], *result);
                }
                Output::Record(round) => self.coordinator.handle_recorded(self.now, round.number),
                Output::Broadcast(Envelope { message: Nodes(nodes), .. }) => self.histories = nodes,
                Output::Broadcast(Envelope {
                    message: it @ (Start | Stop(_) | Result(_)), ..
                }) => answer = Some(it),
                _ => {}
            }
        }
        answer
    }
}
