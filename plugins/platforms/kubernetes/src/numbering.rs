//! How many pods the group has, and which one this is.

use muster_sdk::{Refusal, Request, Surroundings};
use scheduler::{Variable, flags};

use crate::volcano::{self, Volcano};

pub const JAX_SIZE: &str = "JAX_NUM_PROCESSES";

/// Each size, with the rank that its controller sets beside it. `WORLD_SIZE` comes last because
/// it counts pods only where no other is set.
const CONVENTIONS: [(&str, &str); 4] = [
    ("PET_NNODES", "PET_NODE_RANK"),
    (JAX_SIZE, "JAX_PROCESS_ID"),
    ("LWS_GROUP_SIZE", "LWS_WORKER_INDEX"),
    ("WORLD_SIZE", "RANK"),
];

/// What numbers a pod, the most specific first.
pub const ANY_RANK: &[&str] =
    &["PET_NODE_RANK", "JAX_PROCESS_ID", "LWS_WORKER_INDEX", "JOB_COMPLETION_INDEX", "RANK"];

pub struct Numbering {
    /// What gave the size.
    pub source: String,
    pub size: u32,
    pub rank: u32,
}

impl Numbering {
    /// None if this pod is on its own, or if its place is for the flags alone to say.
    pub fn read(
        node: &dyn Surroundings,
        request: &Request,
        volcano: Option<&Volcano>,
    ) -> Result<Option<Self>, Refusal> {
        let index = Variable::first(node, ANY_RANK);
        let is_numbered = index.is_some();
        let any_rank = Variable::flag(request, "node-rank").or(index);
        let stated = CONVENTIONS.iter().find_map(|&(size, rank)| {
            // Images and scripts set WORLD_SIZE for reasons of their own.
            let size =
                Variable::read(node, size).filter(|_| size != "WORLD_SIZE" || is_numbered)?;
            Some((size, Variable::read(node, rank).or_else(|| any_rank.clone())))
        });
        let (size, rank) = match (stated, volcano) {
            (Some(stated), _) => stated,
            (None, Some(volcano)) => return Self::listed(node, volcano, any_rank).map(Some),
            (None, None) => match Variable::flag(request, "nnodes") {
                Some(size) if is_numbered && !flags::describe_job(request) => (size, any_rank),
                _ => return Ok(None),
            },
        };
        if rank.is_none() && flags::describe_job(request) {
            return Ok(None);
        }
        Self::stated(node, size, rank, volcano).map(Some)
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
        Ok(Self { source: volcano::SOURCE.into(), size, rank })
    }

    fn stated(
        node: &dyn Surroundings,
        variable: Variable,
        rank: Option<Variable>,
        volcano: Option<&Volcano>,
    ) -> Result<Self, Refusal> {
        let size = fixed_size(&variable)?;
        let rank = match (rank, volcano) {
            (Some(rank), _) if rank.name == "JOB_COMPLETION_INDEX" => {
                across_jobs(node, &rank, size, &variable.name)?
            }
            (Some(rank), _) => rank.index_below(size, &variable.name)?,
            (None, _) if size == 1 => 0,
            (None, Some(volcano)) if volcano.hosts.len() == size as usize => volcano.rank(node)?,
            (None, _) => return Err(no_rank(&variable)),
        };
        Ok(Self { source: variable.name, size, rank })
    }
}

/// Reads `N`, or an elastic job's `MIN:MAX` if that leaves no choice.
fn fixed_size(size: &Variable) -> Result<u32, Refusal> {
    match size.value.split_once(':') {
        None => size.count(),
        Some((min, max)) if min == max => Variable { value: min.into(), ..size.clone() }.count(),
        Some(_) => Err(size.refuse(
            "is a range, and muster does not resize a running job",
            "Remove the elasticPolicy, and give the job a Master and a fixed number of Workers.",
        )),
    }
}

fn no_rank(size: &Variable) -> Refusal {
    let (_, rank) =
        CONVENTIONS.iter().find(|(name, _)| *name == size.name).unwrap_or(&CONVENTIONS[0]);
    size.refuse(
        &format!(
            "pods are to meet, but neither {rank} nor JOB_COMPLETION_INDEX says which this is"
        ),
        "Use an Indexed Job or a PyTorchJob with a Master, \
         or pass --nnodes N --rdzv-endpoint HOST:PORT, which needs no rank.",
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
