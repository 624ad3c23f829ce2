//! The `TF_CONFIG` that the toolkit's TensorFlow images give to their two strategies.

use muster_sdk::{Endpoint, Request, Topology};
use python_values::Value;

use crate::distribution::{Distribution, Runner};
use crate::job::Job;

const MIRRORED_PORT: u16 = 8890;
const WORKER_PORT: u16 = 2222;
const SERVER_PORT: u16 = 2223;

pub fn topology(request: &Request, job: &Job, distribution: &Distribution) -> Topology {
    let (hosts, rank) = (distribution.hosts.as_slice(), distribution.node_rank.unwrap_or_default());
    if distribution.runner != Some(Runner::ParameterServer) {
        let mut topology = distribution.topology(job, Some(MIRRORED_PORT));
        // The toolkit's TF_CONFIG has room for one worker a host.
        if request.option("nproc-per-node").is_none_or(|count| count == "1") {
            let config = config(&[("worker", hosts, MIRRORED_PORT)], "worker", rank);
            topology.native.push(("tf-config".into(), config));
        }
        return topology;
    }
    let (master, workers) = hosts.split_at(hosts.len().min(1));
    let servers = if workers.is_empty() { &[] } else { hosts };
    let cluster = [
        ("master", master, WORKER_PORT),
        ("ps", servers, SERVER_PORT),
        ("worker", workers, WORKER_PORT),
    ];
    let (task, index) = rank.checked_sub(1).map_or(("master", 0), |index| ("worker", index));
    let mut topology = distribution.topology(job, Some(WORKER_PORT));
    topology.native.push(("tf-config".into(), config(&cluster, task, index)));
    if !servers.is_empty() {
        topology.native.push(("tf-config-ps".into(), config(&cluster, "ps", rank)));
    }
    topology
}

/// `jobs` has each job's name, hosts and port.
fn config(jobs: &[(&str, &[String], u16)], task: &str, index: u32) -> String {
    let jobs = jobs.iter().filter(|(_, hosts, _)| !hosts.is_empty()).map(|&(name, hosts, port)| {
        (name, Value::list(hosts.iter().map(|host| Endpoint::new(host, port).to_string())))
    });
    let task = [("type", Value::from(task)), ("index", index.into())];
    let config = [
        ("cluster", Value::dict(jobs)),
        ("environment", "cloud".into()),
        ("task", Value::dict(task)),
    ];
    Value::dict(config).json().to_string()
}
