//! A queue of bytes, and the thread that writes them.
//!
//! muster shares its stdout with other processes and so cannot make it non-blocking, and a file
//! on a stalled network mount blocks regardless. Only a thread can afford to wait for them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::Stream;

/// What a queued chunk costs besides its bytes, so that many tiny ones also fill the queue.
const CHUNK_OVERHEAD: usize = 64;
/// The size of a write. To a slow reader they are small, so that its progress can be seen.
const LARGE_WRITE: usize = 128 * 1024;
const SMALL_WRITE: usize = 4096;
const SLOW_WRITE: Duration = Duration::from_millis(20);

/// Something to write to.
pub(super) struct Target {
    place: Place,
    has_failed: AtomicBool,
}

enum Place {
    Standard(Stream),
    /// Opened by the writing thread, since opening can block too.
    File(PathBuf, OnceLock<File>),
}

impl Target {
    pub(super) fn standard(stream: Stream) -> Arc<Self> {
        Arc::new(Self { place: Place::Standard(stream), has_failed: false.into() })
    }

    pub(super) fn file(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { place: Place::File(path, OnceLock::new()), has_failed: false.into() })
    }

    fn open(&self) -> io::Result<BorrowedFd<'_>> {
        match &self.place {
            Place::Standard(Stream::Stdout) => Ok(rustix::stdio::stdout()),
            Place::Standard(Stream::Stderr) => Ok(rustix::stdio::stderr()),
            Place::File(_, file) if let Some(file) = file.get() => Ok(file.as_fd()),
            Place::File(path, file) => {
                fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
                let opened = File::options().create(true).append(true).open(path)?;
                Ok(file.get_or_init(|| opened).as_fd())
            }
        }
    }

    /// The warning for the operator. It is returned only for the first error.
    fn complaint(&self, error: &io::Error) -> Option<String> {
        let name = match &self.place {
            Place::Standard(stream) => stream.name().to_owned(),
            Place::File(path, _) => path.display().to_string(),
        };
        let is_first = !self.has_failed.swap(true, Ordering::Relaxed);
        is_first.then(|| format!("cannot write to {name}: {error}; the job goes on without it"))
    }
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<(Arc<Target>, Vec<u8>)>,
    /// The cost of what is queued or being written.
    load: usize,
    /// Wake the supervisor when the load falls to this.
    wake_at: Option<usize>,
    complaints: Vec<String>,
}

struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
    /// An eventfd that the supervisor polls.
    waker: Arc<OwnedFd>,
}

/// Writes chunks in order, each whole before the next begins. Its thread starts with the first.
pub(super) struct Sink {
    shared: Arc<Shared>,
    has_thread: OnceLock<bool>,
}

impl Sink {
    pub(super) fn new(waker: Arc<OwnedFd>) -> Self {
        let shared = Shared { queue: Mutex::default(), filled: Condvar::new(), waker };
        Self { shared: Arc::new(shared), has_thread: OnceLock::new() }
    }

    /// Queues `bytes`, however full the queue is. Pushing no bytes still creates the file.
    pub(super) fn push(&self, target: &Arc<Target>, bytes: Vec<u8>) {
        let mut queue = self.shared.lock();
        queue.load += bytes.len() + CHUNK_OVERHEAD;
        queue.chunks.push_back((Arc::clone(target), bytes));
        drop(queue);
        self.shared.filled.notify_one();
        let has_thread = self.has_thread.get_or_init(|| {
            let shared = Arc::clone(&self.shared);
            let writer = thread::Builder::new().name("output".into());
            writer.spawn(move || shared.write_forever()).is_ok()
        });
        if !has_thread {
            // At the limit on processes, blocking is better than silence.
            let chunk = self.shared.lock().chunks.pop_front();
            chunk.inspect(|(target, bytes)| self.shared.write(target, bytes, &mut { SMALL_WRITE }));
        }
    }

    /// Whether the load is above `limit`. If so, the waker fires when half of `limit` is left.
    pub(super) fn is_over(&self, limit: usize) -> bool {
        let mut queue = self.shared.lock();
        queue.wake_at = (queue.load > limit).then_some(limit / 2);
        queue.wake_at.is_some()
    }

    /// Roughly how many bytes are still to be written.
    pub(super) fn load(&self) -> usize {
        self.shared.lock().load
    }

    pub(super) fn take_complaints(&self) -> Vec<String> {
        mem::take(&mut self.shared.lock().complaints)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_forever(&self) {
        let mut size = SMALL_WRITE;
        loop {
            let queue = self.filled.wait_while(self.lock(), |queue| queue.chunks.is_empty());
            let chunk = queue.unwrap_or_else(PoisonError::into_inner).chunks.pop_front();
            chunk.inspect(|(target, bytes)| self.write(target, bytes, &mut size));
        }
    }

    /// Writes one chunk. On an error the rest of it is lost, but the next is tried: disks get
    /// cleaned up.
    fn write(&self, target: &Target, mut bytes: &[u8], size: &mut usize) {
        let result = target.open().and_then(|fd| {
            while !bytes.is_empty() {
                let began = Instant::now();
                let written = write_some(fd, first_lines(bytes, *size))?;
                *size = if began.elapsed() > SLOW_WRITE { SMALL_WRITE } else { *size * 2 };
                *size = LARGE_WRITE.min(*size);
                bytes = &bytes[written..];
                self.unload(written);
            }
            Ok(())
        });
        if let Some(complaint) = result.err().and_then(|error| target.complaint(&error)) {
            self.lock().complaints.push(complaint);
            self.wake();
        }
        self.unload(bytes.len() + CHUNK_OVERHEAD);
    }

    fn unload(&self, cost: usize) {
        let mut queue = self.lock();
        queue.load -= cost;
        let load = queue.load;
        if queue.wake_at.take_if(|&mut level| load <= level).is_some() {
            self.wake();
        }
    }

    fn wake(&self) {
        // This fails only if the counter is full, and then the supervisor is awake anyway.
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
    }
}

/// At most `limit` bytes, ending with a line if possible, for others may write to the same file.
fn first_lines(bytes: &[u8], limit: usize) -> &[u8] {
    let Some(head) = bytes.get(..limit) else { return bytes };
    memchr::memrchr(b'\n', head).map_or(head, |newline| &head[..=newline])
}

fn write_some(fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match rustix::io::write(fd, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Err(Errno::INTR) => {}
            // Another process made the descriptor non-blocking. The next write reports any error.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None)),
            result => return Ok(result?),
        }
    }
}
