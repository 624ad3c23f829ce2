//! The supervisor's end of the fork server. `python/server.py` describes what they say.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use memchr::memmem;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use rustix::process::{Pid, WaitOptions, waitpgid};

use super::template::{Template, Unforkable};
use super::{SEED_VARIABLE, order};
use crate::process::spawn::{Attachment, Child};
use crate::process::{Process, Signal};

/// The name that the server's source is imported under, since `muster` may be installed as well.
const PACKAGE: &str = "_muster_fork";
const SOURCES: [(&str, &str); 7] = [
    ("__init__.py", include_str!("python/__init__.py")),
    ("hazards.py", include_str!("python/hazards.py")),
    ("program.py", include_str!("python/program.py")),
    ("renew.py", include_str!("python/renew.py")),
    ("seeds.py", include_str!("python/seeds.py")),
    ("server.py", include_str!("python/server.py")),
    ("spares.py", include_str!("python/spares.py")),
];

/// Takes the working directory off the path, where a file could stand in for a standard module.
const BOOTSTRAP: &str = "import sys; sys.path[:] = sys.argv[1], *filter(None, sys.path); \
    from _muster_fork.server import main; main()";

/// A fork takes milliseconds, or seconds for a very large caller.
const FORK_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a wait for the server asks whether the job is ending.
const CANCEL_CHECK: Duration = Duration::from_millis(500);

/// The longest that the first worker runs before the next is forked.
const HEAD_START: Duration = Duration::from_millis(50);

