//! Describing a job.

use crate::{Endpoint, Node, Place, Position, Refusal, Topology, is_host_name, lookup};

impl Position {
    /// The only member of the node with this rank.
    pub fn of_node(rank: u32) -> Self {
        Self {
            index: rank,
            node_rank: Some(rank),
            local_index: 0,
            local_count: 1,
            private_devices: false,
            extra: Vec::new(),
        }
    }
}

impl Node {
    /// A node that holds one member.
    pub fn new(rank: u32, address: Endpoint) -> Self {
        Self { rank, address, member_count: 1, extra: Vec::new() }
    }
}

impl Topology {
    /// A job of one node, which talks to itself over loopback on a free port.
    pub fn alone(source: impl Into<String>, hostname: &str) -> Self {
        let host = if is_host_name(hostname) { hostname } else { "localhost" };
        Self { coordinator: None, ..Self::of_hosts(source, [Endpoint::host(host)], 0) }
    }

    /// A job with one member on each of these hosts, coordinated by the first.
    pub fn of_hosts(
        source: impl Into<String>,
        hosts: impl IntoIterator<Item = Endpoint>,
        node_rank: u32,
    ) -> Self {
        let nodes: Vec<_> = (0..).zip(hosts).map(|(rank, host)| Node::new(rank, host)).collect();
        let coordinator = nodes.first().map(|first| first.address.clone());
        let count = nodes.len() as u32;
        Self { nodes, ..Self::of_count(source, coordinator, count, node_rank) }
    }

    /// A job with one member a node, of which only the coordinator's address is known.
    pub fn of_count(
        source: impl Into<String>,
        coordinator: impl Into<Option<Endpoint>>,
        node_count: u32,
        node_rank: u32,
    ) -> Self {
        Self {
            source: source.into(),
            job_id: None,
            member_count: node_count,
            node_count: Some(node_count),
            nodes: Vec::new(),
            coordinator: coordinator.into(),
            place: Place::Member(Position::of_node(node_rank)),
            accelerator: None,
            native: Vec::new(),
            extra: Vec::new(),
        }
    }

    /// This member's position, if it has one yet.
    pub fn position(&self) -> Option<&Position> {
        match &self.place {
            Place::Member(position) => Some(position),
            Place::Unranked | Place::Outsider(_) => None,
        }
    }

    /// The platform's own description of the job in this format, if it has one.
    pub fn native(&self, format: &str) -> Option<&str> {
        lookup(&self.native, format)
    }

    /// Refuses an outsider, for a framework in which every process needs a rank.
    pub fn require_rank(&self, framework: &str) -> Result<(), Refusal> {
        let Place::Outsider(role) = &self.place else { return Ok(()) };
        Err(Refusal::new(
            &self.source,
            format!("{} {} has no rank under {framework}: {}", role.name, role.index, role.reason),
            "Start only the group's tasks with this framework, or pass --nnodes 1 to run this one alone.",
        ))
    }
}
