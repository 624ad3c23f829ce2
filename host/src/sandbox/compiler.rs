//! Compiles a stranger's plugin in a child process, within limits on memory and time.
//!
//! The compiler takes no fuel, and a small file can be made to keep it busy or to fill the memory.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

use super::code::portable_engine;
use super::progress::{POLL, Progress};
use super::{Shortage, Trap};
use crate::limits;

const TIME_LIMIT: Duration = Duration::from_secs(600);
/// A plugin with a whole Python in it needs about a quarter of this.
const MEMORY_LIMIT: u64 = 2 << 30;
/// Each of the compiler's threads needs memory of its own.
const MOST_THREADS: usize = 8;

const ARGUMENT: &str = "--compile-plugin";
/// Follows the native code. The supervisor may reap the child, so its status cannot be relied on.
const END: &[u8] = b"\xFFcompiled";

/// If this process is the child, compiles stdin to stdout and exits.
pub fn serve_if_compiler_child() {
    if env::args_os().nth(1).is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    if let Err(error) = serve() {
        eprint!("{}", error.root_cause());
    }
    process::exit(0)
}

fn serve() -> wasmtime::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, most) in [(Resource::Data, memory_limit()), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    let mut component = Vec::new();
    io::stdin().read_to_end(&mut component)?;
    let native = portable_engine()?.precompile_component(&component)?;
    let mut output = io::stdout();
    output.write_all(&native)?;
    output.write_all(END)?;
    Ok(output.flush()?)
}

fn memory_limit() -> u64 {
    getrlimit(Resource::Data).current.map_or(MEMORY_LIMIT, |limit| limit.min(MEMORY_LIMIT))
}

pub fn compile(component: &Arc<[u8]>, label: &str) -> Result<Vec<u8>, Trap> {
    tracing::debug!("compiling {label}");
    let progress =
        Progress::new(format!("compiling {label} ({})", limits::describe(component.len())));
    let output = run_child(Arc::clone(component), progress)
        .map_err(|error| Trap::Starved(Shortage::Threads(error)))?;
    let cause = match output {
        Some(mut native) if native.ends_with(END) => {
            native.truncate(native.len() - END.len());
            return Ok(native);
        }
        Some(message) => explain(&String::from_utf8_lossy(&message)),
        None => format!("it took over {} s", TIME_LIMIT.as_secs()),
    };
    Err(Trap::Uncompilable(cause))
}

/// All that the child has written, unless its time ran out.
fn run_child(component: Arc<[u8]>, mut progress: Progress) -> io::Result<Option<Vec<u8>>> {
    let threads = thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS));
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new("/proc/self/exe")
        .arg0("muster")
        .arg(ARGUMENT)
        .env("RAYON_NUM_THREADS", env::var("RAYON_NUM_THREADS").unwrap_or(threads.to_string()))
        // Ctrl-C is for muster to act on.
        .process_group(0)
        .stdin(Stdio::piped())
        .stderr(writer.try_clone()?)
        .stdout(writer)
        .spawn()?;
    let (input, (sender, receiver)) = (child.stdin.take(), mpsc::channel());
    let exchange = thread::Builder::new().spawn(move || {
        // A child that stops reading says why, or has been killed.
        _ = input.map(|mut input| input.write_all(&component));
        let mut output = Vec::new();
        _ = reader.read_to_end(&mut output);
        sender.send(output)
    });
    let output = exchange.map(|_| {
        loop {
            match receiver.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if progress.tick() < TIME_LIMIT => {}
                result => break result.ok(),
            }
        }
    });
    if !matches!(output, Ok(Some(_))) {
        _ = child.kill();
    }
    _ = child.wait();
    output
}

fn explain(message: &str) -> String {
    let lower = message.to_lowercase();
    let is_of_memory = ["memory allocation", "out of memory", "allocate memory"]
        .iter()
        .any(|it| lower.contains(it));
    match message.lines().find(|line| !line.trim().is_empty()) {
        _ if is_of_memory => {
            format!("that takes more than {} of memory", limits::describe(memory_limit() as usize))
        }
        Some(line) => line.into(),
        None => "the compiler was killed".into(),
    }
}
