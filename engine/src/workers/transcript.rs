//! The end of one worker's output, and whether a traceback in it is what the worker died of.
//!
//! Workers print tracebacks that they have handled, as after a failed download that is retried.
//! Such a traceback is *survived*, and explains nothing. No text marks it, so it is recognised by
//! what follows: more work, or an exit that is not how Python dies of an exception.

use std::time::{Duration, Instant};

use memchr::{memchr_iter, memmem, memrchr};
use muster_core::types::{Exit, Signal, printable};

use crate::output::tail::Tail;
use crate::output::{Stream, bar};

/// How Python begins its report of an exception.
pub(super) const TRACEBACK: &str = "Traceback (most recent call last):";
/// How Python introduces an exception that it goes on after, as in a destructor at exit.
const IGNORED: &[u8] = b"Exception ignored";

/// How much of a traceback is kept, from its start.
const TRACEBACK_BYTES: usize = 1 << 20;
/// How far before a read the start of a traceback's first two lines is looked for.
const LOOK_BACK: usize = 512;
/// What comes this soon after a traceback may be the rest of its message, or a flush at exit.
const BURST: Duration = Duration::from_secs(1);
/// Exit handlers print a few lines too. More than this many show a worker that went on.
const MAX_LINES_AFTER: usize = 40;
/// They seldom print to stdout, and training does, so fewer are enough there.
const MAX_LATE_STDOUT_LINES: usize = 3;
/// How long a worker that dies of an exception may take to exit.
const SLOW_EXIT: Duration = Duration::from_secs(10);

const LAST_LINES: usize = 10;
/// However much stdout follows them, this many of stderr's last lines are quoted.
const LAST_STDERR_LINES: usize = 3;

/// What a read or an exit has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Traceback,
    Survived,
}

#[derive(Default)]
pub(super) struct Transcript {
    stdout: Tail,
    stderr: Tail,
    reads: u64,
    traceback: Option<Traceback>,
}

/// The latest traceback that is not known to have been survived.
struct Traceback {
    began: Instant,
    /// stderr, from the traceback's first line.
    text: Vec<u8>,
    stdout_lines: usize,
    /// The lines that came after the [`BURST`].
    late_lines: usize,
    late_stdout_lines: usize,
}

impl Transcript {
    pub(super) fn push(&mut self, stream: Stream, data: &[u8], now: Instant) -> Option<Finding> {
        self.reads += 1;
        let new = (stream == Stream::Stderr).then(|| self.find_traceback(data)).flatten();
        match stream {
            Stream::Stdout => self.stdout.push(data, self.reads),
            Stream::Stderr => self.stderr.push(data, self.reads),
        }
        if let Some(text) = new {
            let (stdout_lines, late_lines, late_stdout_lines) = (0, 0, 0);
            self.traceback =
                Some(Traceback { began: now, text, stdout_lines, late_lines, late_stdout_lines });
            return Some(Finding::Traceback);
        }
        self.traceback.as_mut()?.push(stream, data, now);
        self.traceback.take_if(|it| it.was_followed_by_work()).map(|_| Finding::Survived)
    }

    pub(super) fn note_exit(&mut self, exit: Exit, now: Instant) -> Option<Finding> {
        self.traceback.take_if(|it| !it.explains(exit, now)).map(|_| Finding::Survived)
    }

    /// The traceback that the worker died of and the lines after it, or nothing.
    pub(super) fn traceback(&self) -> Vec<String> {
        self.traceback.as_ref().map(Traceback::lines).unwrap_or_default()
    }

    /// The last lines of both streams, in the order in which they came.
    pub(super) fn last_lines(&self) -> Vec<String> {
        let stderr = self.stderr.lines();
        let kept_from = stderr.len().saturating_sub(LAST_STDERR_LINES);
        let stderr = stderr.into_iter().enumerate().map(|(at, line)| (line, at >= kept_from));
        let mut lines: Vec<_> = self.stdout.lines().into_iter().map(|line| (line, false)).collect();
        lines.extend(stderr);
        lines.sort_by_key(|&((read, _), _)| read);
        let first = lines.len().saturating_sub(LAST_LINES);
        let quoted = lines.into_iter().enumerate().filter(|(at, (_, kept))| *at >= first || *kept);
        quoted.map(|(_, ((_, text), _))| text).collect()
    }

    pub(super) fn stderr_lines(&self) -> Vec<String> {
        self.stderr.lines().into_iter().map(|(_, text)| text).collect()
    }

    /// The text from the last traceback whose heading `data` holds or completes.
    fn find_traceback(&self, data: &[u8]) -> Option<Vec<u8>> {
        let before = self.stderr.last_bytes(LOOK_BACK);
        let window = [before, data].concat();
        let line_start = |at: usize| memrchr(b'\n', &window[..at]).map_or(0, |end| end + 1);
        let is_ignored = |&start: &usize| {
            let previous_line = &window[line_start(start.saturating_sub(1))..start];
            memmem::find(previous_line, IGNORED).is_some()
        };
        let headings = memmem::find_iter(&window, TRACEBACK);
        let new = headings.filter(|at| at + TRACEBACK.len() > before.len());
        let start = new.map(line_start).filter(|start| !is_ignored(start)).last()?;
        Some(window[start..].to_vec())
    }
}

