//! Grid Engine. The job script runs on the first host alone, and starts a task on each host with
//! `qrsh -inherit`.
//!
//! A task is given no rank, and on every host but the first its `NHOSTS` is 1. Only the host file
//! describes the job, and the script must hand that on.

use muster_sdk::{
    Answer, Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology, excerpt,
};
use scheduler::coordinator::{self, JobId, MISSING_HINT};
use scheduler::signs::NODE_COUNTS;
use scheduler::{Variable, hosts, torchrun};

struct GridEngine;

muster_sdk::platform!(GridEngine);

const HOST_FILE: &str = "PE_HOSTFILE";

const START_TASKS: &str = "Copy the host file to a directory that every host shares, export the \
    copy's path as PE_HOSTFILE, and start `qrsh -inherit -V HOST muster run ...` for each host. \
    To use this host alone, pass --nnodes 1.";

impl Platform for GridEngine {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_task)
    }
}

fn detect_task(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    // Only some hosts may see the file, so all must give way or they would meet on different ports.
    if torchrun::describes_job(node, request) || script_describes_job(node) {
        return Ok(Detection::absent("the options or the script's own variables describe the job"));
    }
    let is_task = is_task(node);
    let Some(file) = Variable::read(node, HOST_FILE) else {
        return match is_task {
            true => Err(Refusal::new(HOST_FILE, "qrsh did not pass it to this task", START_TASKS)),
            false => Ok(Detection::absent("this is not a parallel job")),
        };
    };
    let Some(hosts) = read_hosts(node, &file)? else {
        return match is_task || !is_spooled(&file) {
            true => Err(file.refuse("does not exist on this host", START_TASKS)),
            false => Ok(Detection::absent("the host file is gone, or outside this container")),
        };
    };
    if hosts.len() == 1 {
        return Ok(Detection::absent("the job has one host"));
    }
    let rank = own_place(node, &file, &hosts)?;
    if rank == 0 && !is_task && is_spooled(&file) {
        return Ok(job_script(node, request, hosts.len()));
    }
    let mut topology = Topology::of_hosts(HOST_FILE, hosts.iter().map(Endpoint::host), rank);
    let hint = format!("Grid Engine does not start muster on the other hosts. {START_TASKS}");
    topology.extra.push((MISSING_HINT.into(), hint));
    Ok(coordinator::answer(node, request, topology, job_id(node), &hosts)?.into())
}

/// Whether `qrsh -inherit` started this process in a parallel job. An interactive job has
/// `QRSH_PORT` too, but spools in `active_jobs/JOB`, and a task in a directory below that.
fn is_task(node: &dyn Surroundings) -> bool {
    let is_jobs_own = |spool: Variable| {
        spool.value.rsplit_once('/').is_some_and(|(parent, _)| parent.ends_with("/active_jobs"))
    };
    ["QRSH_PORT", "PE"].iter().all(|name| Variable::read(node, name).is_some())
        && !Variable::read(node, "SGE_JOB_SPOOL_DIR").is_some_and(is_jobs_own)
}

/// Whether the script exported a size, a rank and an address, which `local` reads.
fn script_describes_job(node: &dyn Surroundings) -> bool {
    let size = Variable::first(node, &NODE_COUNTS).or_else(|| Variable::read(node, "WORLD_SIZE"));
    size.is_some_and(|size| size.count().is_ok_and(|count| count > 1))
        && Variable::first(node, &["NODE_RANK", "RANK"]).is_some()
        && Variable::read(node, "MASTER_ADDR").is_some_and(|at| !hosts::names_loopback(&at))
}

/// Whether this is Grid Engine's own file. A script that names a copy means to start its peers.
fn is_spooled(file: &Variable) -> bool {
    file.value.contains("/active_jobs/")
}

/// The file has a line for each queue instance, so a host may repeat. The first is the script's.
fn read_hosts(node: &dyn Surroundings, file: &Variable) -> Result<Option<Vec<String>>, Refusal> {
    if !file.value.starts_with('/') {
        return Err(file.refuse("is not an absolute path", "Give the file's whole path."));
    }
    let Some(text) = node.read_file(&file.value)? else { return Ok(None) };
    let text = text.to_ascii_lowercase();
    let mut names = Vec::new();
    for line in text.split(['\n', '\r']) {
        let mut columns = line.split_ascii_whitespace();
        let Some(host) = columns.next() else { continue };
        if columns.next().is_none_or(|slots| slots.parse::<u32>().is_err()) {
            let fault =
                format!("has the line {}, which is not a host and its slots", excerpt(line));
            return Err(file.refuse(&fault, "Copy Grid Engine's host file unchanged."));
        }
        names.push(host);
    }
    hosts::distinct(file, names).map(Some)
}

/// `HOSTNAME` is Grid Engine's name for this host, which need not be the kernel's.
fn own_place(node: &dyn Surroundings, file: &Variable, hosts: &[String]) -> Result<u32, Refusal> {
    let find = |name: &str| hosts::find(hosts, &name.to_ascii_lowercase());
    let place = find(&node.hostname()).or_else(|| find(&Variable::read(node, "HOSTNAME")?.value));
    place.map(|place| place as u32).ok_or_else(|| {
        file.refuse(
            &format!("does not list this host, {}", excerpt(&node.hostname())),
            "Name this job's own host file, and set HOSTNAME to this host's name in it. \
             To use this host alone, pass --nnodes 1.",
        )
    })
}

/// A job script that started muster itself. As an answer, this keeps `local` from adding advice.
fn job_script(node: &dyn Surroundings, request: &Request, host_count: usize) -> Detection {
    if torchrun::option(node, request, "nnodes").is_some() {
        return Detection::absent("qrsh did not start muster");
    }
    let mut answer = Answer::new(Topology::alone(HOST_FILE, &node.hostname()));
    answer.effects.warnings.push(format!(
        "This job has {host_count} hosts, but muster was started on this node alone. {START_TASKS}"
    ));
    answer.into()
}

/// The elements of an array share `JOB_ID`. Outside one, `SGE_TASK_ID` is the word `undefined`.
fn job_id(node: &dyn Surroundings) -> Option<JobId> {
    let job = JobId::new(format!("grid-engine-{}", Variable::read(node, "JOB_ID")?.value));
    Some(match Variable::read(node, "SGE_TASK_ID").and_then(|task| task.value.parse().ok()) {
        Some(task) => job.step(task),
        None => job,
    })
}
