//! RunPod's Instant Clusters, as `instant-clusters/configuration.mdx` in runpod/docs has them.
//!
//! The variables belong to the pod and not to a job, so every shell has them, and whatever else
//! describes a job there comes first. `WORLD_SIZE` counts GPUs, and is not read.

use muster_sdk::{
    Detection, Endpoint, EnvChange, Node, Platform, Refusal, Request, Surroundings, Topology,
};
use scheduler::allocation::Scheduler;
use scheduler::coordinator::{self, MISSING_HINT};
use scheduler::{Variable, membership, torchrun};

struct RunPod;

muster_sdk::platform!(RunPod);

/// The interface that carries `PRIMARY_ADDR`. The default one, `eth0`, reaches no other pod.
const INTERFACE: &str = "ens1";

const HINT: &str = "RunPod starts no command on the cluster's other pods. Run the same line on \
    each of them, or pass --nnodes 1 to use this pod alone.";

impl Platform for RunPod {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_cluster)
    }
}

fn detect_cluster(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    // The name is generic, so another of RunPod's must vouch for it.
    let is_runpod = Variable::first(node, &["RUNPOD_POD_ID", "NUM_TRAINERS"]).is_some();
    let Some(primary) = Variable::read(node, "PRIMARY_ADDR").filter(|_| is_runpod) else {
        return Ok(Detection::absent("this is not a pod of an Instant Cluster"));
    };
    let is_worker = Variable::first(node, &["MUSTER_RANK", "TORCHELASTIC_RUN_ID"]).is_some();
    if is_worker || Scheduler::around(node).is_some() {
        return Ok(Detection::absent("a scheduler or another launcher shares out the cluster"));
    }
    let count = primary.companion(node, "NUM_NODES")?.count()?;
    if asks_for_other_size(node, request, count) {
        return Ok(Detection::absent("the options describe a job of another size"));
    }
    let rank = primary.companion(node, "NODE_RANK")?.index_below(count, "NUM_NODES")?;
    if count == 1 {
        let topology = Topology::alone("NUM_NODES", &node.hostname());
        return Ok(coordinator::answer(node, request, topology, None, &[])?.into());
    }

    let first = Endpoint::host(primary.endpoint()?.host);
    let nodes = vec![Node::new(0, first.clone())];
    let mut topology = Topology { nodes, ..Topology::of_count("NUM_NODES", first, count, rank) };
    topology.extra.push((MISSING_HINT.into(), HINT.into()));
    let mut answer = coordinator::answer(node, request, topology, None, &[])?;
    if let Some(meeting) = answer.topology.coordinator.as_mut().filter(|at| at.port.is_none()) {
        meeting.port = primary_port(node)?;
    }
    if may_have_interface(node) {
        let reason = "RunPod's pods reach each other only on the cluster's own network";
        let names = ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"];
        answer.effects.env.extend(names.map(|name| EnvChange::default(name, INTERFACE, reason)));
    }
    Ok(answer.into())
}

/// Whether the user starts a job on just some of the pods, or on more than this cluster's.
fn asks_for_other_size(node: &dyn Surroundings, request: &Request, count: u32) -> bool {
    let asked = torchrun::option(node, request, "nnodes");
    torchrun::describes_job(node, request)
        && !torchrun::is_elastic(node, request)
        && asked.is_some_and(|asked| membership::most_nodes(&asked).is_ok_and(|it| it != count))
}

fn primary_port(node: &dyn Surroundings) -> Result<Option<u16>, Refusal> {
    let Some(port) = Variable::read(node, "PRIMARY_PORT") else { return Ok(None) };
    match port.value.parse() {
        Ok(number @ 1..) => Ok(Some(number)),
        _ => {
            Err(port.refuse("is not a port from 1 to 65535", "Correct it, or pass --master-port."))
        }
    }
}

/// Naming an interface that the pod lacks would stop NCCL from starting at all.
fn may_have_interface(node: &dyn Surroundings) -> bool {
    let Ok(Some(names)) = node.list_directory("/sys/class/net") else { return true };
    names.iter().any(|name| name.trim_end_matches('/') == INTERFACE)
}
