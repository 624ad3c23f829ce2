//! A stand-in for `libnvidia-ml.so.1`, which the tests build with plain `rustc`. Its names, layouts
//! and codes are those of NVIDIA's `nvml.h`.
//!
//! It reads the directory in `FAKE_NVML` at every call, so a test or a worker can change the machine.
//!
//! | File | Holds |
//! |---|---|
//! | `N.xid` | An Xid of the CUDA double's GPU N, in PCI order. It is removed as it is delivered |
//! | `N.used`, `N.throttle`, `N.ecc` | Its MiB in use, its throttle reasons, its uncorrected errors |
//! | `N.field144`, `N.field145`, `N.field230` | A field's value |
//! | `FUNCTION` | `hang`, `crash`, or the code that the function returns |
//!
//! Every exported function has the safety contract of NVML's of the same name.

#![allow(non_snake_case, clippy::undocumented_unsafe_blocks)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

type Code = u32;
const NOT_FOUND: Code = 6;
const TIMEOUT: Code = 10;
const XID_EVENT: u64 = 8;
const UNSIGNED_INT: u32 = 1;

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    timestamp: i64,
    latency: i64,
    kind: u32,
    code: Code,
    value: u64,
}

#[repr(C)]
struct Event {
    device: usize,
    kind: u64,
    data: u64,
    instances: [u32; 2],
}

fn path(name: &str) -> PathBuf {
    Path::new(&env::var_os("FAKE_NVML").unwrap_or_default()).join(name)
}

fn text(name: &str) -> Option<String> {
    fs::read_to_string(path(name)).ok().map(|text| text.trim().to_owned())
}

/// A device's handle is its number plus one.
fn number(device: usize, name: &str) -> Option<u64> {
    text(&format!("{}.{name}", device - 1))?.parse().ok()
}

fn call(function: &str, body: impl FnOnce() -> Code) -> Code {
    match text(function).as_deref() {
        None => body(),
        Some("crash") => process::abort(),
        Some("hang") => loop {
            thread::park();
        },
        Some(code) => code.parse().unwrap(),
    }
}

unsafe fn answer<T>(function: &str, out: *mut T, value: impl FnOnce() -> T) -> Code {
    call(function, || {
        unsafe { out.write(value()) };
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Code {
    call("nvmlInit_v2", || 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut [u8; 7], _: u32) -> Code {
    let version = || format!("{:.6}\0", text("version").unwrap_or("570.86".into()));
    unsafe {
        answer("nvmlSystemGetDriverVersion", out, || version().as_bytes().try_into().unwrap())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, out: *mut usize) -> Code {
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let Some(Ok(gpu)) = uuid.get(4..6).map(|digits| usize::from_str_radix(digits, 16)) else {
        return NOT_FOUND;
    };
    unsafe { answer("nvmlDeviceGetHandleByUUID", out, || gpu + 1) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: usize, out: *mut Memory) -> Code {
    let (total, used) = (80 << 30, number(device, "used").unwrap_or(0) << 20);
    let memory = || Memory { version: 0, total, reserved: 0, free: total - used, used };
    unsafe { answer("nvmlDeviceGetMemoryInfo_v2", out, memory) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetTemperature(device: usize, _: u32, out: *mut u32) -> Code {
    unsafe { answer("nvmlDeviceGetTemperature", out, || 59 + device as u32) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUtilizationRates(_: usize, out: *mut [u32; 2]) -> Code {
    unsafe { answer("nvmlDeviceGetUtilizationRates", out, || [97, 40]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    device: usize,
    out: *mut u64,
) -> Code {
    let reasons = || number(device, "throttle").unwrap_or(0);
    unsafe { answer("nvmlDeviceGetCurrentClocksThrottleReasons", out, reasons) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: usize,
    _: u32,
    _: u32,
    out: *mut u64,
) -> Code {
    unsafe { answer("nvmlDeviceGetTotalEccErrors", out, || number(device, "ecc").unwrap_or(0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: usize,
    count: i32,
    fields: *mut FieldValue,
) -> Code {
    call("nvmlDeviceGetFieldValues", || {
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            field.value = number(device, &format!("field{}", field.id)).unwrap_or(0);
            (field.kind, field.code) = (UNSIGNED_INT, 0);
        }
        0
    })
}

/// A set holds the handles of the devices that are registered with it.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlEventSetCreate(out: *mut *mut Vec<usize>) -> Code {
    unsafe { answer("nvmlEventSetCreate", out, || Box::into_raw(Box::default())) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_: *mut Vec<usize>) -> Code {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceRegisterEvents(
    device: usize,
    kinds: u64,
    set: *mut Vec<usize>,
) -> Code {
    call("nvmlDeviceRegisterEvents", || {
        unsafe { &mut *set }.extend((kinds & XID_EVENT != 0).then_some(device));
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlEventSetWait_v2(set: *mut Vec<usize>, out: *mut Event, _: u32) -> Code {
    let pending = |&device: &usize| Some((device, number(device, "xid")?));
    let Some((device, data)) = unsafe { &*set }.iter().find_map(pending) else { return TIMEOUT };
    fs::remove_file(path(&format!("{}.xid", device - 1))).unwrap();
    unsafe {
        answer("nvmlEventSetWait_v2", out, || Event {
            device,
            kind: XID_EVENT,
            data,
            instances: [0; 2],
        })
    }
}
