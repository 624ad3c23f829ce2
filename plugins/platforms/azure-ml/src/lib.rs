//! Azure ML's PyTorch distribution, which starts the same number of processes on each node.
//!
//! Its variables have torch.distributed's generic names, so one of Azure's own must vouch for them.
//! Azure's MPI and TensorFlow distributions belong to the `mpi` and `tf-config` platforms.

#[cfg(test)]
mod properties;

use muster_sdk::{Detection, Endpoint, Node, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::coordinator::{self, JobId};
use scheduler::{Variable, azure, hosts, processes, torchrun};

struct AzureMl;

muster_sdk::platform!(AzureMl);

impl Platform for AzureMl {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let request = &torchrun::adopt_store(node, request);
        if Variable::first(node, &["AZUREML_RUN_ID", "AZUREML_NODE_COUNT"]).is_none() {
            return Ok(Detection::absent("none of Azure ML's variables is set"));
        }
        let Some(size) = Variable::read(node, "WORLD_SIZE") else {
            return Ok(Detection::absent("the job has no PyTorch distribution"));
        };
        // Launch scripts export a WORLD_SIZE of their own beside a full set of torchrun's options.
        if torchrun::describes_job(node, request) && !options_agree(node, request, &size) {
            return Ok(Detection::absent("torchrun's options describe the job"));
        }
        let node_count = node_count(node)?;
        if is_left_over(node, node_count) {
            return Ok(Detection::absent("WORLD_SIZE is not beside the ranks that Azure ML sets"));
        }

        let first = first_host(node, request, &size, node_count)?;
        let mut topology = match (Variable::read(node, "RANK"), node_count) {
            (Some(_), Some(nodes)) => processes::topology(node, &size, nodes, first)?,
            (Some(_), None) => one_process_a_node(node, &size, first)?,
            (None, nodes) => by_node_rank(node, &size, nodes, first)?,
        };
        topology.source = "Azure ML".into();
        let job = Variable::read(node, "AZUREML_RUN_ID");
        let job = job.map(|id| JobId::new(format!("azure-ml-{}", id.value)));
        let mut answer = coordinator::answer(node, request, topology, job, &[])?;
        torchrun::pass_on(node, request, &mut answer);
        Ok(answer.into())
    }
}

/// Whether `--nnodes` merely repeats Azure's count of processes.
fn options_agree(node: &dyn Surroundings, request: &Request, size: &Variable) -> bool {
    torchrun::option(node, request, "nnodes").is_some_and(|nodes| nodes.value == size.value)
}

/// Whether `WORLD_SIZE` is a script's own export, in a job that shows no sign of a second node.
/// Azure sets all three ranks where it starts several processes on one node.
fn is_left_over(node: &dyn Surroundings, node_count: Option<u32>) -> bool {
    let is_set = |name: &str| Variable::read(node, name).is_some();
    let is_reachable = |address| !hosts::names_loopback(&address);
    let may_have_peers = match node_count {
        Some(count) => count > 1,
        None => {
            let address = Variable::first(node, &["AZ_BATCH_MASTER_NODE", "MASTER_ADDR"]);
            (is_set("RANK") || is_set("NODE_RANK")) && address.is_some_and(is_reachable)
        }
    };
    !may_have_peers && !["RANK", "NODE_RANK", "LOCAL_RANK"].into_iter().all(is_set)
}

fn node_count(node: &dyn Surroundings) -> Result<Option<u32>, Refusal> {
    if let Some(count) = Variable::read(node, "AZUREML_NODE_COUNT") {
        return count.count().map(Some);
    }
    let Some(list) = Variable::first(node, &["AZ_BATCH_HOST_LIST", "AZ_BATCH_NODE_LIST"]) else {
        return Ok(None);
    };
    let addresses = list.value.split([',', ';']).map(str::trim).filter(|host| !host.is_empty());
    Ok(Some(hosts::distinct(&list, addresses)?.len() as u32))
}

/// The host of rank 0. Loopback will do only where every process is on this node.
fn first_host(
    node: &dyn Surroundings,
    request: &Request,
    size: &Variable,
    node_count: Option<u32>,
) -> Result<Endpoint, Refusal> {
    let is_one_node = node_count == Some(1) || size.count()? == 1;
    let given = [coordinator::given_address(node, request), Variable::read(node, "MASTER_ADDR")];
    if let Some(address) = given.iter().flatten().find(|address| !hosts::names_loopback(address)) {
        return Ok(Endpoint::host(address.endpoint()?.host));
    }
    match (azure::first_host(node)?, given.iter().flatten().next()) {
        (Some(first), _) => Ok(first),
        (None, Some(loopback)) => Ok(Endpoint::host(loopback.endpoint()?.host)),
        (None, None) if is_one_node => Ok(Endpoint::host("127.0.0.1")),
        (None, None) => Err(Refusal::new(
            "MASTER_ADDR",
            "neither it nor AZ_BATCH_MASTER_NODE says where rank 0 runs",
            "Let Azure ML's variables reach muster unchanged, or pass --master-addr.",
        )),
    }
}

/// Without a count of nodes, the job can be read only if no node is shared.
fn one_process_a_node(
    node: &dyn Surroundings,
    size: &Variable,
    first: Endpoint,
) -> Result<Topology, Refusal> {
    let count = size.count()?;
    size.companion(node, "RANK")?.index_below(count, &size.name)?;
    processes::topology(node, size, count, first).map_err(|refusal| Refusal {
        remedy: "Set AZUREML_NODE_COUNT to the job's instance_count.".into(),
        ..refusal
    })
}

/// Older jobs that start one process on each node give it `NODE_RANK`, and no `RANK`.
fn by_node_rank(
    node: &dyn Surroundings,
    size: &Variable,
    node_count: Option<u32>,
    first: Endpoint,
) -> Result<Topology, Refusal> {
    let count = node_count.map_or_else(|| size.count(), Ok)?;
    let rank = size.companion(node, "NODE_RANK")?.index_below(count, "Azure ML")?;
    let nodes = vec![Node::new(0, first.clone())];
    Ok(Topology { nodes, ..Topology::of_count(&size.name, first, count, rank) })
}
