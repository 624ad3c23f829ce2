//! This member's place in the whole job.

use muster_core::protocol::{AgentInfo, AgentRanks, RendezvousConfig, WorldLayout};
use muster_core::rendezvous::{self, LayoutError, Member};
use muster_core::types::{Host, MAX_PEERS, Policy};

use super::Job;
use super::reconcile::LOOPBACK;
use crate::contract::{Endpoint, Topology};
use crate::refusal::Refusal;

/// Where several members meet if nothing says otherwise, and the first port that `plan` shows in
/// place of a free one.
pub const DEFAULT_PORT: u16 = 29_500;

/// What only all the members together can know.
#[derive(Clone, Debug)]
pub struct Assignment {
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

impl Assignment {
    pub(super) fn new((host, port): (&str, u16), own: &AgentRanks, world: WorldLayout) -> Self {
        // The coordinator of an elastic job keeps its port, and the framework is given another.
        let framework = world.framework_address.as_ref();
        let (host, port) = framework.map_or((host, port), |(host, port)| (host.as_str(), *port));
        Self {
            node_rank: own.node_rank,
            node_count: world.node_count,
            first_rank: own.ranks.start,
            world_size: world.world_size,
            coordinator_host: host.into(),
            coordinator_port: port,
            peers: world
                .peers
                .iter()
                .map(|(host, port)| Endpoint::new(host.as_str(), *port))
                .collect(),
            spare_ports: world.spare_ports,
            imbalance: world.imbalance.map(|how| how.to_string()),
        }
    }

    /// The assignment if every member is like this one. A lone member draws on `free_port`; several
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
    pub fn coordinator_address(topology: &Topology) -> (&str, u16) {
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

    /// Asks the rendezvous's own layout about made-up members, each like this one.
    fn among_equals(job: &Job) -> Result<Self, Refusal> {
        let topology = &job.topology;
        let (host, port) = Self::coordinator_address(topology);
        let RendezvousConfig { agent: alike, names, .. } =
            RendezvousConfig::alone(Policy::default());
        let mut members: Vec<_> = (0..topology.member_count)
            .map(|index| AgentInfo {
                index: Some(index),
                node_rank: Some(index),
                workers: job.workers,
                ..alike.clone()
            })
            .map(|agent| Member { agent, source: None, framework_port: None })
            .collect();
        if job.preferences.needs_peers {
            count_up_ports(job, &mut members)?;
        }
        let members: Vec<_> = members.iter().collect();
        let (ranks, mut world) = rendezvous::assign(&members, &names, port)
            .map_err(|error| refuse_layout(job, &error))?;
        // The made-up members each have a machine of their own. The platform knows better.
        let own = AgentRanks {
            node_rank: topology.likely_node_rank(),
            ..ranks[topology.position().index as usize].clone()
        };
        world.node_count = topology.likely_node_count();
        let first_spare = members_on(topology, 0) * job.workers;
        let spare = (0..job.preferences.spare_ports).map(|index| offset(port, first_spare + index));
        world.spare_ports = spare.collect::<Result<_, _>>()?;
        Ok(Self::new((host, port), &own, world))
    }
}

/// The workers of each node take the ports from that node's own, or else the coordinator's.
fn count_up_ports(job: &Job, mut members: &mut [Member]) -> Result<(), Refusal> {
    let (topology, world_size) = (&job.topology, job.topology.member_count * job.workers);
    if world_size > MAX_PEERS {
        return Err(refuse_layout(job, &LayoutError::TooManyPeers(world_size)));
    }
    let (coordinator, coordinator_port) = Assignment::coordinator_address(topology);
    for rank in 0..topology.member_count {
        let count = members.len().min(members_on(topology, rank) as usize);
        let Some(on_node) = members.split_off_mut(..count).filter(|it| !it.is_empty()) else {
            break;
        };
        let (host, first_port) = match topology.node(rank) {
            _ if rank == 0 => (coordinator.to_owned(), coordinator_port),
            Some(node) => {
                (node.address.host.clone(), node.address.port.unwrap_or(coordinator_port))
            }
            // Nothing is started from this assignment, and the rendezvous will know the host.
            None if job.needs_rendezvous() => (format!("host-of-node-{rank}"), coordinator_port),
            None => {
                let cause = format!(
                    "{} needs an address for every worker, but the host of node {rank} is unknown",
                    job.framework
                );
                let remedy = "Drop --no-roll-call, or use a platform that lists every node.";
                return Err(Refusal::new(&topology.source, cause, remedy));
            }
        };
        let host =
            Host::try_from(host).map_err(|error| Refusal::new(&topology.source, error, ""))?;
        let mut ports = (0..).map(|index| offset(first_port, index));
        for Member { agent, .. } in on_node {
            agent.address = Some(host.clone());
            agent.ports = ports.by_ref().take(job.workers as usize).collect::<Result<_, _>>()?;
        }
    }
    Ok(())
}

fn members_on(topology: &Topology, node_rank: u32) -> u32 {
    topology.node(node_rank).map_or(topology.position().local_count, |node| node.member_count)
}

fn refuse_layout(job: &Job, error: &LayoutError) -> Refusal {
    let text = error.to_string().replacen("the framework", &job.framework.to_string(), 1);
    let (cause, remedy) = text.split_once('\n').unwrap_or((&text, ""));
    Refusal::new(&job.topology.source, cause, remedy)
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
