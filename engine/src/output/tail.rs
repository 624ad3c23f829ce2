//! The end of a stream, kept for the failure summary.

use std::collections::VecDeque;

use muster_core::types::printable;

use super::bar;

/// How many bytes are kept: enough for the stacks of many threads.
const KEPT: usize = 32 * 1024;
/// How many reads are remembered. Earlier bytes count as part of the oldest of these.
const READS_KEPT: usize = 256;

/// Replaces a line whose start has been dropped, since the rest could begin with half of a secret.
const CUT_LINE: &str = "(a line that is too long to quote)";

#[derive(Default)]
pub(crate) struct Tail {
    bytes: Vec<u8>,
    /// How many bytes came before those.
    dropped: usize,
    /// For each read: where in the stream it ended, and its number.
    reads: VecDeque<(usize, u64)>,
}

impl Tail {
    /// Adds the bytes of one read. Numbering the reads of two streams in one sequence lets their
    /// lines be merged.
    pub(crate) fn push(&mut self, data: &[u8], number: u64) {
        let end = self.dropped + self.bytes.len() + data.len();
        let kept = &data[data.len().saturating_sub(KEPT)..];
        if kept.len() < data.len() || self.bytes.len() + kept.len() > 2 * KEPT {
            self.bytes.drain(..self.bytes.len().saturating_sub(KEPT - kept.len()));
        }
        self.bytes.extend_from_slice(kept);
        self.dropped = end - self.bytes.len();
        if self.reads.len() == READS_KEPT {
            self.reads.pop_front();
        }
        self.reads.push_back((end, number));
    }

    /// The last `count` bytes, or all that are kept.
    pub(crate) fn last_bytes(&self, count: usize) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(count)..]
    }

    /// The lines that are not blank, as a terminal would show them, each with the number of the
    /// read that completed it.
    pub(crate) fn lines(&self) -> Vec<(u64, String)> {
        let (mut lines, mut end) = (Vec::new(), self.dropped);
        for line in self.bytes.split_inclusive(|&byte| byte == b'\n') {
            let is_cut = end == self.dropped && self.dropped > 0;
            end += line.len();
            let (_, number) = self.reads[self.reads.partition_point(|&(at, _)| at < end)];
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let text = match bar::last_frame(line) {
                0 if is_cut => CUT_LINE.to_owned(),
                frame => printable(&line[frame..]),
            };
            lines.extend((!text.is_empty()).then_some((number, text)));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_recent_lines_are_kept_and_they_are_safe_to_print() {
        let mut tail = Tail::default();
        (0..100_000).for_each(|number| tail.push(format!("line {number}\n").as_bytes(), number));
        tail.push(b"\r10%\r20%\r\n\n\x1b[1;31mred", 100_000);
        tail.push(b"\x1b[0m\x07 \xff", 100_007);
        assert!(tail.bytes.len() <= 2 * KEPT);
        let lines = tail.lines();
        assert_eq!(lines[0].1, CUT_LINE);
        assert!(lines[1].1.starts_with("line 9"));
        let last = [(99_999, "line 99999"), (100_000, "20%"), (100_007, "red \u{fffd}")];
        assert_eq!(lines[lines.len() - 3..], last.map(|(read, text)| (read, text.to_owned())));
    }
}
