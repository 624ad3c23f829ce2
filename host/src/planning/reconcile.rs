//! Squares the platform's topology with the options.

use crate::contract::{Endpoint, Topology};
use crate::options::Choices;
use crate::refusal::Refusal;
use crate::text::counted;

/// The options may move the coordinator or leave the job, but may not contradict its shape.
pub fn reconcile(
    mut topology: Topology,
    choices: &Choices,
    hostname: &str,
) -> Result<Topology, Refusal> {
    let options = &choices.job;
    if options.nnodes == Some(1) && (topology.member_count != 1 || topology.role().is_some()) {
        topology = Topology {
            accelerator: topology.accelerator,
            // How the platform ends a job still holds for a node that has left the group.
            extra: topology.extra,
            ..Topology::alone("--nnodes 1", hostname)
        };
    }
    check_shape(&topology, choices)?;

    if options.master_addr.is_some() || options.master_port.is_some() {
        let given = topology.coordinator.take();
        let host = options.master_addr.as_ref().or(given.as_ref().map(|given| &given.host));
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
    if let (Some(given), Some(found)) = (choices.job.nnodes, topology.node_count)
        && given != found
    {
        return contradiction("nnodes", given, format!("the job has {}", counted(found, "node")));
    }
    if let (Some(given), Some(found)) = (choices.job.node_rank, topology.position().node_rank)
        && given != found
    {
        return contradiction("node-rank", given, format!("this is node {found}"));
    }
    Ok(())
}
