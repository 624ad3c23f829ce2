//! The accelerators of this node: what is there, how to share it out, and whether it works.
//!
//! TPUs, Neuron devices and AMD's GPUs are counted from files. NVIDIA's are known only to their driver, which
//! is never loaded into the calling process: a program that calls [`discover`] must begin its
//! `main` with [`serve_if_driver_child`].

mod cpus;
mod cuda;
mod health;
mod neuron;
mod numa;
mod rocm;
mod root;
mod tpu;
mod visibility;
pub(crate) mod watch;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use cpus::{CpuList, CpuListError};
pub use cuda::{DriverError, DriverFault};
pub use health::{Checkup, Concern, GpuFault, Measurements, Route};
pub use numa::{CpuTopology, NumaBinding, NumaError};
pub use root::DeviceRoot;
pub use visibility::VisibleDevices;

/// The accelerators that a process on this node can use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Devices {
    /// What they are.
    pub kind: DeviceKind,
    /// How many there are: visible GPUs, TPU PCI devices, or logical Neuron cores.
    pub count: u32,
    /// The newest CUDA version that the driver supports, such as `12.4`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// One entry a device, in the order of their indices, or none at all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<Device>,
    /// If none was found, the kinds of accelerator that are on the PCI bus all the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<String>,
}

impl Devices {
    /// Those with these indices, each once, if they are GPUs whose health can be watched.
    pub fn watch_targets(&self, indices: impl IntoIterator<Item = u32>) -> Vec<watch::Target> {
        let target = |index: u32| {
            Some(watch::Target {
                index,
                kind: self.kind,
                device: self.details.get(index as usize)?.clone(),
            })
        };
        BTreeSet::from_iter(indices)
            .into_iter()
            .filter(|_| self.kind.is_gpu())
            .filter_map(target)
            .collect()
    }
}

/// A family of accelerators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs.
    Rocm,
    /// Google TPUs.
    Tpu,
    /// AWS Trainium and Inferentia.
    Neuron,
    /// No accelerator.
    #[default]
    None,
}

impl DeviceKind {
    /// Whether these are GPUs, of any make.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Rocm)
    }

    /// The variables that choose which of these a process sees. The first that is set counts.
    pub fn visibility_variables(self) -> &'static [&'static str] {
        match self {
            Self::Rocm => &rocm::HIP_VARIABLES,
            Self::Cuda | Self::Tpu | Self::Neuron | Self::None => &[VisibleDevices::VARIABLE],
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::Tpu => "tpu",
            Self::Neuron => "neuron",
            Self::None => "none",
        })
    }
}

/// What is known of one accelerator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    /// A GPU's product name, or a TPU's generation: `v2`, `v3`, `v4`, `v5p`, `v5e`, `v6e` or `7x`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The size of its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Its UUID as `nvidia-smi -L` or `rocminfo` prints it, starting with `GPU-` or `MIG-`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Its PCI address as sysfs spells it, such as `0000:3b:00.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_address: Option<String>,
    /// Its CUDA compute capability, such as `9.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_capability: Option<String>,
    /// The NUMA node to which it is attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// The CPUs nearest to it, such as `0-23,48-71`, whether or not this process may use them.
    #[serde(skip_serializing_if = "CpuList::is_empty")]
    #[schemars(with = "String")]
    pub near_cpus: CpuList,
    /// The indices of the other devices whose memory it can address directly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<u32>,
}

/// Finds this node's accelerators: TPUs, else Neuron cores, else NVIDIA's GPUs, else AMD's.
///
/// Where a CUDA driver is installed this starts a child process and can take seconds, so call it
/// once and only when the answer is needed.
///
/// # Errors
///
/// When a CUDA driver is installed but fails, crashes, hangs or is too old. No driver is no error.
pub fn discover() -> Result<Devices, DriverError> {
    let root = DeviceRoot::from_env();
    match root.tpus().or_else(|| root.neuron_cores()) {
        Some(devices) => Ok(devices),
        None => cuda::discover(&root).map(|found| or_other_gpus(found, &root)),
    }
}

/// Does what [`discover`] does, and tests each GPU while the driver is up: its memory, a kernel,
/// the speed of copies, and direct copies to its peers.
///
/// # Errors
///
/// As [`discover`]. A GPU that fails its tests is a result, not an error.
pub fn check() -> Result<Checkup, DriverError> {
    check_selected(|gpus| (0..gpus.count).collect())
}

/// Does what [`check`] does, but only for the GPUs whose indices `select` gives once it has seen
/// them all. The others are left free for other processes, and their result is
/// [`GpuFault::NotReached`]. `select` is not called on a node without GPUs.
///
/// # Errors
///
/// As [`check`].
pub fn check_selected(select: impl FnOnce(&Devices) -> Vec<u32>) -> Result<Checkup, DriverError> {
    let root = DeviceRoot::from_env();
    match root.tpus().or_else(|| root.neuron_cores()) {
        Some(devices) => Ok(Checkup { devices, gpus: Vec::new() }),
        None => cuda::check(&root, select)
            .map(|it| Checkup { devices: or_other_gpus(it.devices, &root), ..it }),
    }
}

/// Returns at once, unless this process was started to call a GPU driver for its parent: then it
/// does so and exits. Call it first in `main`.
pub fn serve_if_driver_child() {
    cuda::serve_if_driver_child();
    watch::serve_if_watching_child();
}

fn or_other_gpus(found: Devices, root: &DeviceRoot) -> Devices {
    if found.count > 0 {
        return found;
    }
    let variable = |name: &str| std::env::var(name).ok();
    // A user who hides every GPU needs no warning that muster counts none.
    let lists = [rocm::RUNTIME_VARIABLE].into_iter().chain(rocm::HIP_VARIABLES);
    let is_hidden =
        lists.map(variable).any(|list| VisibleDevices::new(list.as_deref()).hides_all());
    root.amd_gpus(variable).unwrap_or_else(|| Devices {
        uncounted: if is_hidden {
            Vec::new()
        } else {
            root.accelerators_on_bus(cuda::is_installed())
        },
        ..found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kind_and_count_are_a_whole_description() {
        let text = r#"{"kind":"cuda","count":8}"#;
        let devices: Devices = serde_json::from_str(text).unwrap();
        assert_eq!((devices.kind, devices.count), (DeviceKind::Cuda, 8));
        assert_eq!(serde_json::to_string(&devices).unwrap(), text);
    }
}
