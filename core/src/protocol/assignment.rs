//! What the rendezvous tells each agent.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::RendezvousConfig;
use crate::types::{Host, Line, Round};

/// One agent's place in a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The round.
    pub round: Round,
    /// Its own part.
    pub own: AgentRanks,
    /// The part that is the same for all.
    pub world: WorldLayout,
}

/// The numbers that one agent is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentRanks {
    /// Its number among the agents.
    pub index: u32,
    /// Its machine's number.
    pub node_rank: u32,
    /// The ranks of its workers: one only, if any machine of the job is shared.
    pub ranks: Range<u32>,
}

/// The job as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorldLayout {
    /// How many machines the agents are on.
    pub node_count: u32,
    /// How many workers they start.
    pub world_size: u32,
    /// The ranks of agent 0's workers begin at 0, and are this many.
    pub first_agents_workers: u32,
    /// Where rank 0 is to listen, in an elastic job. In any other it has the coordinator's address.
    pub framework_address: Option<(Host, u16)>,
    /// An address for each rank, if the agents have offered ports.
    pub peers: Vec<(Host, u16)>,
    /// Agent 0's spare ports, for the whole job to use.
    pub spare_ports: Vec<u16>,
    /// How the agents differ, if their worker or device counts do.
    pub imbalance: Option<Line>,
}

impl Assignment {
    /// Whether this can be the answer to an agent that joined with `config`.
    pub(crate) fn fits(&self, config: &RendezvousConfig) -> bool {
        let Self { own: AgentRanks { index, node_rank, ranks }, world, .. } = self;
        let agent = &config.agent;
        let (size, has_own_rank) = match &config.elasticity {
            Some(rules) => (rules.size_for(world.node_count).unwrap_or(0), index == node_rank),
            None => (
                config.size,
                agent.index.is_none_or(|own| own == *index)
                    && agent.node_rank.is_none_or(|own| own == *node_rank),
            ),
        };
        let workers = if world.node_count < size { 1 } else { agent.workers };
        let peers = if agent.ports.is_empty() { 0 } else { world.world_size as usize };
        let addresses = world.peers.iter().chain(&world.framework_address);
        let mut ports = addresses.map(|(_, port)| port).chain(&world.spare_ports);
        *index < size
            && has_own_rank
            && (node_rank.saturating_add(1)..=size).contains(&world.node_count)
            && ranks.len() == workers as usize
            && ranks.end <= world.world_size
            && world.framework_address.is_some() == config.framework_port.is_some()
            && world.peers.len() == peers
            && world.spare_ports.len() == agent.spare_ports.len()
            && ports.all(|&port| port != 0)
    }
}
