//! A GPU's health and use, for people and as JSON.

use muster_core::types::{GpuHealth, GpuStatus};
use schemars::JsonSchema;
use serde::Serialize;

/// What its driver does not say is null.
#[derive(Serialize, JsonSchema)]
pub struct GpuJson {
    /// Its number as muster sees it.
    index: u32,
    /// `ok`, `warning`, `bad`, or `unknown` if its driver does not answer.
    health: &'static str,
    problem: Option<String>,
    utilization_percent: Option<u32>,
    used_bytes: Option<u64>,
    total_bytes: Option<u64>,
    temperature_celsius: Option<u32>,
    /// What has held its clock down in the last 30 s.
    throttled_by: Option<String>,
}

impl From<&GpuStatus> for GpuJson {
    fn from(gpu: &GpuStatus) -> Self {
        Self {
            index: gpu.index,
            health: gpu.health.name(),
            problem: gpu.problem.as_ref().map(ToString::to_string),
            utilization_percent: gpu.utilization,
            used_bytes: gpu.used_bytes,
            total_bytes: gpu.total_bytes,
            temperature_celsius: gpu.temperature,
            throttled_by: gpu.throttled_by.as_ref().map(ToString::to_string),
        }
    }
}

/// Such as `ok, 97% busy, 61/80 GiB, 68 °C`.
pub fn describe_gpu(gpu: &GpuStatus) -> String {
    let gib = |bytes: u64| bytes as f64 / f64::from(1 << 30);
    let parts = [
        Some(if gpu.health == GpuHealth::Bad { "BAD" } else { gpu.health.name() }.to_owned()),
        gpu.utilization.map(|percent| format!("{percent}% busy")),
        gpu.used_bytes
            .zip(gpu.total_bytes)
            .map(|(used, all)| format!("{:.0}/{:.0} GiB", gib(used), gib(all))),
        gpu.temperature.map(|degrees| format!("{degrees} °C")),
        gpu.throttled_by.as_ref().map(|reason| format!("throttled by {reason}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
