//! Reconciles the platform's topology with the options.

use std::net::IpAddr;

use crate::contract::{Effects, Endpoint, Place, Topology};
use crate::options::Choices;
use crate::refusal::Refusal;
use crate::text::counted;

/// A key of a coordinator's `extra`: the platform has weighed `--master-addr` and `--master-port`.
const SETTLED: &str = "settled";

/// The options may move the coordinator or leave the job, but may not contradict its shape.
pub fn reconcile(
    mut topology: Topology,
    choices: &Choices,
    hostname: &str,
) -> Result<Topology, Refusal> {
    let options = &choices.job;
    if options.node_count() == Some(1) && (topology.member_count != 1 || topology.role().is_some())
    {
        topology = Topology {
            accelerator: topology.accelerator,
            // How the platform ends a job still holds for a node that has left the group.
            extra: topology.extra,
            ..Topology::alone("--nnodes 1", hostname)
        };
    }
    check_shape(&topology, choices)?;
    // The store says where the coordinator is, and that may be any node.
    if choices.membership.store().is_some() && !choices.torchrun.standalone {
        return Ok(Topology { coordinator: None, ..topology });
    }

    if !is_settled(&topology) && (options.master_addr.is_some() || options.master_port.is_some()) {
        let asked = options.master_addr.as_ref().filter(|host| !is_out_of_reach(host, &topology));
        let given = topology.coordinator.take();
        let host = asked.or(given.as_ref().map(|given| &given.host));
        let port = options.master_port.or(given.as_ref().and_then(|given| given.port));
        topology.coordinator = match host {
            Some(host) => Some(Endpoint::new(host, port)),
            None => is_on_one_node(&topology).then(|| Endpoint::new(LOOPBACK, port)),
        };
    }
    if topology.coordinator.is_none() && !is_on_one_node(&topology) {
        return Err(Refusal::new(
            &topology.source,
            "the job spans several nodes, but nothing says where they meet",
            "Give every node the address of node 0, in --master-addr.",
        ));
    }
    Ok(topology)
}

/// Tells the user of each option that [`reconcile`] set aside in making `topology`.
pub fn explain_overruled(topology: &Topology, choices: &Choices, effects: &mut Effects) {
    if let (Some(asked), Some(first)) = (&choices.job.master_addr, &topology.coordinator)
        && !is_settled(topology)
        && *asked != first.host
    {
        effects.warnings.push(format!(
            "--master-addr is a loopback address, which no other node can reach. They meet at {}.",
            first.host
        ));
    }
    let backend = choices.membership.rdzv_backend;
    if let Some(((given, found), backend)) = conflicting_ranks(topology, choices).zip(backend) {
        effects.notes.push(format!(
            "--node-rank {given} has no effect under {backend}. According to {} this is node {found}.",
            topology.source
        ));
    }
}

fn is_settled(topology: &Topology) -> bool {
    topology.coordinator.iter().flat_map(|first| &first.extra).any(|(key, _)| key == SETTLED)
}

/// Whether `host` is loopback, while the platform has a better address and hosts that need it.
fn is_out_of_reach(host: &str, topology: &Topology) -> bool {
    let Some(first) = topology.coordinator.as_ref().filter(|first| !is_loopback(&first.host))
    else {
        return false;
    };
    let is_one_host = topology.knows_all_nodes()
        && topology.nodes.iter().all(|node| node.address.host == first.host);
    is_loopback(host) && !is_on_one_node(topology) && !is_one_host
}

pub fn is_loopback(host: &str) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    let label = host.split('.').next().unwrap_or(host);
    label.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_own)
}

/// The rank in `--node-rank` and the platform's, if both are known and they differ.
fn conflicting_ranks(topology: &Topology, choices: &Choices) -> Option<(u32, u32)> {
    let Place::Member(position) = &topology.place else { return None };
    choices.job.node_rank.zip(position.node_rank).filter(|(given, found)| given != found)
}

/// Where the workers of a single node meet.
pub const LOOPBACK: &str = "127.0.0.1";

fn is_on_one_node(topology: &Topology) -> bool {
    topology.stands_alone() || topology.likely_node_count() == 1
}

fn check_shape(topology: &Topology, choices: &Choices) -> Result<(), Refusal> {
    let contradiction = |option: &str, given: u32, found: String| {
        Err(Refusal::new(
            choices.origin(option),
            format!("it is {given}, but according to {} {found}", topology.source),
            "Leave it out, or pass --platform local to describe the nodes by flags alone.",
        ))
    };
    if topology.role().is_some() {
        return Ok(());
    }
    if let (Some(given), Some(found)) = (choices.job.node_count(), topology.node_count)
        && given != found
    {
        let spares = if choices.membership.spare_nodes > 0 { ", spares included" } else { "" };
        let found = format!("the job has {}{spares}", counted(found, "node"));
        return contradiction("nnodes", given, found);
    }
    // torchrun ignores the rank unless its backend is static, so working scripts give every node the same one.
    if let Some((given, found)) = conflicting_ranks(topology, choices)
        && !choices.membership.ignores_node_rank()
    {
        return contradiction("node-rank", given, format!("this is node {found}"));
    }
    Ok(())
}
