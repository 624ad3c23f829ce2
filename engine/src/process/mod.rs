//! Linux processes: describing, starting, signalling and finding them.

mod cgroup;
mod channel;
pub(crate) mod family;
pub(crate) mod guard;
pub(crate) mod memory;
pub(crate) mod oom;
pub(crate) mod open_files;
pub(crate) mod priority;
pub(crate) mod receiver;
pub(crate) mod scratch;
mod signal;
pub(crate) mod spawn;
pub(crate) mod stat;
pub(crate) mod terminal;
pub(crate) mod tree;
pub(crate) mod witness;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use muster_core::types::{Exit, Signal};
use rustix::process::WaitStatus;

pub(crate) use channel::Channel;
pub(crate) use signal::SignalExt;

/// A program to start. No shell ever sees any of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// The program and its arguments. A bare name is looked up in the process's own `PATH`.
    pub argv: Vec<OsString>,
    /// Variables to add to those that it inherits.
    pub set: Vec<(OsString, OsString)>,
    /// Variables that it does not inherit.
    pub unset: Vec<OsString>,
    /// Its working directory, if not muster's.
    pub directory: Option<PathBuf>,
}

impl Process {
    /// The value that it will have for a variable.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let planned = self.set.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        planned.or_else(|| env::var_os(name).filter(|_| !self.unset.iter().any(|own| own == name)))
    }
}

/// How a process ended. `None` if it has only stopped or continued.
pub(crate) fn exit_of(status: WaitStatus) -> Option<Exit> {
    let signal = || Signal::try_from(status.terminating_signal()?).ok().map(Exit::Signal);
    status.exit_status().map(|code| Exit::Code(code as u8)).or_else(signal)
}
