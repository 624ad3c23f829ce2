//! Recognises a node that has too little memory or too few threads to run any plugin, so that the
//! plugin is not blamed.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::engine::MEMORY_BYTES;
use crate::limits;

#[derive(Debug, thiserror::Error)]
pub enum Shortage {
    #[error(
        "the system refused the {} of address space that a plugin's memory lies in",
        limits::describe(MEMORY_BYTES)
    )]
    Memory,
    #[error("no thread could start: {0}")]
    Threads(io::Error),
}

impl Shortage {
    /// Whether the system refused memory. A plugin that passes its own budget fails another way.
    pub fn is_of_memory(error: &wasmtime::Error) -> bool {
        let cause = error.root_cause();
        error.is::<wasmtime::OutOfMemory>()
            || cause.downcast_ref() == Some(&Errno::NOMEM)
            || cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::OutOfMemory)
    }

    /// A sentence that names the limits which are in force.
    pub fn remedy(&self) -> String {
        let memory = [(Resource::As, "-v"), (Resource::Data, "-d")].into_iter();
        let mut in_force: Vec<_> = memory
            .filter_map(|(resource, flag)| {
                let bytes = usize::try_from(getrlimit(resource).current?).ok()?;
                Some(format!("`ulimit {flag}`, which is {}", limits::describe(bytes)))
            })
            .collect();
        if let Self::Threads(_) = self {
            in_force.push("the limit on processes (`ulimit -u`, or the cgroup's pids.max)".into());
        }
        match in_force.is_empty() {
            true => "Free some memory, or check the node's vm.overcommit_memory.".into(),
            false => format!("Raise {}.", in_force.join(", or ")),
        }
    }
}
