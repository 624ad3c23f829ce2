//! The supervisor's end.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use muster_core::collective::Caller;

use super::{Question, RunningJob, SOCKET_NAME, Status};
use crate::control::socket::Socket;

/// The socket that `muster status` calls. No method blocks.
pub(crate) struct StatusSocket {
    socket: Socket,
    /// The scratch directory, by a path that is short enough for a socket however long its own is.
    directory: (File, PathBuf),
}

impl StatusSocket {
    pub(crate) fn open(scratch: &Path) -> io::Result<Self> {
        let directory = File::open(scratch)?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
        let socket = Socket::open(&SocketAddr::from_pathname(path.join(SOCKET_NAME))?)?;
        Ok(Self { socket, directory: (directory, path) })
    }

    /// This very job, for another thread to ask.
    pub(crate) fn job(&self) -> RunningJob {
        RunningJob::at(std::process::id(), &self.directory.1)
    }

    /// Readable when [`Self::serve`] has work to do.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.socket.fd()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.socket.deadline()
    }

    /// The questions that have come.
    pub(crate) fn serve(&mut self) -> Vec<(Caller, Question)> {
        let read = |(caller, call): (Caller, Vec<u8>)| {
            (caller, serde_json::from_slice(&call).unwrap_or(Question::Local))
        };
        self.socket.serve().into_iter().map(read).collect()
    }

    pub(crate) fn answer(&mut self, callers: &[Caller], status: &Status) {
        self.socket.answer(callers, &serde_json::to_vec(status).unwrap_or_default());
    }
}
