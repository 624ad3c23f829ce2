//! `muster doctor --job`: every node examines itself, and the first compares them.
//!
//! The nodes meet as a job of their own would, and run one attempt of a worker that does nothing.
//! Each node's summary reaches the first node with that attempt's result.

mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use muster_core::protocol::RendezvousConfig;
use muster_core::types::{Elasticity, Line, Policy};
use muster_engine::devices::Route;
use muster_engine::process::Process;
use muster_engine::supervisor::{Options, Supervisor};
use muster_engine::workers::Worker;
use serde::{Deserialize, Serialize};

use super::Examination;
use super::finding::Status;
use crate::cli::pretty_json;
use crate::launch::Ports;
use crate::planning::{self, Job, Planner};
use crate::text;

/// How long the nodes wait for each other, unless `--join-timeout` says otherwise.
const JOIN_TIMEOUT: Duration = Duration::from_secs(120);
/// How much longer than the coordinator the others wait, so that they hear what it has decided.
const JOIN_MARGIN: Duration = Duration::from_secs(5);

/// One node, as far as it is compared with the others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeSummary {
    host: String,
    /// Its number among the job's musters, if the platform gives it one.
    index: Option<u32>,
    reaches_coordinator: bool,
    /// Null for a node that did not come.
    status: Option<Status>,
    /// Its worst finding, unless that is `ok`.
    problem: Option<String>,
    /// Such as `8 x NVIDIA H100`.
    devices: String,
    driver: Option<String>,
    /// Of its slowest GPU, in 10⁹ bytes a second.
    to_gpu_gigabytes_per_second: Option<f64>,
    within_gpu_gigabytes_per_second: Option<f64>,
    muster_version: String,
    /// Each with its version and the start of its digest.
    plugins: String,
}

#[derive(Serialize)]
struct JobReportJson<'a> {
    version: u32,
    status: Status,
    nodes: &'a [NodeSummary],
}

/// Gives what to print, and the worst status that this node knows of.
pub(super) fn compare(
    mut supervisor: Supervisor,
    planner: &Planner,
    found: &Examination,
    json: bool,
) -> Result<(String, Status)> {
    let (platform, planning::Finding::Answer(answer)) = planner.search().outcome? else {
        bail!("--job: the platform has set-up to run before it can say where the other nodes are");
    };
    let job = planner.job(platform, *answer)?;
    let mut ports = Ports::default();
    let config = job.needs_rendezvous().then(|| meeting(&job, &mut ports)).transpose()?;
    let own = NodeSummary {
        index: config.as_ref().and_then(|it| it.agent.index),
        ..summarise(&job, found)
    };
    let Some(mut nodes) = gather(&mut supervisor, config.clone(), &own)? else {
        tracing::info!(
            "{}: {}; the first node prints the table",
            own.host,
            own.problem.as_deref().unwrap_or("ok")
        );
        return Ok((String::new(), found.status()));
    };
    nodes.extend(config.map(|config| missing(&config, &nodes)).unwrap_or_default());
    let status =
        nodes.iter().map(|node| node.status.unwrap_or(Status::Failure)).max().unwrap_or(Status::Ok);
    Ok((
        if json {
            pretty_json(&JobReportJson { version: 1, status, nodes: &nodes })?
        } else {
            table::render(&nodes, status)
        },
        status,
    ))
}

/// The job's own rendezvous, changed so that it goes ahead without the nodes that do not come.
fn meeting(job: &Job, ports: &mut Ports) -> Result<RendezvousConfig> {
    let mut config = job.rendezvous_config(None, || ports.claim())?;
    if config.has_store {
        bail!(
            "--job meets on a node, and not through a store\nPass --rdzv-backend c10d and --rdzv-endpoint with one node's name."
        );
    }
    let wait = if job.choices.is_flag("join-timeout") { config.join_timeout } else { JOIN_TIMEOUT };
    let size = config.elasticity.as_ref().map_or(config.size, |rules| rules.max_nodes);
    // Several musters on one node cannot be an elastic job.
    config.elasticity = (!job.topology.shares_nodes()).then(|| Elasticity {
        min_nodes: 1,
        last_call: wait,
        ..Elasticity::fixed(size)
    });
    config.framework_port = config.elasticity.as_ref().map(|_| ports.claim()).transpose()?;
    (config.size, config.join_timeout, config.policy) =
        (size, wait.saturating_add(JOIN_MARGIN), Policy::default());
    // The table shows the nodes' differences, so the roll call must not refuse them. The one
    // setting that is left keeps a doctor out of a job that trains.
    config.shared_settings = BTreeMap::from([("the command".into(), "muster doctor --job".into())]);
    (config.agent.workers, config.agent.devices, config.agent.ports, config.agent.spare_ports) =
        (1, 0, Vec::new(), Vec::new());
    Ok(config)
}

