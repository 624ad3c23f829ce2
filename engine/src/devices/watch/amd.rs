//! An AMD GPU's health, from the files that `amdgpu_ras.c` and `amdgpu_pm.c` give its PCI device.

use super::Reading;
use crate::devices::rocm::property;
use crate::devices::{Device, DeviceRoot};

pub(super) fn read(root: &DeviceRoot, gpu: &Device) -> Option<Reading> {
    let address = gpu.pci_address.as_deref()?;
    let number = |file: &str| root.pci(address, file)?.parse::<u64>().ok();
    let list = |directory| root.list(&format!("sys/bus/pci/devices/{address}/{directory}"));
    let counters = list("ras").into_iter().filter(|file| file.ends_with("_err_count"));
    let uncorrected =
        counters.filter_map(|file| property(&root.pci(address, &format!("ras/{file}"))?, "ue:"));
    // The largest models have no sensor at the edge, which is the first.
    let millidegrees = list("hwmon").iter().find_map(|chip| {
        (1..=2).find_map(|sensor| number(&format!("hwmon/{chip}/temp{sensor}_input")))
    });
    let bad_pages = root.pci(address, "ras/gpu_vram_bad_pages").unwrap_or_default();
    let has_page = |flag| bad_pages.lines().any(|page| page.trim_end().ends_with(flag));
    Some(Reading {
        utilization: number("gpu_busy_percent").map(|percent| percent as u32),
        used_bytes: number("mem_info_vram_used"),
        total_bytes: number("mem_info_vram_total"),
        temperature: millidegrees.map(|it| (it / 1000) as u32),
        uncorrected_errors: uncorrected.reduce(u64::saturating_add),
        is_lost: root.pci(address, "vendor").is_none(),
        is_remap_pending: has_page(": P"),
        has_remap_failed: has_page(": F"),
        ..Reading::default()
    })
}

/// The driver that comes with the kernel has no version of its own.
pub(super) fn driver_version(root: &DeviceRoot) -> Option<String> {
    root.read("sys/module/amdgpu/version").or_else(|| root.read("proc/sys/kernel/osrelease"))
}
