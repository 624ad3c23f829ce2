//! How many pods the group has, and which one this is.

use muster_sdk::{Refusal, Request, Surroundings};
use scheduler::signs::NODE_COUNTS;
use scheduler::{Variable, flags, membership, torchrun};

use crate::volcano::{self, Volcano};

pub const JAX_SIZE: &str = "JAX_NUM_PROCESSES";
pub const WORLD_SIZE: &str = "WORLD_SIZE";

/// Each size, with the rank that its controller sets beside it. `WORLD_SIZE` comes last because
/// it counts pods only where no other is set.
const CONVENTIONS: [(&str, &str); 4] = [
    ("PET_NNODES", "PET_NODE_RANK"),
    (JAX_SIZE, "JAX_PROCESS_ID"),
    ("LWS_GROUP_SIZE", "LWS_WORKER_INDEX"),
    (WORLD_SIZE, "RANK"),
];

/// What numbers a pod, the most specific first.
pub const ANY_RANK: &[&str] =
    &["PET_NODE_RANK", "JAX_PROCESS_ID", "LWS_WORKER_INDEX", "JOB_COMPLETION_INDEX", "RANK"];

pub struct Numbering {
    /// What gave the size.
    pub source: String,
    pub size: u32,
    /// None leaves the rank to the roll call.
    pub rank: Option<u32>,
}

impl Numbering {
    /// None if this pod is on its own, or if its place is for the flags alone to say.
    pub fn read(
        node: &dyn Surroundings,
        request: &Request,
        volcano: Option<&Volcano>,
    ) -> Result<Option<Self>, Refusal> {
        let is_numbered = Variable::first(node, ANY_RANK).is_some();
        let read_rank = |name: &str| distinct_rank(node, request, Variable::read(node, name));
        let any_rank =
            rank_flag(node, request).or_else(|| ANY_RANK.iter().copied().find_map(read_rank));
        let stated = CONVENTIONS.iter().find_map(|&(size, rank)| {
            // Images and scripts set WORLD_SIZE for reasons of their own.
            let size = Variable::read(node, size).filter(|_| size != WORLD_SIZE || is_numbered)?;
            Some((size, read_rank(rank).or_else(|| any_rank.clone())))
        });
        // A store says where the pods meet, and leaves their numbers to the controller.
        let is_left_to_flags = flags::describe_job(request) && !membership::has_store(request);
        let (size, rank) = match (stated, volcano) {
            (Some((size, rank)), _) => by_flags(node, request, &size, &rank)
                .or_else(|| by_flag_over_range(request, &size, &rank))
                .or_else(|| by_exported_nodes(node, &size, &rank))
                .unwrap_or((size, rank)),
            (None, Some(volcano)) => return Self::listed(node, volcano, any_rank).map(Some),
            (None, None) => match Variable::flag(request, "nnodes") {
                Some(size) if is_numbered && !is_left_to_flags => (size, any_rank),
                _ => return Ok(None),
            },
        };
        // All the pods must choose the same platform, so a rank that was set aside counts here.
        if !is_numbered && request.option("node-rank").is_none() && flags::describe_job(request) {
            return Ok(None);
        }
        Self::stated(node, request, size, rank, volcano).map(Some)
    }

    fn listed(
        node: &dyn Surroundings,
        volcano: &Volcano,
        rank: Option<Variable>,
    ) -> Result<Self, Refusal> {
        let size = volcano.hosts.len() as u32;
        let rank = match (volcano.rank(node), rank) {
            (Err(_), Some(given)) => given.index_below(size, volcano::SOURCE)?,
            (found, _) => found?,
        };
        Ok(Self { source: volcano::SOURCE.into(), size, rank: Some(rank) })
    }

    fn stated(
        node: &dyn Surroundings,
        request: &Request,
        variable: Variable,
        rank: Option<Variable>,
        volcano: Option<&Volcano>,
    ) -> Result<Self, Refusal> {
        let size = membership::most_nodes(&variable)?;
        let unranked = || Ok(Self { source: variable.name.clone(), size, rank: None });
        let is_extra = |rank: &Variable| {
            membership::takes_extra_nodes(request, &variable)
                && rank.number().is_ok_and(|rank: u32| rank >= size)
        };
        let can_meet_unranked =
            membership::has_store(request) || torchrun::endpoint(node, request).is_some();
        let rank = match (rank, volcano) {
            (Some(rank), _) if is_extra(&rank) => return unranked(),
            (Some(rank), _) if rank.name == "JOB_COMPLETION_INDEX" => {
                across_jobs(node, &rank, size, &variable.name)?
            }
            (Some(rank), _) => rank.index_below(size, &variable.name)?,
            (None, _)
                if size == 1 && !(can_meet_unranked && torchrun::is_elastic(node, request)) =>
            {
                0
            }
            (None, Some(volcano)) if volcano.hosts.len() == size as usize => volcano.rank(node)?,
            (None, _) if can_meet_unranked => return unranked(),
            (None, _) => return Err(no_rank(&variable)),
        };
        Ok(Self { source: variable.name, size, rank: Some(rank) })
    }
}

