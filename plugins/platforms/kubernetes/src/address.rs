//! Where pod 0 is. Pods have addresses of their own, so they need no derived port.

use muster_sdk::{Endpoint, Refusal, Request, Surroundings};
use scheduler::{Variable, coordinator, hosts, torchrun};

use crate::numbering::{JAX_SIZE, Numbering};
use crate::volcano;

const JAX_ADDRESS: &str = "JAX_COORDINATOR_ADDRESS";

pub struct Meeting {
    pub address: Endpoint,
    /// Says that a loopback address was passed over, or that there is no other.
    pub warning: Option<String>,
}

/// The coordinator, which only a lone pod may lack. `listed` is the first of Volcano's hosts.
pub fn find(
    node: &dyn Surroundings,
    request: &Request,
    numbering: &Numbering,
    listed: Option<&String>,
) -> Result<Option<Meeting>, Refusal> {
    let named = candidates(node, request, numbering, listed);
    let Some(first) = named.first() else {
        return if numbering.size == 1 { Ok(None) } else { Err(missing(numbering)) };
    };
    let reachable = named.iter().find(|address| !hosts::names_loopback(address));
    let chosen = reachable.filter(|_| numbering.size > 1).unwrap_or(first);
    let mut address = chosen.endpoint()?;
    let warning = match reachable {
        _ if numbering.size == 1 => None,
        Some(_) if chosen.name == first.name => None,
        Some(_) => Some(coordinator::loopback_warning(&first.name, &address.host)),
        None if is_told_localhost(node) => None,
        None => Some(coordinator::one_machine_warning(&address.host)),
    };
    // Older PyTorchJobs tell the master `localhost`, and everyone else the master's own name.
    let hostname = node.hostname();
    if address.host == "localhost" && numbering.size > 1 && hostname.ends_with("-master-0") {
        address.host = hostname;
    }
    let is_c10d = torchrun::c10d_endpoint(node, request).is_some_and(|at| at.name == chosen.name);
    let default = is_c10d.then_some(torchrun::C10D_PORT);
    let in_address = address.port.or(first.endpoint()?.port);
    address.port = coordinator::port(node, request, in_address)?.or(default);
    Ok(Some(Meeting { address, warning }))
}

/// Everything that names pod 0, the strongest first.
fn candidates(
    node: &dyn Surroundings,
    request: &Request,
    numbering: &Numbering,
    listed: Option<&String>,
) -> Vec<Variable> {
    let read = |name| Variable::read(node, name);
    let has_peers = numbering.size > 1 || torchrun::is_elastic(node, request);
    let endpoint = read("PET_RDZV_ENDPOINT")
        .filter(|_| has_peers && torchrun::endpoint(node, request).is_some());
    // A controller's PET_MASTER_ADDR goes with its ranks. Without one, a c10d endpoint leads.
    let c10d_endpoint = torchrun::c10d_endpoint(node, request)
        .filter(|at| has_peers && !at.value.ends_with(":0") && read("PET_MASTER_ADDR").is_none());
    let named = [
        c10d_endpoint,
        coordinator::address_flag(request),
        read(JAX_ADDRESS).filter(|_| numbering.source == JAX_SIZE),
        endpoint.clone().filter(|_| numbering.rank.is_none()),
        read("PET_MASTER_ADDR"),
        read("MASTER_ADDR"),
        read(JAX_ADDRESS),
        read("LWS_LEADER_ADDRESS"),
        endpoint,
        listed.and_then(|host| Variable::new(volcano::SOURCE, host)),
    ];
    named.into_iter().flatten().collect()
}

/// Whether a controller has told pod 0 `localhost`, and the other pods an address that they reach.
pub fn is_told_localhost(node: &dyn Surroundings) -> bool {
    // On the host's network a pod has the host's name. Those operators also set this odd value.
    let is_older_operator =
        Variable::read(node, "PYTHONUNBUFFERED").is_some_and(|v| v.value == "0");
    is_older_operator || node.hostname().ends_with("-master-0")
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
