//! Counts AMD's GPUs, as ROCm would, from the kernel's topology.
//!
//! The files are those of `kfd_topology.c` in the kernel. The lists are read as `amd_filter_device.cpp`
//! in ROCr and `rocdevice.cpp` in HIP's runtime read them.

use rustix::fs::{Access, access};

use super::{Device, DeviceKind, DeviceRoot, Devices};

/// The list that ROCm's runtime applies first.
pub(super) const RUNTIME_VARIABLE: &str = "ROCR_VISIBLE_DEVICES";
/// HIP then chooses among what is left, by the first of these that is set.
pub(super) const HIP_VARIABLES: [&str; 2] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

const TOPOLOGIES: [&str; 2] =
    ["sys/devices/virtual/kfd/kfd/topology/nodes", "sys/class/kfd/kfd/topology/nodes"];

impl DeviceRoot {
    /// Those that a HIP program with these variables would see, if there are any.
    pub(super) fn amd_gpus(&self, variable: impl Fn(&str) -> Option<String>) -> Option<Devices> {
        let topology =
            TOPOLOGIES.into_iter().find(|it| self.can_use("dev/kfd") && self.path(it).is_dir())?;
        let mut nodes =
            Vec::from_iter(self.list(topology).iter().filter_map(|name| name.parse::<u32>().ok()));
        nodes.sort_unstable();
        let mut details = Vec::from_iter(
            nodes.iter().filter_map(|node| self.amd_gpu(&format!("{topology}/{node}"))),
        );
        for list in [variable(RUNTIME_VARIABLE), HIP_VARIABLES.into_iter().find_map(variable)]
            .into_iter()
            .flatten()
        {
            details = select(&details, &list);
        }
        let count = details.len() as u32;
        (count > 0).then(|| Devices {
            kind: DeviceKind::Rocm,
            count,
            details,
            ..Devices::default()
        })
    }

    /// `None` for a CPU, and for a GPU that a container or a cgroup withholds.
    fn amd_gpu(&self, node: &str) -> Option<Device> {
        let properties = self.read(&format!("{node}/properties"))?;
        let number = |name| property(&properties, name).filter(|&value| value != 0);
        number("simd_count")?;
        self.can_use(&format!("dev/dri/renderD{}", number("drm_render_minor")?)).then_some(())?;
        let location = number("location_id").unwrap_or(0);
        let address = |function| {
            format!(
                "{:04x}:{:02x}:{:02x}.{function}",
                number("domain").unwrap_or(0),
                (location >> 8) & 0xff,
                (location >> 3) & 0x1f
            )
        };
        // Some kernels give a partition's number in place of the function.
        let address = Some(address(location & 7))
            .filter(|it| self.pci(it, "vendor").is_some())
            .unwrap_or_else(|| address(0));
        let target = number("gfx_target_version")
            .map(|it| format!("gfx{}{:x}{:x}", it / 10_000, it / 100 % 100, it % 100));
        let memory = self.read(&format!("{node}/mem_banks/0/properties"));
        let mut gpu = Device {
            name: self.pci(&address, "product_name").filter(|name| !name.is_empty()).or(target),
            memory_bytes: memory.and_then(|it| property(&it, "size_in_bytes")),
            uuid: number("unique_id").map(|id| format!("GPU-{id:016x}")),
            pci_address: Some(address),
            ..Device::default()
        };
        self.locate(&mut gpu);
        Some(gpu)
    }

    fn can_use(&self, file: &str) -> bool {
        access(self.path(file), Access::READ_OK | Access::WRITE_OK).is_ok()
    }
}

/// The number after `name` in a file with one such pair a line.
pub(super) fn property(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}

/// The GPUs that a list names by index or UUID, up to its first entry that names none.
fn select(gpus: &[Device], list: &str) -> Vec<Device> {
    let position = |entry: &str| match entry.trim().to_ascii_uppercase() {
        uuid if uuid.len() > 4 && uuid.starts_with("GPU-") => gpus.iter().position(|gpu| {
            gpu.uuid.as_ref().is_some_and(|it| it.to_ascii_uppercase().starts_with(&uuid))
        }),
        index => index.parse().ok().filter(|&index: &usize| index < gpus.len()),
    };
    let mut chosen = Vec::new();
    for index in list.split(',').map_while(position) {
        if !chosen.contains(&index) {
            chosen.push(index);
        }
    }
    chosen.into_iter().map(|index| gpus[index].clone()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_list_gives_a_gpu_twice_or_one_that_is_not_there(list in "([0-5]|-1|GPU-0[0-5]?|x| |,){0,12}") {
            let gpu = |id| Device { uuid: Some(format!("GPU-0{id}")), ..Device::default() };
            let gpus = [0, 1, 2].map(gpu);
            let chosen = select(&gpus, &list);
            prop_assert_eq!(gpus.iter().filter(|it| chosen.contains(it)).count(), chosen.len());
        }
    }
}
