//! The messages. Each is a line of JSON, which a collective's bytes may follow.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{AgentInfo, AgentRanks, RendezvousConfig, WorldLayout};
use crate::types::{
    AgentId, Blame, Cause, Line, MissingNodes, Paragraph, PeerFault, Round, RoundResult,
};

/// Raised by any change that an older muster would misread. The channel, [`Introduction`],
/// [`Envelope`], `TurnedAway` and `Refused` never change, so that two versions can say so.
pub(crate) const PROTOCOL_VERSION: u32 = 3;

/// The part of an agent's first message that every version can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub(crate) protocol: u32,
    pub(crate) job: Option<Line>,
    pub(crate) hostname: Line,
}

/// An agent's first message on each connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    #[serde(flatten)]
    pub(crate) introduction: Introduction,
    pub(crate) id: AgentId,
    /// Always the first, since agents join only before it.
    pub(crate) round: Round,
    pub(crate) size: u32,
    pub(crate) shared_settings: BTreeMap<Line, Line>,
    pub(crate) agent: AgentInfo,
    pub(crate) startup_error: Option<Paragraph>,
}

impl Hello {
    pub(crate) fn new(config: &RendezvousConfig, id: AgentId) -> Self {
        let hostname = config.agent.hostname.clone();
        Self {
            introduction: Introduction {
                protocol: PROTOCOL_VERSION,
                job: config.job.clone(),
                hostname,
            },
            id,
            round: Round::default(),
            size: config.size,
            shared_settings: config.shared_settings.clone(),
            agent: config.agent.clone(),
            startup_error: config.startup_error.clone(),
        }
    }
}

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
    Heartbeat,
    /// The agent has its plan for the round, and can start.
    Planned,
    /// Whether its workers have written nothing for as long as the hang timeout.
    Quiet(bool),
    /// One of its workers has failed. Which failed first is known only when all are gone.
    Failing,
    /// A reason to end the round. One that comes between rounds ends the job.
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
}

/// From the coordinator to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CoordinatorMessage {
    /// This coordinator is not the agent's, for this reason. Another may take its place.
    TurnedAway(Line),
    /// There will be no job for this agent.
    Refused(Paragraph),
    /// The agent has joined.
    Admitted {
        /// The timeout that holds for the whole job.
        heartbeat_timeout: Duration,
    },
    /// Who has yet to join.
    Missing(MissingNodes),
    /// Asks for a heartbeat at once.
    Probe,
    /// The agent's own part of its assignment, which the layout follows.
    Ranks(AgentRanks),
    /// The part of the assignment that is the same for all.
    Layout(WorldLayout),
    /// The coordinator is alive.
    Heartbeat,
    /// Every agent has planned the round: start the workers.
    Start,
    /// Stop the workers, for this reason, or else because one has failed somewhere.
    Stop(Option<Blame>),
    /// The round is over, or the job cannot begin one.
    Result(Box<RoundResult>),
    /// A collective's bytes, from agent 0.
    Payload(#[serde(skip)] Bytes),
}

pub(crate) trait Message: Serialize + DeserializeOwned {
    /// The bytes that travel after the JSON, if this message has any.
    fn payload(&mut self) -> Option<&mut Bytes> {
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
}

impl Message for CoordinatorMessage {
    fn payload(&mut self) -> Option<&mut Bytes> {
        if let Self::Payload(bytes) = self { Some(bytes) } else { None }
    }
}

impl<M: Message> Message for Envelope<M> {
    fn payload(&mut self) -> Option<&mut Bytes> {
        self.message.payload()
    }
}
