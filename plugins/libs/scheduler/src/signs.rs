//! Variables that suggest a group, where muster is about to run alone.
//!
//! A sign may come from a scheduler that muster does not know, or be left over in a shell. Reading
//! signs never refuses, since a value that makes no sense is no reason to stop a lone job.

use muster_sdk::{Surroundings, excerpt};

use crate::{Variable, hosts};

/// The usual names for a job's number of nodes.
pub const NODE_COUNTS: [&str; 3] = ["NNODES", "NUM_NODES", "NODE_COUNT"];

/// Other counts of nodes, and the counts of processes that only a launcher sets.
const OTHER_COUNTS: [&str; 9] = [
    "*_NNODES",
    "*_NUM_NODES",
    "*_NODE_COUNT",
    "NHOSTS",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "FLUX_JOB_SIZE",
    "_CONDOR_NPROCS",
    "JAX_NUM_PROCESSES",
];

/// Above 0, each of these shows that another node or process comes before this one.
const PLACES: [&str; 7] = [
    "NODE_RANK",
    "*_NODE_RANK",
    "GROUP_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "JAX_PROCESS_ID",
    "LWS_WORKER_INDEX",
];

/// These schedulers' own plugins say whether a job's nodes go unused.
const KNOWN_PREFIXES: [&str; 3] = ["SLURM_", "PBS_", "LSB_"];

/// What a node's variables say about other nodes.
pub struct Signs {
    variables: Vec<Variable>,
    /// A variable speaks of other nodes or of a launcher's other processes. Without one, the signs
    /// are torch.distributed's variables, which may describe the workers of this node alone.
    pub are_plain: bool,
}

impl Signs {
    /// None if nothing suggests a group.
    pub fn read(node: &dyn Surroundings) -> Option<Self> {
        let counts = matching(node, NODE_COUNTS.iter().chain(&OTHER_COUNTS));
        let places = matching(node, PLACES.iter());
        let list = Variable::read(node, "AZ_BATCH_HOST_LIST").filter(|at| at.value.contains(','));
        let are_plain = counts.iter().any(|count| exceeds(count, 1))
            || places.iter().any(|place| exceeds(place, 0))
            || list.is_some();

        let [size, rank] = ["WORLD_SIZE", "RANK"].map(|name| Variable::read(node, name));
        let address = Variable::first(node, &["PET_MASTER_ADDR", "MASTER_ADDR"]);
        let is_numbered = rank.is_some() || !places.is_empty();
        let is_remote = address.as_ref().is_some_and(|address| !hosts::names_loopback(address));
        let is_elsewhere =
            is_remote && address.as_ref().is_some_and(|at| !hosts::is_own(node, &at.value));
        let counts_one_node =
            counts.iter().any(|count| NODE_COUNTS.contains(&&*count.name) && count.value == "1");
        let are_possible = match size.as_ref().filter(|size| size.number::<u32>().is_ok()) {
            _ if counts_one_node && !is_elsewhere => false,
            Some(size) => exceeds(size, 1),
            // A size that is no number says as little as none.
            None => is_numbered && is_remote && !counts_one_node,
        };
        let others = [list, size, rank, address].into_iter().flatten();
        let variables = counts.into_iter().chain(places).chain(others).collect();
        (are_plain || are_possible).then_some(Self { variables, are_plain })
    }

    /// Says that this node runs alone although it has these signs. `obstacle` says why.
    pub fn warning(&self, obstacle: &str) -> String {
        let shown = |sign: &Variable| format!("{}={}", sign.name, excerpt(&sign.value));
        let variables: Vec<_> = self.variables.iter().map(shown).collect();
        format!(
            "This node runs alone, although its variables suggest a group ({}): {obstacle}. \
             To join one, pass --nnodes N --node-rank RANK --master-addr HOST. \
             If it is meant to run alone, pass --nnodes 1.",
            variables.join(", ")
        )
    }
}

fn matching<'a>(
    node: &dyn Surroundings,
    patterns: impl Iterator<Item = &'a &'a str>,
) -> Vec<Variable> {
    patterns
        .flat_map(|pattern| node.variables(pattern))
        .filter(|(name, _)| !KNOWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .filter_map(|(name, value)| Variable::new(name, &value))
        .collect()
}

fn exceeds(variable: &Variable, limit: u64) -> bool {
    variable.value.parse::<u64>().is_ok_and(|number| number > limit)
}
