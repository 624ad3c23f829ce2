//! The end of a stream, kept for the failure summary.

use super::bar;

/// How much is kept: enough for a deep traceback.
const KEPT: usize = 32 * 1024;

/// How Python begins its report of an exception.
pub(crate) const TRACEBACK: &str = "Traceback (most recent call last):";

#[derive(Default)]
pub(crate) struct Tail {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Tail {
    pub(crate) fn push(&mut self, data: &[u8]) {
        let kept = &data[data.len().saturating_sub(KEPT)..];
        if kept.len() < data.len() || self.bytes.len() + kept.len() > 2 * KEPT {
            self.bytes.drain(..self.bytes.len().saturating_sub(KEPT - kept.len()));
            self.is_cut = true;
        }
        self.bytes.extend_from_slice(kept);
    }

    /// The lines that are not blank, as a terminal would show them.
    pub(crate) fn lines(&self) -> Vec<String> {
        let lines = self.bytes.split(|&byte| byte == b'\n');
        let lines = lines.map(|line| printable(&line[bar::last_frame(line)..]));
        let mut lines: Vec<String> = lines.filter(|line| !line.is_empty()).collect();
        if self.is_cut && lines.len() > 1 {
            lines.remove(0);
        }
        lines
    }
}

/// Text that is safe to print: no colours, no cursor movement, no invalid UTF-8.
pub(crate) fn printable(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let mut text = String::new();
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\x1b' && characters.next_if_eq(&'[').is_some() {
            characters.find(|last| ('@'..='~').contains(last));
        } else if character == '\t' || !character.is_control() {
            text.push(character);
        }
    }
    text.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_whole_recent_lines_are_kept_and_they_are_safe_to_print() {
        let mut tail = Tail::default();
        (0..100_000).for_each(|number| tail.push(format!("line {number}\n").as_bytes()));
        tail.push(b"\r10%\r20%\r\n\n\x1b[1;31mred\x1b[0m\x07 \xff");
        assert!(tail.bytes.len() <= 2 * KEPT);
        let lines = tail.lines();
        assert!(lines[0].starts_with("line 9"));
        assert_eq!(lines[lines.len() - 3..], ["line 99999", "20%", "red \u{fffd}"]);
    }

    proptest! {
        #[test]
        fn no_bytes_leave_anything_that_steers_a_terminal(bytes: Vec<u8>, text in "[\x1b\\[1;m\u{9b}a]*") {
            let shown = printable(&[bytes, text.into()].concat());
            prop_assert!(shown.chars().all(|letter| letter == '\t' || !letter.is_control()));
        }
    }
}
