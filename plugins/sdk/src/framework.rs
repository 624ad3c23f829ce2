//! The framework's side of the contract.

use crate::{
    Effects, Endpoint, EnvChange, FIXED_SIZE, Launch, Layout, Preferences, Refusal, Request, Slot,
    Surroundings, Topology, Worker,
};

/// Tells one training framework's processes who they are.
pub trait Framework {
    /// Says how many workers this member should start, and what they need.
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal>;

    /// Gives each of the layout's slots its variables, and its argv if that is not the command's.
    fn plan(node: &dyn Surroundings, request: &Request, layout: &Layout)
    -> Result<Launch, Refusal>;
}

impl Preferences {
    /// One worker that drives all of the node's devices.
    pub fn worker_per_node() -> Self {
        Self {
            workers: 1,
            devices_per_worker: None,
            isolate_devices: false,
            needs_peers: false,
            spare_ports: 0,
            options: Vec::new(),
            extra: Vec::new(),
        }
    }

    /// A worker for each of this many devices, or one if there are none.
    pub fn worker_per_device(devices: u32) -> Self {
        Self { workers: devices.max(1), devices_per_worker: Some(1), ..Self::worker_per_node() }
    }

    /// No difference from the framework that this one `extends`.
    pub fn inherited() -> Self {
        Self { workers: 0, ..Self::worker_per_node() }
    }

    /// The same for a job that cannot change its size, if there is a `reason`. See [`FIXED_SIZE`].
    pub fn with_fixed_size(mut self, reason: Option<&str>) -> Self {
        self.extra.extend(reason.map(|reason| (FIXED_SIZE.into(), reason.into())));
        self
    }
}

impl Layout {
    /// The round, from 0. Each restart and each change of size begins a new one.
    pub fn round(&self) -> u32 {
        self.attempt
    }

    /// Where rank 0 may listen.
    pub fn coordinator(&self) -> Endpoint {
        Endpoint::new(&self.coordinator_host, self.coordinator_port)
    }
}

impl Worker {
    /// A worker that runs the request's command with these variables.
    pub fn new(env: impl IntoIterator<Item = EnvChange>) -> Self {
        Self {
            env: env.into_iter().collect(),
            argv: None,
            error_file: None,
            stack_signal: None,
            extra: Vec::new(),
        }
    }
}

impl Launch {
    /// Effects for the whole node, and a worker for each of the layout's slots.
    pub fn new(layout: &Layout, effects: Effects, worker: impl FnMut(&Slot) -> Worker) -> Self {
        let workers = layout.slots.iter().map(worker).collect();
        Self { workers, effects, world_size: None, extra: Vec::new() }
    }
}
