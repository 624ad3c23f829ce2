//! torch_xla with PJRT: what `xmp.spawn` and torchrun would give each process between them.

mod chips;
mod store;

use std::net::IpAddr;

use muster_sdk::{
    DeviceKind, Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Slot,
    Surroundings, Topology, Worker,
};
use torch_xla::Tuning;
use tpu::VisibleChips;

use crate::chips::Chips;

struct Xla;

muster_sdk::framework!(Xla);

impl Framework for Xla {
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("xla")?;
        if let Some(address) = topology.accelerator.as_ref().and_then(|tpu| tpu.remote.as_ref()) {
            let cause = format!("PJRT needs local chips, but this TPU is a node at {address}");
            return Err(Refusal::new("--framework xla", cause, "Use --framework xrt."));
        }
        let chip = tpu::chosen_chip(request, tpu::local_devices(node)?)?;
        let device = pjrt_device(node)?;
        let reason = (device == "TPU").then_some("torch_xla on TPUs needs every host of the slice");
        if chip.is_some() || is_spmd(node, request)? || device == "CPU" {
            return Ok(Preferences::worker_per_node().with_fixed_size(reason));
        }
        let devices = match VisibleChips::read(node)? {
            Some(visible) => visible.count(),
            None => node.devices()?.count,
        };
        Ok(Preferences::worker_per_device(devices).with_fixed_size(reason))
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let tuning = Tuning::read(request)?;
        let spmd = is_spmd(node, request)?;
        let device = pjrt_device(node)?;
        let mut effects = Effects {
            env: shared_variables(layout, &device, spmd),
            steps: Vec::from_iter(torch_xla::installation_check(request)),
            ..Effects::default()
        };
        let chips = Chips::find(node, request, layout, spmd)?;
        match &chips {
            Some(chips) => chips.prepare(node, request, &mut effects),
            None => prepare_without_tpu(layout, &device, &mut effects),
        }
        // An SPMD script has only the gloo backend, which cannot do without a store.
        if device == "CPU" && layout.world_size > 1 && !spmd {
            store::omit(node, "on the CPU every worker would try to serve it", &mut effects);
        }
        tuning.prepare(&mut effects);
        Ok(Launch::new(layout, effects, |slot| {
            let own_chip = chips.iter().flat_map(|chips| chips.variables(slot));
            Worker::new(ranks(slot).into_iter().chain(own_chip).chain(tuning.variables(slot)))
        }))
    }
}

fn is_spmd(node: &dyn Surroundings, request: &Request) -> Result<bool, Refusal> {
    match request.setting("xla.spmd") {
        Some(_) => request.switch("xla.spmd"),
        None => Ok(tpu::value(node, "XLA_USE_SPMD").as_deref() == Some("1")),
    }
}

/// Away from TPUs an inherited choice stands, since GPU support differs from release to release.
fn pjrt_device(node: &dyn Surroundings) -> Result<String, Refusal> {
    Ok(match (node.devices()?.kind, tpu::value(node, "PJRT_DEVICE")) {
        (DeviceKind::Tpu, _) => "TPU".into(),
        (_, Some(inherited)) => inherited,
        (DeviceKind::Cuda, None) => "CUDA".into(),
        (DeviceKind::Neuron, None) => "NEURON".into(),
        (DeviceKind::None, None) => "CPU".into(),
    })
}

fn shared_variables(layout: &Layout, device: &str, spmd: bool) -> Vec<EnvChange> {
    let run_id = "TORCHELASTIC_RUN_ID";
    let on_node = "the workers of this node";
    vec![
        EnvChange::set("PJRT_DEVICE", device, "the kind of device to compute on"),
        EnvChange::set("PJRT_LOCAL_PROCESS_COUNT", layout.local_world_size, on_node),
        EnvChange::set("LOCAL_WORLD_SIZE", layout.local_world_size, on_node),
        EnvChange::set("WORLD_SIZE", layout.world_size, "the workers of the whole job"),
        EnvChange::set("GROUP_RANK", layout.node_rank, "this node's rank"),
        EnvChange::set("MASTER_ADDR", &layout.coordinator_host, "the host of rank 0"),
        EnvChange::set("MASTER_PORT", layout.coordinator_port, "where process 0 serves the store"),
        EnvChange::set("TORCHELASTIC_USE_AGENT_STORE", "False", "muster serves no store"),
        match spmd {
            true => EnvChange::unset(run_id, "with it, xla:// confines a lone worker to one chip"),
            false => EnvChange::set(run_id, &layout.run_id, "keeps torch_xla.launch from spawning"),
        },
    ]
}

fn ranks(slot: &Slot) -> [EnvChange; 3] {
    let local_rank = slot.visible_local_rank();
    let on_node = "this worker's place among the devices that it sees";
    [
        EnvChange::set("RANK", slot.rank, "this worker's place in the job"),
        EnvChange::set("LOCAL_RANK", local_rank, on_node),
        EnvChange::set("PJRT_LOCAL_PROCESS_RANK", local_rank, on_node),
    ]
}

fn prepare_without_tpu(layout: &Layout, device: &str, effects: &mut Effects) {
    effects.notes.extend(torch_xla::roster(layout, device, 1));
    if layout.world_size == 1 {
        return;
    }
    if layout.coordinator_host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        let reason = "a job on loopback need not resolve this host's name";
        effects.env.push(EnvChange::default("GLOO_SOCKET_IFNAME", "lo", reason));
    }
    if device == "CPU" {
        effects.warnings.push(
            "On the CPU each XLA process is a world of one: xm.all_reduce and the `xla` backend \
             silently skip their collectives. Reduce .cpu() tensors with the gloo backend."
                .into(),
        );
    }
}
