//! Everything that planning knows about the node, from the live machine or from a snapshot.

mod installation;
mod live;
mod metadata;
mod recorder;
mod snapshot;

use std::net::IpAddr;

use muster_engine::devices::{CpuTopology, Devices};

pub use installation::Installation;
pub use live::{Live, read_text};
pub use recorder::Recorder;
pub use snapshot::Snapshot;

use crate::contract::Pairs;
use crate::secrets::Secrets;
use crate::wildcard;

/// The kernel follows no more than this in one path.
const MOST_LINKS: u32 = 40;

/// An answer that may be missing, or a clause that says why it could not be had.
pub type Lookup<T> = Result<Option<T>, String>;

pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<String>;

    /// Sorted by name. `*` in the pattern stands for any text.
    fn variables(&self, pattern: &str) -> Pairs;

    /// Where an absolute path leads, with links followed. It need not exist.
    fn resolve(&self, path: &str) -> String;

    fn exists(&self, path: &str) -> bool;

    fn read_file(&self, path: &str) -> Lookup<String>;

    /// Sorted. The names of directories end in `/`.
    fn list_directory(&self, path: &str) -> Lookup<Vec<String>>;

    fn metadata(&self, key: &str) -> Lookup<String>;

    fn hostname(&self) -> String;

    /// Those by which other nodes may reach this one, IPv4 first.
    fn addresses(&self) -> Vec<IpAddr>;

    /// The logical CPUs that muster may use, within its cgroup's quota.
    fn cpu_count(&self) -> u32;

    /// Whether those CPUs are the threads of one core, on a machine that has more.
    fn is_bound_to_one_core(&self) -> bool;

    /// The Python environment that muster is installed in.
    fn installation(&self) -> Option<Installation>;

    /// The error gives the cure as well as the cause.
    fn devices(&self) -> Result<Devices, String>;

    /// The CPUs to which workers can be pinned. Only the live machine has any.
    fn cpu_topology(&self) -> Option<CpuTopology> {
        None
    }

    /// The secrets in the node's variables.
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.variables("*").iter().for_each(|(name, value)| secrets.learn(name, value));
        secrets
    }
}

type Variables = std::collections::BTreeMap<String, String>;

fn matching(variables: &Variables, pattern: &str) -> Pairs {
    let matches = variables.iter().filter(|(name, _)| wildcard::matches(pattern, name));
    matches.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// An absolute path without `.`, `..` or a closing `/`, worked out from its text alone.
fn normalise(path: &str) -> String {
    let mut names = Vec::new();
    for name in wildcard::segments(path) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    format!("/{}", names.join("/"))
}
