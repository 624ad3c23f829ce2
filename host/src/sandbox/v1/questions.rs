//! Answers a plugin's questions, as far as its permit and budget go.

use muster_runtime::devices::{Device, DeviceKind, Devices};
use wasmtime::Result;

use super::{Session, wit};
use crate::contract::Pairs;
use crate::surroundings::Lookup;

impl wit::surroundings::Host for Session {
    fn variable(&mut self, name: String) -> Result<Option<String>> {
        let value = self.permit.variable(&name)?;
        self.budget.question(name.len() + value.as_ref().map_or(0, String::len))?;
        Ok(value)
    }

    fn variables(&mut self, pattern: String) -> Result<Pairs> {
        let pairs = self.permit.variables(&pattern)?;
        let size: usize = pairs.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.budget.question(pattern.len() + size)?;
        Ok(pairs)
    }

    fn read_file(&mut self, path: String) -> Result<Lookup<String>> {
        let text = self.permit.read_file(&path)?;
        self.budget.question(path.len() + text.iter().flatten().map(String::len).sum::<usize>())?;
        Ok(text)
    }

    fn list_directory(&mut self, path: String) -> Result<Lookup<Vec<String>>> {
        let names = self.permit.list_directory(&path)?;
        self.budget.question(
            path.len() + names.iter().flatten().flatten().map(String::len).sum::<usize>(),
        )?;
        Ok(names)
    }

    fn metadata(&mut self, key: String) -> Result<Lookup<String>> {
        let value = self.permit.metadata(&key)?;
        self.budget.question(key.len() + value.iter().flatten().map(String::len).sum::<usize>())?;
        Ok(value)
    }

    fn hostname(&mut self) -> Result<String> {
        self.budget.question(0)?;
        Ok(self.permit.node().hostname())
    }

    fn cpu_count(&mut self) -> Result<u32> {
        self.budget.question(0)?;
        Ok(self.permit.node().cpu_count())
    }

    fn list_devices(&mut self) -> Result<Result<wit::Devices, String>> {
        self.budget.question(0)?;
        Ok(self.permit.node().devices().map(describe))
    }

    fn log(&mut self, message: String) -> Result<()> {
        self.budget.log(&message)?;
        tracing::debug!("{}: {message}", self.permit.plugin_name());
        Ok(())
    }
}

fn describe(devices: Devices) -> wit::Devices {
    let kind = match devices.kind {
        DeviceKind::None => wit::DeviceKind::None,
        DeviceKind::Cuda => wit::DeviceKind::Cuda,
        DeviceKind::Tpu => wit::DeviceKind::Tpu,
        DeviceKind::Neuron => wit::DeviceKind::Neuron,
    };
    let names = devices.details.iter().map(|device| device.name.clone().unwrap_or_default());
    let details = devices.details.iter().enumerate().flat_map(|(index, device)| {
        facts(device)
            .into_iter()
            .filter_map(move |(key, value)| Some((format!("{index}.{key}"), value?)))
    });
    let driver = devices.driver_version.clone().map(|version| ("driver-version".into(), version));
    wit::Devices {
        kind,
        count: devices.count,
        names: names.collect(),
        extra: driver.into_iter().chain(details).collect(),
    }
}

fn facts(device: &Device) -> [(&'static str, Option<String>); 6] {
    let peers: Vec<_> = device.peers.iter().map(u32::to_string).collect();
    [
        ("memory-bytes", device.memory_bytes.map(|bytes| bytes.to_string())),
        ("uuid", device.uuid.clone()),
        ("pci-address", device.pci_address.clone()),
        ("compute-capability", device.compute_capability.clone()),
        ("numa-node", device.numa_node.map(|node| node.to_string())),
        ("peers", (!peers.is_empty()).then(|| peers.join(","))),
    ]
}