/// `rank`, if it tells this pod from the others. Under `c10d`, where torchrun ignores it, a script
/// or a manifest may give every pod a 0. A controller sets its rank beside a variable of its own.
fn distinct_rank(
    node: &dyn Surroundings,
    request: &Request,
    rank: Option<Variable>,
) -> Option<Variable> {
    let is_set = |name| Variable::read(node, name).is_some();
    rank.filter(|rank| {
        let is_controllers = match &*rank.name {
            "--node-rank" => false,
            "PET_NODE_RANK" => is_set("PET_MASTER_ADDR"),
            "RANK" => is_set(WORLD_SIZE),
            _ => true,
        };
        is_controllers || rank.value != "0" || torchrun::c10d_endpoint(node, request).is_none()
    })
}

fn rank_flag(node: &dyn Surroundings, request: &Request) -> Option<Variable> {
    distinct_rank(node, request, Variable::flag(request, "node-rank"))
}

/// The pods and this one's rank, where a full set of flags outranks `size`. That is so for a
/// `WORLD_SIZE`, which a script may have exported again, and for a size that is no one number.
fn by_flags(
    node: &dyn Surroundings,
    request: &Request,
    size: &Variable,
    rank: &Option<Variable>,
) -> Option<(Variable, Option<Variable>)> {
    let is_weak = size.name == WORLD_SIZE
        || !membership::node_range(size).is_ok_and(|it| it.start() == it.end());
    let nodes =
        Variable::flag(request, "nnodes").filter(|_| is_weak && flags::describe_job(request))?;
    // The rank beside a size that the flags contradict is no better than that size.
    let beside = rank.clone().filter(|_| nodes.value == size.value);
    Some((nodes, rank_flag(node, request).or(beside)))
}

/// The pods and this one's rank, where a script has made `WORLD_SIZE` count their GPUs instead.
fn by_exported_nodes(
    node: &dyn Surroundings,
    size: &Variable,
    rank: &Option<Variable>,
) -> Option<(Variable, Option<Variable>)> {
    let nodes = Variable::first(node, &NODE_COUNTS).filter(|_| size.name == WORLD_SIZE)?;
    let (count, total) = (nodes.count().ok()?, size.count().ok()?);
    let counts_gpus = (2..total).contains(&count) && total.is_multiple_of(count);
    counts_gpus.then(|| (nodes, Variable::read(node, "NODE_RANK").or_else(|| rank.clone())))
}

/// The pods and this one's rank, where `--nnodes` replaces the range in `size`.
fn by_flag_over_range(
    request: &Request,
    size: &Variable,
    rank: &Option<Variable>,
) -> Option<(Variable, Option<Variable>)> {
    let nodes = Variable::flag(request, "nnodes").filter(|_| membership::is_range(size))?;
    // A pod that runs alone has left its rank behind too.
    let rank = rank.clone().filter(|_| nodes.value != "1");
    Some((nodes, rank))
}

fn no_rank(size: &Variable) -> Refusal {
    let (_, rank) =
        CONVENTIONS.iter().find(|(name, _)| *name == size.name).unwrap_or(&CONVENTIONS[0]);
    size.refuse(
        &format!(
            "pods are to meet, but neither {rank} nor JOB_COMPLETION_INDEX says which this is"
        ),
        "Use an Indexed Job or a PyTorchJob with a Master, \
         or pass --rdzv-endpoint HOST:PORT, which needs no rank.",
    )
}

/// A JobSet's `index` counts within one child Job, and the manifest must say which of how many.
fn across_jobs(
    node: &dyn Surroundings,
    index: &Variable,
    size: u32,
    source: &str,
) -> Result<u32, Refusal> {
    let Some(job) = Variable::read(node, "JOBSET_JOB_INDEX") else {
        return index.index_below(size, source);
    };
    let replicas = job.companion(node, "JOBSET_REPLICAS").map_err(|refusal| Refusal {
        remedy: "Export the annotation jobset.sigs.k8s.io/replicatedjob-replicas in it.".into(),
        ..refusal
    })?;
    let jobs = replicas.count()?;
    if !size.is_multiple_of(jobs) {
        return Err(replicas.refuse(
            &format!("Jobs cannot have equal shares of the {size} pods in {source}"),
            "Count the pods of all the child Jobs together.",
        ));
    }
    let pods = size / jobs;
    let within = index.index_below(pods, &format!("{source} divided by {}", replicas.name))?;
    Ok(job.index_below(jobs, &replicas.name)? * pods + within)
}
