//! GPUs and CPUs: each worker runs an XRT service of its own, on a port of its own.

use muster_sdk::{Endpoint, EnvChange, Refusal, Slot, excerpt};

use crate::Job;
use crate::hardware::Kind;

pub fn shared_variables(job: &Job) -> Result<Vec<EnvChange>, Refusal> {
    let counts = ["GPU_NUM_DEVICES", "CPU_NUM_DEVICES", "TPU_NUM_DEVICES"];
    let mut env =
        Vec::from(counts.map(|name| EnvChange::unset(name, "the device map replaces it")));
    if job.hardware.kind == Kind::Gpu {
        let services = (0..).zip(addresses(job)?).map(|(rank, address)| service(rank, &address));
        let devices = (0..job.layout.world_size).map(|rank| device(Kind::Gpu, rank, rank));
        env.push(EnvChange::set("XRT_WORKERS", joined(services), "every worker's service"));
        env.push(EnvChange::set("XRT_DEVICE_MAP", joined(devices), "every worker's GPU"));
    }
    Ok(env)
}

pub fn variables(job: &Job, slot: &Slot) -> Vec<EnvChange> {
    let own_service = "this worker's service";
    let local_worker =
        |task| EnvChange::set("XRT_LOCAL_WORKER", format!("localservice:{task}"), own_service);
    if job.hardware.kind == Kind::Gpu {
        return vec![local_worker(slot.rank)];
    }
    let port = job.layout.peers.get(slot.rank as usize).and_then(|peer| peer.port);
    let address = Endpoint { port, ..Endpoint::host("localhost") };
    vec![
        local_worker(0),
        EnvChange::set("XRT_WORKERS", service(0, &address), own_service),
        EnvChange::set(
            "XRT_DEVICE_MAP",
            device(Kind::Cpu, slot.local_rank, 0),
            "this worker's CPU",
        ),
        EnvChange::set("XRT_HOST_ORDINAL", slot.rank, "on the CPU each worker poses as a host"),
    ]
}

fn service(task: u32, address: &Endpoint) -> String {
    format!("localservice:{task};grpc://{address}")
}

/// Each task sees one device, so that is always its device 0.
fn device(kind: Kind, ordinal: u32, task: u32) -> String {
    let kind = kind.name();
    format!("{kind}:{ordinal};/job:localservice/replica:0/task:{task}/device:XLA_{kind}:0")
}

fn joined(entries: impl Iterator<Item = String>) -> String {
    entries.collect::<Vec<_>>().join("|")
}

/// An address for each rank. An inherited `XRT_WORKERS` gives each host's first one.
fn addresses(job: &Job) -> Result<Vec<Endpoint>, Refusal> {
    let layout = job.layout;
    let Some(inherited) = tpu::value(job.node, "XRT_WORKERS") else {
        return Ok(layout.peers.clone());
    };
    let of_host = |entry: &str| {
        let first: Endpoint =
            entry.split_once(';')?.1.trim_start_matches("grpc://").parse().ok()?;
        let last = first.port?.checked_add(u16::try_from(layout.local_world_size - 1).ok()?)?;
        Some((first.port?..=last).map(move |port| Endpoint::new(&first.host, port)))
    };
    match inherited.split('|').map(of_host).collect::<Option<Vec<_>>>() {
        Some(hosts) if hosts.len() == layout.node_count as usize => {
            Ok(hosts.into_iter().flatten().collect())
        }
        _ => Err(Refusal::new(
            "XRT_WORKERS",
            format!(
                "{} does not describe a job of {} nodes",
                excerpt(&inherited),
                layout.node_count
            ),
            "Unset it, or give localservice:TASK;HOST:PORT for each node, joined by |.",
        )),
    }
}
