//! The driver functions that need no context.

use std::env;
use std::ffi::c_char;

use super::machine::*;

fn uuid(gpu: usize, of_instance: bool) -> [u8; 16] {
    let mut bytes = [if of_instance && has(gpu, "mig") { 0xee } else { 0xab }; 16];
    bytes[0] = gpu as u8;
    bytes
}

/// Reads the visibility list as the CUDA programming guide says that the driver does.
fn visible_gpus() -> Result<Vec<usize>, Status> {
    let mut all: Vec<_> = (0..number("gpus").unwrap_or(0)).collect();
    if number("mixed").is_some() && env::var("CUDA_DEVICE_ORDER").as_deref() != Ok("PCI_BUS_ID") {
        all.rotate_right(1);
    }
    let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") else { return Ok(all) };
    let resolve = |entry: &str| {
        let (of_instance, prefix) = match entry.split_once('-') {
            Some(("GPU", prefix)) => (false, prefix.replace('-', "")),
            Some(("MIG", prefix)) => (true, prefix.replace('-', "")),
            _ => return all.get(entry.parse::<usize>().ok()?).copied(),
        };
        let hex = |gpu| uuid(gpu, of_instance).map(|byte| format!("{byte:02x}")).concat();
        let matches: Vec<_> = all.iter().filter(|&&gpu| hex(gpu).starts_with(&prefix)).collect();
        (matches.len() == 1).then(|| *matches[0])
    };
    let visible: Vec<_> = list.split(',').map_while(resolve).collect();
    require((0..visible.len()).all(|i| !visible[..i].contains(&visible[i])), INVALID_DEVICE)?;
    Ok(visible)
}

/// Answers a question about one GPU.
unsafe fn answer<T>(name: &str, out: *mut T, ordinal: i32, value: impl Fn(usize) -> T) -> Status {
    call(name, |machine| machine.gpu(ordinal).map(|gpu| unsafe { out.write(value(gpu)) }))
}

unsafe fn write_text(text: &str, out: *mut u8, size: i32) -> Result<(), Status> {
    require(text.len() < size as usize, INVALID_VALUE)?;
    unsafe { out.copy_from(format!("{text}\0").as_ptr(), text.len() + 1) };
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDriverGetVersion(out: &mut i32) -> Status {
    call("cuDriverGetVersion", |_| {
        *out = number("version").unwrap_or(12040) as i32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(status: Status, out: &mut *const c_char) -> Status {
    let name = match status {
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        INVALID_DEVICE => c"CUDA_ERROR_INVALID_DEVICE",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        _ => return INVALID_VALUE,
    };
    *out = name.as_ptr();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    call("cuInit", |machine| {
        require(flags == 0, INVALID_VALUE)?;
        let visible = visible_gpus()?;
        require(!visible.is_empty(), NO_DEVICE)?;
        machine.visible = Some(visible);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetCount(out: &mut i32) -> Status {
    call("cuDeviceGetCount", |machine| machine.visible().map(|gpus| *out = gpus.len() as i32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGet(out: *mut i32, ordinal: i32) -> Status {
    unsafe { answer("cuDeviceGet", out, ordinal, |_| ordinal) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceTotalMem_v2(out: *mut usize, device: i32) -> Status {
    unsafe { answer("cuDeviceTotalMem_v2", out, device, |_| memory_bytes()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetUuid(out: *mut [u8; 16], device: i32) -> Status {
    unsafe { answer("cuDeviceGetUuid", out, device, |gpu| uuid(gpu, false)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetUuid_v2(out: *mut [u8; 16], device: i32) -> Status {
    unsafe { answer("cuDeviceGetUuid_v2", out, device, |gpu| uuid(gpu, true)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(out: *mut u8, size: i32, device: i32) -> Status {
    call("cuDeviceGetName", |machine| {
        machine.gpu(device)?;
        unsafe { write_text("Test GPU", out, size) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(out: *mut u8, size: i32, device: i32) -> Status {
    call("cuDeviceGetPCIBusId", |machine| unsafe {
        write_text(&format!("0000:A{:X}:00.0", machine.gpu(device)?), out, size)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetAttribute(out: &mut i32, attribute: u32, device: i32) -> Status {
    const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    call("cuDeviceGetAttribute", |machine| {
        machine.gpu(device)?;
        *out = match attribute {
            COMPUTE_CAPABILITY_MAJOR => 8,
            COMPUTE_CAPABILITY_MINOR => 6,
            _ => return Err(INVALID_VALUE),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceCanAccessPeer(out: &mut i32, device: i32, peer: i32) -> Status {
    call("cuDeviceCanAccessPeer", |machine| {
        *out = are_peers(machine.gpu(device)?, machine.gpu(peer)?).into();
        Ok(())
    })
}
