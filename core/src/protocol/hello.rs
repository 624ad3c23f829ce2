//! An agent's first message on each connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AgentInfo, RendezvousConfig};
use crate::types::{AgentId, Elasticity, Line, Paragraph, Round};

/// Raised by any change that an older muster would misread. The channel, [`Introduction`],
/// `Envelope`, `TurnedAway` and `Refused` never change, so that two versions can say so.
pub(crate) const PROTOCOL_VERSION: u32 = 3;

/// The part of a hello that every version can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub(crate) protocol: u32,
    pub(crate) job: Option<Line>,
    pub(crate) hostname: Line,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    #[serde(flatten)]
    pub(crate) introduction: Introduction,
    pub(crate) id: AgentId,
    pub(crate) call: Call,
    /// `None` until the agent has had a place in the job, or has been a spare.
    pub(crate) past: Option<Past>,
    pub(crate) size: u32,
    pub(crate) elasticity: Option<Elasticity>,
    pub(crate) shared_settings: BTreeMap<Line, Line>,
    pub(crate) agent: AgentInfo,
    pub(crate) framework_port: Option<u16>,
    pub(crate) startup_error: Option<Paragraph>,
}

/// Which session a connection is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// The agent's number for the session. A higher one says that it has given the earlier ones up.
    pub(crate) session: u32,
    /// Its number for the connection. Later ones are higher, so a hello that was overtaken shows.
    pub(crate) connection: u64,
    /// How many of the session's messages it has had, or `None` if it has yet to be admitted.
    pub(crate) received: Option<u64>,
}

/// An agent's latest part in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Past {
    /// The job's first coordinator.
    pub(crate) founder: AgentId,
    pub(crate) round: Round,
    /// `None` for a spare.
    pub(crate) index: Option<u32>,
}

impl Hello {
    pub(crate) fn new(config: &RendezvousConfig, id: AgentId) -> Self {
        let (job, hostname) = (config.job.clone(), config.agent.hostname.clone());
        Self {
            introduction: Introduction { protocol: PROTOCOL_VERSION, job, hostname },
            id,
            call: Call::default(),
            past: None,
            size: config.size,
            elasticity: config.elasticity.clone(),
            shared_settings: config.shared_settings.clone(),
            agent: config.agent.clone(),
            framework_port: config.framework_port,
            startup_error: config.startup_error.clone(),
        }
    }
}
