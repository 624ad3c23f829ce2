//! Finding out where hung workers are.
//!
//! Python's fault handler prints the stack of every thread on SIGABRT, even while the interpreter
//! is stuck in a collective. It must have been switched on, as `PYTHONFAULTHANDLER=1` does.

use muster_core::types::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::process::SignalExt;
use crate::process::stat::Program;
use crate::process::tree::Tree;

/// How many of the innermost frames are kept.
const FRAMES: usize = 12;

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

/// The innermost frames of the main thread, which a dump lists last.
pub(super) fn main_thread(dump: &[String]) -> Vec<String> {
    let is_frame = |line: &String| line.starts_with("  File \"");
    let mut threads = dump.split(|line| !is_frame(line));
    let frames = threads.rfind(|frames| !frames.is_empty()).unwrap_or_default();
    frames.iter().take(FRAMES).map(|frame| frame.trim().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_last_thread_gives_its_innermost_frames(depths in prop::collection::vec(1..20_usize, 1..4)) {
            let frame = |thread, depth| format!("  File \"{thread}.py\", line {depth} in f");
            let mut dump = Vec::new();
            for (thread, &depth) in depths.iter().enumerate() {
                dump.push("Thread 0x7f (most recent call first):".to_owned());
                dump.extend((0..depth).map(|depth| frame(thread, depth)).chain([String::new()]));
            }
            let last = depths.len() - 1;
            let frames = (0..depths[last].min(FRAMES)).map(|depth| frame(last, depth)[2..].to_owned());
            prop_assert_eq!(main_thread(&dump), Vec::from_iter(frames));
        }
    }
}
