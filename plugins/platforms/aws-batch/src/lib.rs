//! Multi-node parallel jobs of AWS Batch.
//!
//! Only the main node can be found by the others, so it is rank 0 whatever its index. Batch tells
//! its address to every node but itself.

use std::net::{IpAddr, Ipv4Addr};

use muster_sdk::{
    Detection, Endpoint, EnvChange, Node, Platform, Refusal, Request, Surroundings, Topology,
};
use scheduler::coordinator::{self, JobId};
use scheduler::{Variable, hosts, membership, torchrun};

struct AwsBatch;

muster_sdk::platform!(AwsBatch);

const COUNT: &str = "AWS_BATCH_JOB_NUM_NODES";
const INDEX: &str = "AWS_BATCH_JOB_NODE_INDEX";
const MAIN_INDEX: &str = "AWS_BATCH_JOB_MAIN_NODE_INDEX";
const MAIN_ADDRESS: &str = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";

impl Platform for AwsBatch {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_job)
    }
}

fn detect_job(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(sign) = Variable::first(node, &[INDEX, COUNT]) else {
        return Ok(Detection::absent("this is not a multi-node parallel job"));
    };
    let count = sign.companion(node, COUNT)?.count()?;
    if count == 1 {
        let topology = Topology::alone(COUNT, &node.hostname());
        return Ok(coordinator::answer(node, request, topology, job_id(node), &[])?.into());
    }
    let index = sign.companion(node, INDEX)?.index_below(count, COUNT)?;
    let main = sign.companion(node, MAIN_INDEX)?.index_below(count, COUNT)?;
    // The main node and node 0 change places, and the rest keep theirs.
    let rank = match index {
        _ if index == main => 0,
        0 => main,
        _ => index,
    };

    let first = main_node(node, request, &sign, rank == 0)?;
    let nodes = first.iter().map(|first| Node::new(0, first.clone())).collect();
    let topology = Topology { nodes, ..Topology::of_count(COUNT, first, count, rank) };
    let mut answer = coordinator::answer(node, request, topology, job_id(node), &[])?;
    // Left to itself NCCL takes `ecs-eth0`, as the log in NVIDIA/nccl#859 shows.
    let reason = "ECS adds a link-local interface that reaches no other node";
    answer.effects.env.push(EnvChange::default("NCCL_SOCKET_IFNAME", "^lo,docker,ecs-", reason));
    Ok(answer.into())
}

/// Where the main node is. Members that meet through a store need not know.
fn main_node(
    node: &dyn Surroundings,
    request: &Request,
    sign: &Variable,
    is_main: bool,
) -> Result<Option<Endpoint>, Refusal> {
    // Scripts fill the variable in with `localhost` on the main node.
    let told =
        Variable::read(node, MAIN_ADDRESS).filter(|at| !is_main || !hosts::names_loopback(at));
    if let Some(told) = told.as_ref().filter(|told| is_main && names_other_host(node, told)) {
        return Err(told.damaged(&format!("is not this host, though {INDEX} equals {MAIN_INDEX}")));
    }
    let given = coordinator::given_address(node, request).filter(|at| !hosts::names_loopback(at));
    let address = match told.or(given) {
        Some(address) => address,
        None if membership::has_store(request) => return Ok(None),
        None if is_main => return Ok(Some(Endpoint::host(own_address(node)))),
        None => sign.companion(node, MAIN_ADDRESS)?,
    };
    Ok(Some(Endpoint::host(address.endpoint()?.host)))
}

/// Whether `address` is plainly not this node's. Rank 0 would then listen where nobody looks.
fn names_other_host(node: &dyn Surroundings, address: &Variable) -> bool {
    let own = address_in_name(&node.hostname());
    own.zip(address.value.parse::<Ipv4Addr>().ok()).is_some_and(|(own, named)| own != named)
}

/// This node's address as the others are told it, or else its name, which leads to the same place.
fn own_address(node: &dyn Surroundings) -> String {
    let name = node.hostname();
    let address = address_in_name(&name).or_else(|| address_in_hosts_file(node));
    let address = address.map(IpAddr::V4).or_else(|| only_address(node));
    address.map_or(name, |address| address.to_string())
}

/// Of several addresses, nothing says which the others are told.
fn only_address(node: &dyn Surroundings) -> Option<IpAddr> {
    let mut addresses = node.addresses().into_iter().filter(IpAddr::is_ipv4);
    addresses.next().filter(|_| addresses.next().is_none())
}

/// A VPC calls the host at 10.0.3.17 `ip-10-0-3-17`, with or without a domain.
fn address_in_name(name: &str) -> Option<Ipv4Addr> {
    let label = name.split('.').next()?.to_ascii_lowercase();
    label.strip_prefix("ip-")?.replace('-', ".").parse().ok()
}

fn address_in_hosts_file(node: &dyn Surroundings) -> Option<Ipv4Addr> {
    node.read_file("/etc/hosts").ok()??.lines().find_map(|line| {
        let mut words = line.split('#').next()?.split_ascii_whitespace();
        let address: Ipv4Addr = words.next()?.parse().ok()?;
        let is_reachable = !address.is_loopback() && !address.is_link_local();
        (is_reachable && words.any(|name| hosts::is_own(node, name))).then_some(address)
    })
}

/// Each node's id ends in `#INDEX`, and a retry keeps the id.
fn job_id(node: &dyn Surroundings) -> Option<JobId> {
    let id = Variable::read(node, "AWS_BATCH_JOB_ID")?.value;
    let job = id.split('#').next()?;
    let attempt = Variable::read(node, "AWS_BATCH_JOB_ATTEMPT").map_or("1".into(), |it| it.value);
    Some(JobId::new(format!("aws-batch-{job}-{attempt}")))
}
