//! Finding out where hung workers are.
//!
//! Python's fault handler prints the stack of every thread on SIGABRT, even while the interpreter
//! is stuck in a collective. It must have been switched on, as `PYTHONFAULTHANDLER=1` does.

use muster_core::types::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::process::SignalExt;
use crate::process::stat::Program;
use crate::process::tree::Tree;

/// Asks one worker for its stack, and says whether there was anyone to ask. Without a `signal` of
/// its own, that is each Python in it that no other Python started.
pub(super) fn request(worker: Pid, signal: Option<Signal>, tree: &Tree) -> bool {
    let asked = if signal.is_some() { vec![worker] } else { tree.topmost(worker, is_python) };
    for &process in &asked {
        // Core files are turned off. If that fails, the stacks are still worth having.
        let no_core = Rlimit { current: Some(0), ..getrlimit(Resource::Core) };
        let _ = prlimit(Some(process), Resource::Core, no_core);
        signal.unwrap_or(Signal::ABRT).send(process);
        Signal::CONT.send(process);
    }
    !asked.is_empty()
}

fn is_python(process: Pid) -> bool {
    Program::of(process) == Program::Python
}
