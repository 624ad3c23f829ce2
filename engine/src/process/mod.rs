//! Linux processes: describing, starting, signalling and finding them.

pub(crate) mod family;
pub(crate) mod guard;
pub(crate) mod inbox;
pub(crate) mod oom;
pub(crate) mod open_files;
pub(crate) mod scratch;
mod signal;
pub(crate) mod spawn;
pub(crate) mod stat;
pub(crate) mod terminal;
pub(crate) mod tree;
pub(crate) mod witness;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use rustix::process::WaitStatus;

pub use signal::{Signal, UnknownSignal};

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

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// This signal killed it.
    Signal(Signal),
}

impl Exit {
    /// The status as a shell reports it: the code, or 128 plus the signal.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.status(),
        }
    }

    /// Whether a signal killed it that no other worker's failure brings about: any but SIGABRT.
    pub(crate) fn was_struck_down(self) -> bool {
        matches!(self, Self::Signal(signal) if signal != Signal::ABRT)
    }

    /// `None` if the process has only stopped or continued.
    pub(crate) fn from_wait(status: WaitStatus) -> Option<Self> {
        let code = status.exit_status().map(|code| Self::Code(code as u8));
        code.or_else(|| status.terminating_signal().map(|number| Self::Signal(Signal(number))))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
        }
    }
}
