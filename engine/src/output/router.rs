//! Sending each stream to all the places that want it.

use std::io;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use memchr::memmem;
use regex::bytes::Regex;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::fstat;

use super::console::Style;
use super::destination::{Destination, LogWriter};
use super::journal::Journal;
use super::lines::{LINE_LIMIT, Line, Lines};
use super::metric::Collector;
use super::sink::{Sink, Target};
use super::{Logs, Metric, Series, Stream};

/// What stands in a tag for the time at which muster read the line.
const TIME_FIELD: &str = "${time}";
/// How much may be queued for a destination before its writers are held up.
const QUEUE_LIMIT: usize = 1 << 20;
/// The queue's limit while workers are stopping. It is larger, so that a worker is not blocked on a
/// message when it should be saving a checkpoint.
const STOPPING_QUEUE_LIMIT: usize = 16 << 20;

/// Where one stream of one process goes.
pub(crate) struct Route<'a> {
    pub(crate) attempt: u32,
    pub(crate) rank: u32,
    /// The name of its directory in the logs, if that is not its rank.
    pub(crate) name: Option<&'a str>,
    pub(crate) stream: Stream,
    /// Which of muster's own streams shows it, if any.
    pub(crate) console: Option<Stream>,
    /// `None` passes its bytes on as they come.
    pub(crate) tag: Option<&'a str>,
    pub(crate) logs: Option<&'a Logs>,
}

/// What some output says about the job.
#[derive(Clone, Copy)]
pub(crate) struct Signs {
    /// It counts against the hang timeout.
    pub(crate) shows_life: bool,
    /// It has a line that shows progress, or a metric.
    pub(crate) shows_training: bool,
}

struct Source {
    rank: u32,
    /// Whether the source is a worker. A service's lines are not searched for metrics.
    is_worker: bool,
    /// Its tag, if that has the time in it.
    timed_tag: Option<String>,
    /// Its destination, and its number in that destination's console.
    shown: Option<(usize, usize)>,
    log: Option<Arc<Target>>,
    filter: Option<Filter>,
    lines: Lines,
}

/// Copies lines that hold any of some words to a file.
struct Filter {
    words: Vec<String>,
    tag: String,
    target: Arc<Target>,
}

pub(crate) struct Router {
    /// stdout first and stderr last.
    destinations: Vec<Destination>,
    files: Sink,
    files_are_full: bool,
    sources: Vec<Source>,
    metrics: Collector,
    /// The lines that show progress, if not all do.
    pub(crate) progress: Option<Regex>,
    has_cut_a_line: bool,
    waker: Arc<OwnedFd>,
}

impl Router {
    pub(crate) fn new() -> io::Result<Self> {
        let waker = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let mut destinations = vec![Destination::new(Stream::Stdout, &waker)];
        // Two threads that wrote to one pipe would tear each other's lines.
        if !is_same_file(io::stdout().as_fd(), io::stderr().as_fd()) {
            destinations.push(Destination::new(Stream::Stderr, &waker));
        }
        let files = Sink::new(Arc::clone(&waker));
        let (sources, metrics) = (Vec::new(), Collector::default());
        Ok(Self {
            destinations,
            files,
            files_are_full: false,
            sources,
            metrics,
            progress: None,
            has_cut_a_line: false,
            waker,
        })
    }

    /// Collects these metrics from now on, and returns what was collected so far.
    pub(crate) fn collect(&mut self, metrics: &[Metric]) -> Vec<Series> {
        mem::replace(&mut self.metrics, Collector::new(metrics)).finish()
    }

    /// What has been collected so far.
    pub(crate) fn series(&self) -> impl Iterator<Item = &Series> {
        self.metrics.series()
    }

    /// Opens a journal with a writing thread of its own, so that a stalled log does not hold it up.
    pub(crate) fn open_journal(&self) -> Journal {
        Journal::new(Arc::clone(&self.waker))
    }

    /// Adds a source, and returns its number.
    pub(crate) fn add(&mut self, route: &Route<'_>) -> usize {
        let style = route.tag.map_or(Style::Verbatim, |tag| Style::Lines {
            tag: tag.into(),
            draws_bars: route.rank == 0 && route.name.is_none(),
        });
        let shown = route.console.map(|stream| {
            let index = self.index_of(stream);
            (index, self.destinations[index].console(|console| console.add(style)))
        });
        let name = route.name.map_or_else(|| route.rank.to_string(), Into::into);
        let log = route.logs.map(|logs| route.file(logs, &format!("{name}/")));
        let filter = route.logs.and_then(|logs| Filter::new(route, logs));
        for target in log.iter().chain(filter.as_ref().map(|filter| &filter.target)) {
            self.files.push(target, Vec::new());
        }
        let timed_tag = route.tag.filter(|tag| tag.contains(TIME_FIELD)).map(String::from);
        self.sources.push(Source {
            rank: route.rank,
            is_worker: route.name.is_none(),
            timed_tag,
            shown,
            log,
            filter,
            lines: Lines::default(),
        });
        self.sources.len() - 1
    }

    pub(crate) fn write(&mut self, id: usize, data: &[u8], now: Instant) -> Signs {
        self.stamp(id);
        let (has_progress, has_metric) = self.search(id, data);
        let source = &self.sources[id];
        if let Some(log) = &source.log {
            self.files.push(log, data.to_vec());
        }
        if let Some((index, id)) = source.shown {
            self.destinations[index].console(|console| console.write(id, data, now));
        }
        Signs {
            shows_life: has_progress || self.progress.is_none(),
            shows_training: has_progress || has_metric,
        }
    }

    pub(crate) fn close(&mut self, id: usize, now: Instant) {
        self.search(id, b"\n");
        if let Some((index, id)) = self.sources[id].shown {
            self.destinations[index].console(|console| console.close(id, now));
        }
    }

