//! Counts TPUs on the PCI bus.

use super::{Device, DeviceKind, DeviceRoot, Devices};

const GOOGLE: &str = "0x1ae0";

impl DeviceRoot {
    /// This node's TPUs, if it has any. It reads only sysfs.
    ///
    /// The count is of PCI devices, which are chips on every generation but 7x, with two a chip.
    pub fn tpus(&self) -> Option<Devices> {
        let addresses = self.pci_devices(GOOGLE);
        let details: Vec<_> = addresses.into_iter().filter_map(|at| self.tpu(at)).collect();
        let count = u32::try_from(details.len()).ok().filter(|&count| count > 0)?;
        Some(Devices { kind: DeviceKind::Tpu, count, details, ..Devices::default() })
    }

    /// The TPU at an address. Google's network cards and disks have the same vendor.
    fn tpu(&self, address: String) -> Option<Device> {
        let generation = match self.pci(&address, "device")?.as_str() {
            "0x0027" => match self.pci(&address, "subsystem_device").as_deref() {
                Some("0x004e") => Some("v2"),
                Some("0x004f") => Some("v3"),
                _ => None,
            },
            "0x0056" => None,
            "0x005e" => Some("v4"),
            "0x0062" => Some("v5p"),
            "0x0063" => Some("v5e"),
            "0x006f" => Some("v6e"),
            "0x0076" => Some("7x"),
            _ => return None,
        };
        let name = generation.map(str::to_owned);
        let mut tpu = Device { name, pci_address: Some(address), ..Device::default() };
        self.locate(&mut tpu);
        Some(tpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The TPUs on a bus of these vendor, device and subsystem ids.
    fn tpus(bus: &[[&str; 3]]) -> Option<Devices> {
        let files = bus.iter().enumerate().flat_map(|(slot, ids)| {
            ["vendor", "device", "subsystem_device"].iter().zip(ids).map(move |(file, id)| {
                (format!("sys/bus/pci/devices/0000:00:{slot:02x}.0/{file}"), format!("{id}\n"))
            })
        });
        let (root, _directory) = DeviceRoot::with_files(files);
        root.tpus()
    }

    #[test]
    fn every_generation_is_counted_and_named() {
        for (device, subsystem, name) in [
            ("0x0027", "0x004e", Some("v2")),
            ("0x0027", "0x004f", Some("v3")),
            ("0x005e", "0x0000", Some("v4")),
            ("0x0062", "0x0000", Some("v5p")),
            ("0x0063", "0x0000", Some("v5e")),
            ("0x006f", "0x0000", Some("v6e")),
            ("0x0076", "0x0000", Some("7x")),
            ("0x0056", "0x0000", None),
        ] {
            let found = tpus(&[[GOOGLE, device, subsystem]; 4]).unwrap();
            assert_eq!((found.kind, found.count), (DeviceKind::Tpu, 4));
            assert_eq!(found.details[3].name.as_deref(), name);
        }
    }

    #[test]
    fn other_devices_do_not_count() {
        let network_card = [GOOGLE, "0x0042", "0x0058"];
        let other_vendor = ["0x8086", "0x005e", "0x0000"];
        assert_eq!(tpus(&[]), None);
        assert_eq!(tpus(&[network_card, other_vendor]), None);
        assert_eq!(tpus(&[network_card, [GOOGLE, "0x005e", "0x0000"]]).unwrap().count, 1);
    }
}
