//! A connection on which a child of muster's writes lines.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};

/// The most that is read at once. A peer whose line is longer is not muster's own.
const MAX_LINE_BYTES: usize = 4 << 20;

/// The supervisor's end of the connection. No method blocks.
pub(crate) struct Channel {
    stream: UnixStream,
    unfinished: Vec<u8>,
    is_closed: bool,
}

impl Channel {
    pub(crate) fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, unfinished: Vec::new(), is_closed: false })
    }

    /// A channel, and its other end for the next child to inherit.
    pub(crate) fn to_child() -> io::Result<(Self, UnixStream)> {
        let (own_end, other_end) = UnixStream::pair()?;
        fcntl_setfd(&other_end, FdFlags::empty())?;
        Ok((Self::new(own_end)?, other_end))
    }

    /// The lines that have come in full.
    pub(crate) fn read_lines(&mut self) -> Vec<String> {
        let room = MAX_LINE_BYTES - self.unfinished.len();
        let result = (&self.stream).take(room as u64).read_to_end(&mut self.unfinished);
        self.is_closed |= !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let end = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |newline| newline + 1);
        let lines =
            String::from_utf8_lossy(&self.unfinished[..end]).lines().map(String::from).collect();
        self.unfinished.drain(..end);
        lines
    }

    /// Whether the last read found that nothing more will come.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// It is an error if the socket cannot take all of it at once.
    pub(crate) fn send(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.stream).write_all(bytes)
    }

    /// Whether the other end has closed, and so the process may have been reaped and its number reused.
    pub(crate) fn has_hung_up(&self) -> bool {
        let mut hang_up = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        poll(&mut hang_up, Some(&Timespec::default())) == Ok(1)
    }

    pub(crate) fn try_clone_stream(&self) -> io::Result<UnixStream> {
        self.stream.try_clone()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
