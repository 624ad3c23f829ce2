//! Slurm. A job is an allocation, and a step is one `srun` inside it. Only a step starts peers.

mod gpus;
#[cfg(test)]
mod properties;
mod shared_gpus;
mod step;
mod task_counts;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use muster_sdk::{Answer, Detection, EnvChange, Platform, Refusal, Request, Surroundings};
use scheduler::allocation::{Scheduler, slurm_hosts};
use scheduler::ending::Manager;
use scheduler::signs::Signs;
use scheduler::{Variable, coordinator, flags, near_miss, torchrun};

use crate::step::Step;

struct Slurm;

muster_sdk::platform!(Slurm);

/// Higher ids mark the steps that Slurm makes for itself, such as salloc's interactive shell.
const LAST_ORDINARY_STEP: u32 = 0xffff_fff0;

/// For the roll call to show if members never arrive. Neither situation can be told from a step.
const MISSING_HINT: &str = "If muster was typed into `srun --pty bash`, or started by a batch \
    script that was submitted from inside another step, nothing starts the other tasks. \
    Use `srun muster run ...`, or pass --nnodes 1.";

/// No variable says whether these flags were given.
const NO_KILL_NOTE: &str = "Slurm ends a job that loses a node unless both sbatch and srun have \
    --no-kill. srun also needs --kill-on-bad-exit=0 where KillOnBadExit is set.";

impl Platform for Slurm {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let request = &torchrun::adopt_store(node, request);
        Ok(flags::give_way(
            detect_step(node, request)?,
            torchrun::option(node, request, "nnodes").is_some(),
            torchrun::describes_job(node, request),
        ))
    }
}

fn detect_step(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(id) = Variable::read(node, "SLURM_STEP_ID") else {
        return Ok(no_step(node, "SLURM_STEP_ID is not set"));
    };
    // Some releases print the special ids as negative numbers.
    let Ok(number @ ..=LAST_ORDINARY_STEP) = u32::try_from(id.number::<i64>()?) else {
        return Ok(no_step(node, "SLURM_STEP_ID marks a step that starts no peers"));
    };
    let list = id.companion(node, "SLURM_STEP_NODELIST")?;
    let hosts = slurm_hosts(&list)?;
    let job_hosts = other_job_hosts(node, &list)?;
    if job_hosts.as_ref().is_some_and(|job_hosts| !is_subset(&hosts, job_hosts)) {
        return Ok(no_step(node, "SLURM_STEP_NODELIST is inherited from a step of another job"));
    }

    let step = Step::read(node, &list, &hosts)?;
    let job = Scheduler::Slurm.job_id(node).map(|job| job.step(number));
    let known_hosts = job_hosts.as_ref().unwrap_or(&hosts);
    let mut answer = coordinator::answer(node, request, step.topology(), job, known_hosts)?;
    Manager::Scheduler(Scheduler::Slurm).describe(node, &mut answer.topology);
    gpus::describe(node, &mut answer);
    if job_hosts.is_none() {
        gpus::require_even_shares(node, request, &answer.topology)?;
    }
    torchrun::pass_on(node, request, &mut answer);
    advise(node, request, &step, &mut answer);
    Ok(answer.into())
}

/// The job's hosts, unless they are just those of the step's `list`.
fn other_job_hosts(
    node: &dyn Surroundings,
    list: &Variable,
) -> Result<Option<Vec<String>>, Refusal> {
    let job_list = Variable::read(node, "SLURM_JOB_NODELIST");
    job_list.filter(|job_list| job_list.value != list.value).as_ref().map(slurm_hosts).transpose()
}

fn is_subset(some: &[String], all: &[String]) -> bool {
    let all: HashSet<_> = all.iter().collect();
    some.iter().all(|host| all.contains(host))
}

/// A job whose script or shell started muster directly.
fn no_step(node: &dyn Surroundings, reason: &str) -> Detection {
    let several = |name| Variable::read(node, name).is_some_and(|count| count.value != "1");
    // SkyPilot starts every node with an srun of its own, and then hides that step's variables.
    let is_skypilots = Variable::read(node, "SKYPILOT_NODE_RANK").is_some();
    let situation = if is_skypilots || Variable::read(node, "SLURM_JOB_ID").is_none() {
        None
    } else if Variable::read(node, "SLURMD_NODENAME").is_none() {
        Some("This is the host where salloc was typed, and not a node of the Slurm job")
    } else if several("SLURM_JOB_NUM_NODES") || several("SLURM_HET_SIZE") {
        Some("This Slurm job has several nodes, but muster was started on this node alone")
    } else {
        None
    };
    let remedy = "To use the job's nodes, start it with `srun muster run ...`.";
    near_miss(reason, situation.map(|situation| format!("{situation}. {remedy}")))
}

fn advise(node: &dyn Surroundings, request: &Request, step: &Step, answer: &mut Answer) {
    answer.topology.extra.push((coordinator::MISSING_HINT.into(), MISSING_HINT.into()));
    let effects = &mut answer.effects;
    if let Some(count) = Variable::read(node, "SLURM_RESTART_COUNT") {
        let count = count.value;
        effects.notes.push(format!("Slurm requeued this job: SLURM_RESTART_COUNT is {count}."));
    }
    if request.option("nnodes") == Some("1") {
        return;
    }
    let is_first = answer.topology.position().is_some_and(|position| position.index == 0);
    if is_first && answer.topology.member_count > 1 && torchrun::is_elastic(node, request) {
        effects.notes.push(NO_KILL_NOTE.into());
    }
    if answer.topology.member_count == 1 {
        // Scripts export torch.distributed's variables for the workers of a single node too.
        let has_others =
            Variable::read(node, "SLURM_JOB_NUM_NODES").is_some_and(|n| n.value != "1");
        let signs = Signs::read(node).filter(|signs| signs.are_plain || has_others);
        effects.warnings.extend(signs.map(|signs| signs.warning("srun started only this task")));
    }
    if answer.topology.member_count > 1 && Variable::read(node, "SLURM_PTY_PORT").is_some() {
        effects.warnings.push(format!(
            "This step has {} tasks and a terminal. If muster was typed into `srun --pty bash`, \
             the other tasks never start it: pass --nnodes 1, or use `srun muster run ...`.",
            answer.topology.member_count
        ));
    }
    if Variable::read(node, "NODE_RANK").is_some() {
        let reason = "the batch script exported its own rank to every node";
        effects.env.push(EnvChange::set("NODE_RANK", step.node_rank, reason));
    }
}
