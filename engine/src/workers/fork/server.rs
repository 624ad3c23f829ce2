//! The supervisor's end of the fork server. `_fork/server.py` describes what they say.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::iter;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use muster_core::types::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use rustix::process::{Pid, WaitOptions, waitpgid};

use super::template::{Template, Unforkable};
use super::{SEED_VARIABLE, request};
use crate::process::spawn::{Attachment, Child};
use crate::process::{Process, SignalExt};
use crate::python;

/// A fork takes milliseconds, or seconds for a very large caller.
const FORK_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the rest of a request is offered to a server that has not read its start.
const WRITE_RETRY: Duration = Duration::from_millis(10);

/// Why a worker was not forked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ForkError {
    #[error(transparent)]
    Unforkable(#[from] Unforkable),
    #[error("the fork server does not answer, and may have run out of memory ({0})")]
    Server(#[from] io::Error),
    #[error("{0}")]
    Worker(String),
}

/// The supervisor's handle on the fork server. Dropping it ends the server.
pub(crate) struct ForkServer {
    template: Template,
    /// The server writes its process id here, and muster only peeks at it. It closes when the
    /// server dies.
    control: UnixStream,
    /// The server's process id, if it is known without reading `control`.
    pid: Option<Pid>,
    has_refused: AtomicBool,
}

/// How many more forks may be asked for. Knowing that, the server forks ahead of the requests.
#[derive(Clone, Copy)]
pub(crate) struct ForkCounts {
    /// In this attempt.
    pub(crate) to_come: u32,
    pub(crate) for_restart: u32,
}

/// A request that awaits its answer. If it is dropped, the fork exits instead of starting.
pub(crate) struct PendingFork {
    channel: UnixStream,
    unsent: Bytes,
    answer: Vec<u8>,
    pipes: Option<[OwnedFd; 2]>,
    deadline: Instant,
}

impl ForkServer {
    /// Puts the server's source in `scratch`, and describes the process that imports `preload` and
    /// exits, leaving the server behind. That process must inherit the descriptor.
    pub(crate) fn prepare(
        template: Template,
        preload: &[String],
        scratch: &Path,
    ) -> io::Result<(Self, Process, OwnedFd)> {
        let home = python::install_servers(scratch)?;
        let (control, server_end) = UnixStream::pair()?;
        fcntl_setfd(&server_end, FdFlags::empty())?;
        let arguments =
            [home.into(), server_end.as_raw_fd().to_string().into(), preload.join(",").into()];
        let process =
            template.process("_fork.server", &arguments).ok_or(ErrorKind::InvalidInput)?;
        Ok((Self::new(template, control, None), process, server_end.into()))
    }

    /// A server with this `pid`, or else one that will write its id to `control`.
    pub(crate) fn new(template: Template, control: UnixStream, pid: Option<Pid>) -> Self {
        Self { template, control, pid, has_refused: AtomicBool::new(false) }
    }

    /// The server that `muster.spawn` forked before it executed muster.
    pub(crate) fn of_caller(control: UnixStream) -> Self {
        Self::new(Template::caller(), control, None)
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
        let announced = Pid::from_raw(i32::from_be_bytes(announced).max(0)).filter(|_| is_ready);
        self.pid.or(announced).filter(|_| is_alive)
    }

    /// Whether it is alive, and none of its forks has refused to become a worker.
    pub(crate) fn is_fit(&self) -> bool {
        self.pid().is_some() && !self.has_refused.load(Ordering::Relaxed)
    }

    /// Whether a spawned worker would do the same work, only later.
    pub(crate) fn can_fall_back_to_spawn(&self) -> bool {
        self.template.start.is_some()
            && !self.template.changes.contains_key(&OsString::from(SEED_VARIABLE))
    }

    /// Asks for a worker such as [`crate::process::spawn::spawn`] would start. Never blocks.
    pub(crate) fn request(
        &self,
        process: &Process,
        cpus: &[usize],
        attachment: Attachment,
        counts: ForkCounts,
    ) -> Result<PendingFork, ForkError> {
        let difference = self.template.difference(process)?;
        let directory = process.directory.as_deref().filter(|_| self.template.start.is_none());
        let unsent =
            request::encode(&process.argv, &difference, directory, cpus, attachment).into();
        let (channel, worker_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let pipes = if attachment == Attachment::Terminal {
            self.send(
                worker_end.as_fd(),
                [rustix::stdio::stdout(), rustix::stdio::stderr()],
                counts,
            )?;
            None
        } else {
            let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
            self.send(worker_end.as_fd(), [stdout_end.as_fd(), stderr_end.as_fd()], counts)?;
            Some([stdout.into(), stderr.into()])
        };
        Ok(PendingFork {
            channel,
            unsent,
            answer: Vec::new(),
            pipes,
            deadline: Instant::now() + FORK_TIMEOUT,
        })
    }

    /// Ends the server and its spares, and gives its id if it was alive.
    fn kill(&self) -> Option<Pid> {
        let server = self.pid().inspect(|&server| Signal::KILL.send_to_group(server));
        // Later requests fail at once, however long the server takes to die.
        let _ = self.control.shutdown(Shutdown::Both);
        server
    }

    fn send(
        &self,
        channel: BorrowedFd<'_>,
        outputs: [BorrowedFd<'_>; 2],
        counts: ForkCounts,
    ) -> io::Result<()> {
        let descriptors: Vec<_> = iter::once(channel).chain(outputs).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        let request = [counts.to_come, counts.for_restart].map(u32::to_be_bytes).concat();
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        sendmsg(&self.control, &[IoSlice::new(&request)], &mut ancillary, flags)?;
        Ok(())
    }
}

impl PendingFork {
    /// The worker, once it has answered.
    pub(crate) fn poll(
        &mut self,
        server: &ForkServer,
        now: Instant,
    ) -> Result<Option<Child>, ForkError> {
        match self.exchange() {
            Ok(()) => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if now < self.deadline => return Ok(None),
            Err(_) => {
                // The next worker must not wait as long again.
                server.kill();
                return Err(io::Error::from(ErrorKind::TimedOut).into());
            }
        }
        let answer = String::from_utf8_lossy(&self.answer);
        match answer.parse().ok().filter(|&number| number > 0).and_then(Pid::from_raw) {
            Some(pid) => Ok(Some(Child { pid, pipes: self.pipes.take() })),
            None if answer.is_empty() => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            None => {
                server.has_refused.store(true, Ordering::Relaxed);
                Err(ForkError::Worker(answer.into()))
            }
        }
    }

    /// Readable when the answer has come.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    /// When to poll again even if no answer has come.
    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        if self.unsent.is_empty() { self.deadline } else { now + WRITE_RETRY }
    }

    fn exchange(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            self.unsent.advance(self.channel.write(&self.unsent)?);
        }
        self.channel.shutdown(Shutdown::Write)?;
        self.channel.read_to_end(&mut self.answer).map(drop)
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        if let Some(server) = self.kill() {
            while matches!(waitpgid(server, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
        }
    }
}
