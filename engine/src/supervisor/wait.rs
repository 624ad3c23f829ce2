//! The one place where the supervisor sleeps.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Descriptors to wait on, each with a key that says whose it is.
pub(super) struct Sources<'a, K> {
    fds: Vec<PollFd<'a>>,
    keys: Vec<K>,
}

impl<K> Default for Sources<'_, K> {
    fn default() -> Self {
        Self { fds: Vec::new(), keys: Vec::new() }
    }
}

impl<'a, K: Copy> Sources<'a, K> {
    pub(super) fn add(&mut self, key: K, fds: impl IntoIterator<Item = BorrowedFd<'a>>) {
        self.fds.extend(fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        self.keys.resize(self.fds.len(), key);
    }

    /// Sleeps until a descriptor can be read or the deadline passes, and gives the keys of those
    /// that can be read.
    pub(super) fn wait(mut self, deadline: Option<Instant>) -> io::Result<Vec<K>> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match poll(&mut self.fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref())
            {
                Ok(_) => break,
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let sources = self.fds.iter().zip(self.keys);
        Ok(sources.filter(|(fd, _)| !fd.revents().is_empty()).map(|(_, key)| key).collect())
    }
}