/// Why a worker was not forked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ForkError {
    #[error(transparent)]
    Unforkable(#[from] Unforkable),
    #[error("the fork server does not answer, and may have run out of memory ({0})")]
    Server(#[from] io::Error),
    #[error("{0}")]
    Worker(String),
    #[error("the job is ending")]
    Cancelled,
}

/// Dropping it ends the server.
pub(crate) struct ForkServer {
    template: Template,
    /// The server's process id stays in it unread. It closes when the server dies.
    control: UnixStream,
    demand: Cell<Demand>,
}

/// The workers of the attempt that is being started.
#[derive(Clone, Copy, Default)]
struct Demand {
    workers: u32,
    asked_for: u32,
    may_restart: bool,
}

impl ForkServer {
    /// Puts the server's source in `scratch`, and describes the process that imports `preload` and
    /// exits, leaving the server behind. That process must inherit the descriptor.
    pub(crate) fn prepare(
        template: Template,
        preload: &[String],
        scratch: &Path,
    ) -> io::Result<(Self, Process, OwnedFd)> {
        let start = template.start.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        let home = scratch.join("fork");
        fs::create_dir_all(home.join(PACKAGE))?;
        for (name, source) in SOURCES {
            fs::write(home.join(PACKAGE).join(name), source)?;
        }
        let (control, server_end) = UnixStream::pair()?;
        fcntl_setfd(&server_end, FdFlags::empty())?;

        let descriptor = server_end.as_raw_fd().to_string();
        let own: [OsString; 5] = [
            "-c".into(),
            BOOTSTRAP.into(),
            home.into(),
            descriptor.into(),
            preload.join(",").into(),
        ];
        let argv = [&start.command.interpreter[..], &own, &start.command.program].concat();
        let mut process =
            Process { argv, directory: start.directory.clone(), ..Process::default() };
        for (name, value) in template.changes.clone() {
            match value {
                Some(value) => process.set.push((name, value)),
                None => process.unset.push(name),
            }
        }
        Ok((Self { template, control, demand: Cell::default() }, process, server_end.into()))
    }

    /// The server that `muster.spawn` forked before it executed muster.
    pub(crate) fn of_caller(control: UnixStream) -> Self {
        Self { template: Template::caller(), control, demand: Cell::default() }
    }

    pub(crate) fn template(&self) -> &Template {
        &self.template
    }

    /// `None` until the server is ready, and once it is dead, when the number may be another's.
    pub(crate) fn pid(&self) -> Option<Pid> {
        let mut announced = [0; 4];
        let peek = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let is_ready = matches!(recv(&self.control, &mut announced, peek), Ok((4, _)));
        let mut hang_up = [PollFd::new(&self.control, PollFlags::RDHUP)];
        let is_alive = poll(&mut hang_up, Some(&Timespec::default())) != Ok(1);
        Pid::from_raw(i32::from_be_bytes(announced).max(0)).filter(|_| is_ready && is_alive)
    }

    /// Whether a spawned worker would do the same work, only later.
    pub(crate) fn is_dispensable(&self) -> bool {
        self.template.start.is_some()
            && !self.template.changes.contains_key(&OsString::from(SEED_VARIABLE))
    }

    /// Begins an attempt. Knowing what is to come, the server can fork ahead of the requests.
    pub(crate) fn expect(&self, workers: usize, may_restart: bool) {
        self.demand.set(Demand { workers: workers as u32, asked_for: 0, may_restart });
    }

    /// As [`crate::process::spawn::spawn`]. A slow server is waited for until `is_cancelled`.
    pub(crate) fn fork(
        &self,
        process: &Process,
        cpus: &[usize],
        attachment: Attachment,
        is_cancelled: &mut dyn FnMut() -> bool,
    ) -> Result<Child, ForkError> {
        let demand = Demand { asked_for: self.demand.get().asked_for + 1, ..self.demand.get() };
        self.demand.set(demand);
        let difference = self.template.difference(process)?;
        let directory = process.directory.as_deref().filter(|_| self.template.start.is_none());
        let order = order::encode(&process.argv, &difference, directory, cpus, attachment);
        if attachment == Attachment::Terminal {
            let pid = self.request(
                &order,
                [rustix::stdio::stdout(), rustix::stdio::stderr()],
                is_cancelled,
            )?;
            return Ok(Child { pid, pipes: None });
        }
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let pid = self.request(&order, [stdout_end.as_fd(), stderr_end.as_fd()], is_cancelled)?;
        if demand.asked_for == 1 && demand.workers > 1 {
            give_head_start(pid);
        }
        Ok(Child { pid, pipes: Some([stdout.into(), stderr.into()]) })
    }

    fn request(
        &self,
        order: &[u8],
        outputs: [BorrowedFd<'_>; 2],
        is_cancelled: &mut dyn FnMut() -> bool,
    ) -> Result<Pid, ForkError> {
        let (mut channel, worker_end) = UnixStream::pair()?;
        channel.set_read_timeout(Some(CANCEL_CHECK))?;
        channel.set_write_timeout(Some(CANCEL_CHECK))?;
        self.send(&iter::once(worker_end.as_fd()).chain(outputs).collect::<Vec<_>>())?;
        drop(worker_end);
        let (deadline, mut unsent, mut answer) = (Instant::now() + FORK_TIMEOUT, order, Vec::new());
        let mut exchange = || {
            while !unsent.is_empty() {
                unsent = &unsent[channel.write(unsent)?..];
            }
            channel.shutdown(Shutdown::Write)?;
            channel.read_to_end(&mut answer)
        };
        while let Err(error) = exchange() {
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                return Err(error.into());
            }
            let is_cancelled = is_cancelled();
            if is_cancelled || Instant::now() >= deadline {
                // The next worker must not wait as long again, and no fork may start late.
                self.kill();
                let timed_out = io::Error::from(ErrorKind::TimedOut).into();
                return Err(if is_cancelled { ForkError::Cancelled } else { timed_out });
            }
        }
        let answer = String::from_utf8_lossy(&answer);
        match answer.parse().ok().filter(|&number| number > 0).and_then(Pid::from_raw) {
            Some(worker) => Ok(worker),
            None if answer.is_empty() => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            None => Err(ForkError::Worker(answer.into())),
        }
    }

    /// Ends the server and its spares, and gives its id if it was alive.
    fn kill(&self) -> Option<Pid> {
        let server = self.pid().inspect(|&server| Signal::KILL.send_to_group(server));
        // Later requests fail at once, however long the server takes to die.
        let _ = self.control.shutdown(Shutdown::Both);
        server
    }

    fn send(&self, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
        let Demand { workers, asked_for, may_restart } = self.demand.get();
        let counts = [workers.saturating_sub(asked_for), if may_restart { workers } else { 0 }];
        let request = counts.map(u32::to_be_bytes).concat();
        sendmsg(&self.control, &[IoSlice::new(&request)], &mut ancillary, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// Waits until the first worker waits. It usually serves what the others connect to, and a client
/// that comes too early backs off for longer than all the rest of a restart takes.
fn give_head_start(worker: Pid) {
    let is_busy = || {
        let status = fs::read(format!("/proc/{worker}/status")).unwrap_or_default();
        [b"\nState:\tR", b"\nState:\tD"].iter().any(|state| memmem::find(&status, *state).is_some())
    };
    let began = Instant::now();
    while is_busy() && began.elapsed() < HEAD_START {
        thread::sleep(Duration::from_millis(1));
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        if let Some(server) = self.kill() {
            while matches!(waitpgid(server, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
        }
    }
}
