//! Turns the results of the device tests into findings.

use muster_core::types::{GpuHealth, GpuStatus};
use muster_engine::devices::{
    Checkup, Concern, DeviceKind, DeviceRoot, Devices, DriverError, GpuFault,
};

use super::finding::{Finding, size};
use crate::present::describe_gpu;
use crate::text::counted;

/// One finding for the devices as a whole, then at least one for each GPU that was selected.
pub fn findings(checkup: &Checkup, selected: &[u32], root: &DeviceRoot) -> Vec<Finding> {
    if checkup.devices.kind == DeviceKind::None && root.has_nvidia_gpu() {
        return vec![Finding::warning(
            "devices",
            "this machine has an NVIDIA GPU, but none is visible here",
            "Check the driver and CUDA_VISIBLE_DEVICES, and that the job or container was given GPUs.",
        )];
    }
    if !checkup.devices.uncounted.is_empty() {
        return vec![Finding::warning(
            "devices",
            format!(
                "this machine has accelerators ({}) that muster cannot count or use",
                checkup.devices.uncounted.join(", ")
            ),
            "Check their driver, and that the job or container has their device files.",
        )];
    }
    let mut findings = vec![Finding::ok("devices", summary(&checkup.devices))];
    let is_selected = |index: usize| selected.contains(&(index as u32));
    let others = (0..checkup.gpus.len()).filter(|&index| !is_selected(index)).count();
    if others > 0 {
        let message =
            format!("{} left untested for the node's other tasks", counted(others as u64, "GPU"));
        findings.push(Finding::ok("devices", message));
    }
    for (index, result) in checkup.gpus.iter().enumerate().filter(|&(index, _)| is_selected(index))
    {
        let outcome = match result {
            Ok(measured) => {
                let tested = size(measured.tested_bytes);
                Finding::ok("gpu", format!("the test kernel and {tested} of memory are right"))
            }
            Err(fault) => failure(fault),
        };
        let concerns = checkup.concerns(index).into_iter().map(warning);
        findings.extend([outcome].into_iter().chain(concerns).map(|found| found.about_gpu(index)));
    }
    findings
}

/// One for each GPU whose driver says how it is.
pub fn health_findings(statuses: &[GpuStatus]) -> impl Iterator<Item = Finding> {
    const CHECK: &str = "gpu-health";
    statuses.iter().filter_map(|gpu| {
        let problem =
            gpu.problem.as_ref().map(|problem| format!("it {problem}")).unwrap_or_default();
        let finding = match gpu.health {
            GpuHealth::Unknown => return None,
            GpuHealth::Ok => Finding::ok(CHECK, describe_gpu(gpu)),
            GpuHealth::Warning => {
                Finding::warning(CHECK, problem, "Reset the GPU when the node is next idle.")
            }
            GpuHealth::Bad => Finding::failure(
                CHECK,
                problem,
                "Reset the GPU or reboot the node, and replace the GPU if this comes back.",
            ),
        };
        Some(finding.about_gpu(gpu.index as usize))
    })
}

pub fn driver_failure(error: &DriverError) -> Finding {
    let remedy = sentence(error.fault.remedy());
    Finding::failure("devices", error, format!("{remedy} To go without GPUs, pass --devices none."))
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// What one device of this kind is called.
pub fn noun(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Cuda | DeviceKind::Rocm => "GPU",
        DeviceKind::Tpu => "TPU device",
        DeviceKind::Neuron => "Neuron core",
        DeviceKind::None => "device",
    }
}

fn summary(devices: &Devices) -> String {
    if devices.kind == DeviceKind::None {
        return "no accelerator is visible".to_owned();
    }
    let count = counted(devices.count, noun(devices.kind));
    match &devices.driver_version {
        Some(version) => format!("{count}, with a driver for CUDA {version}"),
        None => format!("{count}, counted but not tested"),
    }
}

fn failure(fault: &GpuFault) -> Finding {
    Finding::failure("gpu", fault, sentence(fault.remedy()))
}

fn warning(concern: Concern) -> Finding {
    let check = match concern {
        Concern::Slow { .. } => "gpu-speed",
        Concern::MemoryTaken { .. } => "gpu-memory",
    };
    Finding::warning(check, concern, sentence(concern.remedy()))
}
