//! Safe forms of the driver calls that put a GPU to work. Only the driver child uses them.
//!
//! Nothing is ever freed: the child exits as soon as it has reported. So every handle stays valid.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::time::Duration;

use super::api::Gpu;
use super::ffi::{self, CUcontext, CUdeviceptr, CUevent, CUstream, Result};
use crate::devices::Route;

const DEFAULT_STREAM: CUstream = ptr::null_mut();

/// A GPU's primary context, the one that frameworks use.
#[derive(Clone, Copy)]
pub(super) struct Context(CUcontext);

impl Context {
    pub(super) fn open(gpu: Gpu) -> Result<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { ffi::cuDevicePrimaryCtxRetain(&mut context, gpu.handle) }?;
        Ok(Self(context))
    }

    /// Directs this thread's next calls to this GPU.
    fn enter(self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { ffi::cuCtxSetCurrent(self.0) }
    }

    /// The GPU's free and total memory, in bytes.
    pub(super) fn memory(self) -> Result<(usize, usize)> {
        self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two sizes.
        unsafe { ffi::cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok((free, total))
    }

    pub(super) fn allocate(self, bytes: usize) -> Result<Memory> {
        self.enter()?;
        let mut address = 0;
        // SAFETY: the driver writes one address.
        unsafe { ffi::cuMemAlloc_v2(&mut address, bytes) }?;
        Ok(Memory { context: self, address, bytes })
    }
}

/// A range of one GPU's memory.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    context: Context,
    address: CUdeviceptr,
    bytes: usize,
}

impl Memory {
    pub(super) fn len(self) -> usize {
        self.bytes
    }

    pub(super) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset + bytes <= self.bytes);
        Self { address: self.address + offset as CUdeviceptr, bytes, ..self }
    }

    pub(super) fn write(self, words: &[u32]) -> Result<()> {
        assert!(size_of_val(words) <= self.bytes);
        self.context.enter()?;
        // SAFETY: both ranges are in bounds, and the driver is done with `words` when it returns.
        unsafe { ffi::cuMemcpyHtoD_v2(self.address, words.as_ptr().cast(), size_of_val(words)) }?;
        synchronize()
    }

    pub(super) fn read(self, words: &mut [u32]) -> Result<()> {
        let bytes = size_of_val(words);
        assert!(bytes <= self.bytes);
        self.context.enter()?;
        // SAFETY: both ranges are in bounds, and the driver is done with `words` when it returns.
        unsafe { ffi::cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), self.address, bytes) }
    }

    /// Copies this range straight into another GPU's memory, not by way of the host's.
    pub(super) fn send(self, to: Self) -> Result<()> {
        assert!(self.bytes <= to.bytes);
        self.context.enter()?;
        // SAFETY: the handles are valid and both ranges are in bounds.
        unsafe {
            ffi::cuCtxEnablePeerAccess(to.context.0, 0)?;
            ffi::cuMemcpyPeer(to.address, to.context.0, self.address, self.context.0, self.bytes)?;
            synchronize()?;
            // Without NVSwitch a GPU can have only eight peers at a time.
            ffi::cuCtxDisablePeerAccess(to.context.0)
        }
    }

    /// Compiles a kernel and runs it to its end. Its parameters are this memory, then `values`.
    ///
    /// # Safety
    ///
    /// The kernel must take exactly those parameters, and touch nothing outside this memory.
    pub(super) unsafe fn run(self, kernel: &Kernel, mut values: [u32; 2]) -> Result<()> {
        self.context.enter()?;
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        let (mut address, [first, second]) = (self.address, &mut values);
        let mut parameters: [*mut c_void; 3] =
            [(&raw mut address).cast(), ptr::from_mut(first).cast(), ptr::from_mut(second).cast()];
        let (blocks, threads, parameters) =
            (kernel.blocks, kernel.threads, parameters.as_mut_ptr());
        // SAFETY: the source and the name are C strings, and the caller vouches for the parameters.
        unsafe {
            ffi::cuModuleLoadData(&mut module, kernel.ptx.as_ptr().cast())?;
            ffi::cuModuleGetFunction(&mut function, module, kernel.name.as_ptr())?;
            ffi::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                DEFAULT_STREAM,
                parameters,
                ptr::null_mut(),
            )?;
        }
        synchronize()
    }
}

/// A kernel and the one-dimensional shape of its launch.
pub(super) struct Kernel {
    pub(super) ptx: &'static CStr,
    pub(super) name: &'static CStr,
    pub(super) blocks: u32,
    pub(super) threads: u32,
}

/// Times copies by the GPU's own clock. It overwrites the memory that it is given.
pub(super) struct CopyTimer {
    memory: Memory,
    pinned: *mut c_void,
    pinned_bytes: usize,
    start: CUevent,
    end: CUevent,
}

impl CopyTimer {
    pub(super) fn new(memory: Memory, pinned_bytes: usize) -> Result<Self> {
        assert!(pinned_bytes <= memory.bytes);
        memory.context.enter()?;
        let (mut pinned, mut start, mut end) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call writes one pointer or handle.
        unsafe {
            ffi::cuMemHostAlloc(&mut pinned, pinned_bytes, 0)?;
            ffi::cuEventCreate(&mut start, 0)?;
            ffi::cuEventCreate(&mut end, 0)?;
        }
        Ok(Self { memory, pinned, pinned_bytes, start, end })
    }

    /// The bytes that a run of copies moved, and how long it took.
    pub(super) fn time(&self, route: Route, copies: usize) -> Result<(usize, Duration)> {
        self.memory.context.enter()?;
        // An untimed copy keeps the GPU busy while the timed ones are being queued.
        let bytes = self.enqueue(route)?;
        let mut milliseconds = 0.0;
        // SAFETY: the handles are valid, and the driver writes one float.
        unsafe {
            ffi::cuEventRecord(self.start, DEFAULT_STREAM)?;
            for _ in 0..copies {
                self.enqueue(route)?;
            }
            ffi::cuEventRecord(self.end, DEFAULT_STREAM)?;
            synchronize()?;
            ffi::cuEventElapsedTime(&mut milliseconds, self.start, self.end)?;
        }
        Ok((bytes * copies, Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default()))
    }

    /// Queues one copy and returns its size.
    fn enqueue(&self, route: Route) -> Result<usize> {
        let (gpu, host) = (self.memory.address, self.pinned);
        let bytes =
            if route == Route::WithinGpu { self.memory.bytes / 2 } else { self.pinned_bytes };
        // SAFETY: every range is in bounds, and only the driver ever touches the pinned memory.
        unsafe {
            match route {
                Route::ToGpu => ffi::cuMemcpyHtoDAsync_v2(gpu, host, bytes, DEFAULT_STREAM),
                Route::ToHost => ffi::cuMemcpyDtoHAsync_v2(host, gpu, bytes, DEFAULT_STREAM),
                Route::WithinGpu => {
                    let second_half = gpu + bytes as CUdeviceptr;
                    ffi::cuMemcpyDtoDAsync_v2(second_half, gpu, bytes, DEFAULT_STREAM)
                }
            }?;
        }
        Ok(bytes)
    }
}

/// Waits for all the work of the current context.
fn synchronize() -> Result<()> {
    // SAFETY: it takes no argument.
    unsafe { ffi::cuCtxSynchronize() }
}
