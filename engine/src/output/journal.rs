//! An append-only file of lines, which drops lines sooner than block the job.

use std::mem;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sink::{Sink, Target};

/// How much may wait to be written before lines are dropped.
const QUEUE_LIMIT: usize = 4 << 20;
/// How long the last lines have to reach the file.
const LAST_FLUSH: Duration = Duration::from_millis(500);

/// Lines are kept until the file is named, and then appended to it.
pub(crate) struct Journal {
    sink: Sink,
    target: Option<Arc<Target>>,
    held: Vec<u8>,
    has_dropped: bool,
}

impl Journal {
    pub(super) fn new(waker: Arc<OwnedFd>) -> Self {
        Self { sink: Sink::new(waker), target: None, held: Vec::new(), has_dropped: false }
    }

    /// Sets the file's path. Later calls are ignored.
    pub(crate) fn name(&mut self, path: PathBuf) {
        let target = self.target.get_or_insert_with(|| Target::file(path));
        self.sink.push(target, mem::take(&mut self.held));
    }

    pub(crate) fn write(&mut self, line: Vec<u8>) {
        self.complain();
        match &self.target {
            _ if self.sink.load() + self.held.len() > QUEUE_LIMIT => {
                if !mem::replace(&mut self.has_dropped, true) {
                    tracing::warn!(
                        "the file of --events takes no more; the job goes on, and events are dropped"
                    );
                }
            }
            Some(target) => self.sink.push(target, line),
            None => self.held.extend(line),
        }
    }

    fn complain(&self) {
        self.sink.take_complaints().iter().for_each(|complaint| tracing::warn!("{complaint}"));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let began = Instant::now();
        while self.sink.load() > 0 && began.elapsed() < LAST_FLUSH {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.complain();
    }
}
