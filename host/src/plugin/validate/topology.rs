//! Checks that a topology is one that can exist.

use super::{Fault, require, shown};
use crate::contract::{Endpoint, Place, Position, Topology, is_host_name};
use crate::limits;

pub fn check(topology: &Topology) -> Result<(), Fault> {
    let Topology { member_count: members, node_count, .. } = *topology;
    require(members <= limits::MEMBERS, || {
        format!("{members} members are over the limit of {}", limits::MEMBERS)
    })?;
    // An outsider may know nothing of the group.
    let fewest = u32::from(topology.role().is_none());
    require(members >= fewest, || "the job has no members".into())?;
    if let Some(nodes) = node_count {
        require((fewest..=members).contains(&nodes), || {
            format!("{members} members cannot fill {nodes} nodes")
        })?;
    }
    check_addresses(topology)?;
    check_nodes(topology)?;
    match &topology.place {
        Place::Member(position) => check_position(topology, position),
        Place::Unranked | Place::Outsider(_) => Ok(()),
    }
}

fn check_addresses(topology: &Topology) -> Result<(), Fault> {
    let check_host = |host: &String| {
        require(is_host_name(host), || format!("{} is not a host name", shown(host)))
    };
    let remote = topology.accelerator.iter().flat_map(|accelerator| &accelerator.remote);
    let nodes = topology.nodes.iter().map(|node| &node.address);
    for Endpoint { host, port, .. } in nodes.chain(&topology.coordinator).chain(remote) {
        check_host(host)?;
        require(*port != Some(0), || format!("{host} has port 0"))?;
    }
    topology
        .accelerator
        .iter()
        .flat_map(|accelerator| &accelerator.slice_hosts)
        .try_for_each(check_host)
}

fn check_nodes(topology: &Topology) -> Result<(), Fault> {
    let Topology { nodes, member_count: members, .. } = topology;
    require(nodes.is_sorted_by(|a, b| a.rank < b.rank), || {
        "its nodes are not in ascending order of rank".into()
    })?;
    if let Some(last) = nodes.last() {
        let count = topology.node_count.unwrap_or(*members);
        require(last.rank < count, || format!("it lists node {} of {count}", last.rank))?;
    }
    require(nodes.iter().all(|node| node.member_count > 0), || {
        "it lists a node with no members".into()
    })?;
    let listed: u64 = nodes.iter().map(|node| u64::from(node.member_count)).sum();
    let adds_up = if topology.knows_all_nodes() {
        listed == u64::from(*members)
    } else {
        listed <= u64::from(*members)
    };
    require(adds_up, || format!("its nodes hold {listed} members, but the job has {members}"))
}

fn check_position(topology: &Topology, position: &Position) -> Result<(), Fault> {
    let Position { index, local_index, local_count, .. } = *position;
    let members = topology.member_count;
    require(index < members, || format!("this is member {index} of {members}"))?;
    require(local_index < local_count && local_count <= members, || {
        format!("this is member {local_index} of {local_count} on its node, in a job of {members}")
    })?;
    let Some(node_rank) = position.node_rank else { return Ok(()) };
    let nodes = topology.node_count.unwrap_or(members);
    require(node_rank < nodes, || format!("this is node {node_rank} of {nodes}"))?;
    if !topology.knows_all_nodes() {
        return Ok(());
    }
    let (earlier, own) = topology.nodes.split_at(node_rank as usize);
    let expected = earlier.iter().map(|node| node.member_count).sum::<u32>() + local_index;
    require(index == expected && own[0].member_count == local_count, || {
        format!(
            "member {index} cannot be number {local_index} of {local_count} on node {node_rank}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::Node;

    /// The second of two members on the second of two nodes.
    fn sound() -> (Topology, Position) {
        let node = |rank| Node {
            rank,
            address: Endpoint::new("a", None),
            member_count: 2,
            extra: Vec::new(),
        };
        let alone = Topology::alone("test", "a");
        let position = Position {
            index: 3,
            node_rank: Some(1),
            local_index: 1,
            local_count: 2,
            ..alone.position()
        };
        (
            Topology {
                member_count: 4,
                node_count: Some(2),
                nodes: vec![node(0), node(1)],
                ..alone
            },
            position,
        )
    }

    fn holds(damage: fn(&mut Topology, &mut Position)) -> bool {
        let (mut topology, mut position) = sound();
        damage(&mut topology, &mut position);
        check(&Topology { place: Place::Member(position), ..topology }).is_ok()
    }

    #[test]
    fn each_impossibility_is_caught() {
        assert!(holds(|_, _| {}));
        assert!(!holds(|topology, _| topology.member_count = 5));
        assert!(!holds(|topology, _| topology.node_count = Some(1)));
        assert!(!holds(|topology, _| topology.nodes.reverse()));
        assert!(!holds(|topology, _| topology.nodes[0].address.host = "a,b".into()));
        assert!(!holds(|topology, _| topology.coordinator = Some(Endpoint::new("a", 0))));
        assert!(!holds(|_, position| position.index = 2));
        assert!(!holds(|_, position| position.local_count = 0));
        assert!(!holds(|_, position| position.node_rank = Some(2)));
    }
}
