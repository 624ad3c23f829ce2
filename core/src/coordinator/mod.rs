//! All that is decided for the job as a whole, from the first hello to the last result.
//!
//! The coordinator runs on node 0. It knows agents by their ids and nothing of connections: the
//! endpoint tells it what each agent says and when one is lost, and delivers what it answers.

mod round;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use crate::event::Event;
use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, Hello, LinkEvent, RendezvousConfig,
};
use crate::rendezvous::{self, Conflict, Decision, Rejection, Rendezvous};
use crate::types::{Absence, AgentId, Cause, Paragraph, PeerFault, Policy, Round, RoundResult};
use round::RoundState;

/// Something for the endpoint to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Send(AgentId, Envelope<CoordinatorMessage>),
    /// Send to every agent, the coordinator's own included.
    Broadcast(Envelope<CoordinatorMessage>),
    /// Close this agent's connection, after what has been sent.
    Disconnect(AgentId),
    /// Take no more connections, and give up the port.
    StopListening,
    /// For the coordinator's own node alone.
    Local(LinkEvent),
}

/// What becomes of the connection that a hello came on.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// From now on it is this agent's.
    Admitted(AgentId),
    /// Answer with this, and close it.
    Refused(Paragraph),
    Stranger(PeerFault),
    /// It is the coordinator's own agent's. Close it.
    Itself,
}

enum Stage {
    Gathering,
    /// The rendezvous has failed. Agents that come late are told why.
    Refusing {
        reason: Paragraph,
        untold: u32,
    },
    Running {
        round: Box<RoundState>,
        /// The index and the ranks of each agent that has not been lost.
        agents: BTreeMap<AgentId, (usize, Range<u32>)>,
    },
    /// An agent has given the rendezvous up.
    Abandoned,
}

pub(crate) struct Coordinator {
    own: Hello,
    port: u16,
    heartbeat_timeout: Duration,
    policy: Policy,
    rendezvous: Rendezvous,
    stage: Stage,
    /// Whether the agents have yet to hear that one has joined or left.
    has_membership_changed: bool,
    outputs: VecDeque<Output>,
}

