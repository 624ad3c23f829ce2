//! The messages. Each is a line of JSON, which a collective's bytes may follow.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{AgentRanks, Heartbeat, Hello, Introduction, WorldLayout};
use crate::types::{
    AgentId, Blame, Cause, Findings, Hang, ImportStep, Line, Milestone, MissingNodes, NodeHistory,
    NodeName, Observation, Overview, Paragraph, PeerFault, Round, RoundResult,
};

/// A message with its sender's round, so that a late one cannot be taken for news of the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope<M> {
    /// The round that the message is about.
    pub round: Round,
    /// The message.
    pub message: M,
}

/// From an agent to the coordinator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentMessage {
    /// The agent is alive.
    Heartbeat(Heartbeat),
    /// The agent has done its set-up, so that as a spare it could start at once.
    Ready,
    /// The agent has its plan for the round, and can start.
    Planned,
    /// The hang limit that its workers' silence has exceeded, or `None` once they write again.
    Quiet(Option<Hang>),
    /// The stall limit that a worker's wait in a collective has exceeded, or `None` once no wait
    /// has.
    Stalled(Option<Hang>),
    /// Whether its workers are held up for a reason that is no hang, such as a debugger.
    Paused(bool),
    /// Its workers have got this far.
    Reached(Milestone),
    /// What it sees of its workers: after a change, and once more before `Done`.
    Observed(Box<Observation>),
    /// It wants an overview of the job.
    WantsSurvey {
        /// Whether the overview is to have every rank's stack.
        wants_stacks: bool,
    },
    /// Its answer to the survey with this number.
    Surveyed(u32, Box<Observation>),
    /// What a worker of the first member has imported so far.
    Imports(Vec<ImportStep>),
    /// One of its workers has failed. Which failed first is known only when all are gone.
    Failing,
    /// One of its workers has failed, but only says that a peer has gone.
    PeerGone,
    /// A reason to end the round. With one that no restart can cure, the agent leaves the job.
    Failure {
        /// What happened.
        cause: Cause,
        /// How long ago it began. Clocks differ between nodes; ages do not.
        age: Duration,
    },
    /// The agent has no process left.
    Done {
        /// What it would exit with, were it alone.
        status: u8,
        /// Whether all its workers exited 0 of their own accord.
        has_succeeded: bool,
    },
    /// A collective's bytes. Those of agent 0 go to every other agent.
    Payload(#[serde(skip)] Bytes),
    /// The agent will not call again.
    Goodbye,
}

impl AgentMessage {
    pub(crate) fn is_wish_to_leave(&self) -> bool {
        matches!(self, Self::Failure { cause, .. } if !cause.allows_restart())
    }
}

/// From the coordinator to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CoordinatorMessage {
    /// This coordinator is not the agent's, for this reason. Another may take its place.
    TurnedAway(Line),
    /// There will be no job for this agent.
    Refused(Paragraph),
    /// The agent has joined, or its session goes on over this connection.
    Admitted(Admission),
    /// The coordinator has given up on the agent, and its session is over.
    Dropped(Blame),
    /// Who has yet to join.
    Missing(MissingNodes),
    /// Asks for a heartbeat at once.
    Probe,
    /// The agent's own part of its assignment, which the layout follows.
    Ranks(AgentRanks),
    /// The part of the assignment that is the same for all.
    Layout(WorldLayout),
    /// The agent has no place in the round.
    Spare,
    /// The coordinator is alive.
    Heartbeat(Heartbeat),
    /// Every agent has planned the round: start the workers.
    Start,
    /// Stop the workers, for this reason, or else because one has failed somewhere.
    Stop(Option<Blame>),
    /// The round is over, or the job cannot begin one.
    Result(Box<RoundResult>),
    /// A node that had no workers is lost or has left.
    IdleNodeGone(Blame),
    /// This node has failed first in so many rounds in a row, and is left out.
    LeftOut(NodeName, u32),
    /// This node is no longer left out.
    Cleared(NodeName),
    /// What has become of the job's nodes so far.
    Nodes(Vec<NodeHistory>),
    /// Some node's workers have got this far.
    Reached(Milestone),
    /// The ranks that are awaited or slow have changed.
    Findings(Findings),
    /// Asks what the agent sees of its workers.
    Survey(Survey),
    /// What a survey has found, for an agent that wanted one.
    Overview(Box<Overview>),
    /// What all members saw as the round ended. Only the member that reports the round gets it,
    /// just before the result.
    FinalOverview(Box<Overview>),
    /// What the job's workers import, for a spare to import ahead.
    Imports(Vec<ImportStep>),
    /// A collective's bytes.
    Payload {
        /// The ranks of the sender's workers.
        from: Range<u32>,
        /// They travel after the JSON.
        #[serde(skip)]
        bytes: Bytes,
    },
    /// The coordinator's process is ending before its job does.
    Goodbye,
    /// The coordinator has lost its lease, and has killed its own workers.
    Resigned(PeerFault),
}

/// A question to every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// Tells its answers from late ones to an earlier survey.
    pub number: u32,
    /// Whether each worker is to be asked for its stack.
    pub wants_stacks: bool,
}

/// The answer to a hello that is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admission {
    /// Whose admission it is.
    pub term: Term,
    /// The timeout that holds for the whole job.
    pub heartbeat_timeout: Duration,
    /// Where to call if this connection breaks.
    pub port: Option<u16>,
    /// How many of the session's messages the coordinator has had.
    pub received: u64,
    /// How many of its own it takes for delivered. It sends all the others again.
    pub delivered: u64,
}

/// One coordinator's time in one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// The job's first coordinator. It tells this job from another with the same name.
    pub founder: AgentId,
    /// How many times the job has changed coordinators.
    pub number: u32,
}

pub(crate) trait Message: Serialize + DeserializeOwned {
    /// The bytes that travel after the JSON, if this message has any.
    fn payload(&mut self) -> Option<&mut Bytes> {
        None
    }

    /// The heartbeat that this message is, if it is one.
    fn heartbeat(&self) -> Option<Heartbeat> {
        None
    }

    fn encode(mut self) -> Bytes {
        let mut bytes = serde_json::to_vec(&self).expect("every message can be written as JSON");
        bytes.push(b'\n');
        bytes.extend_from_slice(self.payload().map_or(&[], |payload| payload));
        bytes.into()
    }

    fn decode(bytes: &Bytes) -> Result<Self, PeerFault> {
        let json_length = memchr::memchr(b'\n', bytes).map_or(0, |at| at + 1);
        let mut message: Self = serde_json::from_slice(&bytes[..json_length])
            .map_err(|error| PeerFault::Unreadable(error.to_string().into()))?;
        if let Some(payload) = message.payload() {
            *payload = bytes.slice(json_length..);
        }
        Ok(message)
    }
}

impl Message for Introduction {}

impl Message for Hello {}

impl Message for AgentMessage {
    fn payload(&mut self) -> Option<&mut Bytes> {
        if let Self::Payload(bytes) = self { Some(bytes) } else { None }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        if let Self::Heartbeat(heartbeat) = self { Some(*heartbeat) } else { None }
    }
}

impl Message for CoordinatorMessage {
    fn payload(&mut self) -> Option<&mut Bytes> {
        if let Self::Payload { bytes, .. } = self { Some(bytes) } else { None }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        if let Self::Heartbeat(heartbeat) = self { Some(*heartbeat) } else { None }
    }
}

impl<M: Message> Message for Envelope<M> {
    fn payload(&mut self) -> Option<&mut Bytes> {
        self.message.payload()
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        self.message.heartbeat()
    }
}
