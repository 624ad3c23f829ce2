//! Where `/sys`, `/dev` and `/proc` are read from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{CpuList, Device};

/// The directory that holds the `sys`, `dev` and `proc` trees describing this node's hardware.
#[derive(Clone, Debug)]
pub struct DeviceRoot {
    substitute: Option<PathBuf>,
}

impl DeviceRoot {
    /// The variable that names a made-up tree to read in place of `/`.
    pub const VARIABLE: &str = "MUSTER_DEVICE_ROOT";

    /// The tree named by [`Self::VARIABLE`], else the real one.
    pub fn from_env() -> Self {
        let substitute = env::var_os(Self::VARIABLE).filter(|path| !path.is_empty());
        Self { substitute: substitute.map(PathBuf::from) }
    }

    /// Whether the hardware is made up, in which case no real service may be asked about it.
    pub fn is_substituted(&self) -> bool {
        self.substitute.is_some()
    }

    /// Whether this process can reach an InfiniBand, RoCE or EFA adapter.
    pub fn has_rdma(&self) -> bool {
        self.list("dev/infiniband").iter().any(|file| file.starts_with("uverbs"))
    }

    /// Whether the PCI bus has an NVIDIA GPU, which this process may or may not be able to use.
    pub fn has_nvidia_gpu(&self) -> bool {
        const NVIDIA: &str = "0x10de";
        const DISPLAY_CLASS: &str = "0x03";
        let addresses = self.pci_devices(NVIDIA);
        let mut classes = addresses.iter().filter_map(|address| self.pci(address, "class"));
        classes.any(|class| class.starts_with(DISPLAY_CLASS))
    }

    /// The makers of what the PCI bus calls a processing accelerator, or a GPU without a display.
    /// NVIDIA's devices are left out if its driver has already answered.
    pub(super) fn accelerators_on_bus(&self, has_cuda_driver: bool) -> Vec<String> {
        const CLASSES: [&str; 3] = ["0x12", "0x0302", "0x0380"];
        let maker = |address: &String| {
            let class = self
                .pci(address, "class")
                .filter(|it| CLASSES.iter().any(|known| it.starts_with(known)))?;
            match self.pci(address, "vendor")?.as_str() {
                "0x10de" => (!has_cuda_driver).then(|| "NVIDIA".into()),
                "0x1002" => Some("AMD".into()),
                "0x1da3" => Some("Intel Gaudi".into()),
                "0x8086" => Some("Intel".into()),
                // A server's management chip may call itself a display controller too.
                vendor => class.starts_with("0x12").then(|| format!("vendor {vendor}")),
            }
        };
        let makers: BTreeSet<String> =
            self.list("sys/bus/pci/devices").iter().filter_map(maker).collect();
        makers.into_iter().collect()
    }

    /// Whether this process has the device file through which the CUDA driver reaches GPUs:
    /// NVIDIA's own, or that of the Windows Subsystem for Linux.
    pub(super) fn grants_nvidia_gpus(&self) -> bool {
        ["dev/nvidiactl", "dev/dxg"].into_iter().any(|file| self.path(file).exists())
    }

    /// Whether the calling thread may run only on the hardware threads of one physical core,
    /// although the machine has more.
    #[doc(hidden)] // `muster-runtime` re-exports the type, and gains no method.
    pub fn is_bound_to_one_core(&self) -> bool {
        self.is_one_core_of_several(&CpuList::allowed())
    }

    fn is_one_core_of_several(&self, allowed: &CpuList) -> bool {
        let cpus = |file: &str| self.read(&format!("sys/devices/system/cpu/{file}"))?.parse().ok();
        let core: Option<CpuList> = (allowed.iter().next())
            .and_then(|first| cpus(&format!("cpu{first}/topology/thread_siblings_list")));
        core.zip(cpus("online")).is_some_and(|(core, online)| {
            allowed.iter().all(|cpu| core.contains(cpu)) && online.len() > core.len()
        })
    }

    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.substitute.as_deref().unwrap_or(Path::new("/")).join(relative)
    }

    /// A file's text, without the surrounding white space.
    pub(super) fn read(&self, relative: &str) -> Option<String> {
        fs::read_to_string(self.path(relative)).ok().map(|text| text.trim().to_owned())
    }

    /// The names in a directory, sorted; none if it cannot be read.
    pub(super) fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort_unstable();
        names
    }

    /// The addresses of one vendor's PCI devices, in bus order.
    pub(super) fn pci_devices(&self, vendor: &str) -> Vec<String> {
        let mut addresses = self.list("sys/bus/pci/devices");
        addresses.retain(|address| self.pci(address, "vendor").as_deref() == Some(vendor));
        addresses
    }

    /// One attribute of a PCI device.
    pub(super) fn pci(&self, address: &str, attribute: &str) -> Option<String> {
        self.read(&format!("sys/bus/pci/devices/{address}/{attribute}"))
    }

    /// Adds what the kernel knows of a device's place in the machine.
    pub(super) fn locate(&self, device: &mut Device) {
        let Some(address) = &device.pci_address else { return };
        // The kernel writes -1, which does not parse, for a device that belongs to no node.
        device.numa_node = self.pci(address, "numa_node").and_then(|node| node.parse().ok());
        let near_cpus = self.pci(address, "local_cpulist").and_then(|list| list.parse().ok());
        device.near_cpus = near_cpus.unwrap_or_default();
    }
}

#[cfg(test)]
impl DeviceRoot {
    /// A made-up tree of these paths and contents, which lasts as long as the returned directory.
    pub(super) fn with_files(
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> (Self, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = directory.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        (Self { substitute: Some(directory.path().to_owned()) }, directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_threads_of_one_core_are_one_core() {
        let is_bound = |online: &str, allowed: &str| {
            let (root, _directory) = DeviceRoot::with_files([
                ("sys/devices/system/cpu/online", online),
                ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,4\n"),
            ]);
            root.is_one_core_of_several(&allowed.parse().unwrap())
        };
        assert!(is_bound("0-7", "0,4") && is_bound("0-7", "0"));
        assert!(!is_bound("0-7", "0-1") && !is_bound("0-7", "0-7"));
        assert!(!is_bound("0,4", "0,4"), "the machine has no other core");
    }
}
