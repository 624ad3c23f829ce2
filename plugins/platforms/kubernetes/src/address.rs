//! Where pod 0 is. Pods have addresses of their own, so they need no derived port.

use muster_sdk::{Endpoint, Refusal, Request, Surroundings};
use scheduler::{Variable, coordinator};

use crate::numbering::{JAX_SIZE, Numbering};

const JAX_ADDRESS: &str = "JAX_COORDINATOR_ADDRESS";

/// The coordinator, which only a lone pod may lack. `listed` is the first of Volcano's hosts.
pub fn find(
    node: &dyn Surroundings,
    request: &Request,
    numbering: &Numbering,
    listed: Option<&String>,
) -> Result<Option<Endpoint>, Refusal> {
    let for_jax = Variable::read(node, JAX_ADDRESS).filter(|_| numbering.source == JAX_SIZE);
    let given = coordinator::address_flag(request)
        .or(for_jax)
        .or_else(|| coordinator::given_address(node, request))
        .or_else(|| Variable::first(node, &[JAX_ADDRESS, "LWS_LEADER_ADDRESS"]))
        .or_else(|| Variable::read(node, "PET_RDZV_ENDPOINT").filter(|_| numbering.size > 1));
    let mut address = match (given, listed) {
        (Some(given), _) => given.endpoint()?,
        (None, Some(host)) => Endpoint::host(host),
        (None, None) if numbering.size == 1 => return Ok(None),
        (None, None) => return Err(missing(numbering)),
    };
    // Older PyTorchJobs tell the master `localhost`, and everyone else the master's own name.
    let hostname = node.hostname();
    if address.host == "localhost" && numbering.size > 1 && hostname.ends_with("-master-0") {
        address.host = hostname;
    }
    if address.port.is_none() {
        address.port = coordinator::given_port(node, request)?;
    }
    Ok(Some(address))
}

fn missing(Numbering { source, size, .. }: &Numbering) -> Refusal {
    Refusal::new(
        if source == JAX_SIZE { JAX_ADDRESS } else { "MASTER_ADDR" },
        format!("it is not set, so the {size} pods of {source} have nowhere to meet"),
        "Set it to the name of pod 0, such as JOB-0.SERVICE with a headless Service, \
         or pass --nnodes 1 if the pods are independent.",
    )
}

/// No controller exports an id, but the name that one gives to pod 0 holds the job's.
/// `MASTER_ADDR` is no use for this, because it may differ on pod 0 itself.
pub fn job_id(node: &dyn Surroundings, listed: Option<&String>) -> Option<String> {
    let named = Variable::first(node, &["LWS_LEADER_ADDRESS", "PET_MASTER_ADDR", JAX_ADDRESS]);
    let name = listed.cloned().or_else(|| Some(named?.endpoint().ok()?.host))?;
    Some(format!("kubernetes-{name}"))
}
