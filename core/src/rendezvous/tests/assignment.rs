//! Which ranks and addresses the members get.

use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;

use super::{join, rendezvous_of, with};
use crate::protocol::{AgentRanks, Assignment, RendezvousConfig, WorldLayout};
use crate::rendezvous::{Decision, LayoutError, assign};
use crate::testing::{config, host, seeded};

/// The first agent is the coordinator's own. The others join last first, and all meet on port 7.
fn lay_out(agents: &[RendezvousConfig]) -> Result<(Vec<AgentRanks>, WorldLayout), LayoutError> {
    let mut rendezvous = rendezvous_of(&agents[0]);
    let others = agents.iter().enumerate().skip(1).rev();
    let join = |(at, agent)| join(&mut rendezvous, Duration::ZERO, at as u8, agent);
    assert_eq!(Vec::from_iter(others.flat_map(join)), [Decision::Complete]);
    let members: Vec<_> = rendezvous.members.in_order().into_iter().map(|(_, it)| it).collect();
    assign(&members, &rendezvous.members.names, 7)
}

#[test]
fn agents_without_ranks_get_them_by_name_whoever_comes_first() {
    let unranked = |name: &str, workers| {
        with(config(0, 3), |agent| {
            (agent.index, agent.node_rank) = (None, None);
            (agent.hostname, agent.workers) = (name.into(), workers);
        })
    };
    for others in [[("a", 2), ("b", 4)], [("b", 4), ("a", 2)]] {
        let agents = [("z", 1), others[0], others[1]].map(|(name, count)| unranked(name, count));
        let ranks: Vec<_> = lay_out(&agents).unwrap().0.into_iter().map(|own| own.ranks).collect();
        assert_eq!(ranks, [0..1, 1..3, 3..7]);
    }
}

#[test]
fn workers_are_found_where_the_platform_says_or_else_where_they_called_from() {
    let mut agents = [0, 1, 2].map(|index| with(config(index, 3), |agent| agent.ports = vec![7]));
    agents[1].agent.coordinator = host("first");
    agents[2].agent.address = Some(host("listed"));
    let hosts: Vec<_> = lay_out(&agents).unwrap().1.peers.into_iter().map(|peer| peer.0).collect();
    assert_eq!(hosts, ["first", "192.0.2.1", "listed"].map(host));
    agents[1].agent.address = Some(host("listed"));
    assert_eq!(lay_out(&agents), Err(LayoutError::SharedAddress("listed:7".into())));
}

#[test]
fn local_sizes_that_make_no_nodes_are_refused() {
    let second = with(config(1, 2), |agent| (agent.node_rank, agent.local_count) = (None, 2));
    assert_eq!(lay_out(&[config(0, 2), second]), Err(LayoutError::PartialNodes("node")));
}

/// As under mpirun: agent N is on node `nodes[N]`, and knows only its place there.
fn dealt(nodes: &[u32], hostname: impl Fn(usize) -> String) -> Vec<RendezvousConfig> {
    let count = |among: &[u32], node| among.iter().filter(|&&other| other == node).count() as u32;
    let agent = |(at, &node): (usize, &u32)| {
        with(config(at as u32, nodes.len() as u32), |agent| {
            (agent.local_index, agent.local_count) =
                (count(&nodes[..at], node), count(nodes, node));
            (agent.node_rank, agent.hostname) = (None, hostname(at).into());
            agent.workers = if agent.local_count == 1 { node + 1 } else { 1 };
        })
    };
    nodes.iter().enumerate().map(agent).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ranks_and_nodes_are_right_however_agents_are_dealt(
        nodes in prop::collection::vec(0..6u32, 2..10),
    ) {
        let agents = dealt(&nodes, |at| format!("host-{}", nodes[at]));
        let (all_ranks, world) = lay_out(&agents).unwrap();
        let ranks = all_ranks.iter().flat_map(|own| own.ranks.clone());
        prop_assert!(ranks.eq(0..world.world_size));
        for (at, own) in all_ranks.iter().enumerate() {
            let assignment = Assignment { round: Default::default(), own: own.clone(), world: world.clone() };
            prop_assert!(assignment.fits(&agents[at]));
            for (other, node) in all_ranks.iter().zip(&nodes) {
                prop_assert_eq!(other.node_rank == own.node_rank, *node == nodes[at]);
            }
        }
        let is_even = all_ranks.iter().all(|own| own.ranks.len() == all_ranks[0].ranks.len());
        prop_assert_eq!(world.imbalance.is_none(), is_even);
    }

    #[test]
    fn nodes_are_counted_where_host_names_do_not_tell_them_apart(
        nodes in prop::collection::vec(0..4u32, 2..10),
        has_containers: bool,
    ) {
        let agents = dealt(&nodes, |at| if has_containers { at.to_string() } else { "same".into() });
        let distinct = nodes.iter().collect::<HashSet<_>>().len();
        prop_assert_eq!(lay_out(&agents).unwrap().1.node_count as usize, distinct);
    }
}
