//! The driver functions for contexts, memory, events and kernels.

use std::ffi::{CStr, c_char};
use std::slice;

use super::machine::*;
use super::ptx::Kernel;

impl Machine {
    fn spend(&mut self, bytes: usize, gigabytes_per_second: f64) {
        self.clock += bytes as f64 / gigabytes_per_second / 1e6;
    }

    /// The current GPU's memory at an address, as reached from the host.
    fn over_bus(&mut self, address: u64, len: usize, speed: f64) -> Result<&mut [u8], Status> {
        let gpu = self.current()?;
        self.spend(len, if has(gpu, "slow") { speed / 4.0 } else { speed });
        let dead_address_line = if has(gpu, "aliased") { 1 << 23 } else { 0 };
        self.memory(gpu, address & !dead_address_line, len)
    }

    fn free_bytes(&self, gpu: usize) -> usize {
        let own: usize =
            self.allocations.iter().filter(|a| a.gpu == gpu).map(|a| a.bytes.len()).sum();
        memory_bytes() / if has(gpu, "busy") { 4 } else { 1 } - own
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDevicePrimaryCtxRetain(out: &mut usize, device: i32) -> Status {
    call("cuDevicePrimaryCtxRetain", |machine| {
        let gpu = machine.gpu(device)?;
        require(!has(gpu, "exclusive"), DEVICE_UNAVAILABLE)?;
        machine.retained.insert(gpu);
        *out = gpu + 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> Status {
    call("cuCtxSetCurrent", |machine| {
        machine.context(context).map(|gpu| machine.current = Some(gpu))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    call("cuCtxSynchronize", |machine| machine.current().map(|_| machine.awaited = machine.clock))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: usize, flags: u32) -> Status {
    call("cuCtxEnablePeerAccess", |machine| {
        let link = (machine.current()?, machine.context(peer)?);
        require(
            flags == 0 && are_peers(link.0, link.1) && machine.links.insert(link),
            INVALID_VALUE,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(peer: usize) -> Status {
    call("cuCtxDisablePeerAccess", |machine| {
        let link = (machine.current()?, machine.context(peer)?);
        require(machine.links.remove(&link), INVALID_VALUE)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> Status {
    call("cuMemGetInfo_v2", |machine| {
        (*free, *total) = (machine.free_bytes(machine.current()?), memory_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAlloc_v2(out: &mut u64, len: usize) -> Status {
    call("cuMemAlloc_v2", |machine| {
        let gpu = machine.current()?;
        require(len > 0, INVALID_VALUE)?;
        require(len <= machine.free_bytes(gpu), OUT_OF_MEMORY)?;
        machine.allocations.push(Allocation { gpu, bytes: vec![0xcd; len] });
        *out = (machine.allocations.len() as u64) << 32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemHostAlloc(out: &mut *mut u8, len: usize, _flags: u32) -> Status {
    call("cuMemHostAlloc", |machine| {
        machine.current().map(|_| *out = vec![0; len].leak().as_mut_ptr())
    })
}

unsafe fn upload(function: &str, to: u64, from: *const u8, len: usize) -> Status {
    call(function, |machine| {
        let stuck = has(machine.current()?, "stuck-bit");
        let memory = machine.over_bus(to, len, 24.0)?;
        memory.copy_from_slice(unsafe { slice::from_raw_parts(from, len) });
        if stuck {
            memory[len - 1] |= 0x10;
        }
        Ok(())
    })
}

unsafe fn download(function: &str, to: *mut u8, from: u64, len: usize) -> Status {
    call(function, |machine| {
        machine
            .over_bus(from, len, 20.0)
            .map(|memory| unsafe { to.copy_from(memory.as_ptr(), len) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, len: usize) -> Status {
    unsafe { upload("cuMemcpyHtoD_v2", to, from, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    len: usize,
    _: usize,
) -> Status {
    unsafe { upload("cuMemcpyHtoDAsync_v2", to, from, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, len: usize) -> Status {
    unsafe { download("cuMemcpyDtoH_v2", to, from, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, len: usize, _: usize) -> Status {
    unsafe { download("cuMemcpyDtoHAsync_v2", to, from, len) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, _stream: usize) -> Status {
    call("cuMemcpyDtoDAsync_v2", |machine| {
        let gpu = machine.current()?;
        require(to.abs_diff(from) >= len as u64, INVALID_VALUE)?;
        let bytes = machine.memory(gpu, from, len)?.to_vec();
        machine.spend(len, 800.0);
        machine.memory(gpu, to, len).map(|memory| memory.copy_from_slice(&bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeer(
    to: u64,
    to_context: usize,
    from: u64,
    from_context: usize,
    len: usize,
) -> Status {
    call("cuMemcpyPeer", |machine| {
        let link = (machine.context(from_context)?, machine.context(to_context)?);
        let bytes = machine.memory(link.0, from, len)?.to_vec();
        // Without peer access the driver goes by way of the host, where a bad link does not show.
        let lost = machine.links.contains(&link) && has(link.0, "lossy-link");
        let memory = machine.memory(link.1, to, len)?;
        if !lost {
            memory.copy_from_slice(&bytes);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuEventCreate(out: &mut usize, _flags: u32) -> Status {
    call("cuEventCreate", |machine| {
        machine.current()?;
        machine.events.push(None);
        *out = machine.events.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, _stream: usize) -> Status {
    call("cuEventRecord", |machine| {
        *machine.events.get_mut(event.wrapping_sub(1)).ok_or(INVALID_HANDLE)? = Some(machine.clock);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuEventElapsedTime(out: &mut f32, start: usize, end: usize) -> Status {
    call("cuEventElapsedTime", |machine| {
        let time = |event: usize| machine.events.get(event.wrapping_sub(1)).copied().flatten();
        let (start, end) = time(start).zip(time(end)).ok_or(INVALID_HANDLE)?;
        require(end <= machine.awaited, NOT_READY)?;
        *out = (end - start) as f32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(out: &mut usize, image: *const c_char) -> Status {
    call("cuModuleLoadData", |machine| {
        let source = unsafe { CStr::from_ptr(image) }.to_string_lossy();
        let kernel = Kernel::parse(&source).ok_or(INVALID_PTX)?;
        machine.kernels.push((machine.current()?, kernel));
        *out = machine.kernels.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    out: &mut usize,
    module: usize,
    name: *const c_char,
) -> Status {
    call("cuModuleGetFunction", |machine| {
        let (_, kernel) = machine.kernels.get(module.wrapping_sub(1)).ok_or(INVALID_HANDLE)?;
        *out = module;
        require(kernel.name.as_bytes() == unsafe { CStr::from_ptr(name) }.to_bytes(), NOT_FOUND)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    _shared_bytes: u32,
    _stream: usize,
    parameters: *const *const u8,
    extra: usize,
) -> Status {
    call("cuLaunchKernel", |machine| {
        let (gpu, kernel) =
            machine.kernels.get(function.wrapping_sub(1)).cloned().ok_or(INVALID_HANDLE)?;
        require(gpu == machine.current()?, INVALID_HANDLE)?;
        require([grid_y, grid_z, block_y, block_z] == [1; 4], INVALID_VALUE)?;
        require(grid_x > 0 && (1..=1024).contains(&block_x), INVALID_VALUE)?;
        require(!parameters.is_null() && extra == 0, INVALID_VALUE)?;
        let arguments = kernel.parameter_sizes.iter().enumerate().map(|(index, &size)| {
            let mut bytes = [0; 8];
            unsafe { bytes.as_mut_ptr().copy_from(*parameters.add(index), size) };
            u64::from_le_bytes(bytes)
        });
        let mut error = u32::from(has(gpu, "miscompute"));
        kernel.run(grid_x, block_x, &arguments.collect::<Vec<_>>(), |address, word| {
            require(address % 4 == 0, ILLEGAL_ADDRESS)?;
            let memory = machine.memory(gpu, address, 4).or(Err(ILLEGAL_ADDRESS))?;
            memory.copy_from_slice(&(word ^ std::mem::take(&mut error)).to_le_bytes());
            Ok(())
        })
    })
}
