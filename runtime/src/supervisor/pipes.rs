//! The reading ends of the workers' stdout and stderr.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use memchr::memmem;
use rustix::io::{Errno, ioctl_fionread};

use crate::output::tail::{TRACEBACK, Tail};
use crate::output::{Router, Stream};
use crate::policy::Event;

/// A pipe's default capacity.
const READ_SIZE: usize = 64 * 1024;

struct Pipe {
    /// `None` after the end of file.
    fd: Option<OwnedFd>,
    worker: usize,
    stream: Stream,
    /// Its number in the router.
    source: usize,
    tail: Tail,
}

pub(super) struct Pipes {
    pipes: Vec<Pipe>,
    buffer: Vec<u8>,
}

impl Pipes {
    pub(super) fn new() -> Self {
        Self { pipes: Vec::new(), buffer: vec![0; READ_SIZE] }
    }

    pub(super) fn add(&mut self, fd: OwnedFd, worker: usize, stream: Stream, source: usize) {
        self.pipes.push(Pipe { fd: Some(fd), worker, stream, source, tail: Tail::default() });
    }

    /// The open pipes whose output has somewhere to go, by number.
    pub(super) fn wanted(&self, router: &Router) -> Vec<(usize, BorrowedFd<'_>)> {
        let wanted = self.pipes.iter().enumerate().filter(|(_, pipe)| router.has_room(pipe.source));
        wanted.filter_map(|(index, pipe)| Some((index, pipe.fd.as_ref()?.as_fd()))).collect()
    }

    /// Reads once from a pipe that is ready, and says what that means to the state machine.
    pub(super) fn read(&mut self, index: usize, router: &mut Router, now: Instant) -> Vec<Event> {
        let length = self.transfer(index, router, now);
        let Pipe { worker, stream, .. } = self.pipes[index];
        let is_traceback = stream == Stream::Stderr
            && memmem::find(&self.buffer[..length], TRACEBACK.as_bytes()).is_some();
        let output = (length > 0).then_some(Event::Output);
        output.into_iter().chain(is_traceback.then_some(Event::Traceback { worker })).collect()
    }

    /// Takes what is left in the pipes, however full the queues are.
    pub(super) fn drain(&mut self, router: &mut Router, now: Instant) {
        for index in 0..self.pipes.len() {
            // Only what is there now: a process outside the job may hold the pipe open.
            let waiting = self.pipes[index].fd.as_ref().and_then(|fd| ioctl_fionread(fd).ok());
            let mut left = waiting.unwrap_or(0) as usize;
            while left > 0 {
                left = left.saturating_sub(self.transfer(index, router, now).max(1));
            }
        }
        router.close_all(now);
    }

    /// The last lines that a worker wrote to a stream.
    pub(super) fn last_lines(&self, worker: usize, stream: Stream) -> Vec<String> {
        let pipe = self.pipes.iter().find(|pipe| (pipe.worker, pipe.stream) == (worker, stream));
        pipe.map(|pipe| pipe.tail.lines()).unwrap_or_default()
    }

    /// Makes the last lines start from here.
    pub(super) fn forget_last_lines(&mut self) {
        self.pipes.iter_mut().for_each(|pipe| pipe.tail = Tail::default());
    }

    /// Reads into the buffer and passes that on. Returns how much it was.
    fn transfer(&mut self, index: usize, router: &mut Router, now: Instant) -> usize {
        let pipe = &mut self.pipes[index];
        let Some(fd) = &pipe.fd else { return 0 };
        match rustix::io::read(fd, &mut self.buffer[..]) {
            Err(Errno::INTR) => 0,
            Ok(0) | Err(_) => {
                pipe.fd = None;
                router.close(pipe.source, now);
                0
            }
            Ok(length) => {
                router.write(pipe.source, &self.buffer[..length], now);
                pipe.tail.push(&self.buffer[..length]);
                length
            }
        }
    }
}
