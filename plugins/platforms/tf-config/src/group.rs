//! The meaning: which tasks form the training group, and where this one stands.

use std::collections::BTreeMap;

use muster_sdk::{Node, Place, Position, Refusal, Role, Topology};

use crate::dialect::{Dialect, Duty};
use crate::document::{Document, Job, Task};

/// The group is the chief, then the workers by index. Each task is a node of its own, because the
/// listed names need not be the hosts' own.
pub fn topology(document: &Document) -> Result<Topology, Refusal> {
    check_single(document, Duty::Chief)?;
    if document.dialect == Dialect::TfConfig {
        check_single(document, Duty::Evaluator)?;
    }
    check_addresses_differ(document)?;
    check_task_is_listed(document)?;

    let chiefs = tasks_of(document, Duty::Chief).count() as u32;
    let rank = |duty, index| if duty == Duty::Chief { 0 } else { chiefs + index };
    let trainers = || document.jobs.iter().filter(|job| job.duty.trains());
    let nodes: Vec<_> = trainers()
        .flat_map(|job| job.addresses.iter().map(move |task| (job.duty, task)))
        .map(|(duty, (index, address))| Node::new(rank(duty, *index), address.clone()))
        .collect();

    let task = &document.task;
    let place = match trainers().find_map(first_hole) {
        _ if !task.duty.trains() => outsider(task, "only the chief and the workers train".into()),
        Some(hole) => outsider(task, hole),
        None => Place::Member(Position::of_node(rank(task.duty, task.index))),
    };
    let coordinator = nodes.first().filter(|node| node.rank == 0).map(|node| node.address.clone());
    let size = nodes.last().map_or(0, |last| last.rank + 1);
    Ok(Topology {
        nodes,
        place,
        ..Topology::of_count(document.dialect.variable(), coordinator, size, 0)
    })
}

fn outsider(task: &Task, reason: String) -> Place {
    Place::Outsider(Role { name: task.job.clone(), index: task.index, reason, extra: Vec::new() })
}

fn first_hole(job: &Job) -> Option<String> {
    let (missing, _) =
        (0..).zip(job.addresses.keys()).find(|(expected, index)| expected != *index)?;
    Some(format!("cluster.{} skips index {missing}, so the group is incomplete", job.name))
}

/// The job name of each task with this duty.
fn tasks_of(document: &Document, duty: Duty) -> impl Iterator<Item = &str> {
    let jobs = document.jobs.iter().filter(move |job| job.duty == duty);
    jobs.flat_map(|job| job.addresses.keys().map(|_| job.name.as_str()))
}

fn check_single(document: &Document, duty: Duty) -> Result<(), Refusal> {
    let mut jobs: Vec<_> = tasks_of(document, duty).collect();
    let count = jobs.len();
    if count <= 1 {
        return Ok(());
    }
    jobs.dedup();
    let name = document.dialect.job_name(duty);
    Err(document.dialect.refuse(
        format!(
            "`cluster` has {count} tasks under {}, but a job has one {name} at most",
            jobs.join(" and ")
        ),
        format!(
            "Keep one, and list further trainers under {}.",
            document.dialect.job_name(Duty::Worker)
        ),
    ))
}

fn check_addresses_differ(document: &Document) -> Result<(), Refusal> {
    let mut owners = BTreeMap::new();
    for job in &document.jobs {
        for (index, address) in &job.addresses {
            let key = (address.host.to_ascii_lowercase(), address.port);
            if let Some((other_job, other_index)) = owners.insert(key, (&job.name, index)) {
                return Err(document.dialect.refuse(
                    format!(
                        "{other_job} {other_index} and {} {index} both have the address {address}",
                        job.name
                    ),
                    "Give each task a host or a port of its own.",
                ));
            }
        }
    }
    Ok(())
}

fn check_task_is_listed(document: &Document) -> Result<(), Refusal> {
    let Document { dialect, jobs, task } = document;
    let Some(job) = jobs.iter().find(|job| job.name == task.job) else {
        // Vertex AI and older Kubeflow operators leave the evaluator out.
        if task.duty == Duty::Evaluator {
            return Ok(());
        }
        let listed: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        let listed = if listed.is_empty() {
            "no task".into()
        } else {
            format!("only {}", listed.join(", "))
        };
        return Err(dialect.refuse(
            format!("task.type is `{}`, but `cluster` lists {listed}", task.job),
            format!("Add this task's address to cluster.{}, or correct task.type.", task.job),
        ));
    };
    // Kubeflow's dynamic mode shows a parameter server only itself, yet under its real index.
    let lone_server =
        task.duty == Duty::ParameterServer && jobs.len() == 1 && job.addresses.len() == 1;
    if lone_server || job.addresses.contains_key(&task.index) {
        return Ok(());
    }
    let listed = match (job.addresses.len(), first_hole(job)) {
        (_, Some(_)) => "does not list it".into(),
        (1, None) => "has only index 0".into(),
        (count, None) => format!("has only indices 0 to {}", count - 1),
    };
    Err(dialect.refuse(
        format!("task.index is {}, but cluster.{} {listed}", task.index, job.name),
        "Count the tasks of each job from 0. The chief is not one of the workers.",
    ))
}
