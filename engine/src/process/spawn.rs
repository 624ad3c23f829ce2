//! Starting one process.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_core::types::STATUS_ABORTED;
use rustix::fs::{Access, access};
use rustix::process::{Pid, getpid, set_parent_process_death_signal, setpgid, setsid};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::guard::{IGNORED_BY_SUPERVISOR, relayed_signals};
use super::signal::SignalSet;
use super::{Process, Signal, SignalExt, open_files};

/// Where programs are looked for when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Why a process did not start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SpawnError {
    #[error("there is no command to run")]
    Empty,
    #[error("`{0}` is not found in PATH; check its spelling, or give its path, as in ./{0}")]
    NotInPath(PathBuf),
    #[error("`{0}` does not exist")]
    Missing(PathBuf),
    #[error("`{0}` is not an executable file; `chmod +x` it, or name its interpreter")]
    NotExecutable(PathBuf),
    #[error("`{0}` is not a program; begin it with a `#!` line, or name its interpreter")]
    NoInterpreter(PathBuf),
    #[error("the interpreter of `{0}` is not found; check its `#!` line, and its line endings")]
    MissingInterpreter(PathBuf),
    #[error("the working directory `{0}` does not exist")]
    NoDirectory(PathBuf),
    #[error("cannot execute `{0}`: {1}")]
    Exec(PathBuf, io::Error),
    #[error("cannot create a process: {0}; check the limits on processes, memory and open files")]
    Resources(io::Error),
}

impl SpawnError {
    /// The exit status that stands for it, as in a shell.
    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Empty | Self::NoDirectory(_) | Self::Resources(_) => STATUS_ABORTED,
            Self::NotExecutable(_) | Self::NoInterpreter(_) | Self::Exec(..) => 126,
            Self::NotInPath(_) | Self::Missing(_) | Self::MissingInterpreter(_) => 127,
        }
    }

    fn from_exec(program: PathBuf, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT) => Self::MissingInterpreter(program),
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
                Self::Resources(error)
            }
            _ => Self::Exec(program, error),
        }
    }
}

/// What a new process is connected to. It always inherits stdin and leads a process group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attachment {
    /// Pipes. It gets a session of its own, where reading the terminal does not stop it.
    Pipes,
    /// Pipes, in the background of muster's session.
    PipesInSession,
    /// muster's terminal, with the process in the foreground.
    Terminal,
}

/// A process that has started, and that the caller must reap.
pub(crate) struct Child {
    pub(crate) pid: Pid,
    /// The reading ends of its stdout and stderr.
    pub(crate) pipes: Option<[OwnedFd; 2]>,
}

/// Starts `process`, on `cpus` if any are given.
///
/// Call this from the main thread: the parent-death signal follows the thread, not the process.
pub(crate) fn spawn(
    process: &Process,
    cpus: &[usize],
    attachment: Attachment,
) -> Result<Child, SpawnError> {
    let name = process.argv.first().ok_or(SpawnError::Empty)?;
    if let Some(directory) = process.directory.as_ref().filter(|path| !path.is_dir()) {
        return Err(SpawnError::NoDirectory(directory.clone()));
    }
    let program = locate(name.as_ref(), process)?;
    let mut command = Command::new(&program);
    command.arg0(name).args(&process.argv[1..]);
    for name in &process.unset {
        command.env_remove(name);
    }
    command.envs(process.set.iter().map(|(name, value)| (name, value)));
    if let Some(directory) = &process.directory {
        command.current_dir(directory);
    }
    if attachment != Attachment::Terminal {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let cpus = cpu_set(cpus);
    // SAFETY: `prepare_child` makes only system calls.
    let child =
        unsafe { spawn_with(&mut command, move || prepare_child(attachment, cpus.as_ref())) };
    let mut child = child.map_err(|error| SpawnError::from_exec(program, error))?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let pipes = pipes.map(|(stdout, stderr)| [stdout.into(), stderr.into()]);
    Ok(Child { pid: Pid::from_child(&child), pipes })
}

/// Starts `command`, after running `prepare` in the child.
///
/// # Safety
///
/// `prepare` runs in a fork of a process with several threads, so it may only make system calls.
pub(super) unsafe fn spawn_with(
    command: &mut Command,
    prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<std::process::Child> {
    // A handler that ran in the child would tell the supervisor of a signal that was not for it.
    let handled: Vec<_> = relayed_signals().chain([Signal::CHLD, Signal::CONT]).collect();
    SignalSet::of(handled.iter().copied()).block_only();
    let before_exec = move || {
        handled.iter().copied().for_each(Signal::reset);
        prepare()?;
        SignalSet::of([]).block_only();
        Ok(())
    };
    // SAFETY: the closure makes only system calls, as the caller promises of `prepare`.
    let child = unsafe { command.pre_exec(before_exec) }.spawn();
    SignalSet::of([]).block_only();
    child
}

/// Raises the limit on open files if it cannot hold the pipes, logs and sockets of these workers.
pub(crate) fn make_room_for(workers: usize) {
    let needed = 10 * workers as u64 + 256;
    open_files::raise_limit(needed, needed);
}

/// Runs in the child, before it executes the program.
fn prepare_child(attachment: Attachment, cpus: Option<&CpuSet>) -> io::Result<()> {
    // This ends the worker even if the guard and the supervisor are killed together.
    set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    match attachment {
        Attachment::Pipes => drop(setsid()?),
        Attachment::PipesInSession => setpgid(None, None)?,
        Attachment::Terminal => {
            setpgid(None, None)?;
            rustix::termios::tcsetpgrp(rustix::stdio::stdin(), getpid())?;
        }
    }
    // Every Rust program ignores SIGPIPE.
    IGNORED_BY_SUPERVISOR.into_iter().chain([Signal::PIPE]).for_each(Signal::reset);
    cpus.map_or(Ok(()), |cpus| Ok(sched_setaffinity(None, cpus)?))
}

fn cpu_set(cpus: &[usize]) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    (set.count() > 0).then_some(set)
}

/// Finds the program as the process itself would: in its own `PATH` and working directory.
fn locate(name: &Path, process: &Process) -> Result<PathBuf, SpawnError> {
    let base = process.directory.as_deref().unwrap_or(Path::new("."));
    let is_path = name.as_os_str().as_bytes().contains(&b'/');
    let candidates: Vec<PathBuf> = if is_path {
        vec![base.join(name)]
    } else {
        let search = process.variable("PATH").unwrap_or(DEFAULT_PATH.into());
        env::split_paths(&search).map(|directory| base.join(directory).join(name)).collect()
    };
    let is_executable = |path: &&PathBuf| path.is_file() && access(*path, Access::EXEC_OK).is_ok();
    let name = name.to_owned();
    match candidates.iter().find(is_executable) {
        Some(program) if needs_a_shell(program) => Err(SpawnError::NoInterpreter(name)),
        Some(_) if is_path => Ok(name),
        Some(program) => std::path::absolute(program).map_err(|e| SpawnError::Exec(name, e)),
        None if candidates.iter().any(|path| path.is_file() || is_path && path.exists()) => {
            Err(SpawnError::NotExecutable(name))
        }
        None if is_path => Err(SpawnError::Missing(name)),
        None => Err(SpawnError::NotInPath(name)),
    }
}

/// Whether the C library would hand this file to `/bin/sh`, because it is in no executable format.
fn needs_a_shell(program: &Path) -> bool {
    let mut magic = Vec::new();
    let read = File::open(program).and_then(|file| file.take(4).read_to_end(&mut magic));
    read.is_ok() && !magic.starts_with(b"#!") && magic != b"\x7fELF"
}
