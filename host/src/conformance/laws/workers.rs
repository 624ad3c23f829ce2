//! What a framework tells the workers must be true of the job.
//!
//! The suite knows no framework, so it goes by the words in a variable's name: `LOCAL_RANK` is taken
//! for a place on the node, and `MASTER_ADDR` for the coordinator's host.

use std::collections::BTreeSet;

use serde_json::Value;

use super::faults::Faults;
use super::{Trial, jobs};
use crate::conformance::expectation::Worker;
use crate::conformance::made_up::{ARGUMENTS, LEADER_WORDS};
use crate::conformance::{Sample, Suite, Verdict, inputs};
use crate::contract::Topology;
use crate::wildcard;

const NO_JOB: &str = "it accepted no job of several members";

/// The workers of a whole job, each with its member's trial and plan.
struct Job<'a>(Vec<(&'a Trial, &'a Value, Worker)>);

/// The jobs of several members that the framework has accepted on all of them.
fn accepted<'a>(trials: &[&'a Trial]) -> Vec<Job<'a>> {
    let job = |members: Vec<&'a Trial>| {
        let plans = members
            .into_iter()
            .map(|trial| Some((trial, trial.plan()?)))
            .collect::<Option<Vec<_>>>()?;
        let workers = plans.into_iter().flat_map(|(trial, plan)| {
            Worker::all_of(plan).into_iter().map(move |worker| (trial, plan, worker))
        });
        Some(Job(workers.collect())).filter(|job| !job.0.is_empty())
    };
    jobs(trials.iter().copied()).into_values().filter_map(job).collect()
}

/// One count of ranks, and a rank variable that tells all the workers apart.
pub fn agree(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let (patterns, jobs, mut faults) =
        (suite.subject.rank_variables(), accepted(trials), Faults::default());
    for Job(workers) in &jobs {
        let (first, first_plan, model) = &workers[0];
        let size = |plan: &Value| plan["topology"]["world_size"].clone();
        if let Some((other, plan, _)) =
            workers.iter().find(|(_, plan, _)| size(plan) != size(first_plan))
        {
            faults.add_pair(
                "size",
                [first, other],
                format!("they count {} and {} ranks", size(first_plan), size(plan)),
            );
        }
        let tells_apart = |name: &String| {
            let values =
                BTreeSet::from_iter(workers.iter().map(|(.., worker)| worker.env.get(name)));
            wildcard::matches_any(&patterns, name) && values.len() == workers.len()
        };
        if !patterns.is_empty() && !model.env.keys().any(tells_apart) {
            let fault =
                format!("none of {} differs among all the job's workers", patterns.join(", "));
            faults.add("alike", first, fault);
        }
    }
    faults.verdict(jobs.len(), "job", NO_JOB)
}

pub fn know_their_ranks(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let (patterns, jobs, mut faults) =
        (suite.subject.rank_variables(), accepted(trials), Faults::default());
    for Job(workers) in &jobs {
        let (first, _, model) = &workers[0];
        for name in model.env.keys().filter(|name| wildcard::matches_any(&patterns, name)) {
            let number = |worker: &Worker| worker.env.get(name)?.parse::<u64>().ok();
            for (trial, plan, worker) in workers {
                let Some((found, (what, right))) =
                    number(worker).zip(meaning(name, trial, plan, worker))
                else {
                    continue;
                };
                if !right.contains(&found) {
                    faults.add(
                        name,
                        trial,
                        format!(
                            "rank {} has {name}={found}, but {what} is {}",
                            worker.rank, right[0]
                        ),
                    );
                }
            }
            if workers.iter().all(|(.., worker)| number(worker) == Some(worker.rank + 1)) {
                faults.add(name, first, format!("{name} counts the workers from 1"));
            }
        }
    }
    faults.verdict(jobs.len(), "job", NO_JOB)
}

/// What a variable with this name holds, and the values that may stand for it.
fn meaning(
    name: &str,
    trial: &Trial,
    plan: &Value,
    worker: &Worker,
) -> Option<(&'static str, Vec<u64>)> {
    let topology = topology_of(trial)?;
    let on_node =
        plan["workers"].as_array()?.len() as u64 * u64::from(topology.position().local_count);
    let planned = |key: &str| plan["topology"][key].as_u64();
    let is_of_nodes = has_word(name, &["NODE", "GROUP", "CROSS"]);
    Some(match (name.rsplit('_').next()?, has_word(name, &["LOCAL"]), is_of_nodes) {
        // To some frameworks a host is a machine, and to others a process.
        _ if has_word(name, &["HOST"]) => return None,
        // A worker that sees only its own GPU may be told to use the first.
        ("RANK", true, _) if worker.env.contains_key("CUDA_VISIBLE_DEVICES") => {
            ("its place on its node", vec![worker.local_rank, 0])
        }
        ("RANK", true, _) => ("its place on its node", vec![worker.local_rank]),
        ("RANK", _, true) => ("its node's rank", vec![planned("node_rank")?]),
        ("RANK", ..) => ("its rank", vec![worker.rank]),
        ("SIZE", true, _) => ("the number of workers on its node", vec![on_node]),
        // Where nodes differ, a group across them may leave some out.
        ("SIZE", _, true) if topology.shares_nodes() => return None,
        ("SIZE", _, true) => ("the number of nodes", vec![planned("node_count")?]),
        ("SIZE", ..) => {
            let workers = worker.env.get("MUSTER_WORLD_SIZE")?.parse().ok()?;
            ("the number of ranks", vec![planned("world_size")?, workers])
        }
        _ => return None,
    })
}

