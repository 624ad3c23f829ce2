//! Cutting a stream into lines for those who search it.

/// The most of one line that is kept. Only a line that long takes that much memory.
pub(super) const LINE_LIMIT: usize = 16 << 20;
/// The memory that stays reserved between lines.
const USUAL_LINE: usize = 64 << 10;

/// Splits at `\n`, and at `\r` too, so that each frame of a progress bar is a line.
#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
    is_cut: bool,
}

/// One line, without its ending.
pub(super) struct Line<'a> {
    pub(super) bytes: &'a [u8],
    /// Whether the line went on past [`LINE_LIMIT`].
    pub(super) is_cut: bool,
}

impl Lines {
    /// Calls `each` with every line that `data` finishes, but for empty ones.
    pub(super) fn split(&mut self, data: &[u8], mut each: impl FnMut(Line<'_>)) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', data) {
            self.keep(&data[start..end]);
            if !self.unfinished.is_empty() {
                each(Line { bytes: &self.unfinished, is_cut: self.is_cut });
                self.unfinished.clear();
                self.unfinished.shrink_to(USUAL_LINE);
                self.is_cut = false;
            }
            start = end + 1;
        }
        self.keep(&data[start..]);
    }

    fn keep(&mut self, part: &[u8]) {
        let room = LINE_LIMIT - self.unfinished.len();
        self.is_cut |= part.len() > room;
        self.unfinished.extend_from_slice(&part[..part.len().min(room)]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_line_past_the_limit_is_cut() {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        let full = vec![b'y'; LINE_LIMIT];
        for read in [&full[..], b"\n", &full, b"y", b"\nnext\n"] {
            lines.split(read, |line| found.push((line.bytes.len(), line.is_cut)));
        }
        assert_eq!(found, [(LINE_LIMIT, false), (LINE_LIMIT, true), (4, false)]);
    }

    proptest! {
        #[test]
        fn the_lines_do_not_depend_on_the_reads(text in "[ab\r\n]{0,30}\n", size in 1..9_usize) {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for read in text.as_bytes().chunks(size) {
                lines.split(read, |line| found.push(String::from_utf8_lossy(line.bytes).into_owned()));
            }
            prop_assert_eq!(found, Vec::from_iter(text.split_ascii_whitespace()));
        }
    }
}
