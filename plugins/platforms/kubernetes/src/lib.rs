//! Kubernetes. A pod knows of its peers only through what its controller or manifest exports.
//!
//! Manifests mix these freely, as when an Indexed Job adds a count and an address of its own, so
//! the size, the rank and the address are each looked for separately.

mod address;
mod numbering;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod volcano;

use muster_sdk::{
    Answer, Detection, Endpoint, Node, Place, Platform, Refusal, Request, Surroundings, Topology,
};
use scheduler::{Variable, coordinator, flags, hosts, membership, near_miss, torchrun};

use crate::numbering::Numbering;
use crate::volcano::Volcano;

struct Kubernetes;

muster_sdk::platform!(Kubernetes);

impl Platform for Kubernetes {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let request = &torchrun::adopt_store(node, request);
        Ok(flags::heed(request, detect_group(node, request)?))
    }
}

fn detect_group(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let volcano = Volcano::read(node)?;
    let Some(numbering) = Numbering::read(node, request, volcano.as_ref())? else {
        return Ok(near_miss("nothing gives this pod a rank in a group", missing_size(node)));
    };
    let listed = volcano.as_ref().map_or(&[][..], |volcano| &volcano.hosts);
    let meeting = match membership::has_store(request) {
        true => None,
        false => address::find(node, request, &numbering, listed.first())?,
    };
    let (coordinator, warning) = meeting.map(|at| (at.address, at.warning)).unzip();
    if is_left_over(node, &numbering, coordinator.as_ref()) {
        return Ok(Detection::absent("no other pod can reach the address beside WORLD_SIZE"));
    }
    let mut answer = Answer::new(topology(node, &numbering, coordinator, listed));
    answer.effects.warnings.extend(warning.flatten());
    coordinator::settle(&mut answer.topology);
    torchrun::pass_on(node, request, &mut answer);
    answer.topology.job_id = address::job_id(node, listed.first());
    if numbering.source == numbering::JAX_SIZE {
        answer.suggest("framework", "jax");
    }
    if let Some(workers) = workers_per_pod(node, request)? {
        answer.suggest("nproc-per-node", workers);
    }
    Ok(answer.into())
}

/// Beside a loopback address, `WORLD_SIZE` is most likely an image's or a shell's own export.
fn is_left_over(node: &dyn Surroundings, numbering: &Numbering, first: Option<&Endpoint>) -> bool {
    numbering.source == numbering::WORLD_SIZE
        && numbering.size > 1
        && first.is_some_and(|first| hosts::is_loopback(&first.host))
        && !address::is_told_localhost(node)
}

/// `listed` are Volcano's hosts, which are the group's if they are numbered like it.
fn topology(
    node: &dyn Surroundings,
    &Numbering { ref source, size, rank }: &Numbering,
    coordinator: Option<Endpoint>,
    listed: &[String],
) -> Topology {
    if coordinator.is_none() && (size, rank) == (1, Some(0)) {
        return Topology::alone(source, &node.hostname());
    }
    let first = coordinator.as_ref().map(|first| first.host.clone());
    let is_listed_first = first.as_ref().is_some_and(|first| hosts::find(listed, first) == Some(0));
    let same_order = rank.is_some() && (source == volcano::SOURCE || is_listed_first);
    let nodes = match listed.len() == size as usize && same_order {
        true => listed,
        false => first.as_slice(),
    };
    let nodes =
        (0..).zip(nodes).map(|(rank, host)| Node::new(rank, Endpoint::host(host))).collect();
    let topology =
        Topology { nodes, ..Topology::of_count(source, coordinator, size, rank.unwrap_or(0)) };
    if rank.is_some() { topology } else { Topology { place: Place::Unranked, ..topology } }
}

fn workers_per_pod(node: &dyn Surroundings, request: &Request) -> Result<Option<String>, Refusal> {
    let workers = Variable::read(node, "PET_NPROC_PER_NODE");
    let Some(workers) = workers.filter(|_| request.option("nproc-per-node").is_none()) else {
        return Ok(None);
    };
    match (workers.value.as_str(), workers.value.parse::<u32>()) {
        ("auto" | "gpu" | "cpu", _) | (_, Ok(1..)) => Ok(Some(workers.value)),
        _ => Err(workers.refuse("is not a number of workers", "Use a number, auto, gpu or cpu.")),
    }
}

/// An index alone marks independent pods, but with an address they were meant to meet.
fn missing_size(node: &dyn Surroundings) -> Option<String> {
    // Any node can have a RANK, so the warning about that one is the last platform's to give.
    let index = Variable::first(node, numbering::ANY_RANK).filter(|index| index.name != "RANK")?;
    let address = coordinator::given_address(node, &Request::default())?;
    Some(format!(
        "This pod has {} and {}, but nothing says how many pods there are, so it runs alone. \
         To make them one job, set PET_NNODES or pass --nnodes.",
        index.name, address.name
    ))
}