pub fn find_each_other(trials: &[&Trial]) -> Verdict {
    let (jobs, mut faults) = (accepted(trials), Faults::default());
    for (trial, _, worker) in jobs.iter().flat_map(|job| &job.0) {
        let Some(topology) = topology_of(trial) else { continue };
        for (name, value) in &worker.env {
            if let Some((kind, fault)) = wrong_address(name, value, topology) {
                faults.add(
                    &format!("{name} {kind}"),
                    trial,
                    format!("rank {} has {name}={value}, {fault}", worker.rank),
                );
            }
        }
    }
    faults.verdict(jobs.len(), "job", NO_JOB)
}

fn wrong_address(name: &str, value: &str, topology: &Topology) -> Option<(&'static str, String)> {
    let coordinator = topology.coordinator.as_ref()?;
    let hosts = Vec::from_iter(topology.nodes.iter().map(|node| node.address.host.as_str()));
    let places = Vec::from_iter(hosts.iter().filter_map(|host| value.find(host)));
    let has_bare_port = |host: &&str| host.contains(':') && value.contains(&format!("{host}:"));
    let is_of_leader = has_word(name, &LEADER_WORDS);
    // The spare ports of a made-up job follow the coordinator's.
    let is_near = |port: u16| {
        inputs::words(value)
            .any(|it| value[it].parse().is_ok_and(|own: u16| own.wrapping_sub(port) < 64))
    };
    if !places.is_sorted() && !value.starts_with('{') {
        Some(("order", "which does not list the hosts in the order of their ranks".into()))
    } else if hosts.iter().any(has_bare_port) {
        Some(("brackets", "in which an IPv6 address with a port lacks its brackets".into()))
    } else if is_of_leader
        && has_word(name, &["ADDR", "ADDRESS", "HOST", "IP"])
        && !value.contains(&coordinator.host)
    {
        Some(("host", format!("but the coordinator is {}", coordinator.host)))
    } else {
        let port = coordinator
            .port
            .filter(|&port| is_of_leader && has_word(name, &["PORT"]) && !is_near(port))?;
        Some(("port", format!("but the coordinator's port is {port}")))
    }
}

pub fn get_the_command(trials: &[&Trial]) -> Verdict {
    let (mut faults, mut judged) = (Faults::default(), 0);
    for (trial, plan) in
        trials.iter().filter_map(|trial| Some((trial, topology_of(trial).and(trial.plan())?)))
    {
        judged += 1;
        let lacks =
            |worker: &Worker| !worker.argv.windows(ARGUMENTS.len()).any(|words| words == ARGUMENTS);
        if let Some(Worker { argv, .. }) = Worker::all_of(plan).into_iter().find(lacks) {
            faults.add(
                "arguments",
                trial,
                format!("the arguments are {ARGUMENTS:?}, but a worker runs {argv:?}"),
            );
        }
    }
    faults.verdict(judged, "plan", "it accepted no job")
}

pub fn keep_through_rounds(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let (patterns, mut faults, mut judged) = (suite.subject.rank_variables(), Faults::default(), 0);
    let lasting = |plan: &Value| {
        let workers = Worker::all_of(plan).into_iter().flat_map(|worker| worker.env);
        let services =
            plan["services"].as_array().into_iter().flatten().map(|it| it["name"].clone());
        (
            Vec::from_iter(workers.filter(|(name, _)| wildcard::matches_any(&patterns, name))),
            Vec::from_iter(services),
        )
    };
    for (trial, plan) in
        trials.iter().filter_map(|trial| Some((trial, topology_of(trial).and(trial.plan())?)))
    {
        let later = suite.try_out(Sample { round: 3, ..trial.sample.variant("in round 3") });
        judged += 1;
        if later.plan().map(lasting) != Some(lasting(plan)) {
            faults.add(
                "round",
                &later,
                "its rank variables or its services are not those of round 0",
            );
        }
        if later.has_overrun() {
            break;
        }
    }
    faults.verdict(judged, "plan", "it accepted no job")
}

/// That of a made-up job. A case's options and variables could change what is right.
fn topology_of(trial: &Trial) -> Option<&Topology> {
    trial.sample.answer.as_ref().map(|(_, answer)| &answer.topology)
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split('_').any(|word| words.contains(&word))
}
