//! Finding and testing a node's accelerators, and the CPUs that are near them.
//!
//! [`DeviceKind`] has no case for AMD's GPUs, so here a node with those has no accelerator.

use std::fmt;

use muster_engine::devices as engine;
pub use muster_engine::devices::{
    Concern, CpuList, CpuListError, Device, DriverError, DriverFault, GpuFault, Measurements,
    NumaBinding, NumaError, Route, VisibleDevices, serve_if_driver_child,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

impl Devices {
    fn from_internal(
        engine::Devices { kind, count, driver_version, details, .. }: engine::Devices,
    ) -> Self {
        let kind = match kind {
            engine::DeviceKind::Cuda => DeviceKind::Cuda,
            engine::DeviceKind::Tpu => DeviceKind::Tpu,
            engine::DeviceKind::Neuron => DeviceKind::Neuron,
            engine::DeviceKind::Rocm | engine::DeviceKind::None => return Self::default(),
        };
        Self { kind, count, driver_version, details }
    }
}

/// A family of accelerators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// NVIDIA GPUs.
    Cuda,
    /// Google TPUs.
    Tpu,
    /// AWS Trainium and Inferentia.
    Neuron,
    /// No accelerator.
    #[default]
    None,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Cuda => engine::DeviceKind::Cuda,
            Self::Tpu => engine::DeviceKind::Tpu,
            Self::Neuron => engine::DeviceKind::Neuron,
            Self::None => engine::DeviceKind::None,
        };
        kind.fmt(f)
    }
}

/// This node's devices, and how each GPU among them fared.
#[derive(Clone, Debug, Default)]
pub struct Checkup {
    /// The same as [`discover`] finds.
    pub devices: Devices,
    /// One result a GPU, by index; none for other kinds of device.
    pub gpus: Vec<Result<Measurements, GpuFault>>,
}

impl Checkup {
    /// What is suspicious about one GPU; nothing if it failed outright.
    pub fn concerns(&self, index: usize) -> Vec<Concern> {
        let devices =
            engine::Devices { details: self.devices.details.clone(), ..Default::default() };
        engine::Checkup { devices, gpus: self.gpus.clone() }.concerns(index)
    }
}

/// Finds this node's accelerators: TPUs, else Neuron cores, else GPUs. That can take seconds.
///
/// # Errors
///
/// When a CUDA driver is installed but fails, crashes, hangs or is too old. No driver is no error.
pub fn discover() -> Result<Devices, DriverError> {
    engine::discover().map(Devices::from_internal)
}

/// Does what [`discover`] does, and tests each GPU.
///
/// # Errors
///
/// As [`discover`]. A GPU that fails its tests is a result, not an error.
pub fn check() -> Result<Checkup, DriverError> {
    engine::check().map(|it| Checkup { devices: Devices::from_internal(it.devices), gpus: it.gpus })
}

/// The directory that holds the `sys`, `dev` and `proc` trees describing this node's hardware.
#[derive(Clone, Debug)]
pub struct DeviceRoot(engine::DeviceRoot);

impl DeviceRoot {
    /// The variable that names a made-up tree to read in place of `/`.
    pub const VARIABLE: &str = engine::DeviceRoot::VARIABLE;

    /// The tree named by [`Self::VARIABLE`], else the real one.
    pub fn from_env() -> Self {
        Self(engine::DeviceRoot::from_env())
    }

    /// Whether the hardware is made up, in which case no real service may be asked about it.
    pub fn is_substituted(&self) -> bool {
        self.0.is_substituted()
    }

    /// Whether this process can reach an InfiniBand, RoCE or EFA adapter.
    pub fn has_rdma(&self) -> bool {
        self.0.has_rdma()
    }

    /// Whether the PCI bus has an NVIDIA GPU, which this process may or may not be able to use.
    pub fn has_nvidia_gpu(&self) -> bool {
        self.0.has_nvidia_gpu()
    }

    /// The TPUs on the PCI bus, if there are any.
    pub fn tpus(&self) -> Option<Devices> {
        self.0.tpus().map(Devices::from_internal)
    }

    /// The logical Neuron cores that this process can reach, if there are any.
    pub fn neuron_cores(&self) -> Option<Devices> {
        self.0.neuron_cores().map(Devices::from_internal)
    }
}

/// The CPUs that this process may use, and how they are grouped.
#[derive(Clone, Debug)]
pub struct CpuTopology(engine::CpuTopology);

impl CpuTopology {
    /// The CPUs of the calling thread's affinity mask.
    pub fn inherited(root: &DeviceRoot) -> Self {
        Self(engine::CpuTopology::inherited(&root.0))
    }

    /// The CPUs for the worker of `devices[index]`.
    ///
    /// # Errors
    ///
    /// When the device's place is unknown, or too few of the CPUs near it are allowed.
    pub fn cpus_for(
        &self,
        binding: NumaBinding,
        devices: &[Device],
        index: usize,
    ) -> Result<CpuList, NumaError> {
        self.0.cpus_for(binding, devices, index)
    }
}
