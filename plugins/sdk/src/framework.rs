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

    /// The same for a job that is finished when the workers of its first node, the chief, have
    /// succeeded. The other nodes' services last until then, and their workers are then stopped.
    /// With `has_outsiders`, so are the outsiders that are given these preferences.
    pub fn ending_with_chief(mut self, has_outsiders: bool) -> Self {
        let scope = if has_outsiders { "all" } else { "members" };
        self.extra.push(("ends-with-chief".into(), scope.into()));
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

impl Slot {
    /// The local rank by which the worker can choose its device, as in `cuda:LOCAL_RANK`. If it sees
    /// only some of the node's devices, that is its own device's number among those.
    pub fn visible_local_rank(&self) -> u32 {
        match self.isolated {
            true => self.devices.first().copied().unwrap_or(0),
            false => self.local_rank,
        }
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
