//! Safe forms of the driver calls that describe GPUs. Only the driver child uses them.
//!
//! They stand on cudarc's raw layer, because its safe one panics on a missing function and does not
//! say which call failed.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use super::error::OLDEST_VERSION;
use super::protocol::Message;
use super::{DriverFault, library};

pub(super) type Result<T> = std::result::Result<T, DriverFault>;

/// Calls a driver function, having told the parent and made sure that the function exists.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        use $crate::devices::cuda::api::{announce, outcome};
        let name = stringify!($function);
        announce(name).and_then(|()| outcome(name, cudarc::driver::sys::$function($($argument),*)))
    }};
}
pub(super) use call;

pub(super) fn announce(function: &str) -> Result<()> {
    Message::Calling(function.to_owned()).send();
    if has_function(function) {
        Ok(())
    } else {
        Err(DriverFault::MissingFunction { function: function.to_owned() })
    }
}

pub(super) fn outcome(function: &str, status: CUresult) -> Result<()> {
    // A newer driver has codes that cudarc's enum lacks, so only the number is ever looked at.
    match status as u32 {
        0 => Ok(()),
        code => {
            let name = error_name(status).unwrap_or_else(|| "an unknown error".to_owned());
            Err(DriverFault::Call { function: function.to_owned(), name, code })
        }
    }
}

fn has_function(name: &str) -> bool {
    // SAFETY: the library is the CUDA driver, and the symbol is looked up but not used.
    unsafe { sys::culib().get::<unsafe extern "C" fn()>(name.as_bytes()).is_ok() }
}

fn error_name(status: CUresult) -> Option<String> {
    let mut name = ptr::null();
    if has_function("cuGetErrorName") {
        // SAFETY: the driver writes one pointer.
        unsafe { sys::cuGetErrorName(status, &mut name) };
    }
    // SAFETY: the pointer is null or leads to a static C string.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
}

/// The driver, loaded and initialised.
pub(super) struct Driver {
    version: (c_int, c_int),
}

impl Driver {
    pub(super) fn load() -> Result<Self> {
        library::load().map_err(|reason| DriverFault::Unloadable { reason })?;
        let mut version = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(cuDriverGetVersion(&mut version)) }?;
        // SAFETY: it takes no pointer. It comes before the version is judged, because an old
        // library on a machine without GPUs is no fault.
        unsafe { call!(cuInit(0)) }?;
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
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        let gpu = |ordinal: c_int| {
            let mut handle = 0;
            // SAFETY: the driver writes one handle.
            unsafe { call!(cuDeviceGet(&mut handle, ordinal)) }?;
            Ok(Gpu { index: ordinal.unsigned_abs(), handle })
        };
        (0..count).map(gpu).collect()
    }
}

/// A visible GPU. Nothing here takes any of its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Gpu {
    index: u32,
    pub(super) handle: sys::CUdevice,
}

impl Gpu {
    pub(super) fn index(self) -> u32 {
        self.index
    }

    pub(super) fn name(self) -> Result<String> {
        // SAFETY: the driver writes at most `size` bytes.
        text(|buffer, size| unsafe { call!(cuDeviceGetName(buffer, size, self.handle)) })
    }

    pub(super) fn pci_address(self) -> Result<String> {
        // SAFETY: the driver writes at most `size` bytes.
        text(|buffer, size| unsafe { call!(cuDeviceGetPCIBusId(buffer, size, self.handle)) })
            .map(|address| address.to_lowercase())
    }

    pub(super) fn memory_bytes(self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: the driver writes one size.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.handle)) }?;
        Ok(bytes as u64)
    }

    pub(super) fn uuid(self) -> Result<String> {
        let [mut own, mut whole] = [sys::CUuuid { bytes: [0; 16] }; 2];
        // SAFETY: each call writes one UUID.
        unsafe {
            call!(cuDeviceGetUuid_v2(&mut own, self.handle))?;
            call!(cuDeviceGetUuid(&mut whole, self.handle))?;
        }
        // For a MIG instance the older call names the GPU of which it is a part.
        let prefix = if own.bytes == whole.bytes { "GPU" } else { "MIG" };
        let hex: String = own.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok([prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }

    pub(super) fn compute_capability(self) -> Result<String> {
        let major =
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor =
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(format!("{major}.{minor}"))
    }

    pub(super) fn can_access(self, peer: Self) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, self.handle, peer.handle)) }?;
        Ok(can != 0)
    }

    fn attribute(self, attribute: CUdevice_attribute) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.handle)) }?;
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
