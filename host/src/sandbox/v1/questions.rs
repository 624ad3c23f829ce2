//! Answers a plugin's questions, as far as its view and budget go.

use muster_engine::devices::{Device, DeviceKind, Devices};
use wasmtime::Result;

use super::{Session, View, wit};
use crate::contract::Pairs;
use crate::sandbox::budget::Question;
use crate::surroundings::Lookup;

impl<V: View> wit::surroundings::Host for Session<V> {
    fn variable(&mut self, name: String) -> Result<Option<String>> {
        self.budget.ask(Question::Fact, &name)?;
        let value = self.view.variable(&name)?;
        self.budget.receive(&value)?;
        Ok(value)
    }

    fn variables(&mut self, pattern: String) -> Result<Pairs> {
        self.budget.ask(Question::Search, &pattern)?;
        let pairs = self.view.variables(&pattern)?;
        self.budget.receive(pairs.iter().flat_map(|(name, value)| [name, value]))?;
        Ok(pairs)
    }

    fn read_file(&mut self, path: String) -> Result<Lookup<String>> {
        self.budget.ask(Question::Path, &path)?;
        let text = self.view.read_file(&path)?;
        self.budget.receive(text.iter().flatten())?;
        Ok(text)
    }

    fn list_directory(&mut self, path: String) -> Result<Lookup<Vec<String>>> {
        self.budget.ask(Question::Path, &path)?;
        let names = self.view.list_directory(&path)?;
        self.budget.receive(names.iter().flatten().flatten())?;
        Ok(names)
    }

    fn metadata(&mut self, key: String) -> Result<Lookup<String>> {
        self.budget.ask(Question::Metadata, &key)?;
        let value = self.view.metadata(&key)?;
        self.budget.receive(value.iter().flatten())?;
        Ok(value)
    }

    fn hostname(&mut self) -> Result<String> {
        self.budget.ask(Question::Fact, "")?;
        Ok(self.view.node().hostname())
    }

    fn addresses(&mut self) -> Result<Vec<String>> {
        self.budget.ask(Question::Search, "")?;
        Ok(self.view.addresses()?.iter().map(ToString::to_string).collect())
    }

    fn cpu_count(&mut self) -> Result<u32> {
        self.budget.ask(Question::Fact, "")?;
        Ok(self.view.node().cpu_count())
    }

    fn list_devices(&mut self) -> Result<Result<wit::Devices, String>> {
        self.budget.ask(Question::Search, "")?;
        Ok(self.view.node().devices().map(describe))
    }

    fn log(&mut self, message: String) -> Result<()> {
        self.budget.log(&message)?;
        tracing::debug!("{}: {message}", self.view.plugin_name());
        self.last_logged = Some(message);
        Ok(())
    }
}

fn describe(devices: Devices) -> wit::Devices {
    let kind = match devices.kind {
        DeviceKind::None => wit::DeviceKind::None,
        // The contract has no case for these, and frameworks built for ROCm call them CUDA devices too.
        DeviceKind::Cuda | DeviceKind::Rocm => wit::DeviceKind::Cuda,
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
    let rocm =
        (devices.kind == DeviceKind::Rocm).then(|| ("kind".into(), devices.kind.to_string()));
    wit::Devices {
        kind,
        count: devices.count,
        names: names.collect(),
        extra: driver.into_iter().chain(rocm).chain(details).collect(),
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
