//! All that is decided for the job as a whole, from the first hello to the last result.
//!
//! The coordinator runs on node 0 or, with a store, on whichever node holds the lease. It knows
//! agents by their ids and nothing of connections: the endpoint tells it what each agent says and
//! when one is lost, and delivers what it answers.
//!
//! This file admits agents, and runs the rendezvous. Then a `job` takes over, with these parts:
//!
//! | Part | Decides |
//! |---|---|
//! | `pool` | Which nodes are in the next round, and at which ranks |
//! | `round` | When a round can start, when it has ended, and its root cause |
//! | `restarts` | Whether a failure is followed by another round, and how soon |
//! | `bad_nodes` | Whether a node that keeps failing is to blame |

mod bad_nodes;
mod job;
mod outbox;
mod pool;
mod restarts;
mod round;
#[cfg(test)]
mod tests;

use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

pub(crate) use outbox::Output;

use crate::event::Event;
use crate::protocol::{
    AgentInfo, AgentMessage, CoordinatorMessage, Envelope, Hello, RendezvousConfig, RoundRecord,
};
use crate::rendezvous::{self, Conflict, Decision, Rejection, Rendezvous};
use crate::types::{
    Absence, AgentId, Blame, Cause, NodeHistory, NodeName, Paragraph, PeerFault, Round, RoundResult,
};
use job::Job;
use outbox::Outbox;

/// How often the agents hear who is missing from the rendezvous.
const TICK: Duration = Duration::from_millis(500);

/// What a new coordinator knows of the job that it takes over.
#[derive(Debug)]
pub(crate) struct Succession {
    pub(crate) round: RoundRecord,
    /// How many nodes may still be there.
    pub(crate) survivors: u32,
    /// What became of the last coordinator.
    pub(crate) loss: Blame,
    pub(crate) histories: Vec<NodeHistory>,
}

enum Stage {
    Gathering(Box<Rendezvous>),
    /// The rendezvous has failed. Agents that come late are told why.
    Refusing {
        reason: Paragraph,
        untold: u32,
    },
    Running(Box<Job>),
    /// An agent has given the rendezvous up, with this status. `None` is for the coordinator's own
    /// agent, if the others can go on without it.
    Abandoned(Option<u8>),
}

pub(crate) struct Coordinator {
    config: RendezvousConfig,
    own: Hello,
    founder: AgentId,
    stage: Stage,
    next_tick: Duration,
    /// Whether the agents have yet to hear that one has joined or left the rendezvous.
    has_membership_changed: bool,
    outbox: Outbox,
}

