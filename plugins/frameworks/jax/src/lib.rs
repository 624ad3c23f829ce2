//! JAX: variables, and a start-up hook that makes `jax.distributed.initialize()` read them.

use std::net::IpAddr;

use import_hook::Hook;
use muster_sdk::{
    DeviceKind, Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Slot,
    Surroundings, Topology, Worker,
};

struct Jax;

muster_sdk::framework!(Jax);

const HOOK: Hook = Hook {
    module: "jax.distributed",
    adapter: include_str!("adapter.py"),
    // A fork server has no JAX_PROCESS_ID, which only its forks get.
    variable: "JAX_NUM_PROCESSES",
    alternative: "pass JAX_NUM_PROCESSES and JAX_PROCESS_ID to jax.distributed.initialize() yourself",
};

impl Framework for Jax {
    fn prefer(
        node: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("jax")?;
        let is_on_tpu = node.devices()?.kind == DeviceKind::Tpu;
        let reason = is_on_tpu.then_some("JAX on TPUs needs every host of the slice");
        Ok(Preferences::worker_per_node().with_fixed_size(reason))
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let kind = node.devices()?.kind;
        if kind == DeviceKind::Tpu && layout.local_world_size > 1 {
            return Err(Refusal::new(
                "--nproc-per-node",
                format!(
                    "{} JAX processes cannot share this host's TPU chips",
                    layout.local_world_size
                ),
                "Start 1, which drives them all.",
            ));
        }
        let mut env = vec![
            EnvChange::set(
                "JAX_COORDINATOR_ADDRESS",
                layout.coordinator(),
                "where process 0 listens",
            ),
            EnvChange::set("JAX_NUM_PROCESSES", layout.world_size, "the workers of the whole job"),
        ];
        if layout.coordinator_host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            let reason = "a job on loopback need not listen on every interface";
            env.push(EnvChange::default(
                "JAX_COORDINATOR_BIND_ADDRESS",
                layout.coordinator(),
                reason,
            ));
        }
        env.extend(bypass_proxy(node, &layout.coordinator_host));
        let mut effects = Effects { env, ..Effects::default() };
        HOOK.install(request, layout, &mut effects);
        Ok(Launch::new(layout, effects, |slot| worker(slot, kind)))
    }
}

fn worker(slot: &Slot, kind: DeviceKind) -> Worker {
    let mut worker = Worker::new([EnvChange::set(
        "JAX_PROCESS_ID",
        slot.rank,
        "this worker's place in the job",
    )]);
    if kind == DeviceKind::Cuda && !slot.devices.is_empty() {
        let ids: Vec<_> = slot.devices.iter().map(u32::to_string).collect();
        worker.env.push(EnvChange::set(
            "JAX_LOCAL_DEVICE_IDS",
            ids.join(","),
            "this worker's GPUs",
        ));
    }
    worker
}

/// gRPC would dial the coordinator through a proxy, and hang if that cannot reach it.
fn bypass_proxy(node: &dyn Surroundings, host: &str) -> Vec<EnvChange> {
    let value = |name| node.variable(name).filter(|value| !value.is_empty());
    if ["grpc_proxy", "https_proxy", "http_proxy"].into_iter().all(|name| value(name).is_none()) {
        return Vec::new();
    }
    let list = if value("no_grpc_proxy").is_some() { "no_grpc_proxy" } else { "no_proxy" };
    let mut changes =
        vec![EnvChange::prepend(list, host, ',', "the coordinator is not behind the proxy")];
    if let Some(upper) = value("NO_PROXY").filter(|_| list == "no_proxy") {
        changes.push(EnvChange::default(list, upper, "most clients let no_proxy hide NO_PROXY"));
    }
    changes
}
