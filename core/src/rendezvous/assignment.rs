//! From what every agent says of itself to every agent's ranks.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::net::IpAddr;

use crate::protocol::{AgentInfo, AgentRanks, Names, WorldLayout};
use crate::types::{Host, Line, MAX_PEERS};

/// An agent that belongs to the job.
#[derive(Clone, Debug)]
pub struct Member {
    /// What it says of itself.
    pub agent: AgentInfo,
    /// Where its connection came from; `None` for the coordinator's own.
    pub source: Option<IpAddr>,
    /// The port that it offers the framework, in an elastic job.
    pub framework_port: Option<u16>,
}

/// Why the agents cannot be given ranks: a cause, and on a second line its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The agents, which are called by this noun, contradict each other.
    #[error(
        "the {0}s' local ranks and local sizes do not add up to whole nodes\n\
         Start all {0}s with one launcher, and leave its variables as they are."
    )]
    PartialNodes(&'static str),
    /// There are this many workers.
    #[error(
        "the framework needs an address for every worker, but {0} are over the limit of \
         {MAX_PEERS}\nStart fewer."
    )]
    TooManyPeers(u32),
    /// Two workers would have this address.
    #[error(
        "the framework needs an address for every worker, but two would have {0}\n\
         Give each node an address or a port of its own."
    )]
    SharedAddress(String),
}

/// Lays out the ranks of `members`, which are in order. There must be one. Rank 0 gets `port`,
/// unless its agent offers another.
pub fn assign(
    members: &[&Member],
    names: &Names,
    port: u16,
) -> Result<(Vec<AgentRanks>, WorldLayout), LayoutError> {
    let agents: Vec<&AgentInfo> = members.iter().map(|member| &member.agent).collect();
    let node_ranks = node_ranks(&agents).ok_or(LayoutError::PartialNodes(names.noun))?;
    let is_any_shared = agents.iter().any(|agent| agent.local_count > 1);
    let mut world_size = 0;
    let place = |(index, (agent, &node_rank)): (u32, (&&AgentInfo, &u32))| {
        let first = world_size;
        world_size += if is_any_shared { 1 } else { agent.workers };
        AgentRanks { index, node_rank, ranks: first..world_size }
    };
    let places: Vec<_> = (0..).zip(agents.iter().zip(&node_ranks)).map(place).collect();
    let hosts = hosts(members);
    let framework_port = members[0].framework_port;
    let layout = WorldLayout {
        node_count: node_ranks.iter().max().map_or(0, |last| last + 1),
        world_size,
        first_agents_workers: places[0].ranks.end,
        framework_address: framework_port.map(|port| (hosts(members[0]), port)),
        peers: peers(members, &places, hosts, framework_port.unwrap_or(port))?,
        spare_ports: agents[0].spare_ports.clone(),
        imbalance: imbalance(&agents, &places, names),
    };
    Ok((places, layout))
}

/// Each member's node rank. The platform's ranks are used if it gave them all. Otherwise members
/// with the same host name share a node. If that does not fit, as when each member has its own
/// container, consecutive members do.
fn node_ranks(agents: &[&AgentInfo]) -> Option<Vec<u32>> {
    let is_whole = |ranks: &Vec<u32>| fills_nodes(agents, ranks);
    match agents.iter().map(|agent| agent.node_rank).collect::<Option<Vec<u32>>>() {
        Some(given) => Some(given).filter(is_whole),
        None => (Some(group(agents, |agent| &agent.hostname)).filter(is_whole))
            .or_else(|| Some(group(agents, |_| ())).filter(is_whole)),
    }
}

/// Numbers nodes in the order of their first members. Where several nodes have one key and size,
/// the nth member to have a given local index is on the nth of them.
fn group<'a, K: Copy + Eq + Hash>(
    agents: &[&'a AgentInfo],
    key: impl Fn(&'a AgentInfo) -> K,
) -> Vec<u32> {
    let (mut seen, mut nodes) = (HashMap::new(), HashMap::new());
    let node_of = |agent: &&'a AgentInfo| {
        let kind = (key(agent), agent.local_count);
        let nth = seen.entry((kind, agent.local_index)).and_modify(|n| *n += 1).or_insert(0u32);
        let next = nodes.len() as u32;
        *nodes.entry((kind, *nth)).or_insert(next)
    };
    agents.iter().map(node_of).collect()
}

/// Whether nodes are numbered without gaps, and each has just the members that they all expect.
fn fills_nodes(agents: &[&AgentInfo], node_ranks: &[u32]) -> bool {
    let mut nodes: HashMap<u32, HashSet<u32>> = HashMap::new();
    let members = || agents.iter().zip(node_ranks);
    members().all(|(agent, &rank)| nodes.entry(rank).or_default().insert(agent.local_index))
        && members().all(|(agent, rank)| {
            (*rank as usize) < nodes.len() && nodes[rank].len() == agent.local_count as usize
        })
}

/// Gives the host at which the others can reach a member's workers.
fn hosts<'a>(members: &[&'a Member]) -> impl Fn(&Member) -> Host + use<'a> {
    // The coordinator's own node may know it by a name, such as `localhost`, that is no use elsewhere.
    let from_afar = |member: &Member| member.source.filter(|source| !source.is_loopback());
    let remote = *members.iter().find(|member| from_afar(member).is_some()).unwrap_or(&members[0]);
    move |member| {
        (member.agent.address.clone().or(from_afar(member).map(Host::from)))
            .unwrap_or_else(|| remote.agent.coordinator.clone())
    }
}

fn peers(
    members: &[&Member],
    places: &[AgentRanks],
    host_of: impl Fn(&Member) -> Host,
    port: u16,
) -> Result<Vec<(Host, u16)>, LayoutError> {
    let world = places.last().map_or(0, |last| last.ranks.end);
    if members.iter().any(|member| member.agent.ports.is_empty()) {
        return Ok(Vec::new());
    }
    if world > MAX_PEERS {
        return Err(LayoutError::TooManyPeers(world));
    }
    let mut peers = Vec::new();
    for (member, place) in members.iter().zip(places) {
        let host = host_of(member);
        let ports = member.agent.ports.iter().take(place.ranks.len());
        peers.extend(ports.map(|&port| (host.clone(), port)));
    }
    peers[0].1 = port;
    let mut seen = HashSet::new();
    match peers.iter().find(|&peer| !seen.insert(peer)) {
        Some((host, port)) => Err(LayoutError::SharedAddress(host.with_port(*port))),
        None => Ok(peers),
    }
}

fn imbalance(agents: &[&AgentInfo], places: &[AgentRanks], names: &Names) -> Option<Line> {
    let share = |at: usize| (places[at].ranks.len(), agents[at].devices as usize);
    let describe = |at: usize| {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (workers, devices) = share(at);
        let name = names.of_agent(agents[at], Some(places[at].index));
        format!("{name} has {} and {}", counted(workers, "worker"), counted(devices, "device"))
    };
    let odd = (1..agents.len()).find(|&at| share(at) != share(0))?;
    Some(format!("{}, while {}", describe(0), describe(odd)).into())
}
