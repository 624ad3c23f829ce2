//! Cutting a stream into lines for those who search it.

/// The most of one line that is searched.
const LINE_LIMIT: usize = 64 * 1024;

/// Splits at `\n`, and at `\r` too, so that each frame of a progress bar is a line.
#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// Calls `each` with every line that `data` finishes, but for empty ones.
    pub(super) fn split(&mut self, data: &[u8], mut each: impl FnMut(&[u8])) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', data) {
            self.keep(&data[start..end]);
            if !self.unfinished.is_empty() {
                each(&self.unfinished);
                self.unfinished.clear();
            }
            start = end + 1;
        }
        self.keep(&data[start..]);
    }

    fn keep(&mut self, part: &[u8]) {
        let room = LINE_LIMIT - self.unfinished.len();
        self.unfinished.extend_from_slice(&part[..part.len().min(room)]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_lines_do_not_depend_on_the_reads(text in "[ab\r\n]{0,30}\n", size in 1..9_usize) {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for read in text.as_bytes().chunks(size) {
                lines.split(read, |line| found.push(String::from_utf8_lossy(line).into_owned()));
            }
            prop_assert_eq!(found, Vec::from_iter(text.split_ascii_whitespace()));
        }
    }
}
