//! The tasks of a Flux job, whose variables are those of flux-environment(7).
//!
//! They number the tasks and name no host. Unless the user says where rank 0 is, a set-up step asks
//! flux-hostlist(1) and leaves its answer in the job's temporary directory.

use muster_sdk::{
    Detection, Effects, Endpoint, Node, Platform, Refusal, Request, Step, Surroundings, Topology,
};
use scheduler::allocation::slurm_hosts;
use scheduler::coordinator::{self, JobId};
use scheduler::{Ranks, Variable, hosts, membership, torchrun};

struct Flux;

muster_sdk::platform!(Flux);

const SOURCE: &str = "Flux";

/// A node's tasks share the directory, so none may see the file half written.
const LIST_HOSTS: &str = r#"flux hostlist local >"$1.$$" && mv "$1.$$" "$1""#;

const NAME_FIRST_HOST: &str =
    "Give the host of task 0 in --master-addr, or pass --nnodes 1 to run on this node alone.";

const EVEN_SHARES: &str = "Start the tasks with `flux run -N NODES --tasks-per-node=COUNT`.";

impl Platform for Flux {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_task)
    }
}

fn detect_task(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(rank) = Variable::read(node, "FLUX_TASK_RANK") else {
        return Ok(Detection::absent("flux run did not start muster"));
    };
    let (ranks, node_count) = ranks(node, &rank)?;
    let mut topology = ranks.topology(SOURCE, None, Some(node_count));
    let given = coordinator::given_address(node, request).filter(|at| !hosts::names_loopback(at));
    let mut hosts = Vec::new();
    if node_count == 1 {
        let only = Topology::alone(SOURCE, &node.hostname()).nodes.into_iter();
        topology.nodes = only.map(|only| Node { member_count: ranks.size, ..only }).collect();
    } else if given.is_none() && !membership::has_store(request) {
        if request.option("nnodes") == Some("1") {
            return Ok(Detection::absent("--nnodes 1 needs no list of the job's hosts"));
        }
        let path = list_path(node)?;
        let Some(text) = node.read_file(&path)? else { return Ok(list_hosts(&path)) };
        hosts = listed_hosts(node, Variable { name: path, value: text.trim().into() }, &ranks)?;
        topology.coordinator = Some(Endpoint::host(&hosts[0]));
    }
    Ok(coordinator::answer(node, request, topology, job_id(node), &hosts)?.into())
}

/// This task's ranks, and the count of nodes. Flux does not say how many tasks share this node.
fn ranks(node: &dyn Surroundings, rank: &Variable) -> Result<(Ranks, u32), Refusal> {
    let tasks = rank.companion(node, "FLUX_JOB_SIZE")?;
    let (size, node_count) = (tasks.count()?, rank.companion(node, "FLUX_JOB_NNODES")?.count()?);
    if !size.is_multiple_of(node_count) {
        let fault = format!("tasks cannot be shared equally by {node_count} nodes");
        return Err(tasks.refuse(&fault, EVEN_SHARES));
    }
    let (local_id, local_size) = (rank.companion(node, "FLUX_TASK_LOCAL_ID")?, size / node_count);
    let local_rank = local_id.number()?;
    if local_rank >= local_size {
        let fault = format!("is not below {local_size}, a node's equal share of the tasks");
        return Err(local_id.refuse(&fault, EVEN_SHARES));
    }
    let rank = rank.index_below(size, &tasks.name)?;
    if node_count == 1 && local_rank != rank {
        return Err(local_id.damaged("differs from FLUX_TASK_RANK, though the job has one node"));
    }
    Ok((Ranks { rank, size, local_rank, local_size }, node_count))
}

fn list_path(node: &dyn Surroundings) -> Result<String, Refusal> {
    const DIRECTORY: &str = "FLUX_JOB_TMPDIR";
    match Variable::read(node, DIRECTORY) {
        Some(path) if path.value.starts_with('/') => {
            Ok(format!("{}/muster-hosts", path.value.trim_end_matches('/')))
        }
        Some(path) => Err(path.refuse("is not an absolute path", NAME_FIRST_HOST)),
        None => {
            let cause = "it has no value, so the job's hosts cannot be listed there";
            Err(Refusal::new(DIRECTORY, cause, NAME_FIRST_HOST))
        }
    }
}

fn list_hosts(path: &str) -> Detection {
    let failure = format!("`flux hostlist` could not list the job's hosts. {NAME_FIRST_HOST}");
    let argv = ["sh", "-c", LIST_HOSTS, "sh", path];
    let steps = vec![Step::new("Asking Flux for the job's hosts", argv, failure)];
    Detection::Prepare(Effects { steps, ..Effects::default() })
}

/// The block and cyclic task maps both put task 0 on the first host. Under another map only task 0
/// can see that it is elsewhere, and its refusal explains the others' wait.
fn listed_hosts(
    node: &dyn Surroundings,
    list: Variable,
    ranks: &Ranks,
) -> Result<Vec<String>, Refusal> {
    let hosts = slurm_hosts(&list)
        .map_err(|refusal| Refusal { remedy: NAME_FIRST_HOST.into(), ..refusal })?;
    match hosts::find(&hosts, &node.hostname()) {
        Some(place @ 1..) if ranks.rank == 0 => {
            let fault = format!("begins with {}, but task 0 runs on {}", hosts[0], hosts[place]);
            Err(list.refuse(&fault, NAME_FIRST_HOST))
        }
        _ => Ok(hosts),
    }
}

/// The id begins with `ƒ`, or with `f` where the locale or `FLUX_F58_FORCE_ASCII` says so.
fn job_id(node: &dyn Surroundings) -> Option<JobId> {
    let id = Variable::read(node, "FLUX_JOB_ID")?.value;
    Some(JobId::new(format!("flux-{}", id.strip_prefix(['ƒ', 'f']).unwrap_or(&id))))
}
