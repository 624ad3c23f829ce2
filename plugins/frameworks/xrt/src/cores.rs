//! TPU cores: one worker configures the mesh, and the others learn it from that one.

use muster_sdk::{Accelerator, Effects, Endpoint, EnvChange, Refusal, Slot, excerpt};
use tpu::Bounds;

use crate::hardware::USUAL_CORES;
use crate::{Job, MESH_SERVICE};

/// Where a TPU VM's own XRT server listens.
pub const SERVER_PORT: u16 = 51011;
const MESH_CONTROLLER_PORT: u16 = 8476;
const MESH_SERVICE_PORT: u16 = 8477;

const CONFIG: &str = "XRT_TPU_CONFIG";
const LOCAL_WORKER: &str = "XRT_LOCAL_WORKER";

pub struct Cores<'a> {
    job: &'a Job<'a>,
    /// The slice, if the job's hosts are those of a TPU VM pod.
    pod: Option<&'a Accelerator>,
    /// `NAME;TASK;HOST:PORT` for each of the TPU's servers, joined by `|`.
    config: String,
    /// `NAME:TASK` of this host's server.
    local_worker: String,
}

impl<'a> Cores<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self, Refusal> {
        let slice = job.hardware.slice.as_ref();
        let joined = job.layout.node_count > 1 && !job.separate_hosts;
        if let Some(pod) = slice.filter(|slice| joined && slice.slice_hosts.len() > 1) {
            let servers = pod.slice_hosts.iter().enumerate().map(|(task, host)| {
                format!("c_localservice;{task};{}", Endpoint::new(host, SERVER_PORT))
            });
            let config = servers.collect::<Vec<_>>().join("|");
            let local_worker = format!("c_localservice:{}", pod.host_index);
            return Ok(Self { job, pod: Some(pod), config, local_worker });
        }
        let config = tpu::value(job.node, CONFIG).unwrap_or_else(|| {
            match slice.and_then(|slice| slice.remote.as_ref()) {
                Some(address) => format!("tpu_worker;0;{address}"),
                None => format!("localservice;0;localhost:{SERVER_PORT}"),
            }
        });
        let (task, tasks) =
            if joined { (job.layout.node_rank, job.layout.node_count) } else { (0, 1) };
        let listed = worker_names(&config, tasks)?.swap_remove(task as usize);
        let local_worker = tpu::value(job.node, LOCAL_WORKER).unwrap_or(listed);
        Ok(Self { job, pod: None, config, local_worker })
    }

    pub fn is_pod(&self) -> bool {
        self.pod.is_some()
    }

    /// Adds what all the workers share, and what the user should know.
    pub fn prepare(&self, effects: &mut Effects) {
        effects.env.push(EnvChange::set(LOCAL_WORKER, &self.local_worker, "this host's server"));
        if self.job.hardware.chip.is_some() {
            let names = ["TPU_VISIBLE_CHIPS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"];
            let reason = "XRT picks a chip by its device number, among all of them";
            effects.env.extend(names.map(|name| EnvChange::unset(name, reason)));
        }
        let Some(pod) = self.pod else { return };
        effects.env.extend(pod_variables(pod));
        if self.job.layout.local_world_size < pod.cores {
            effects.warnings.push(format!(
                "On a pod XRT expects a worker on each of a host's {} cores, so with one a host \
                 the job will probably hang. To try one core, add --nnodes 1.",
                pod.cores
            ));
        }
    }

    /// A worker that has the configuration tries to set the mesh up, so only one may have it.
    pub fn variables(&self, slot: &Slot) -> Vec<EnvChange> {
        let place = if self.job.separate_hosts { slot.local_rank } else { slot.rank };
        if place > 0 {
            let reason = "only the first worker configures the TPU";
            return [CONFIG, "TPU_NUM_DEVICES"].map(|name| EnvChange::unset(name, reason)).into();
        }
        let reason = "the first worker configures the TPU";
        let cores = self.job.hardware.slice.as_ref().map(|slice| slice.cores);
        let count = cores.filter(|cores| self.is_pod() || *cores != USUAL_CORES);
        let count = count.map(|cores| EnvChange::set("TPU_NUM_DEVICES", cores, reason));
        [EnvChange::set(CONFIG, &self.config, reason)].into_iter().chain(count).collect()
    }
}

/// The `NAME:TASK` of each entry in a configuration, which must serve this many hosts.
fn worker_names(config: &str, hosts: u32) -> Result<Vec<String>, Refusal> {
    let name = |entry: &str| match entry.split(';').collect::<Vec<_>>()[..] {
        [name, task, address] if !name.is_empty() => {
            address.trim_start_matches("grpc://").parse::<Endpoint>().ok()?.port?;
            Some(format!("{name}:{}", task.parse::<u32>().ok()?))
        }
        _ => None,
    };
    let cause = match config.split('|').map(name).collect::<Option<Vec<_>>>() {
        Some(names) if names.len() >= hosts as usize => return Ok(names),
        Some(names) => format!("it lists {} TPU hosts for a job of {hosts} nodes", names.len()),
        None => format!("{} is malformed", excerpt(config)),
    };
    Err(Refusal::new(CONFIG, cause, "Give NAME;TASK;HOST:PORT for each host, joined by |."))
}

fn pod_variables(pod: &Accelerator) -> Vec<EnvChange> {
    let on_first_host = |port| Endpoint::new(&pod.slice_hosts[0], port);
    let controller = "where the pod's hosts find each other";
    let mut env = vec![
        EnvChange::set("TPUVM_MODE", 1, "each host serves its own chips"),
        EnvChange::set("CLOUD_TPU_TASK_ID", pod.host_index, "this host's place in the pod"),
        EnvChange::set(MESH_SERVICE, on_first_host(MESH_SERVICE_PORT), "where rank 0 listens"),
        EnvChange::set(
            "TPU_MESH_CONTROLLER_ADDRESS",
            on_first_host(MESH_CONTROLLER_PORT),
            controller,
        ),
        EnvChange::set("TPU_MESH_CONTROLLER_PORT", MESH_CONTROLLER_PORT, controller),
    ];
    let bounds =
        [("TPU_HOST_BOUNDS", &pod.host_bounds), ("TPU_CHIPS_PER_HOST_BOUNDS", &pod.chip_bounds)];
    env.extend(bounds.into_iter().filter_map(|(name, axes)| {
        Some(EnvChange::set(name, Bounds::new(axes)?, "the shape of the pod"))
    }));
    env
}
