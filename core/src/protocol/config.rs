//! What a node joins a job with.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::{Elasticity, Host, Line, MAX_WORKERS_PER_NODE, NodeName, Paragraph, Policy};

const MAX_SPARE_PORTS: usize = 1_024;

/// Where and on what terms an agent meets the others.
#[derive(Clone, Debug)]
pub struct RendezvousConfig {
    /// The coordinator's port, on the host in [`AgentInfo::coordinator`]. With a store, the two say
    /// where this node will listen if it takes the lease, and port 0 is any.
    pub port: u16,
    /// The secret that every agent must prove, and that encrypts the link.
    pub token: Option<Token>,
    /// The job's identity. An agent with another is a stranger.
    pub job: Option<Line>,
    /// How many agents the job has or, if it is elastic, expects. This one counts.
    pub size: u32,
    /// How the job's members may change, if they may.
    pub elasticity: Option<Elasticity>,
    /// A free port for the framework, should this node have rank 0. An elastic job needs one, since
    /// its coordinator keeps its own port for nodes that come later.
    pub framework_port: Option<u16>,
    /// Whether a store says who the coordinator is. Only an elastic job can have one.
    pub has_store: bool,
    /// Whether tasks outside the rendezvous poll the coordinator's port. They say nothing there.
    pub is_polled: bool,
    /// Whatever else all must agree on, such as the framework, by name.
    pub shared_settings: BTreeMap<Line, Line>,
    /// What to call the agents.
    pub names: Names,
    /// This agent.
    pub agent: AgentInfo,
    /// Why this agent cannot take part, if it comes only to say so. That ends the job for all.
    pub startup_error: Option<Paragraph>,
    /// How long to wait for the others to join.
    pub join_timeout: Duration,
    /// How long an agent may be silent before it is lost. The coordinator's holds for all.
    pub heartbeat_timeout: Duration,
    /// When the job restarts. The coordinator's holds for all.
    pub policy: Policy,
}

impl RendezvousConfig {
    /// A job of one agent, which is its own coordinator and needs no network.
    pub fn alone(policy: Policy) -> Self {
        Self {
            port: 0,
            token: None,
            job: None,
            size: 1,
            elasticity: None,
            framework_port: None,
            has_store: false,
            is_polled: false,
            shared_settings: BTreeMap::new(),
            names: Names { noun: "node", hosts: BTreeMap::new() },
            agent: AgentInfo {
                index: Some(0),
                node_rank: Some(0),
                local_index: 0,
                local_count: 1,
                hostname: Line::default(),
                address: None,
                coordinator: IpAddr::from(Ipv4Addr::LOCALHOST).into(),
                workers: 1,
                devices: 0,
                ports: Vec::new(),
                spare_ports: Vec::new(),
            },
            startup_error: None,
            join_timeout: Duration::MAX,
            heartbeat_timeout: Duration::MAX,
            policy,
        }
    }

    /// Text that the agents of one job share, and that no other running job has.
    pub fn identity(&self) -> String {
        let job = self.job.as_ref().map_or("", Line::as_str);
        match self.has_store {
            true => job.to_owned(),
            false => format!("{job} at {}:{}", self.agent.coordinator.as_str(), self.port),
        }
    }

    /// Whether no other agent will ever belong to the job.
    pub(crate) fn is_alone(&self) -> bool {
        self.size == 1 && self.elasticity.is_none()
    }

    /// How long the job waits for nodes when it has too few.
    pub(crate) fn replace_wait(&self) -> Duration {
        self.elasticity.as_ref().map_or(Duration::ZERO, |it| it.replace_wait(self.join_timeout))
    }
}

/// A shared secret. It is never sent or shown.
#[derive(Clone)]
pub struct Token(Vec<u8>);

impl Token {
    /// The token with these bytes.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// A key for one purpose, which `context` names.
    pub(super) fn derive_key(token: Option<&Self>, context: &str) -> [u8; 32] {
        blake3::derive_key(context, token.map_or(&[], |token| &token.0))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What the platform calls the agents, so that one can be named before it has joined.
#[derive(Clone, Debug)]
pub struct Names {
    /// Such as `node`.
    pub noun: &'static str,
    /// The hosts that are known, by the agent's index.
    pub hosts: BTreeMap<u32, String>,
}

impl Names {
    /// The platform's name for the host comes before the agent's own.
    pub(crate) fn of(&self, index: Option<u32>, hostname: Option<&Line>) -> NodeName {
        let listed = index.and_then(|index| self.hosts.get(&index)).map(Line::from);
        NodeName { noun: self.noun.into(), index, host: listed.or_else(|| hostname.cloned()) }
    }

    /// The name of `agent` while it has `index`, which need not be the one that it came with.
    pub(crate) fn of_agent(&self, agent: &AgentInfo, index: Option<u32>) -> NodeName {
        NodeName { index, ..self.of(agent.index, Some(&agent.hostname)) }
    }
}

/// What an agent knows of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInfo {
    /// Its number among the agents. `None` leaves that to the rendezvous.
    pub index: Option<u32>,
    /// `None` leaves that to the rendezvous.
    pub node_rank: Option<u32>,
    /// Its number among the agents of its machine.
    pub local_index: u32,
    /// How many those are.
    pub local_count: u32,
    /// What its machine calls itself.
    pub hostname: Line,
    /// Where its workers can be reached. `None` is wherever its connection comes from.
    pub address: Option<Host>,
    /// Where it looks for the coordinator.
    pub coordinator: Host,
    /// How many workers it starts, unless some machine turns out to be shared.
    pub workers: u32,
    /// How many accelerators it has to itself.
    pub devices: u32,
    /// A port for each worker, or none if the framework needs no list of addresses. Rank 0 is
    /// given the coordinator's instead.
    pub ports: Vec<u16>,
    /// Further ports on its host, for the whole job to use if it is agent 0.
    pub spare_ports: Vec<u16>,
}

impl AgentInfo {
    /// Whether a job of `size` agents can have this one.
    pub(crate) fn is_possible(&self, size: u32) -> bool {
        let on_machine = self.workers.saturating_mul(self.local_count);
        self.index.iter().chain(&self.node_rank).all(|&number| number < size)
            && self.local_index < self.local_count
            && self.local_count <= size
            && (1..=MAX_WORKERS_PER_NODE).contains(&on_machine)
            && [0, self.workers as usize].contains(&self.ports.len())
            && self.spare_ports.len() <= MAX_SPARE_PORTS
            && !self.ports.iter().chain(&self.spare_ports).any(|&port| port == 0)
    }
}
