//! Questions about the node.

use std::net::IpAddr;

use crate::bindings::platform::muster::plugin::surroundings as host;
use crate::{DeviceKind, Devices, Pairs, Refusal};

/// The node, as far as the plugin's manifest lets it see.
pub trait Surroundings {
    /// A variable that muster inherited.
    fn variable(&self, name: &str) -> Option<String>;

    /// The variables whose names match, sorted by name. `*` stands for any text.
    fn variables(&self, pattern: &str) -> Pairs;

    /// The text of the file at an absolute path, or `None` if it is missing.
    fn read_file(&self, path: &str) -> Result<Option<String>, Refusal>;

    /// The sorted names in a directory, or `None` if it is missing. Directories end in `/`.
    fn list_directory(&self, path: &str) -> Result<Option<Vec<String>>, Refusal>;

    /// A value from the metadata service, such as `instance/attributes/tpu-env`.
    fn metadata(&self, key: &str) -> Result<Option<String>, Refusal>;

    /// The kernel's name for this node.
    fn hostname(&self) -> String;

    /// This node's own addresses, IPv4 first, without loopback and link-local ones.
    fn addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    /// The logical CPUs that muster may use.
    fn cpu_count(&self) -> u32;

    /// The accelerators that muster may use. This can be slow, so ask only when it matters.
    fn devices(&self) -> Result<Devices, Refusal>;

    /// Adds a line to muster's debug log.
    fn log(&self, message: &str);
}

impl Devices {
    /// How many devices of this kind there are.
    pub fn count_of(&self, kind: DeviceKind) -> u32 {
        if self.kind == kind { self.count } else { 0 }
    }
}

/// The surroundings that muster itself provides, inside the sandbox.
pub(crate) struct Host;

const UNREADABLE: &str = "Check that it is of the right kind and that this user may read it.";

impl Surroundings for Host {
    fn variable(&self, name: &str) -> Option<String> {
        host::variable(name)
    }

    fn variables(&self, pattern: &str) -> Pairs {
        host::variables(pattern)
    }

    fn read_file(&self, path: &str) -> Result<Option<String>, Refusal> {
        host::read_file(path).map_err(|cause| Refusal::new(path, cause, UNREADABLE))
    }

    fn list_directory(&self, path: &str) -> Result<Option<Vec<String>>, Refusal> {
        host::list_directory(path).map_err(|cause| Refusal::new(path, cause, UNREADABLE))
    }

    fn metadata(&self, key: &str) -> Result<Option<String>, Refusal> {
        let remedy = "Check that this machine can reach its metadata service.";
        host::metadata(key).map_err(|cause| Refusal::new(format!("metadata {key}"), cause, remedy))
    }

    fn hostname(&self) -> String {
        host::hostname()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        host::addresses().iter().filter_map(|address| address.parse().ok()).collect()
    }

    fn cpu_count(&self) -> u32 {
        host::cpu_count()
    }

    fn devices(&self) -> Result<Devices, Refusal> {
        // The host's text already ends with the cure.
        host::list_devices().map_err(|cause| Refusal::new("devices", cause, ""))
    }

    fn log(&self, message: &str) {
        host::log(message);
    }
}
