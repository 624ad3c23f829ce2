//! Chooses the CPUs on which a device's worker runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{CpuList, Device, DeviceRoot};

/// How closely a worker is tied to its device. The modes are those of torchrun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumaBinding {
    /// Every CPU of the device's NUMA node.
    Node,
    /// Every CPU of the socket that holds that node.
    Socket,
    /// An equal share of the node's physical cores for each device on it.
    Exclusive,
    /// The node's cores that share one last-level cache: another for each device, while they last.
    CoreComplex,
}

impl NumaBinding {
    /// Every mode.
    pub const ALL: [Self; 4] = [Self::Node, Self::Socket, Self::Exclusive, Self::CoreComplex];

    /// The mode's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Socket => "socket",
            Self::Exclusive => "exclusive",
            Self::CoreComplex => "core-complex",
        }
    }
}

impl fmt::Display for NumaBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for NumaBinding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mode = Self::ALL.into_iter().find(|mode| mode.name() == text);
        mode.ok_or_else(|| format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Why a device's worker cannot be pinned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumaError {
    /// sysfs does not describe the device.
    #[error("the kernel does not say which CPUs are near it")]
    Unknown,
    /// The inherited mask has no CPU near the device.
    #[error("its CPUs are {near}, and this process may use none of them")]
    OutsideMask {
        /// The CPUs near the device.
        near: CpuList,
    },
    /// There are not enough cores to give each device its own.
    #[error("{devices} devices are near only {cores} usable cores")]
    TooFewCores {
        /// The devices on the NUMA node.
        devices: usize,
        /// The node's physical cores within the inherited mask.
        cores: usize,
    },
}

/// The CPUs that this process may use, and the hardware that they share.
#[derive(Clone, Debug)]
pub struct CpuTopology {
    cpus: Vec<Cpu>,
}

/// A logical CPU. Its socket, core and cache are each named by the first CPU that shares them.
#[derive(Clone, Copy, Debug)]
struct Cpu {
    id: usize,
    socket: usize,
    core: usize,
    cache: usize,
}

impl CpuTopology {
    /// Describes the CPUs of the calling thread's affinity mask.
    pub fn inherited(root: &DeviceRoot) -> Self {
        Self::read(root, &CpuList::allowed())
    }

    fn read(root: &DeviceRoot, allowed: &CpuList) -> Self {
        Self { cpus: allowed.iter().map(|id| Cpu::read(root, id)).collect() }
    }

    /// The CPUs for the worker of `devices[index]`: never none, and all within the inherited mask.
    pub fn cpus_for(
        &self,
        mode: NumaBinding,
        devices: &[Device],
        index: usize,
    ) -> Result<CpuList, NumaError> {
        let near = devices.get(index).map(|device| &device.near_cpus);
        let near = near.filter(|near| !near.is_empty()).ok_or(NumaError::Unknown)?;
        let usable: Vec<_> = self.cpus.iter().filter(|cpu| near.contains(cpu.id)).collect();
        if usable.is_empty() {
            return Err(NumaError::OutsideMask { near: near.clone() });
        }
        let on_node = |devices: &[Device]| devices.iter().filter(|d| d.near_cpus == *near).count();
        let (place, sharers) = (on_node(&devices[..index]), on_node(devices));

        match mode {
            NumaBinding::Node => Ok(ids(usable)),
            NumaBinding::Socket => {
                let on_socket = |cpu: &&Cpu| usable.iter().any(|near| near.socket == cpu.socket);
                Ok(ids(self.cpus.iter().filter(on_socket)))
            }
            NumaBinding::Exclusive => {
                let cores = group(usable, |cpu| cpu.core);
                let (each, spare) = (cores.len() / sharers, cores.len() % sharers);
                if each == 0 {
                    return Err(NumaError::TooFewCores { devices: sharers, cores: cores.len() });
                }
                let start = |place: usize| place * each + place.min(spare);
                Ok(ids(cores[start(place)..start(place + 1)].concat()))
            }
            NumaBinding::CoreComplex => {
                let mut complexes = group(usable, |cpu| cpu.cache);
                complexes.sort_by_key(|cpus| Reverse(cpus.len()));
                Ok(ids(complexes.swap_remove(place % complexes.len())))
            }
        }
    }
}

