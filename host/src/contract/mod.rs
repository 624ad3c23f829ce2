//! The data that plugins and the host exchange, in the host's own types. `wit/` documents each
//! field; `sandbox/v1.rs` converts.

mod command;
mod effects;
mod topology;

pub use command::{Command, CommandKind};
pub use effects::{Effects, EnvAction, EnvChange, File, Moment, Service, Step};
pub use topology::{Accelerator, Endpoint, Node, Place, Position, Role, Topology, is_host_name};

pub type Pairs = Vec<(String, String)>;

/// The value of the first pair that has `key`.
pub fn lookup<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a str> {
    pairs.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

#[derive(Clone, Debug)]
pub struct Request {
    pub command: Option<Command>,
    pub needs_command: bool,
    pub python: String,
    pub options: Pairs,
    pub settings: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detection {
    Absent(Absence),
    Prepare(Effects),
    Found(Box<Answer>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Absence {
    pub reason: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub topology: Topology,
    pub effects: Effects,
    pub options: Pairs,
    pub command: Option<Command>,
    pub arguments: Vec<String>,
    pub working_directory: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preferences {
    pub workers: u32,
    pub devices_per_worker: Option<u32>,
    pub isolate_devices: bool,
    pub needs_peers: bool,
    pub spare_ports: u32,
    pub options: Pairs,
    pub extra: Pairs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub rank: u32,
    pub local_rank: u32,
    pub devices: Vec<u32>,
    pub isolated: bool,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub topology: Topology,
    pub run_id: String,
    pub attempt: u32,
    pub node_rank: u32,
    pub node_count: u32,
    pub world_size: u32,
    pub local_world_size: u32,
    pub slots: Vec<Slot>,
    pub coordinator_host: String,
    pub coordinator_port: u16,
    pub peers: Vec<Endpoint>,
    pub spare_ports: Vec<u16>,
    pub imbalance: Option<String>,
    pub scratch_directory: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    pub env: Vec<EnvChange>,
    pub argv: Option<Vec<String>>,
    pub error_file: Option<String>,
    pub stack_signal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub workers: Vec<Worker>,
    pub effects: Effects,
    pub world_size: Option<u32>,
}
