//! Counts the cores of AWS Trainium and Inferentia devices.

use super::{DeviceKind, DeviceRoot, Devices};

/// The cores of a Trainium1 or Inferentia2 device, assumed where sysfs does not say.
const USUAL_CORES: u8 = 2;

/// From Trainium2 on a device has this many physical cores, which by default work in pairs.
const PAIRED_CORES: u8 = 8;

impl DeviceRoot {
    /// The logical Neuron cores that this process can reach, if there are any.
    ///
    /// The device files decide: a container has only its own, whereas sysfs shows the whole host's.
    pub fn neuron_cores(&self) -> Option<Devices> {
        let files = self.list("dev");
        let devices = files.iter().filter(|file| is_neuron_device(file));
        let count = devices.map(|device| u32::from(self.logical_cores(device))).sum();
        (count > 0).then(|| Devices { kind: DeviceKind::Neuron, count, ..Devices::default() })
    }

    fn logical_cores(&self, device: &str) -> u8 {
        let physical = self.read(&format!("sys/devices/virtual/neuron_device/{device}/core_count"));
        match physical.and_then(|count| count.parse().ok()) {
            Some(PAIRED_CORES) => PAIRED_CORES / 2,
            Some(cores) => cores,
            None => USUAL_CORES,
        }
    }
}

fn is_neuron_device(file: &str) -> bool {
    file.strip_prefix("neuron").is_some_and(|index| index.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count on a host of 16 devices, of which this process has the first `granted`.
    fn cores(granted: u32, core_count: &str) -> Option<u32> {
        let host = (0..16).map(|index| {
            (format!("sys/devices/virtual/neuron_device/neuron{index}/core_count"), core_count)
        });
        let own = (0..granted).map(|index| (format!("dev/neuron{index}"), ""));
        let strangers = ["dev/neuron", "dev/neuron_ctl"].map(|file| (file.to_owned(), ""));
        let (root, _directory) = DeviceRoot::with_files(host.chain(own).chain(strangers));
        root.neuron_cores().map(|devices| devices.count)
    }

    #[test]
    fn whole_instances_have_their_documented_core_counts() {
        assert_eq!(cores(16, "4"), Some(64), "inf1.24xlarge");
        assert_eq!(cores(16, "2"), Some(32), "trn1.32xlarge");
        assert_eq!(cores(16, "8"), Some(64), "trn2.48xlarge");
    }

    #[test]
    fn only_devices_with_a_file_count() {
        assert_eq!(cores(0, "2"), None);
        assert_eq!(cores(3, "2"), Some(6));
        assert_eq!(cores(3, "unreadable"), Some(6));
    }
}
