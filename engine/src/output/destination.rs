//! muster's stdout or stderr, or both if they are the same file.

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::Stream;
use super::console::Console;
use super::sink::{Sink, Target};

struct Shared {
    console: Mutex<Console>,
    target: Arc<Target>,
    sink: Sink,
}

pub(super) struct Destination {
    shared: Arc<Shared>,
    /// Whether its queue was over the limit at the last look.
    pub(super) is_full: bool,
}

/// A way to write to stderr that never blocks and never tears a worker's line.
#[derive(Clone)]
pub struct LogWriter(Arc<Shared>);

impl Destination {
    pub(super) fn new(stream: Stream, waker: &Arc<OwnedFd>) -> Self {
        let is_terminal = match stream {
            Stream::Stdout => io::stdout().is_terminal(),
            Stream::Stderr => io::stderr().is_terminal(),
        };
        let console = Mutex::new(Console::new(is_terminal));
        let (target, sink) = (Target::standard(stream), Sink::new(Arc::clone(waker)));
        Self { shared: Arc::new(Shared { console, target, sink }), is_full: false }
    }

    /// Uses the console, and queues what comes of that.
    pub(super) fn console<T>(&self, action: impl FnOnce(&mut Console) -> T) -> T {
        self.shared.console(action)
    }

    pub(super) fn sink(&self) -> &Sink {
        &self.shared.sink
    }

    pub(super) fn log_writer(&self) -> LogWriter {
        LogWriter(Arc::clone(&self.shared))
    }
}

impl LogWriter {
    /// Queues whole lines. The last newline may be left off.
    pub fn say(&self, lines: &str) {
        if !lines.is_empty() {
            let lines = format!("{}\n", lines.trim_end_matches('\n'));
            self.0.console(|console| console.say(&lines, Instant::now()));
        }
    }
}

impl Shared {
    fn console<T>(&self, action: impl FnOnce(&mut Console) -> T) -> T {
        let mut console = self.console.lock().unwrap_or_else(PoisonError::into_inner);
        let result = action(&mut console);
        let bytes = console.take();
        if !bytes.is_empty() {
            self.sink.push(&self.target, bytes);
        }
        result
    }
}
