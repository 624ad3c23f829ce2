//! PBS. The job script runs on the first host alone, and pbsdsh starts tasks on the others.

use muster_sdk::{Detection, Platform, Refusal, Request, Surroundings};
use scheduler::allocation::Scheduler;
use scheduler::ending::Manager;
use scheduler::{Variable, coordinator, flags, hosts};

struct Pbs;

muster_sdk::platform!(Pbs);

/// The `PBS_TASKNUM` of the job script. A spawned task's has eight hexadecimal digits.
const JOB_SCRIPT: &str = "1";

impl Platform for Pbs {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        Ok(flags::heed(request, detect_task(node, request)?))
    }
}

fn detect_task(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(task) = Variable::read(node, "PBS_TASKNUM").filter(|task| task.value != JOB_SCRIPT)
    else {
        return Ok(Scheduler::Pbs.job_script(node, "pbsdsh"));
    };
    if !task.value.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(task.damaged("is not a task number"));
    }
    let file = task.companion(node, "PBS_NODEFILE")?;
    let hosts = Scheduler::Pbs.hosts(node)?.ok_or_else(|| {
        let remedy = "Make the node file readable on every host, and inside any container.";
        file.refuse("does not exist on this host", remedy)
    })?;
    let number =
        task.companion(node, "PBS_NODENUM")?.index_below(hosts.len() as u32, &file.name)?;
    let mut topology = hosts::one_member_each(node, &file.name, &hosts, number);
    Manager::Scheduler(Scheduler::Pbs).describe(node, &mut topology);
    Ok(coordinator::answer(node, request, topology, Scheduler::Pbs.job_id(node), &hosts)?.into())
}
