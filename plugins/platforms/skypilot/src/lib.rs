//! SkyPilot, which runs a task's `run` section once on each of the task's nodes.
//!
//! It comes after `slurm`, because an `srun` inside the task hands one node's rank to all its
//! tasks, and after `tpu-vm`, which alone knows the shape of a slice.

use muster_sdk::{Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::coordinator::{self, JobId, MISSING_HINT};
use scheduler::{Variable, hosts, torchrun};

struct SkyPilot;

muster_sdk::platform!(SkyPilot);

const HINT: &str = "SkyPilot runs the task's `run` section on every node, and each must reach \
    muster. If only one of them is meant to, pass --nnodes 1.";

impl Platform for SkyPilot {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_task)
    }
}

fn detect_task(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    // The `setup` section has a count of nodes too, but no rank under this name.
    let Some(rank) = Variable::read(node, "SKYPILOT_NODE_RANK") else {
        return Ok(Detection::absent("SKYPILOT_NODE_RANK is not set"));
    };
    let list = rank.companion(node, "SKYPILOT_NODE_IPS")?;
    let addresses = addresses(node, &list)?;
    let rank = rank.index_below(addresses.len() as u32, &list.name)?;
    let mut topology = match addresses.len() {
        1 => Topology::alone(&list.name, &addresses[0]),
        _ => Topology::of_hosts(&list.name, addresses.iter().map(Endpoint::host), rank),
    };
    topology.extra.push((MISSING_HINT.into(), HINT.into()));
    let job = Variable::read(node, "SKYPILOT_TASK_ID").map(|id| JobId::new(id.value));
    Ok(coordinator::answer(node, request, topology, job, &addresses)?.into())
}

/// The nodes' addresses in rank order. SkyPilot writes one to a line, and a shell that passes
/// them on unquoted leaves spaces between them.
fn addresses(node: &dyn Surroundings, list: &Variable) -> Result<Vec<String>, Refusal> {
    let addresses: Vec<_> = list.value.split_ascii_whitespace().map(String::from).collect();
    hosts::check(list, &addresses)?;
    if let Some(count) = Variable::read(node, "SKYPILOT_NUM_NODES")
        && count.count()? as usize != addresses.len()
    {
        let fault = format!("differs from the {} addresses in {}", addresses.len(), list.name);
        return Err(count.damaged(&fault));
    }
    Ok(addresses)
}
