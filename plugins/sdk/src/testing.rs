//! Run a plugin natively, in unit tests. The manifest is not enforced here; conformance cases,
//! which go through the real sandbox, do that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Deserialize;

use crate::{
    DeviceKind, Devices, Endpoint, EnvAction, EnvChange, Layout, Pairs, Refusal, Slot,
    Surroundings, Topology,
};

/// A node that exists only as data.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    hostname: String,
    addresses: Vec<IpAddr>,
    cpus: u32,
    env: BTreeMap<String, String>,
    devices: DeviceCount,
    files: BTreeMap<String, String>,
    metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
struct DeviceCount {
    #[serde(with = "KindName")]
    kind: DeviceKind,
    count: u32,
}

impl Default for DeviceCount {
    fn default() -> Self {
        Self { kind: DeviceKind::None, count: 0 }
    }
}

#[derive(Deserialize)]
#[serde(remote = "DeviceKind", rename_all = "lowercase")]
enum KindName {
    None,
    #[serde(alias = "rocm")]
    Cuda,
    Tpu,
    Neuron,
}

impl Snapshot {
    /// A node with one CPU and nothing else.
    pub fn new(hostname: &str) -> Self {
        Self { hostname: hostname.into(), cpus: 1, ..Self::default() }
    }

    /// Reads what `muster capture` writes.
    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Adds a variable.
    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Adds a file, or an empty directory if the path ends in `/`.
    pub fn with_file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    /// Adds a key of the metadata service.
    pub fn with_metadata(mut self, key: &str, value: &str) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Adds an address of the node's own.
    pub fn with_address(mut self, address: IpAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// Replaces the devices.
    pub fn with_devices(mut self, kind: DeviceKind, count: u32) -> Self {
        self.devices = DeviceCount { kind, count };
        self
    }
}

impl Surroundings for Snapshot {
    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned()
    }

    fn variables(&self, pattern: &str) -> Pairs {
        self.env.clone().into_iter().filter(|(name, _)| matches(pattern, name)).collect()
    }

    fn read_file(&self, path: &str) -> Result<Option<String>, Refusal> {
        Ok(self.files.get(path).map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    fn list_directory(&self, path: &str) -> Result<Option<Vec<String>>, Refusal> {
        let prefix = format!("{}/", path.trim_end_matches('/'));
        let below: Vec<_> =
            self.files.keys().filter_map(|file| file.strip_prefix(&prefix)).collect();
        let names: BTreeSet<_> =
            below.iter().filter_map(|rest| rest.split_inclusive('/').next()).collect();
        Ok((!below.is_empty()).then(|| names.into_iter().map(String::from).collect()))
    }

    fn metadata(&self, key: &str) -> Result<Option<String>, Refusal> {
        Ok(self.metadata.get(key).cloned())
    }

    fn hostname(&self) -> String {
        self.hostname.clone()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.clone()
    }

    fn cpu_count(&self) -> u32 {
        self.cpus
    }

    fn devices(&self) -> Result<Devices, Refusal> {
        let DeviceCount { kind, count } = self.devices;
        Ok(Devices { kind, count, names: Vec::new(), extra: Vec::new() })
    }

    fn log(&self, message: &str) {
        eprintln!("{message}");
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|start| rest.get(start..)).any(|rest| matches(tail, rest))
    })
}

/// A layout in which each node of `topology` holds one member with this many workers and no
/// devices. Change its fields for anything else.
pub fn layout(topology: Topology, workers: u32) -> Layout {
    let node_rank = topology.position().map_or(0, |position| position.index);
    let coordinator = topology.coordinator.clone().unwrap_or_else(|| Endpoint::host("127.0.0.1"));
    let coordinator_port = coordinator.port.unwrap_or(29500);
    let slot = |local_rank| Slot {
        rank: node_rank * workers + local_rank,
        local_rank,
        devices: Vec::new(),
        isolated: false,
        extra: Vec::new(),
    };
    let peers = topology.nodes.iter().flat_map(|node| {
        let first_port = node.address.port.unwrap_or(coordinator_port);
        (first_port..).take(workers as usize).map(|port| Endpoint::new(&node.address.host, port))
    });
    Layout {
        run_id: "test".into(),
        attempt: 0,
        node_rank,
        node_count: topology.member_count,
        world_size: topology.member_count * workers,
        local_world_size: workers,
        slots: (0..workers).map(slot).collect(),
        coordinator_host: coordinator.host,
        coordinator_port,
        peers: peers.collect(),
        spare_ports: Vec::new(),
        imbalance: None,
        scratch_directory: "/scratch".into(),
        extra: Vec::new(),
        topology,
    }
}

/// The value that the last of these changes to `name` sets, defaults to or prepends.
pub fn value_of<'a>(changes: &'a [EnvChange], name: &str) -> Option<&'a str> {
    match &changes.iter().rfind(|change| change.name == name)?.action {
        EnvAction::Set(value) | EnvAction::Default(value) | EnvAction::Prepend((value, _)) => {
            Some(value)
        }
        EnvAction::Unset => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_captured_node_answers_questions() {
        let node = Snapshot::from_json(
            r#"{"version": 1, "hostname": "n", "cpus": 4, "devices": {"kind": "tpu", "count": 4},
                "env": {"VC_A_HOSTS": "a", "VC_A_NUM": "1"}, "files": {"/d/e/f": "", "/d/g": "", "/h/": ""}}"#,
        )
        .unwrap();
        assert_eq!(node.variables("VC_*_HOSTS"), [("VC_A_HOSTS".into(), "a".into())]);
        assert_eq!(node.list_directory("/d"), Ok(Some(vec!["e/".into(), "g".into()])));
        assert_eq!(node.list_directory("/h"), Ok(Some(vec![])));
        assert_eq!(node.list_directory("/i"), Ok(None));
        assert_eq!(node.devices().unwrap().count_of(DeviceKind::Tpu), 4);
    }
}