/// Every node's summary on the first node, and `None` on the others.
fn gather(
    supervisor: &mut Supervisor,
    config: Option<RendezvousConfig>,
    own: &NodeSummary,
) -> Result<Option<Vec<NodeSummary>>> {
    let fields: BTreeMap<String, serde_json::Value> =
        serde_json::from_value(serde_json::to_value(own)?)?;
    let facts =
        fields.iter().map(|(name, value)| (name.into(), value.to_string().into())).collect();
    let options = Options { host: own.host.clone(), facts, ..Options::default() };
    if let Some(Err(outcome)) = config.map(|config| supervisor.join(config, None, &options)) {
        bail!(
            "{} could not meet the other nodes: {}",
            own.host,
            outcome.cause().unwrap_or_default()
        );
    }
    let idle =
        Process { argv: vec!["/proc/self/exe".into(), "--version".into()], ..Process::default() };
    let outcome = supervisor.run(&options, |_, place| {
        let rank = place.map_or(0, |place| place.own.ranks.start);
        let mut worker = Worker::new(rank, 0, idle.clone());
        worker.shown.clear();
        Ok(vec![worker])
    });
    if let Some(cause) = outcome.cause() {
        bail!("the nodes could not be compared: {cause}");
    }
    let read = |facts: &BTreeMap<Line, Line>| {
        let field = |(name, value): (&Line, &Line)| {
            Some((name.to_string(), serde_json::from_str(value.as_str()).ok()?))
        };
        serde_json::from_value(serde_json::Value::Object(facts.iter().filter_map(field).collect()))
            .ok()
    };
    let overview = outcome.attempts.last().and_then(|attempt| attempt.overview.as_ref());
    Ok(overview.map(|it| {
        it.nodes.iter().filter_map(|node| read(&node.observation.as_ref()?.facts)).collect()
    }))
}

fn missing(config: &RendezvousConfig, present: &[NodeSummary]) -> Vec<NodeSummary> {
    let came = std::collections::BTreeSet::from_iter(present.iter().filter_map(|node| node.index));
    let are_ranked = came.len() == present.len();
    let absent = (0..config.size).filter(|index| {
        if are_ranked { !came.contains(index) } else { *index as usize >= present.len() }
    });
    let summary = |index: u32| {
        let index = Some(index).filter(|_| are_ranked);
        let host = index.map(|index| {
            config.names.hosts.get(&index).cloned().unwrap_or(format!("node {index}"))
        });
        NodeSummary { host: host.unwrap_or("a node".into()), index, ..NodeSummary::default() }
    };
    absent.map(summary).collect()
}

fn summarise(job: &Job, found: &Examination) -> NodeSummary {
    let devices = &found.checkup.devices;
    let model =
        devices.details.first().and_then(|it| it.name.clone()).unwrap_or(devices.kind.to_string());
    let slowest = |route| {
        found
            .checkup
            .gpus
            .iter()
            .flatten()
            .map(|it| it.gigabytes_per_second(route))
            .min_by(f64::total_cmp)
    };
    let worst =
        found.findings.iter().find(|it| it.status == found.status() && it.status != Status::Ok);
    let plugins = [job.platform, job.framework]
        .map(|it| format!("{} {} ({:.8})", it.name(), it.manifest.version, it.digest.hex()));
    NodeSummary {
        host: job.planner.node.hostname(),
        index: None,
        reaches_coordinator: true,
        status: Some(found.status()),
        problem: worst
            .map(|it| text::shorten(&format!("{}: {}", it.subject(), it.message), 300).to_string()),
        devices: if devices.count == 0 {
            "none".into()
        } else {
            format!("{} x {model}", devices.count)
        },
        driver: found
            .driver
            .clone()
            .or(devices.driver_version.as_ref().map(|version| format!("CUDA {version}"))),
        to_gpu_gigabytes_per_second: slowest(Route::ToGpu),
        within_gpu_gigabytes_per_second: slowest(Route::WithinGpu),
        muster_version: env!("CARGO_PKG_VERSION").into(),
        plugins: plugins.join(", "),
    }
}