impl Coordinator {
    pub(crate) fn new(
        now: Duration,
        config: &RendezvousConfig,
        own: Hello,
        founder: AgentId,
        succession: Option<Succession>,
    ) -> Self {
        let mut outbox = Outbox::default();
        let stage = match (succession, config.startup_error.clone()) {
            (Some(succession), _) => {
                Stage::Running(Job::take_over(now, config, &own, succession, &mut outbox).into())
            }
            (None, Some(error)) => {
                let node = config.names.of(Some(0), Some(&config.agent.hostname));
                let reason = paragraph(&Conflict::StartupError { node, error });
                Stage::Refusing { reason, untold: config.size - 1 }
            }
            (None, None) => Stage::Gathering(Rendezvous::new(&own, config.names.clone()).into()),
        };
        let mut coordinator = Self {
            config: config.clone(),
            own,
            founder,
            stage,
            next_tick: now,
            has_membership_changed: true,
            outbox,
        };
        coordinator.follow_rendezvous(now);
        coordinator
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outbox.pop()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Duration> {
        match &self.stage {
            Stage::Gathering(_) => Some(self.next_tick),
            Stage::Running(job) => job.poll_timeout(),
            Stage::Refusing { .. } | Stage::Abandoned(_) => None,
        }
    }

    pub(crate) fn round(&self) -> Round {
        self.outbox.round
    }

    /// The job's status, if it has ended for all.
    pub(crate) fn status(&self) -> Option<u8> {
        match &self.stage {
            Stage::Gathering(_) => None,
            Stage::Refusing { reason, .. } => Some(Cause::Aborted(reason.clone()).status()),
            Stage::Running(job) => job.status(),
            Stage::Abandoned(status) => *status,
        }
    }

    /// How many nodes the job has with its spares, while it has a round.
    pub(crate) fn node_count(&self) -> Option<u32> {
        if let Stage::Running(job) = &self.stage { job.node_count() } else { None }
    }

    pub(crate) fn is_gathering(&self) -> bool {
        matches!(self.stage, Stage::Gathering(_))
    }

    /// How many agents the rendezvous still waits for.
    pub(crate) fn missing_count(&self) -> u32 {
        match &self.stage {
            Stage::Gathering(rendezvous) => rendezvous.members.missing_count(),
            Stage::Refusing { untold, .. } => *untold,
            Stage::Running(_) | Stage::Abandoned(_) => 0,
        }
    }

    /// Whether the rendezvous has failed, and agents may yet come who have not heard why.
    pub(crate) fn owes_a_refusal(&self) -> bool {
        matches!(self.stage, Stage::Refusing { untold: 1.., .. })
    }

    /// Whether another round could be formed at once if an agent were lost.
    pub(crate) fn can_do_without_one(&self) -> bool {
        matches!(&self.stage, Stage::Running(job) if job.can_do_without_one())
    }

    pub(crate) fn name_of(&self, agent: &AgentInfo, index: Option<u32>) -> NodeName {
        self.config.names.of_agent(agent, index.or(agent.index))
    }

    /// Whether another round could be formed at once and the workers have already failed, so that
    /// waiting for a silent agent gains nothing.
    pub(crate) fn can_give_up_early(&self) -> bool {
        matches!(&self.stage, Stage::Running(job) if job.is_probing() && job.can_do_without_one())
    }

    /// Records that the coordinator's address has been shown to lead to this node.
    pub(crate) fn confirm(&mut self, now: Duration) {
        if let Stage::Gathering(rendezvous) = &mut self.stage {
            rendezvous.confirm(now);
            self.follow_rendezvous(now);
        }
    }

    /// Reads the first message of a connection whose other end has proved the token.
    pub(crate) fn examine(&self, source: IpAddr, hello: &Bytes) -> Result<Hello, Rejection> {
        rendezvous::examine(&self.own, &self.config.names, source, hello)
    }

    /// Takes in an agent that has no session, or says why not.
    pub(crate) fn admit(
        &mut self,
        now: Duration,
        source: IpAddr,
        hello: Hello,
    ) -> Result<(), Paragraph> {
        match &mut self.stage {
            _ if hello.past.is_some_and(|past| past.founder != self.founder) => {
                return Err(paragraph(&Conflict::Superseded));
            }
            Stage::Gathering(rendezvous) => rendezvous.join(now, source, hello),
            Stage::Running(job) if job.is_over() => return Err(paragraph(&Conflict::Ended)),
            Stage::Running(job) if self.config.elasticity.is_some() => {
                job.admit(now, Some(source), hello, &mut self.outbox)
            }
            _ => return Err(self.handle_conflict(now, &Conflict::Surplus)),
        }
        self.follow_rendezvous(now);
        Ok(())
    }

    /// Handles a newcomer that belongs to this job but conflicts with it. Returns the answer for
    /// the newcomer.
    pub(crate) fn handle_conflict(&mut self, now: Duration, conflict: &Conflict) -> Paragraph {
        let goes_on = match (&mut self.stage, conflict) {
            (Stage::Gathering(it), Conflict::StartupError { .. }) => it.expect_one_fewer(now),
            (stage, _) => matches!(stage, Stage::Running(_)),
        };
        if goes_on {
            let reason = conflict.to_string().lines().next().unwrap_or_default().into();
            self.outbox.event(Event::NodeRefused { reason });
            self.follow_rendezvous(now);
        } else {
            self.refuse(conflict);
        }
        let Stage::Refusing { reason, untold } = &mut self.stage else {
            return paragraph(conflict);
        };
        *untold = untold.saturating_sub(1);
        // A coordinator with a start-up error of its own stays until it has told everyone.
        if *untold == 0 {
            self.outbox.send(self.own.id, CoordinatorMessage::Refused(reason.clone()));
        }
        reason.clone()
    }

    pub(crate) fn handle_message(
        &mut self,
        now: Duration,
        from: AgentId,
        envelope: Envelope<AgentMessage>,
    ) {
        match (&mut self.stage, envelope.message) {
            (Stage::Running(job), message) => {
                let envelope = Envelope { round: envelope.round, message };
                job.handle_message(now, from, envelope, &mut self.outbox);
            }
            (Stage::Gathering(_), AgentMessage::Failure { cause, .. }) => {
                self.leave_rendezvous(now, from, cause)
            }
            (Stage::Gathering(rendezvous), AgentMessage::Heartbeat(_)) => {
                rendezvous.note_alive(now, from)
            }
            (Stage::Refusing { .. }, AgentMessage::Failure { cause, .. }) => {
                self.abandon(RoundResult::of(None, cause))
            }
            _ => {}
        }
        self.follow_rendezvous(now);
    }

    /// An agent has been out of reach for too long. It was last known to be well `age` ago.
    pub(crate) fn handle_loss(
        &mut self,
        now: Duration,
        id: AgentId,
        fault: PeerFault,
        age: Duration,
    ) {
        match &mut self.stage {
            Stage::Running(job) => return job.lose(now, id, fault, age, &mut self.outbox),
            Stage::Gathering(rendezvous) => rendezvous.remove(now, id, fault),
            Stage::Refusing { .. } | Stage::Abandoned(_) => {}
        }
        self.outbox.push(Output::Disconnect(id));
        self.follow_rendezvous(now);
    }

    /// The store has written the round that [`Output::Record`] asked for.
    pub(crate) fn handle_recorded(&mut self, now: Duration, round: Round) {
        if let Stage::Running(job) = &mut self.stage {
            job.handle_recorded(now, round, &mut self.outbox);
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Duration) {
        match &mut self.stage {
            Stage::Running(job) if !job.is_over() => job.handle_timeout(now, &mut self.outbox),
            Stage::Gathering(rendezvous) if now >= self.next_tick => {
                self.next_tick = now + TICK;
                rendezvous.handle_timeout(now);
                self.follow_rendezvous(now);
                self.announce_missing();
            }
            _ => {}
        }
    }

    /// Fails the rendezvous for every agent.
    pub(crate) fn refuse(&mut self, conflict: &Conflict) {
        if self.is_gathering() {
            let reason = paragraph(conflict);
            self.outbox.broadcast(CoordinatorMessage::Refused(reason.clone()));
            self.stage = Stage::Refusing { reason, untold: self.missing_count() };
        }
    }

    fn announce_missing(&mut self) {
        if let Stage::Gathering(rendezvous) = &self.stage
            && rendezvous.members.missing_count() > 0
            && mem::take(&mut self.has_membership_changed)
        {
            self.outbox.broadcast(CoordinatorMessage::Missing(rendezvous.members.missing()));
        }
    }

    fn follow_rendezvous(&mut self, now: Duration) {
        let Stage::Gathering(rendezvous) = &mut self.stage else { return };
        for decision in rendezvous.take_decisions() {
            let Stage::Gathering(rendezvous) = &self.stage else { return };
            match decision {
                Decision::Probe(id) => self.outbox.send(id, CoordinatorMessage::Probe),
                Decision::Dismiss(id, Some(reason)) => {
                    self.outbox.dismiss(id, CoordinatorMessage::Refused(paragraph(&reason)))
                }
                Decision::Dismiss(id, None) => self.outbox.push(Output::Disconnect(id)),
                Decision::Fail(conflict) => self.refuse(&conflict),
                Decision::Complete => {
                    let job = Job::after_rendezvous(
                        now,
                        &self.config,
                        &rendezvous.members,
                        &mut self.outbox,
                    );
                    self.stage = Stage::Running(job.into());
                }
                Decision::Event(event) => {
                    self.has_membership_changed = true;
                    self.outbox.event(event);
                }
            }
        }
    }

    /// Removes one agent from the rendezvous. Unless the job can start without it, the rendezvous
    /// ends for all.
    fn leave_rendezvous(&mut self, now: Duration, id: AgentId, cause: Cause) {
        let Stage::Gathering(rendezvous) = &mut self.stage else { return };
        let (is_own, is_signal) = (id == self.own.id, matches!(cause, Cause::Stopped(_)));
        let result = match cause {
            Cause::Absent(_) if rendezvous.end_last_call(now) => return,
            Cause::Absent(_) => {
                let missing = rendezvous.members.missing();
                RoundResult::of(None, Cause::Absent(Absence::Nodes(missing).into()))
            }
            cause => RoundResult::of(rendezvous.members.name_of(id), cause),
        };
        if !is_signal || self.config.elasticity.is_none() || is_own && !self.config.has_store {
            return self.abandon(result);
        }
        self.outbox.dismiss(id, CoordinatorMessage::Result(result.into()));
        match is_own {
            true => self.stage = Stage::Abandoned(None),
            false => rendezvous.remove(now, id, PeerFault::Other("it was told to stop".into())),
        }
    }

    /// Ends the rendezvous for every agent. One that has already had a refusal keeps that as its
    /// result.
    fn abandon(&mut self, result: RoundResult) {
        self.stage = Stage::Abandoned(Some(result.status));
        self.outbox.push(Output::StopAdmitting);
        self.outbox.broadcast(CoordinatorMessage::Result(result.into()));
    }
}

fn paragraph(conflict: &Conflict) -> Paragraph {
    Paragraph::new(&conflict.to_string())
}
