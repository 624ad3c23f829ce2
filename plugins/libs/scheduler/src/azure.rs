//! What Azure ML says about a job's hosts, under both its PyTorch and its MPI distribution.

use muster_sdk::{Endpoint, Refusal, Surroundings};

use crate::{Variable, hosts};

/// Which of these is set depends on the kind of compute and on its age.
const FIRST_HOST: [&str; 3] =
    ["AZ_BATCH_MASTER_NODE", "AZ_BATCHAI_MPI_MASTER_NODE", "AZ_BATCHAI_JOB_MASTER_NODE_IP"];

/// The host of rank 0, if Azure names one that the other nodes can reach.
pub fn first_host(node: &dyn Surroundings) -> Result<Option<Endpoint>, Refusal> {
    let mut named = FIRST_HOST.iter().filter_map(|name| Variable::read(node, name));
    let address = named.find(|address| !hosts::names_loopback(address));
    // A port in the address is that of the Batch service's own agent.
    address.map(|address| Ok(Endpoint::host(address.endpoint()?.host))).transpose()
}
