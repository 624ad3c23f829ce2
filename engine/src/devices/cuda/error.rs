//! The ways in which a driver fails, and what to do about each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::library;
use super::session::TIMEOUT_VARIABLE;

const OUT_OF_MEMORY: u32 = 2;
pub(super) const STUB_LIBRARY: u32 = 34;
const DEVICE_UNAVAILABLE: u32 = 46;
pub(super) const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const ECC_UNCORRECTABLE: u32 = 214;
const JIT_COMPILER_NOT_FOUND: u32 = 221;
const SYSTEM_NOT_READY: u32 = 802;
const SYSTEM_DRIVER_MISMATCH: u32 = 803;
const COMPAT_NOT_SUPPORTED: u32 = 804;

/// The oldest CUDA version that has every call made here.
pub(super) const OLDEST_VERSION: (i32, i32) = (11, 4);

/// A CUDA driver is installed, but it cannot say which GPUs there are.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot list the GPUs: {fault}")]
pub struct DriverError {
    /// What went wrong.
    pub fault: DriverFault,
}

impl From<DriverFault> for DriverError {
    fn from(fault: DriverFault) -> Self {
        Self { fault }
    }
}

/// One failure of the CUDA driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum DriverFault {
    #[error("the CUDA driver's library does not load: {reason}")]
    Unloadable { reason: String },
    #[error("the CUDA driver's library has no function {function}")]
    MissingFunction { function: String },
    #[error("the driver is too old: it supports CUDA {version}, and {}.{} is needed", OLDEST_VERSION.0, OLDEST_VERSION.1)]
    TooOld { version: String },
    #[error(
        "this machine has an NVIDIA GPU and the CUDA driver, but no nvidia kernel module is loaded"
    )]
    ModuleNotLoaded,
    #[error("the CUDA driver's {function} failed with {name} ({code})")]
    Call { function: String, name: String, code: u32 },
    #[error("the CUDA driver hung: {function} did not return within {timeout:?}")]
    Hung { function: String, timeout: Duration },
    #[error("the CUDA driver crashed in {function} ({status})")]
    Crashed { function: String, status: String },
    #[error("the process that calls the CUDA driver cannot be run: {reason}")]
    Child { reason: String },
    #[error("{TIMEOUT_VARIABLE} is {value:?}, which is not a number of seconds above zero")]
    BadTimeout { value: String },
}

impl DriverFault {
    /// What the node's operator should do, as a clause in the imperative.
    pub fn remedy(&self) -> &'static str {
        const REINSTALL: &str = "install a current NVIDIA driver, and check that LD_LIBRARY_PATH leads to no other libcuda.so.1";
        const INSPECT: &str = "look for Xid errors in `dmesg` and run `nvidia-smi`; if it fails too, reboot or replace the node";
        match self {
            Self::Unloadable { .. } | Self::MissingFunction { .. } | Self::TooOld { .. } => {
                REINSTALL
            }
            Self::ModuleNotLoaded => {
                "run `modprobe nvidia` as root; after a kernel upgrade, reinstall the driver"
            }
            Self::Call { code, .. } => match *code {
                OUT_OF_MEMORY | DEVICE_UNAVAILABLE => {
                    "stop the process that holds the GPU, which `nvidia-smi` shows"
                }
                STUB_LIBRARY => "take the CUDA toolkit's stub of libcuda.so.1 off the library path",
                INVALID_DEVICE => {
                    "check CUDA_VISIBLE_DEVICES for a repeated entry, then run `nvidia-smi`"
                }
                ECC_UNCORRECTABLE => {
                    "reset the GPU or reboot, and replace the GPU if the error returns"
                }
                JIT_COMPILER_NOT_FOUND => {
                    "install the driver's libnvidia-ptxjitcompiler, or mount it into the container"
                }
                SYSTEM_NOT_READY => "start nvidia-fabricmanager, in the same version as the driver",
                SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED => {
                    "match the library to the kernel module: reboot after a driver upgrade, or take cuda-compat off the library path"
                }
                _ => INSPECT,
            },
            Self::Hung { .. } => {
                "look for Xid errors in `dmesg`, and reboot or replace the node; if the driver is only slow, raise MUSTER_DRIVER_TIMEOUT"
            }
            Self::Crashed { .. } => INSPECT,
            Self::Child { .. } => {
                "check the limits on processes and open files, and that /proc is mounted"
            }
            Self::BadTimeout { .. } => "set it to a number such as 120, or unset it",
        }
    }

    /// Whether this is how a library answers on a machine that has no use for it.
    pub(super) fn means_no_driver_is_running(&self) -> bool {
        match self {
            Self::Unloadable { reason } => library::is_absence(reason),
            Self::Call { code, .. } => matches!(*code, NO_DEVICE | STUB_LIBRARY),
            _ => false,
        }
    }
}