impl Coordinator {
    pub(crate) fn new(config: &RendezvousConfig, own: Hello) -> Self {
        let mut coordinator = Self {
            rendezvous: Rendezvous::new(&own, config.names.clone()),
            own,
            port: config.port,
            heartbeat_timeout: config.heartbeat_timeout,
            policy: config.policy.clone(),
            stage: Stage::Gathering,
            has_membership_changed: true,
            outputs: VecDeque::new(),
        };
        if let Some(error) = config.startup_error.clone() {
            let node = config.names.of(Some(0), Some(&config.agent.hostname));
            let reason = paragraph(&Conflict::StartupError { node, error });
            coordinator.stage = Stage::Refusing { reason, untold: coordinator.missing_count() };
        }
        coordinator.follow_rendezvous();
        coordinator
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(crate) fn round(&self) -> Round {
        if let Stage::Running { round, .. } = &self.stage {
            round.number()
        } else {
            Round::default()
        }
    }

    pub(crate) fn missing_count(&self) -> u32 {
        self.rendezvous.members.missing_count()
    }

    /// Whether the rendezvous has failed, and agents may yet come who have not heard why.
    pub(crate) fn owes_a_refusal(&self) -> bool {
        matches!(self.stage, Stage::Refusing { untold: 1.., .. })
    }

    /// Takes in the first message of a connection whose other end has proved the token.
    pub(crate) fn handle_hello(
        &mut self,
        now: Duration,
        source: IpAddr,
        hello: &Bytes,
    ) -> Admission {
        let names = &self.rendezvous.members.names;
        let conflict = match (rendezvous::examine(&self.own, names, source, hello), &self.stage) {
            (Err(Rejection::Itself), _) => return Admission::Itself,
            (Err(Rejection::Stranger(fault)), _) => return Admission::Stranger(fault),
            (Err(Rejection::Conflict(conflict)), _) => *conflict,
            (Ok(hello), Stage::Gathering) => {
                let (id, heartbeat_timeout) = (hello.id, self.heartbeat_timeout);
                self.send(id, CoordinatorMessage::Admitted { heartbeat_timeout });
                self.rendezvous.join(now, source, hello);
                self.follow_rendezvous();
                return Admission::Admitted(id);
            }
            (Ok(_), _) => Conflict::Surplus,
        };
        self.refuse(&conflict);
        let Stage::Refusing { reason, untold } = &mut self.stage else {
            return Admission::Refused(paragraph(&conflict));
        };
        *untold = untold.saturating_sub(1);
        let (reason, has_told_all) = (reason.clone(), *untold == 0);
        // A coordinator with a start-up error of its own stays until it has told everyone.
        if has_told_all {
            self.send(self.own.id, CoordinatorMessage::Refused(reason.clone()));
        }
        Admission::Refused(reason)
    }

    pub(crate) fn handle_message(
        &mut self,
        now: Duration,
        from: AgentId,
        envelope: Envelope<AgentMessage>,
    ) {
        match (&mut self.stage, envelope.message) {
            (Stage::Gathering | Stage::Refusing { .. }, AgentMessage::Failure { cause, .. }) => {
                self.abandon(from, cause);
            }
            (Stage::Gathering, AgentMessage::Heartbeat) => {
                self.rendezvous.note_alive(now, from);
                self.follow_rendezvous();
            }
            (Stage::Running { agents, .. }, AgentMessage::Payload(bytes)) => {
                let Some((_, ranks)) = agents.get(&from) else { return };
                let payload =
                    LinkEvent::Payload { round: envelope.round, from: ranks.clone(), bytes };
                self.outputs.push_back(Output::Local(payload));
            }
            (Stage::Running { round, agents }, message) => {
                let Some(&(index, _)) = agents.get(&from) else { return };
                let answers = round.handle(now, index, Envelope { round: envelope.round, message });
                self.outputs.extend(answers.into_iter().map(Output::Broadcast));
            }
            _ => {}
        }
    }

    /// An agent's connection has broken, or has been silent for too long.
    pub(crate) fn handle_loss(&mut self, now: Duration, id: AgentId, fault: PeerFault) {
        match &mut self.stage {
            Stage::Gathering => {
                self.rendezvous.remove(now, id, fault);
                self.outputs.push_back(Output::Disconnect(id));
                return self.follow_rendezvous();
            }
            Stage::Running { round, agents } if !round.is_over() => {
                let Some((index, _)) = agents.remove(&id) else { return };
                // If the agent was only frozen, it learns on waking what the others were told.
                let node = round.name_of(index);
                let result = RoundResult::of(node.clone(), Cause::Lost(fault.clone()));
                let farewell = Envelope {
                    round: round.number(),
                    message: CoordinatorMessage::Result(result.into()),
                };
                self.outputs.extend([Output::Send(id, farewell), Output::Disconnect(id)]);
                let event = node.map(|node| Event::NodeLost { node, fault: fault.clone() });
                self.outputs.extend(event.map(LinkEvent::Event).map(Output::Local));
                return self
                    .outputs
                    .extend(round.lose(now, index, fault).into_iter().map(Output::Broadcast));
            }
            _ => {}
        }
        self.outputs.push_back(Output::Disconnect(id));
    }

    pub(crate) fn poll_timeout(&self) -> Option<Duration> {
        if let Stage::Running { round, .. } = &self.stage { round.poll_timeout() } else { None }
    }

    pub(crate) fn handle_timeout(&mut self, now: Duration) {
        if let Stage::Running { round, .. } = &mut self.stage {
            self.outputs.extend(round.handle_timeout(now).map(Output::Broadcast));
        }
    }

    /// Call this regularly during the rendezvous. It tells the agents who is missing.
    pub(crate) fn handle_tick(&mut self, now: Duration) {
        if matches!(self.stage, Stage::Gathering) {
            self.rendezvous.handle_timeout(now);
            self.follow_rendezvous();
        }
        let is_news = matches!(self.stage, Stage::Gathering) && self.missing_count() > 0;
        if is_news && mem::take(&mut self.has_membership_changed) {
            self.broadcast(CoordinatorMessage::Missing(self.rendezvous.members.missing()));
        }
    }

    /// Fails the rendezvous for every agent.
    pub(crate) fn refuse(&mut self, conflict: &Conflict) {
        if matches!(self.stage, Stage::Gathering) {
            let reason = paragraph(conflict);
            self.broadcast(CoordinatorMessage::Refused(reason.clone()));
            self.stage = Stage::Refusing { reason, untold: self.missing_count() };
        }
    }

    fn follow_rendezvous(&mut self) {
        for decision in self.rendezvous.take_decisions() {
            match decision {
                _ if !matches!(self.stage, Stage::Gathering) => {}
                Decision::Probe(id) => self.send(id, CoordinatorMessage::Probe),
                Decision::Dismiss(id, reason) => {
                    if let Some(reason) = reason {
                        self.send(id, CoordinatorMessage::Refused(paragraph(&reason)));
                    }
                    self.outputs.push_back(Output::Disconnect(id));
                }
                Decision::Fail(conflict) => self.refuse(&conflict),
                Decision::Complete => self.assign(),
                Decision::Event(event) => {
                    self.has_membership_changed = true;
                    self.outputs.push_back(Output::Local(LinkEvent::Event(event)));
                }
            }
        }
    }

    fn assign(&mut self) {
        let names = &self.rendezvous.members.names;
        let (ids, members): (Vec<_>, Vec<_>) =
            self.rendezvous.members.in_order().into_iter().unzip();
        let (all_ranks, layout) = match rendezvous::assign(&members, names, self.port) {
            Ok(assignment) => assignment,
            Err(error) => return self.refuse(&error.into()),
        };
        let name = |(index, member): (u32, &&rendezvous::Member)| {
            names.of(Some(index), Some(&member.agent.hostname))
        };
        let round =
            Box::new(RoundState::new(self.policy.clone(), (0..).zip(&members).map(name).collect()));
        // First, so that the port is free for the framework before anyone is told to go on.
        self.outputs.push_back(Output::StopListening);
        let mut agents = BTreeMap::new();
        for (id, own) in ids.into_iter().zip(all_ranks) {
            agents.insert(id, (own.index as usize, own.ranks.clone()));
            self.send(id, CoordinatorMessage::Ranks(own));
        }
        self.broadcast(CoordinatorMessage::Layout(layout));
        self.stage = Stage::Running { round, agents };
    }

    /// One agent stops waiting, and so all do. Those that have had a refusal keep that.
    fn abandon(&mut self, id: AgentId, cause: Cause) {
        let members = &self.rendezvous.members;
        let result = match cause {
            Cause::Absent(_) => {
                RoundResult::of(None, Cause::Absent(Absence::Nodes(members.missing()).into()))
            }
            cause => RoundResult::of(members.name_of(id), cause),
        };
        self.stage = Stage::Abandoned;
        self.outputs.push_back(Output::StopListening);
        self.broadcast(CoordinatorMessage::Result(result.into()));
    }

    fn send(&mut self, id: AgentId, message: CoordinatorMessage) {
        self.outputs.push_back(Output::Send(id, Envelope { round: self.round(), message }));
    }

    fn broadcast(&mut self, message: CoordinatorMessage) {
        self.outputs.push_back(Output::Broadcast(Envelope { round: self.round(), message }));
    }
}

fn paragraph(conflict: &Conflict) -> Paragraph {
    Paragraph::new(&conflict.to_string())
}
