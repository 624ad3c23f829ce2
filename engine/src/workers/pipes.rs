//! The reading ends of the workers' stdout and stderr.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use muster_core::agent::{Input, WorkerEvent};
use muster_core::types::Exit;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, ioctl_fionread};

use super::transcript::{Finding, Transcript};
use crate::output::{Router, Stream};

/// A pipe's default capacity.
const READ_SIZE: usize = 64 * 1024;

struct Pipe {
    /// `None` after the end of file.
    fd: Option<OwnedFd>,
    is_watched: bool,
    worker: usize,
    stream: Stream,
    /// Its number in the router.
    source: usize,
}

pub(super) struct Pipes {
    pipes: Vec<Pipe>,
    /// Unlike `poll`, epoll lists pipes in the order in which they became ready. That is all that
    /// can be known of the order of a worker's writes to its two streams.
    poller: OwnedFd,
    /// The workers' and then the services'.
    transcripts: Vec<Transcript>,
    /// How many of those are workers'. What a service writes is no sign of the job's health.
    workers: usize,
    buffer: Vec<u8>,
}

impl Pipes {
    pub(super) fn new(workers: usize, services: usize) -> io::Result<Self> {
        Ok(Self {
            pipes: Vec::new(),
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            transcripts: (0..workers + services).map(|_| Transcript::default()).collect(),
            workers,
            buffer: vec![0; READ_SIZE],
        })
    }

    pub(super) fn add(&mut self, fd: OwnedFd, worker: usize, stream: Stream, source: usize) {
        let mut pipe = Pipe { fd: Some(fd), is_watched: false, worker, stream, source };
        pipe.watch(true, self.pipes.len(), &self.poller);
        self.pipes.push(pipe);
    }

    /// Watches only the pipes whose output has somewhere to go.
    pub(super) fn watch(&mut self, router: &Router) {
        for (index, pipe) in self.pipes.iter_mut().enumerate() {
            pipe.watch(router.has_room(pipe.source), index, &self.poller);
        }
    }

    /// Readable when a watched pipe is.
    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// Reads once from each pipe that is ready, and says what that means to the agent.
    pub(super) fn read(&mut self, router: &mut Router, now: Instant, inputs: &mut Vec<Input>) {
        let mut ready: Vec<epoll::Event> = Vec::with_capacity(self.pipes.len().max(1));
        // Pipes that an interrupted call misses are still ready at the next.
        let _ = epoll::wait(&self.poller, spare_capacity(&mut ready), Some(&Timespec::default()));
        for event in ready {
            self.transfer(event.data.u64() as usize, router, now, inputs);
        }
    }

    /// Reads what a worker wrote before its exit, so that its last lines can be judged.
    pub(super) fn note_exit(
        &mut self,
        worker: usize,
        exit: Exit,
        router: &mut Router,
        inputs: &mut Vec<Input>,
    ) {
        let now = Instant::now();
        self.drain(|pipe| pipe.worker == worker, router, inputs);
        let finding = self.transcripts[worker].note_exit(exit, now);
        inputs.extend(finding.filter(|_| worker < self.workers).map(|it| it.input(worker)));
    }

    /// Takes what is left in all pipes.
    pub(super) fn close(&mut self, router: &mut Router) {
        self.drain(|_| true, router, &mut Vec::new());
        router.close_all(Instant::now());
    }

    pub(super) fn transcript(&self, worker: usize) -> &Transcript {
        &self.transcripts[worker]
    }

    /// Makes the transcripts start from here.
    pub(super) fn forget_last_lines(&mut self) {
        self.transcripts.fill_with(Transcript::default);
    }

    /// Empties the chosen pipes, however full the queues are.
    fn drain(
        &mut self,
        choose: impl Fn(&Pipe) -> bool,
        router: &mut Router,
        inputs: &mut Vec<Input>,
    ) {
        let now = Instant::now();
        self.read(router, now, inputs);
        for index in 0..self.pipes.len() {
            let fd = self.pipes[index].fd.as_ref().filter(|_| choose(&self.pipes[index]));
            // Only the bytes that are there now are read, since another process may go on writing.
            let mut left = fd.and_then(|fd| ioctl_fionread(fd).ok()).unwrap_or(0) as usize;
            while left > 0 {
                left = left.saturating_sub(self.transfer(index, router, now, inputs).max(1));
            }
        }
    }

    /// Reads into the buffer and passes that on. Returns how much it was.
    fn transfer(
        &mut self,
        index: usize,
        router: &mut Router,
        now: Instant,
        inputs: &mut Vec<Input>,
    ) -> usize {
        let pipe = &mut self.pipes[index];
        let Some(fd) = &pipe.fd else { return 0 };
        match rustix::io::read(fd, &mut self.buffer[..]) {
            Err(Errno::INTR) => 0,
            Ok(0) | Err(_) => {
                pipe.watch(false, index, &self.poller);
                pipe.fd = None;
                router.close(pipe.source, now);
                0
            }
            Ok(length) => {
                let data = &self.buffer[..length];
                let signs = router.write(pipe.source, data, now);
                let finding = self.transcripts[pipe.worker].push(pipe.stream, data, now);
                if pipe.worker < self.workers {
                    inputs.extend(signs.shows_life.then_some(Input::Output));
                    inputs.extend(signs.shows_training.then_some(Input::Training));
                    inputs.extend(finding.map(|finding| finding.input(pipe.worker)));
                }
                length
            }
        }
    }
}

impl Pipe {
    fn watch(&mut self, is_wanted: bool, key: usize, poller: &OwnedFd) {
        let Some(fd) = self.fd.as_ref().filter(|_| is_wanted != self.is_watched) else { return };
        let changed = match is_wanted {
            true => {
                epoll::add(poller, fd, epoll::EventData::new_u64(key as u64), epoll::EventFlags::IN)
            }
            false => epoll::delete(poller, fd),
        };
        // After a failure, the next wait tries again.
        self.is_watched ^= changed.is_ok();
    }
}

impl Finding {
    fn input(self, worker: usize) -> Input {
        Input::Worker(match self {
            Self::Traceback => WorkerEvent::Traceback(worker),
            Self::Survived => WorkerEvent::Survived(worker),
        })
    }
}