    /// Closes and forgets every source.
    pub(crate) fn close_all(&mut self, now: Instant) {
        (0..self.sources.len()).for_each(|id| _ = self.search(id, b"\n"));
        self.sources.clear();
        for destination in &self.destinations {
            destination.console(|console| console.close_all(now));
        }
    }

    pub(crate) fn log_writer(&self) -> LogWriter {
        self.destinations[self.index_of(Stream::Stderr)].log_writer()
    }

    /// Looks at the queues, before a wait. Says whether any is full; if so, [`Self::waker`] fires
    /// when it has room again.
    pub(crate) fn check_queues(&mut self, is_stopping: bool) -> bool {
        let limit = if is_stopping { STOPPING_QUEUE_LIMIT } else { QUEUE_LIMIT };
        self.files_are_full = self.files.is_over(limit);
        for destination in &mut self.destinations {
            destination.is_full = destination.sink().is_over(limit);
        }
        self.files_are_full || self.destinations.iter().any(|destination| destination.is_full)
    }

    /// Whether the source should be read, as of [`Self::check_queues`].
    pub(crate) fn has_room(&self, id: usize) -> bool {
        let on_console = self.sources[id].shown.is_none_or(|(index, id)| {
            let destination = &self.destinations[index];
            !destination.is_full && destination.console(|console| console.has_room(id))
        });
        on_console && !self.files_are_full
    }

    /// When [`Self::tick`] next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.flowing().filter_map(|to| to.console(|console| console.deadline())).min()
    }

    /// Shows prompts that are due. Call it after reading every source that has room.
    pub(crate) fn tick(&mut self, now: Instant) {
        self.flowing().for_each(|to| to.console(|console| console.tick(now)));
    }

    /// The destinations whose sources are being read.
    fn flowing(&self) -> impl Iterator<Item = &Destination> {
        self.destinations.iter().filter(|to| !to.is_full && !self.files_are_full)
    }

    /// Roughly how many bytes are still to be written. If any, [`Self::waker`] fires when one
    /// destination has caught up.
    pub(crate) fn backlog(&self) -> usize {
        self.sinks().filter(|sink| sink.is_over(0)).map(Sink::load).sum()
    }

    /// Becomes readable when a writing thread has news. Answer with [`Self::on_wake`].
    pub(crate) fn waker(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }

    pub(crate) fn on_wake(&mut self) {
        // This fails only if the counter is zero already.
        let _ = rustix::io::read(&self.waker, &mut [0; 8]);
        for complaint in self.sinks().flat_map(Sink::take_complaints) {
            tracing::warn!("{complaint}");
        }
    }

    fn sinks(&self) -> impl Iterator<Item = &Sink> {
        self.destinations.iter().map(Destination::sink).chain([&self.files])
    }

    fn index_of(&self, stream: Stream) -> usize {
        match stream {
            Stream::Stdout => 0,
            Stream::Stderr => self.destinations.len() - 1,
        }
    }

    /// Puts the present time into the source's tag.
    fn stamp(&mut self, id: usize) {
        let Source { timed_tag: Some(tag), shown, filter, .. } = &mut self.sources[id] else {
            return;
        };
        let tag = tag
            .replace(TIME_FIELD, &humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        if let Some((index, id)) = *shown {
            self.destinations[index].console(|console| console.set_tag(id, tag.as_bytes()));
        }
        filter.iter_mut().for_each(|filter| filter.tag.clone_from(&tag));
    }

    /// Returns whether a line showed progress, and whether one had a metric.
    fn search(&mut self, id: usize, data: &[u8]) -> (bool, bool) {
        let (mut has_progress, mut has_metric) = (false, false);
        let Source { rank, is_worker, filter, lines, .. } = &mut self.sources[id];
        if self.metrics.is_empty() && filter.is_none() && self.progress.is_none() {
            return (has_progress, has_metric);
        }
        lines.split(data, |Line { bytes: line, is_cut }| {
            has_progress =
                has_progress || self.progress.as_ref().is_some_and(|it| it.is_match(line));
            // A value at the cut would be read as another value, so a cut line gives none.
            if !is_cut {
                has_metric |= *is_worker && self.metrics.scan(*rank, line);
            } else if !mem::replace(&mut self.has_cut_a_line, true) {
                tracing::warn!(
                    "rank {rank} wrote a line of over {} MiB. Such a line gives no metric, and \
                     only its start is filtered.",
                    LINE_LIMIT >> 20
                );
            }
            if let Some(filter) = filter.as_ref().filter(|filter| filter.matches(line)) {
                self.files.push(&filter.target, [filter.tag.as_bytes(), line, b"\n"].concat());
            }
        });
        (has_progress, has_metric)
    }
}

impl Route<'_> {
    fn file(&self, logs: &Logs, prefix: &str) -> Arc<Target> {
        let name = format!("attempt_{}/{prefix}{}.log", self.attempt, self.stream.name());
        Target::file(logs.directory.join(name))
    }
}

impl Filter {
    fn new(route: &Route<'_>, logs: &Logs) -> Option<Self> {
        let words = match route.stream {
            Stream::Stdout => &logs.stdout_filters,
            Stream::Stderr => &logs.stderr_filters,
        };
        (!words.is_empty()).then(|| Self {
            words: words.clone(),
            tag: route.tag.unwrap_or_default().to_owned(),
            target: route.file(logs, "filtered_"),
        })
    }

    fn matches(&self, line: &[u8]) -> bool {
        self.words.iter().any(|word| memmem::find(line, word.as_bytes()).is_some())
    }
}

fn is_same_file(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let identity = |fd| fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    identity(one) == identity(other)
}