impl Cpu {
    /// Where sysfs is silent, a CPU is a core of its own, and all share one socket and one cache.
    fn read(root: &DeviceRoot, id: usize) -> Self {
        let directory = format!("sys/devices/system/cpu/cpu{id}");
        let read = |file: &str| root.read(&format!("{directory}/{file}"));
        let first = |file: &str| read(file)?.parse::<CpuList>().ok()?.iter().next();
        let caches = root.list(&format!("{directory}/cache")).into_iter().filter_map(|cache| {
            let level: u8 = read(&format!("cache/{cache}/level"))?.parse().ok()?;
            Some((level, first(&format!("cache/{cache}/shared_cpu_list"))?))
        });
        Self {
            id,
            socket: first("topology/core_siblings_list").unwrap_or(0),
            core: first("topology/thread_siblings_list").unwrap_or(id),
            cache: caches.max().map_or(0, |(_level, cache)| cache),
        }
    }
}

fn ids<'a>(cpus: impl IntoIterator<Item = &'a Cpu>) -> CpuList {
    cpus.into_iter().map(|cpu| cpu.id).collect()
}

/// Gathers the CPUs with equal keys, in the order of the keys.
fn group(cpus: Vec<&Cpu>, key: impl Fn(&Cpu) -> usize) -> Vec<Vec<&Cpu>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cpu in cpus {
        groups.entry(key(cpu)).or_default().push(cpu);
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::NumaBinding::{CoreComplex, Exclusive, Node, Socket};
    use super::*;

    /// The CPUs of each of four GPUs, three on NUMA node 0 and one on node 3, in a machine of 16
    /// cores: two to a cache, four to a node and eight to a socket. CPU `n + 16` is `n`'s twin.
    fn bind(mode: NumaBinding, allowed: &str) -> Vec<Result<String, NumaError>> {
        let sharing = |cpu: usize, cores: usize| {
            let first = cpu % 16 / cores * cores;
            (first..first + cores).flat_map(|core| [core, core + 16]).collect::<CpuList>()
        };
        let (root, _directory) = DeviceRoot::with_files((0..32).flat_map(|cpu| {
            [
                ("topology/thread_siblings_list", sharing(cpu, 1).to_string()),
                ("topology/core_siblings_list", sharing(cpu, 8).to_string()),
                ("cache/index0/level", "1".to_owned()),
                ("cache/index0/shared_cpu_list", sharing(cpu, 1).to_string()),
                ("cache/index3/level", "3".to_owned()),
                ("cache/index3/shared_cpu_list", sharing(cpu, 2).to_string()),
            ]
            .map(|(file, text)| (format!("sys/devices/system/cpu/cpu{cpu}/{file}"), text))
        }));
        let gpus =
            [0, 0, 0, 12].map(|cpu| Device { near_cpus: sharing(cpu, 4), ..Device::default() });
        let topology = CpuTopology::read(&root, &allowed.parse().unwrap());
        (0..4).map(|gpu| topology.cpus_for(mode, &gpus, gpu).map(String::from)).collect()
    }

    fn bound(mode: NumaBinding, allowed: &str) -> Vec<String> {
        bind(mode, allowed).into_iter().map(Result::unwrap).collect()
    }

    #[test]
    fn each_mode_on_a_whole_machine() {
        assert_eq!(bound(Node, "0-31")[2..], ["0-3,16-19", "12-15,28-31"]);
        assert_eq!(bound(Socket, "0-31")[2..], ["0-7,16-23", "8-15,24-31"]);
        assert_eq!(bound(Exclusive, "0-31"), ["0-1,16-17", "2,18", "3,19", "12-15,28-31"]);
        assert_eq!(
            bound(CoreComplex, "0-31"),
            ["0-1,16-17", "2-3,18-19", "0-1,16-17", "12-13,28-29"]
        );
    }

    #[test]
    fn each_mode_stays_within_the_inherited_mask() {
        assert_eq!(bound(Node, "1-12")[2..], ["1-3", "12"]);
        assert_eq!(bound(Socket, "1-12")[2..], ["1-7", "8-12"]);
        assert_eq!(bound(Exclusive, "1-12"), ["1", "2", "3", "12"]);
        assert_eq!(bound(CoreComplex, "1-12"), ["2-3", "1", "2-3", "12"]);
    }

    #[test]
    fn says_why_a_worker_cannot_be_pinned() {
        let results = bind(Exclusive, "0-1,16-17");
        assert_eq!(results[0], Err(NumaError::TooFewCores { devices: 3, cores: 2 }));
        assert!(matches!(results[3], Err(NumaError::OutsideMask { .. })));
        let topology = CpuTopology { cpus: Vec::new() };
        assert_eq!(topology.cpus_for(Node, &[Device::default()], 0), Err(NumaError::Unknown));
    }
}
