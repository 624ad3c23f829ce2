//! The functions of the CUDA driver that muster calls. Only the driver child uses them.
//!
//! Each is looked up in the loaded library when it is called, so a driver that lacks one gives an
//! error that names it. Each has the safety contract of the driver's function of the same name.

#![expect(non_snake_case, reason = "the functions keep the driver's names")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use super::protocol::Message;
use super::{DriverFault, library};

pub(super) type Result<T> = std::result::Result<T, DriverFault>;

pub(super) type CUdevice = c_int;
pub(super) type CUdeviceptr = u64;
pub(super) type CUuuid = [u8; 16];
pub(super) type CUcontext = *mut c_void;
pub(super) type CUevent = *mut c_void;
pub(super) type CUstream = *mut c_void;
type CUfunction = *mut c_void;
type CUmodule = *mut c_void;

/// A plain integer, because each release of the driver adds codes, and a Rust enum that held an
/// unknown one would be undefined behaviour.
type CUresult = c_uint;

const SUCCESS: CUresult = 0;
pub(super) const COMPUTE_CAPABILITY_MAJOR: c_uint = 75;
pub(super) const COMPUTE_CAPABILITY_MINOR: c_uint = 76;

/// Defines, for each signature, a function that tells the parent of the call and then makes it.
macro_rules! driver_functions {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?);)*) => {$(
        #[allow(clippy::too_many_arguments, reason = "the signatures are the driver's")]
        pub(super) unsafe fn $name($($parameter: $type),*) -> Result<()> {
            let name = stringify!($name);
            Message::Calling(name.to_owned()).send();
            // SAFETY: this is the signature that cuda.h gives the function.
            let function = unsafe { find::<unsafe extern "C" fn($($type),*) -> CUresult>(name) }?;
            // SAFETY: the caller keeps the function's contract.
            outcome(name, unsafe { function($($parameter),*) })
        }
    )*};
}

driver_functions! {
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);

    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, size: c_int, device: CUdevice);
    fn cuDeviceGetPCIBusId(address: *mut c_char, size: c_int, device: CUdevice);
    fn cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
    fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxSynchronize();
    fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    fn cuCtxDisablePeerAccess(peer: CUcontext);

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    fn cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
    fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyPeer(
        to: CUdeviceptr, to_context: CUcontext,
        from: CUdeviceptr, from_context: CUcontext,
        bytes: usize,
    );

    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleGetFunction(kernel: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuLaunchKernel(
        kernel: CUfunction,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void,
    );
}

/// # Safety
///
/// `F` must be a pointer to a function with the signature that the driver's `name` has.
unsafe fn find<F: Copy>(name: &str) -> Result<F> {
    let library = library::load().map_err(|reason| DriverFault::Unloadable { reason })?;
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    match unsafe { library.get::<F>(name) } {
        Ok(function) => Ok(*function),
        Err(_) => Err(DriverFault::MissingFunction { function: name.to_owned() }),
    }
}

fn outcome(function: &str, code: CUresult) -> Result<()> {
    if code == SUCCESS {
        return Ok(());
    }
    let name = error_name(code).unwrap_or_else(|| "an unknown error".to_owned());
    Err(DriverFault::Call { function: function.to_owned(), name, code })
}

fn error_name(code: CUresult) -> Option<String> {
    type GetErrorName = unsafe extern "C" fn(CUresult, *mut *const c_char) -> CUresult;
    let mut name = ptr::null();
    // SAFETY: that is the function's signature, and it writes at most one pointer.
    unsafe { find::<GetErrorName>("cuGetErrorName").ok()?(code, &mut name) };
    // SAFETY: the pointer is null or leads to a static C string.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
}
