//! torch_xla with XRT: what `xmp.spawn` would give each process, and a wrapper for what it would do.

mod cores;
mod hardware;
mod services;
mod wrapper;

use muster_sdk::{
    Effects, Endpoint, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Slot,
    Surroundings, Topology, Worker, excerpt,
};
use torch_xla::Tuning;

use crate::cores::Cores;
use crate::hardware::{Hardware, Kind};

struct Xrt;

muster_sdk::framework!(Xrt);

const MESH_SERVICE: &str = "XRT_MESH_SERVICE_ADDRESS";

impl Framework for Xrt {
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("xrt")?;
        let Hardware { kind, devices, chip, visible, .. } =
            Hardware::find(node, request, topology)?;
        let workers = if chip.is_some() || visible.is_some() { 1 } else { devices };
        let base = match kind {
            Kind::Gpu => Preferences::worker_per_device(workers),
            Kind::Tpu | Kind::Cpu => Preferences { workers, ..Preferences::worker_per_node() },
        };
        let has_list = tpu::value(node, "XRT_WORKERS").is_some();
        let reason = match kind {
            Kind::Tpu => Some("torch_xla on TPUs needs every host of the slice"),
            Kind::Gpu if has_list => Some("XRT_WORKERS lists every worker"),
            Kind::Gpu | Kind::Cpu => None,
        };
        Ok(Preferences {
            isolate_devices: kind == Kind::Gpu,
            needs_peers: match kind {
                Kind::Tpu => false,
                Kind::Gpu => !has_list,
                Kind::Cpu => true,
            },
            // One for the mesh service and one for torch.distributed.
            spare_ports: 2,
            ..base.with_fixed_size(reason)
        })
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let tuning = Tuning::read(request)?;
        let job = Job::new(node, request, layout)?;
        let mut effects = Effects {
            env: job.shared_variables()?,
            steps: Vec::from_iter(torch_xla::installation_check(request)),
            notes: torch_xla::roster(layout, job.hardware.kind.name(), 1),
            ..Effects::default()
        };
        let cores = (job.hardware.kind == Kind::Tpu).then(|| Cores::new(&job)).transpose()?;
        match &cores {
            Some(cores) => cores.prepare(&mut effects),
            None => effects.env.extend(services::shared_variables(&job)?),
        }
        tuning.prepare(&mut effects);
        let starts_server = cores.as_ref().is_some_and(Cores::is_pod);
        let argv = wrapper::install(request, layout, starts_server, &mut effects);
        Ok(Launch::new(layout, effects, |slot| {
            let device = match &cores {
                Some(cores) => cores.variables(slot),
                None => services::variables(&job, slot),
            };
            let env = job.ordinals(slot).into_iter().chain(device).chain(tuning.variables(slot));
            Worker { argv: argv.clone(), ..Worker::new(env) }
        }))
    }
}

/// What every kind of device has in common.
struct Job<'a> {
    node: &'a dyn Surroundings,
    layout: &'a Layout,
    hardware: Hardware,
    /// `XRT_HOST_ORDINAL` is set: each host numbers its own devices, and torch.distributed
    /// reduces between hosts.
    separate_hosts: bool,
}

impl<'a> Job<'a> {
    fn new(
        node: &'a dyn Surroundings,
        request: &Request,
        layout: &'a Layout,
    ) -> Result<Self, Refusal> {
        let hardware = Hardware::find(node, request, &layout.topology)?;
        if let Some(visible) = &hardware.visible {
            torch_xla::require_within(layout, visible, 1)?;
        }
        hardware.slice.as_ref().map_or(Ok(()), torch_xla::require_whole_hosts)?;
        if hardware.kind != Kind::Cpu {
            torch_xla::require_one_or_all(layout, hardware.devices_of_node(layout), hardware.chip)?;
        }
        torch_xla::require_alike_nodes(layout)?;
        let host_ordinal = tpu::value(node, "XRT_HOST_ORDINAL");
        if let Some(text) =
            host_ordinal.as_ref().filter(|text| text.parse() != Ok(layout.node_rank))
        {
            return Err(Refusal::new(
                "XRT_HOST_ORDINAL",
                format!("{} is not this node's rank, {}", excerpt(text), layout.node_rank),
                "Unset it, or describe the job with --nnodes, --node-rank and --master-addr.",
            ));
        }
        Ok(Self { node, layout, hardware, separate_hosts: host_ordinal.is_some() })
    }

    fn shared_variables(&self) -> Result<Vec<EnvChange>, Refusal> {
        let layout = self.layout;
        // XLA cannot reduce between CPU devices, so each process poses as a host.
        let hosts =
            if self.hardware.kind == Kind::Cpu { layout.world_size } else { layout.node_count };
        let mut env = vec![
            EnvChange::unset("PJRT_DEVICE", "it would select the other runtime"),
            EnvChange::set(
                "XRT_SHARD_WORLD_SIZE",
                layout.world_size,
                "the workers of the whole job",
            ),
            EnvChange::set("XRT_HOST_WORLD_SIZE", hosts, "the number of hosts"),
        ];
        if layout.world_size > 1 && tpu::value(self.node, MESH_SERVICE).is_none() {
            env.push(EnvChange::set(MESH_SERVICE, self.spare_address(0)?, "where rank 0 listens"));
        }
        if self.hardware.kind == Kind::Cpu || self.hardware.kind == Kind::Tpu && self.separate_hosts
        {
            let reason = "where the hosts meet to reduce";
            env.push(EnvChange::default("XRT_TORCH_DIST_ROOT", self.spare_address(1)?, reason));
        }
        Ok(env)
    }

    fn spare_address(&self, index: usize) -> Result<Endpoint, Refusal> {
        let port = self.layout.spare_ports.get(index).ok_or_else(|| {
            Refusal::new("--master-port", "no port is spare beside it", "Choose a lower one.")
        })?;
        Ok(Endpoint::new(&self.layout.coordinator_host, *port))
    }

    fn ordinals(&self, slot: &Slot) -> [EnvChange; 3] {
        let Hardware { kind, chip, cores_per_chip, .. } = self.hardware;
        let device = match chip {
            Some(chip) => chip * cores_per_chip,
            None if self.separate_hosts || kind == Kind::Cpu => slot.local_rank,
            None => slot.rank,
        };
        let device = format!("{}:{device}", kind.name());
        [
            EnvChange::set("XRT_SHARD_ORDINAL", slot.rank, "this worker's place in the job"),
            EnvChange::set("XRT_SHARD_LOCAL_ORDINAL", slot.local_rank, "its place on its node"),
            EnvChange::set("XRT_MULTI_PROCESSING_DEVICE", device, "this worker's device"),
        ]
    }
}
