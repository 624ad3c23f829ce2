//! PBS. The job script runs on the first host alone, and pbsdsh starts tasks on the others.

mod node_file;

use muster_sdk::{Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::allocation::Scheduler;
use scheduler::ending::Manager;
use scheduler::{Variable, coordinator, flags, hosts, membership};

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
    let number = || task.companion(node, "PBS_NODENUM");
    let hosts = node_file::hosts(node)?.unwrap_or_default();
    let mut topology = if !hosts.is_empty() {
        let number = number()?.index_below(hosts.len() as u32, node_file::VARIABLE)?;
        hosts::one_member_each(node, node_file::VARIABLE, &hosts, number)
    } else if flags::describe_job(request) {
        return Ok(Detection::absent("this task has no node file, and the flags describe the job"));
    } else {
        without_node_file(node, request, &number()?)?
    };
    Manager::Scheduler(Scheduler::Pbs).describe(node, &mut topology);
    Ok(coordinator::answer(node, request, topology, Scheduler::Pbs.job_id(node), &hosts)?.into())
}

/// PBS still numbers the hosts, but the user must say how many there are and where the first is.
fn without_node_file(
    node: &dyn Surroundings,
    request: &Request,
    number: &Variable,
) -> Result<Topology, Refusal> {
    let count = Variable::flag(request, "nnodes");
    let Some((count, address)) = count.zip(coordinator::given_address(node, request)) else {
        let remedy = "Copy the node file to a directory that every host shares, and start \
                      `pbsdsh -- env PBS_NODEFILE=COPY muster run ...`. Or pass --nnodes, and \
                      the job's first host in --master-addr.";
        return Err(match Variable::read(node, node_file::VARIABLE) {
            Some(file) => file.refuse("does not exist on this host", remedy),
            None => Refusal::new(
                node_file::VARIABLE,
                "pbsdsh does not pass it on, and PBS_HOME holds no node file for this job",
                remedy,
            ),
        });
    };
    let nodes = membership::most_nodes(&count)?;
    let rank = number.index_below(nodes, &count.name)?;
    Ok(Topology::of_count(&number.name, Endpoint::host(address.endpoint()?.host), nodes, rank))
}
