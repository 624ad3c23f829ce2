//! Safe forms of the driver calls that describe GPUs. Only the driver child uses them.

use std::ffi::{CStr, c_char, c_int, c_uint};

use super::DriverFault;
use super::error::OLDEST_VERSION;
use super::ffi::{self, Result};

/// The driver, loaded and initialised.
pub(super) struct Driver {
    version: (c_int, c_int),
}

impl Driver {
    pub(super) fn load() -> Result<Self> {
        let mut version = 0;
        // SAFETY: the driver writes one integer.
        unsafe { ffi::cuDriverGetVersion(&mut version) }?;
        // SAFETY: it takes no pointer. It comes before the version is judged, because an old
        // library on a machine without GPUs is no fault.
        unsafe { ffi::cuInit(0) }?;
        let driver = Self { version: (version / 1000, version % 1000 / 10) };
        if driver.version < OLDEST_VERSION {
            return Err(DriverFault::TooOld { version: driver.version() });
        }
        Ok(driver)
    }

    pub(super) fn version(&self) -> String {
        format!("{}.{}", self.version.0, self.version.1)
    }

    pub(super) fn gpus(&self) -> Result<Vec<Gpu>> {
        let mut count = 0;
        // SAFETY: the driver writes one integer.
        unsafe { ffi::cuDeviceGetCount(&mut count) }?;
        let gpu = |ordinal: c_int| {
            let mut handle = 0;
            // SAFETY: the driver writes one handle.
            unsafe { ffi::cuDeviceGet(&mut handle, ordinal) }?;
            Ok(Gpu { index: ordinal.unsigned_abs(), handle })
        };
        (0..count).map(gpu).collect()
    }
}

/// A visible GPU. Nothing here takes any of its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Gpu {
    index: u32,
    pub(super) handle: ffi::CUdevice,
}

impl Gpu {
    pub(super) fn index(self) -> u32 {
        self.index
    }

    pub(super) fn name(self) -> Result<String> {
        // SAFETY: the driver writes at most `size` bytes.
        text(|buffer, size| unsafe { ffi::cuDeviceGetName(buffer, size, self.handle) })
    }

    pub(super) fn pci_address(self) -> Result<String> {
        // SAFETY: the driver writes at most `size` bytes.
        text(|buffer, size| unsafe { ffi::cuDeviceGetPCIBusId(buffer, size, self.handle) })
            .map(|address| address.to_lowercase())
    }

    pub(super) fn memory_bytes(self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: the driver writes one size.
        unsafe { ffi::cuDeviceTotalMem_v2(&mut bytes, self.handle) }?;
        Ok(bytes as u64)
    }

    pub(super) fn uuid(self) -> Result<String> {
        let [mut own, mut whole] = [ffi::CUuuid::default(); 2];
        // SAFETY: each call writes one UUID.
        unsafe {
            ffi::cuDeviceGetUuid_v2(&mut own, self.handle)?;
            ffi::cuDeviceGetUuid(&mut whole, self.handle)?;
        }
        // For a MIG instance the older call names the GPU of which it is a part.
        let prefix = if own == whole { "GPU" } else { "MIG" };
        let hex: String = own.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok([prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }

    pub(super) fn compute_capability(self) -> Result<String> {
        let major = self.attribute(ffi::COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(ffi::COMPUTE_CAPABILITY_MINOR)?;
        Ok(format!("{major}.{minor}"))
    }

    pub(super) fn can_access(self, peer: Self) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the driver writes one integer.
        unsafe { ffi::cuDeviceCanAccessPeer(&mut can, self.handle, peer.handle) }?;
        Ok(can != 0)
    }

    fn attribute(self, attribute: c_uint) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { ffi::cuDeviceGetAttribute(&mut value, attribute, self.handle) }?;
        Ok(value)
    }
}

/// The string that `fill` writes into a buffer of the size that it is told.
fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    const SIZE: c_int = 256;
    let mut buffer = [0u8; SIZE as usize];
    fill(buffer.as_mut_ptr().cast(), SIZE)?;
    let bytes = CStr::from_bytes_until_nul(&buffer).map_or(&buffer[..], CStr::to_bytes);
    Ok(String::from_utf8_lossy(bytes).into_owned())
}
