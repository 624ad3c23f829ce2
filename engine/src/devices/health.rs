//! The results of exercising the GPUs, and what is suspicious in them.

use serde::{Deserialize, Serialize};

use super::{Devices, DriverFault};

const GIB: u64 = 1 << 30;

/// A GPU is slow below this share of its siblings' speed. A PCIe link that has dropped by one
/// generation, or to half its lanes, runs at a half.
const SLOW_SHARE: f64 = 0.6;

/// This node's devices, and the result of each GPU's tests.
#[derive(Clone, Debug, Default)]
pub struct Checkup {
    /// The same as [`discover`](super::discover) finds.
    pub devices: Devices,
    /// One result a GPU, by index; none for other kinds of device.
    pub gpus: Vec<Result<Measurements, GpuFault>>,
}

/// What was measured on a GPU that passed every test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurements {
    /// The memory in use before the tests, which includes their own context.
    pub used_bytes: u64,
    /// The size of the stretch of memory that was tested.
    pub tested_bytes: u64,
    /// The speed of copies from pinned host memory.
    pub to_gpu_bytes_per_second: u64,
    /// The speed of copies to pinned host memory.
    pub to_host_bytes_per_second: u64,
    /// The speed of copies within the GPU.
    pub within_gpu_bytes_per_second: u64,
}

/// The direction of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From the host to the GPU.
    ToGpu,
    /// From the GPU to the host.
    ToHost,
    /// From one part of the GPU's memory to another.
    WithinGpu,
}

impl Route {
    /// Every route.
    pub const ALL: [Self; 3] = [Self::ToGpu, Self::ToHost, Self::WithinGpu];

    fn description(self) -> &'static str {
        match self {
            Self::ToGpu => "from the host",
            Self::ToHost => "to the host",
            Self::WithinGpu => "within its memory",
        }
    }
}

impl Measurements {
    /// The speed of copies on one route, in 10⁹ bytes a second.
    pub fn gigabytes_per_second(&self, route: Route) -> f64 {
        let speed = match route {
            Route::ToGpu => self.to_gpu_bytes_per_second,
            Route::ToHost => self.to_host_bytes_per_second,
            Route::WithinGpu => self.within_gpu_bytes_per_second,
        };
        speed as f64 / 1e9
    }
}

/// Why a GPU is not fit to train on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum GpuFault {
    #[error(transparent)]
    Driver(#[from] DriverFault),
    #[error("a test kernel computed {wrong} of {total} values wrongly")]
    WrongResult { wrong: usize, total: usize },
    #[error("its memory did not keep what was written, {offset} bytes into the tested stretch")]
    BadMemory { offset: usize },
    #[error("a direct copy from it to GPU {peer} arrived damaged")]
    BadPeerCopy { peer: u32 },
    #[error("it was not tested, because the driver stopped working at an earlier GPU")]
    NotReached,
}

impl GpuFault {
    /// What the node's operator should do.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Driver(fault) => fault.remedy(),
            Self::WrongResult { .. } | Self::BadMemory { .. } => {
                "do not train on this GPU: replace the node, or leave the GPU out of CUDA_VISIBLE_DEVICES"
            }
            Self::BadPeerCopy { .. } => {
                "turn off PCIe ACS or the IOMMU for the GPUs, or have the job avoid direct copies"
            }
            Self::NotReached => "leave the failing GPU out of CUDA_VISIBLE_DEVICES and check again",
        }
    }
}

/// Something that may harm a job on a GPU that works.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum Concern {
    #[error("it copies {} at {speed:.1} GB/s, and its siblings at {usual:.1} GB/s", route.description())]
    Slow { route: Route, speed: f64, usual: f64 },
    #[error("{:.1} GiB of its memory is already taken", *used_bytes as f64 / GIB as f64)]
    MemoryTaken { used_bytes: u64 },
}

impl Concern {
    /// What the node's operator should do.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Slow { route: Route::WithinGpu, .. } => {
                "look for throttling or another process in `nvidia-smi -q`; the slowest GPU sets a job's pace"
            }
            Self::Slow { .. } => {
                "compare the GPUs' PCIe generation and width in `nvidia-smi -q`; the slowest GPU sets a job's pace"
            }
            Self::MemoryTaken { .. } => {
                "find the process with `nvidia-smi`, and stop it if it is left from an earlier job"
            }
        }
    }
}

impl Checkup {
    /// What is suspicious about one GPU; nothing if it failed outright.
    pub fn concerns(&self, index: usize) -> Vec<Concern> {
        let (Some(Ok(measured)), Some(gpu)) =
            (self.gpus.get(index), self.devices.details.get(index))
        else {
            return Vec::new();
        };
        let slow = Route::ALL.into_iter().filter_map(|route| {
            let (speed, usual) = (measured.gigabytes_per_second(route), self.usual(index, route)?);
            (speed < usual * SLOW_SHARE).then_some(Concern::Slow { route, speed, usual })
        });
        // A context costs some hundreds of MiB, and more on a larger GPU.
        let own_use = GIB + gpu.memory_bytes.unwrap_or(0) / 100;
        let used_bytes = measured.used_bytes;
        slow.chain((used_bytes > own_use).then_some(Concern::MemoryTaken { used_bytes })).collect()
    }

    /// The median speed of the other working GPUs of the same model.
    fn usual(&self, index: usize, route: Route) -> Option<f64> {
        let model = &self.devices.details[index].name;
        let mut speeds: Vec<_> = (self.devices.details.iter().zip(&self.gpus).enumerate())
            .filter(|&(other, (gpu, _))| other != index && gpu.name == *model)
            .filter_map(|(_, (_, result))| Some(result.as_ref().ok()?.gigabytes_per_second(route)))
            .collect();
        speeds.sort_by(f64::total_cmp);
        speeds.get(speeds.len() / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::Device;

    /// A checkup of 80 GiB GPUs, each given as its model, its GB/s from the host and its MiB in use.
    fn checkup(gpus: &[(&str, u64, u64)]) -> Checkup {
        let mut checkup = Checkup::default();
        for &(model, speed, used) in gpus {
            let (name, memory_bytes) = (Some(model.to_owned()), Some(80 * GIB));
            checkup.devices.details.push(Device { name, memory_bytes, ..Device::default() });
            checkup.gpus.push(Ok(Measurements {
                used_bytes: used << 20,
                tested_bytes: GIB,
                to_gpu_bytes_per_second: speed * 1_000_000_000,
                to_host_bytes_per_second: 1,
                within_gpu_bytes_per_second: 1,
            }));
        }
        checkup
    }

    fn suspects(gpus: &[(&str, u64, u64)]) -> Vec<usize> {
        (0..gpus.len()).filter(|&gpu| !checkup(gpus).concerns(gpu).is_empty()).collect()
    }

    #[test]
    fn half_the_speed_of_its_siblings_is_slow() {
        assert_eq!(suspects(&[("a", 50, 0), ("a", 25, 0)]), [1]);
        assert_eq!(suspects(&[("a", 25, 0), ("a", 25, 0), ("a", 50, 0), ("a", 50, 0)]), [0, 1]);
        assert_eq!(suspects(&[("a", 50, 0), ("a", 38, 0), ("a", 52, 0)]), [0; 0]);
    }

    #[test]
    fn only_the_same_model_is_a_sibling() {
        assert_eq!(suspects(&[("a", 50, 0), ("b", 5, 0)]), [0; 0]);
    }

    #[test]
    fn a_context_alone_is_not_taken_memory() {
        assert_eq!(suspects(&[("a", 50, 900), ("a", 50, 3000)]), [1]);
    }
}