impl Traceback {
    fn push(&mut self, stream: Stream, data: &[u8], now: Instant) {
        let lines = memchr_iter(b'\n', data).count();
        let late_lines = if now - self.began > BURST { lines } else { 0 };
        self.late_lines += late_lines;
        if stream == Stream::Stdout {
            self.stdout_lines += lines;
            self.late_stdout_lines += late_lines;
        } else if self.text.len() < TRACEBACK_BYTES {
            self.text.extend_from_slice(data);
        }
    }

    fn was_followed_by_work(&self) -> bool {
        self.late_lines > MAX_LINES_AFTER || self.late_stdout_lines > MAX_LATE_STDOUT_LINES
    }

    fn explains(&self, exit: Exit, now: Instant) -> bool {
        let lived = now - self.began;
        // Statuses are compared, since a wrapper script reports its child's signal as a status.
        let is_signal = |signal: Signal| exit.status() == signal.status();
        match exit.status() {
            // Python's own: an exception, a failed flush after one, Ctrl-C, or an abort at exit.
            status
                if matches!(status, 1 | 120)
                    || is_signal(Signal::INT)
                    || is_signal(Signal::ABRT) =>
            {
                lived < SLOW_EXIT || self.stdout_lines == 0
            }
            status if Signal::from_status(status).is_some() => false,
            _ => {
                let unindented =
                    self.lines().iter().filter(|it| !it.starts_with([' ', '\t'])).count();
                lived < SLOW_EXIT
                    && self.late_stdout_lines == 0
                    && self.stdout_lines + unindented <= MAX_LINES_AFTER
            }
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<&[u8]> = self.text.split(|&byte| byte == b'\n').collect();
        // A short line that the limit has cut could end in half of a secret.
        lines.pop_if(|last| self.text.len() >= TRACEBACK_BYTES && last.len() < TRACEBACK_BYTES / 2);
        let last_frame = |line: &[u8]| printable(&line[bar::last_frame(line)..]);
        lines.into_iter().map(last_frame).filter(|line| !line.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Stream::{Stderr, Stdout};
    use super::*;

    const RAISED: &str = "Traceback (most recent call last):\n  File x\nKeyError: 3\n";

    /// Whether a traceback at time 0 explains an exit, after these writes. Times are in seconds.
    fn explains(writes: &[(u64, Stream, &str)], exit: Exit, at: u64) -> bool {
        let (mut transcript, start) = (Transcript::default(), Instant::now());
        let time = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(transcript.push(Stderr, RAISED.as_bytes(), start), Some(Finding::Traceback));
        for &(at, stream, text) in writes {
            transcript.push(stream, text.as_bytes(), time(at));
        }
        transcript.note_exit(exit, time(at));
        transcript.traceback().contains(&"KeyError: 3".to_owned())
    }

    #[test]
    fn a_traceback_explains_an_exit_that_follows_from_it() {
        let many = "more\n".repeat(500);
        assert!(explains(&[], Exit::Code(1), 600));
        assert!(explains(&[], Exit::Code(3), 1));
        assert!(explains(&[], Exit::Signal(Signal::ABRT), 3));
        assert!(explains(&[(0, Stderr, &many), (0, Stdout, &many)], Exit::Code(1), 3));
        assert!(explains(
            &[(3, Stderr, "uploading\ndone\n"), (3, Stdout, "bye\n")],
            Exit::Code(1),
            4
        ));
        let at_exit = format!("Exception ignored in: <function>\n{TRACEBACK}\nOSError\n");
        assert!(explains(&[(0, Stderr, &at_exit)], Exit::Code(1), 1));
    }

    #[test]
    fn a_traceback_that_was_survived_explains_nothing() {
        let many = "fine\n".repeat(50);
        assert!(!explains(&[], Exit::Signal(Signal::KILL), 0));
        assert!(!explains(&[], Exit::Code(139), 0));
        assert!(!explains(&[], Exit::Code(5), 12));
        assert!(!explains(&[(2, Stdout, "step\n")], Exit::Code(5), 3));
        assert!(!explains(&[(0, Stderr, &many)], Exit::Code(5), 0));
        assert!(!explains(&[(0, Stdout, &many)], Exit::Code(1), 12));
        assert!(!explains(&[(2, Stderr, &many)], Exit::Code(1), 2));
        assert!(!explains(&[(2, Stdout, "a\nb\n"), (3, Stdout, "c\nd\n")], Exit::Code(1), 3));
    }

    #[test]
    fn a_heading_is_found_once_however_reads_cut_it() {
        let (mut transcript, now) = (Transcript::default(), Instant::now());
        let text = format!("noise\n[rank1]: {RAISED}");
        let found = text.bytes().filter_map(|byte| transcript.push(Stderr, &[byte], now));
        assert_eq!(found.collect::<Vec<_>>(), [Finding::Traceback]);
        assert_eq!(transcript.traceback()[0], format!("[rank1]: {TRACEBACK}"));
    }

    #[test]
    fn last_lines_keep_their_order_and_stdout_cannot_push_stderr_out() {
        let (mut transcript, now) = (Transcript::default(), Instant::now());
        for (stream, text) in [(Stderr, "a\n"), (Stdout, "b\n"), (Stderr, "c\n"), (Stdout, "d")] {
            transcript.push(stream, text.as_bytes(), now);
        }
        assert_eq!(transcript.last_lines(), ["a", "b", "c", "d"]);
        transcript.push(Stdout, "\nz".repeat(30).as_bytes(), now);
        assert_eq!(transcript.last_lines(), [&["a", "c"][..], &["z"; 10]].concat());
    }
}
