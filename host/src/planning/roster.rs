//! This member's place in the whole job.

use std::collections::HashSet;

use super::reconcile::LOOPBACK;
use super::{Job, calls_roll};
use crate::contract::{Endpoint, Topology};
use crate::limits;
use crate::refusal::Refusal;

/// Where several members meet if nothing says otherwise, and the first port that `plan` shows in
/// place of a free one.
pub const DEFAULT_PORT: u16 = 29_500;

/// What only all the members together can know.
#[derive(Clone, Debug)]
pub struct Roster {
    pub node_rank: u32,
    pub node_count: u32,
    /// The rank of this member's first worker.
    pub first_rank: u32,
    pub world_size: u32,
    pub coordinator_host: String,
    pub coordinator_port: u16,
    /// Empty unless the framework needs them.
    pub peers: Vec<Endpoint>,
    pub spare_ports: Vec<u16>,
    pub imbalance: Option<String>,
}

impl Roster {
    /// The roster if every member is like this one. A lone member draws on `free_port`; several
    /// cannot agree on free ports, and count up from the known ones.
    pub fn assume_alike(
        job: &Job,
        free_port: impl FnMut() -> Result<u16, Refusal>,
    ) -> Result<Self, Refusal> {
        if job.topology.stands_alone() {
            Self::alone(job, free_port)
        } else {
            Self::among_equals(job)
        }
    }

    /// Where member 0 of several is.
    pub(super) fn meeting_place(topology: &Topology) -> (&str, u16) {
        let given = topology.coordinator.as_ref();
        let port = given.and_then(|given| given.port).unwrap_or(DEFAULT_PORT);
        (given.map_or(LOOPBACK, |given| &given.host), port)
    }

    /// Stands in for free ports where nothing will be started.
    pub fn example_ports() -> impl FnMut() -> Result<u16, Refusal> {
        let mut ports = DEFAULT_PORT..;
        move || Ok(ports.next().unwrap_or(DEFAULT_PORT))
    }

    fn alone(
        job: &Job,
        mut free_port: impl FnMut() -> Result<u16, Refusal>,
    ) -> Result<Self, Refusal> {
        let given = job.topology.coordinator.as_ref().filter(|_| job.topology.role().is_none());
        let host = given.map_or(LOOPBACK, |given| &given.host);
        let port = given.and_then(|given| given.port).map_or_else(&mut free_port, Ok)?;
        let mut others = |count| {
            let unused = std::iter::repeat_with(&mut free_port).filter(|other| *other != Ok(port));
            unused.take(count as usize).collect::<Result<Vec<_>, _>>()
        };
        let peer_ports = match job.preferences.needs_peers {
            true => [vec![port], others(job.workers - 1)?].concat(),
            false => Vec::new(),
        };
        Ok(Self {
            node_rank: 0,
            node_count: 1,
            first_rank: 0,
            world_size: job.workers,
            coordinator_host: host.into(),
            coordinator_port: port,
            peers: peer_ports.into_iter().map(|port| Endpoint::new(host, port)).collect(),
            spare_ports: others(job.preferences.spare_ports)?,
            imbalance: None,
        })
    }

    fn among_equals(job: &Job) -> Result<Self, Refusal> {
        let topology = &job.topology;
        let (host, port) = Self::meeting_place(topology);
        let members_first =
            topology.node(0).map_or(topology.position().local_count, |node| node.member_count);
        let spare = (0..job.preferences.spare_ports)
            .map(|index| offset(port, members_first * job.workers + index));
        let mut roster = Self {
            node_rank: topology.likely_node_rank(),
            node_count: topology.likely_node_count(),
            first_rank: topology.position().index * job.workers,
            world_size: topology.member_count * job.workers,
            coordinator_host: host.into(),
            coordinator_port: port,
            peers: Vec::new(),
            spare_ports: spare.collect::<Result<_, _>>()?,
            imbalance: None,
        };
        if job.preferences.needs_peers {
            roster.peers = roster.count_up_peers(job)?;
        }
        Ok(roster)
    }

    /// The workers of each node take the ports from that node's own, or else the coordinator's.
    fn count_up_peers(&self, job: &Job) -> Result<Vec<Endpoint>, Refusal> {
        let Job { topology, framework, .. } = job;
        let refuse = |cause: String, remedy: &str| {
            let cause = format!("{framework} needs an address for every worker, but {cause}");
            Err(Refusal::new(&topology.source, cause, remedy))
        };
        if self.world_size > limits::MEMBERS {
            return refuse(
                format!("{} are over the limit of {}", self.world_size, limits::MEMBERS),
                "Start fewer.",
            );
        }
        let mut peers = Vec::new();
        for rank in 0..self.node_count {
            let (node, stand_in) = (topology.node(rank), format!("host-of-node-{rank}"));
            let (host, first_port) = match node {
                _ if rank == 0 => (&self.coordinator_host, self.coordinator_port),
                Some(node) => {
                    (&node.address.host, node.address.port.unwrap_or(self.coordinator_port))
                }
                // Nothing is started from this roster, and the roll call will know the host.
                None if calls_roll(topology, &job.choices) => (&stand_in, self.coordinator_port),
                None => {
                    return refuse(
                        format!("the host of node {rank} is unknown"),
                        "Drop --no-roll-call, or use a platform that lists every node.",
                    );
                }
            };
            let members = node.map_or(topology.position().local_count, |node| node.member_count);
            for index in 0..members * job.workers {
                peers.push(Endpoint::new(host, offset(first_port, index)?));
            }
        }
        let mut seen = HashSet::new();
        match peers.iter().find(|peer| !seen.insert((&peer.host, peer.port))) {
            Some(twice) => refuse(
                format!("two would have {twice}"),
                "Start one worker a node, or space the nodes' ports further apart.",
            ),
            None => Ok(peers),
        }
    }
}

fn offset(port: u16, by: u32) -> Result<u16, Refusal> {
    u16::try_from(u32::from(port) + by).map_err(|_| {
        Refusal::new(
            format!("port {port}"),
            format!("the job needs {by} more above it, past 65535"),
            "Use a lower port.",
        )
    })
}
