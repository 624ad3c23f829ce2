//! NVIDIA GPUs' health, from NVML. A call that fails or is missing only leaves its value out.

use std::io;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE, NVML_FI_DEV_REMAPPED_PENDING,
};
use nvml_wrapper::{Device, EventSet, Nvml};

use super::{Reading, Target};

/// A program can cause thousands of events a second.
const MAX_EVENTS_AT_ONCE: usize = 256;
/// NVML's own number for an Xid that it does not know.
const UNKNOWN_XID: u64 = 999;
const RESET_GPU: u64 = 1;
const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power brake"),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
    (ThrottleReasons::SW_POWER_CAP, "its power cap"),
];

pub(super) struct Gpus<'a> {
    handles: Vec<Result<Device<'a>, NvmlError>>,
    /// Each set with the number of its target. A failed registration destroys a set, so each GPU
    /// has its own.
    events: Vec<(usize, EventSet<'a>)>,
    pub(super) driver_version: Option<String>,
}

pub(super) fn load() -> io::Result<Nvml> {
    Nvml::init().map_err(io::Error::other)
}

impl<'a> Gpus<'a> {
    /// NVML ignores `CUDA_VISIBLE_DEVICES` and has an order of its own, so GPUs are found by UUID.
    pub(super) fn open(nvml: &'a Nvml, targets: &[Target]) -> Self {
        let uuid = |target: &'_ Target| target.device.uuid.clone().unwrap_or_default();
        let handles =
            Vec::from_iter(targets.iter().map(|target| nvml.device_by_uuid(uuid(target))));
        let register = |(number, handle): (usize, &Result<Device<'a>, _>)| {
            let set = handle
                .as_ref()
                .ok()?
                .register_events(EventTypes::CRITICAL_XID_ERROR, nvml.create_event_set().ok()?);
            Some((number, set.ok()?))
        };
        let events = handles.iter().enumerate().filter_map(register).collect();
        Self { handles, events, driver_version: nvml.sys_driver_version().ok() }
    }

    pub(super) fn take_xids(&self) -> Vec<(usize, u64)> {
        let mut xids = Vec::new();
        for (number, set) in &self.events {
            for event in (0..MAX_EVENTS_AT_ONCE).map_while(|_| set.wait(0).ok()) {
                let xid = event
                    .event_data
                    .map(|xid| if let XidError::Value(code) = xid { code } else { UNKNOWN_XID });
                xids.extend(xid.map(|code| (*number, code)).filter(|it| !xids.contains(it)));
            }
        }
        xids
    }

    pub(super) fn read(&self) -> Vec<Option<Reading>> {
        let of_handle = |handle: &Result<Device<'_>, _>| match handle {
            Ok(gpu) => Some(read(gpu)),
            Err(NvmlError::GpuLost) => Some(Reading { is_lost: true, ..Reading::default() }),
            Err(_) => None,
        };
        self.handles.iter().map(of_handle).collect()
    }
}

fn read(gpu: &Device<'_>) -> Reading {
    let (memory, temperature) = (gpu.memory_info(), gpu.temperature(TemperatureSensor::Gpu));
    let errors = [memory.as_ref().err(), temperature.as_ref().err()];
    let needs_reset = errors.iter().any(|it| matches!(it, Some(NvmlError::ResetRequired)));
    let reasons = gpu.current_throttle_reasons().unwrap_or(ThrottleReasons::NONE);
    Reading {
        is_lost: errors.iter().any(|it| matches!(it, Some(NvmlError::GpuLost))),
        utilization: gpu.utilization_rates().ok().map(|rates| rates.gpu),
        used_bytes: memory.as_ref().ok().map(|memory| memory.used),
        total_bytes: memory.ok().map(|memory| memory.total),
        temperature: temperature.ok(),
        throttled_by: THROTTLES
            .iter()
            .find(|(reason, _)| reasons.contains(*reason))
            .map(|&(_, name)| name.into()),
        uncorrected_errors: gpu
            .total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)
            .ok(),
        is_remap_pending: field(gpu, NVML_FI_DEV_REMAPPED_PENDING) != 0,
        has_remap_failed: field(gpu, NVML_FI_DEV_REMAPPED_FAILURE) != 0,
        recovery_action: field(gpu, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION).max(if needs_reset {
            RESET_GPU
        } else {
            0
        }),
    }
}

/// One at a time, since an older driver refuses a whole list for a field that it does not know.
fn field(gpu: &Device<'_>, id: u32) -> u64 {
    let sample =
        gpu.field_values_for(&[FieldId(id)]).ok().and_then(|mut samples| samples.pop()?.ok());
    match sample.and_then(|sample| sample.value.ok()) {
        Some(SampleValue::U32(value)) => value.into(),
        Some(SampleValue::U64(value)) => value,
        Some(SampleValue::I64(value)) => value.try_into().unwrap_or(0),
        Some(SampleValue::F64(_)) | None => 0,
    }
}
