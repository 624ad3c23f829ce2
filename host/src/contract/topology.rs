//! The job as a platform describes it. Each `extra` list is carried to the framework untouched.

use std::fmt;

use muster_core::types::Host;

use super::Pairs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub source: String,
    pub job_id: Option<String>,
    pub member_count: u32,
    pub node_count: Option<u32>,
    pub nodes: Vec<Node>,
    pub coordinator: Option<Endpoint>,
    pub place: Place,
    pub accelerator: Option<Accelerator>,
    pub native: Pairs,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: Option<u16>,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub rank: u32,
    pub address: Endpoint,
    pub member_count: u32,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Member(Position),
    Unranked,
    Outsider(Role),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub index: u32,
    pub node_rank: Option<u32>,
    pub local_index: u32,
    pub local_count: u32,
    pub private_devices: bool,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    pub name: String,
    pub index: u32,
    pub reason: String,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accelerator {
    pub generation: String,
    pub chips: u32,
    pub cores: u32,
    pub host_bounds: Vec<u32>,
    pub chip_bounds: Vec<u32>,
    pub slice_hosts: Vec<String>,
    pub host_index: u32,
    pub slice_index: u32,
    pub slice_count: u32,
    pub remote: Option<Endpoint>,
    pub extra: Pairs,
}

impl Topology {
    /// A job of one on this host.
    pub fn alone(source: &str, hostname: &str) -> Self {
        let host = if is_host_name(hostname) { hostname } else { "localhost" };
        Self {
            source: source.into(),
            job_id: None,
            member_count: 1,
            node_count: Some(1),
            nodes: vec![Node {
                rank: 0,
                address: Endpoint::new(host, None),
                member_count: 1,
                extra: Vec::new(),
            }],
            coordinator: None,
            place: Place::Member(Position::first()),
            accelerator: None,
            native: Vec::new(),
            extra: Vec::new(),
        }
    }

    /// The position from which ranks are worked out. An outsider is the first of a job of one.
    pub fn position(&self) -> Position {
        match &self.place {
            Place::Member(position) => position.clone(),
            Place::Unranked | Place::Outsider(_) => Position::first(),
        }
    }

    pub fn role(&self) -> Option<&Role> {
        match &self.place {
            Place::Outsider(role) => Some(role),
            Place::Member(_) | Place::Unranked => None,
        }
    }

    /// Whether this member has no other to wait for.
    pub fn stands_alone(&self) -> bool {
        self.member_count == 1 || self.role().is_some()
    }

    /// Whether some node holds several members.
    pub fn shares_nodes(&self) -> bool {
        self.position().local_count > 1
            || self.node_count.is_some_and(|nodes| nodes < self.member_count)
    }

    /// Where the platform does not say, all nodes are taken to be like this one.
    pub fn likely_node_count(&self) -> u32 {
        self.node_count.unwrap_or_else(|| self.member_count.div_ceil(self.position().local_count))
    }

    pub fn likely_node_rank(&self) -> u32 {
        let position = self.position();
        let last = self.likely_node_count().saturating_sub(1);
        position.node_rank.unwrap_or_else(|| last.min(position.index / position.local_count))
    }

    pub fn knows_all_nodes(&self) -> bool {
        self.node_count == u32::try_from(self.nodes.len()).ok()
    }

    pub fn node(&self, rank: u32) -> Option<&Node> {
        self.nodes.binary_search_by_key(&rank, |node| node.rank).ok().map(|at| &self.nodes[at])
    }
}

impl Position {
    fn first() -> Self {
        Self {
            index: 0,
            node_rank: Some(0),
            local_index: 0,
            local_count: 1,
            private_devices: false,
            extra: Vec::new(),
        }
    }
}

impl Endpoint {
    pub fn new(host: &str, port: impl Into<Option<u16>>) -> Self {
        Self { host: host.into(), port: port.into(), extra: Vec::new() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(port) = self.port else { return f.write_str(&self.host) };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{port}", self.host)
    }
}

/// A name, an IPv4 address or a bare IPv6 address: nothing that could break a list of hosts.
pub fn is_host_name(text: &str) -> bool {
    Host::is_valid(text)
}
