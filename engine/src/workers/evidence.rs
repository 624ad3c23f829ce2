//! What a failed worker said about its failure.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use muster_core::types::{Line, Paragraph, printable, root_cause};
use serde_json::Value;

use super::transcript::{TRACEBACK, Transcript};

/// How many of a traceback's lines are quoted, up to its exception and after it.
const LINES_TO_EXCEPTION: usize = 44;
const LINES_AFTER_EXCEPTION: usize = 16;
const ERROR_FILE_LIMIT: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Evidence {
    /// The exception, on one line.
    pub(super) message: Option<String>,
    /// The traceback, or else the last lines.
    pub(super) lines: Vec<String>,
}

impl Evidence {
    pub(super) fn is_secondary(&self) -> bool {
        self.message
            .as_ref()
            .or(self.lines.last())
            .is_some_and(|text| root_cause::is_secondary(text))
    }

    /// Prefers the worker's error file, then the traceback that it died of, then its last lines.
    pub(super) fn gather(transcript: &Transcript, file: Option<&Path>) -> Self {
        let printed = from_traceback(&transcript.traceback())
            .unwrap_or_else(|| Self { message: None, lines: transcript.last_lines() });
        match file.and_then(from_error_file) {
            Some(recorded) if recorded.lines.is_empty() => {
                Self { lines: printed.lines, ..recorded }
            }
            Some(recorded) => recorded,
            None => printed,
        }
    }

    /// Masks each line whole and only then cuts it, since half of a secret would not be found.
    pub(super) fn quote(&self, redact: fn(&str) -> String) -> (Option<Line>, Paragraph) {
        let lines: Vec<_> = self.lines.iter().map(|line| redact(line)).collect();
        (self.message.as_deref().map(redact).map(Line::from), lines.into())
    }
}

/// `lines` begin with a traceback. A framework may have put a prefix on each of them.
fn from_traceback(lines: &[String]) -> Option<Evidence> {
    let prefix = lines.first()?.strip_suffix(TRACEBACK)?;
    let unprefixed = |line: &String| line.strip_prefix(prefix).unwrap_or(line).to_owned();
    let lines: Vec<String> = lines.iter().map(unprefixed).collect();
    let exception = 1 + lines[1..].iter().position(|line| !line.starts_with(' '))?;
    Some(Evidence { message: Some(lines[exception].clone()), lines: abridge(&lines, exception) })
}

/// Keeps the innermost frames, the line that names the exception, and both ends of what follows.
fn abridge(lines: &[String], exception: usize) -> Vec<String> {
    let (frames, after) = lines.split_at(lines.len().min(exception + 1));
    let frames = last(frames, LINES_TO_EXCEPTION);
    if after.len() <= LINES_AFTER_EXCEPTION {
        return [frames, after].concat();
    }
    let half = LINES_AFTER_EXCEPTION / 2;
    let gap = [format!("({} more lines)", after.len() - 2 * half)];
    [frames, &after[..half], &gap, last(after, half)].concat()
}

/// Reads `{"message": TEXT}`, or the same nested in `message` beside `extraInfo.py_callstack`.
fn from_error_file(path: &Path) -> Option<Evidence> {
    // Opening a FIFO would block.
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let mut bytes = Vec::new();
    file.take(ERROR_FILE_LIMIT).read_to_end(&mut bytes).ok()?;
    let record: Value = serde_json::from_slice(&bytes).ok()?;
    let record = &record["message"];
    let message = record.as_str().or(record["message"].as_str())?;
    let stack = record["extraInfo"]["py_callstack"].as_str().unwrap_or_default();
    let lines = |text: &str| -> Vec<String> {
        text.lines().map(|line| printable(line.as_bytes())).filter(|l| !l.is_empty()).collect()
    };
    let (message, stack) = (lines(message).into_iter().next()?, lines(stack));
    let exception = stack.iter().rposition(|line| line.ends_with(&message)).unwrap_or(stack.len());
    Some(Evidence { lines: abridge(&stack, exception), message: Some(message) })
}

fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use proptest::prelude::*;

    use super::*;
    use crate::output::Stream;

    fn gather(stderr: &str, file: Option<&str>) -> Evidence {
        let record = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&record, file.unwrap_or_default()).unwrap();
        let mut transcript = Transcript::default();
        transcript.push(Stream::Stdout, b"step 7\n", Instant::now());
        transcript.push(Stream::Stderr, stderr.as_bytes(), Instant::now());
        Evidence::gather(&transcript, Some(record.path()))
    }

    #[test]
    fn a_prefixed_traceback_gives_its_exception() {
        let stderr =
            format!("noise\n[rank1]: {TRACEBACK}\n[rank1]:   File x\n[rank1]: KeyError: 3\nbye");
        let evidence = gather(&stderr, None);
        assert_eq!(evidence.message.as_deref(), Some("KeyError: 3"));
        assert_eq!(evidence.lines, [TRACEBACK, "  File x", "KeyError: 3", "bye"]);
    }

    #[test]
    fn a_long_exception_keeps_its_name() {
        let stack = format!("{TRACEBACK}\n  File x\nKeyError: 3\n{}", "detail\n".repeat(9_000));
        let record = serde_json::json!({
            "message": {"message": "KeyError: 3", "extraInfo": {"py_callstack": stack}}
        });
        for evidence in [gather(&stack, None), gather("", Some(&record.to_string()))] {
            assert_eq!(evidence.message.as_deref(), Some("KeyError: 3"));
            assert_eq!(evidence.lines[..4], [TRACEBACK, "  File x", "KeyError: 3", "detail"]);
            assert!(evidence.lines.contains(&"(8984 more lines)".to_owned()));
        }
    }

    #[test]
    fn a_secret_is_masked_before_its_line_is_cut() {
        let evidence = gather(&format!("key {}.", "s".repeat(2_000)), None);
        let (_, lines) = evidence.quote(|line| line.replace(&"s".repeat(2_000), "***"));
        assert_eq!(lines[1].as_str(), "key ***.");
    }

    #[test]
    fn both_shapes_of_error_file_are_read_and_a_broken_one_is_passed_over() {
        let nested = r#"{"message": {"message": "A: b", "extraInfo": {"py_callstack": "x\ny\n"}}}"#;
        let message = Some("A: b".to_owned());
        let lines = vec!["x".to_owned(), "y".to_owned()];
        assert_eq!(gather("oh", Some(nested)), Evidence { message: message.clone(), lines });
        let lines = vec!["step 7".to_owned(), "oh".to_owned()];
        let flat = Evidence { message, lines: lines.clone() };
        assert_eq!(gather("oh", Some(r#"{"message": "A: b", "timestamp": 1}"#)), flat);
        for broken in [r#"{"message": {"mess"#, "[]", r#"{"message": 3}"#] {
            assert_eq!(
                gather("oh", Some(broken)),
                Evidence { message: None, lines: lines.clone() }
            );
        }
    }

    proptest! {
        #[test]
        fn the_exception_is_found_behind_any_prefix_and_noise(
            noise in "[a-z \n]{0,30}", prefix in "(\\[rank[0-9]\\]: )?", frames in 0..80_usize,
            exception in "[A-Z][a-z]{1,8}: [a-zé]{1,9}",
        ) {
            let frames = format!("{prefix}  File x\n").repeat(frames);
            let stderr = format!("{noise}\n{prefix}{TRACEBACK}\n{frames}{prefix}{exception}");
            prop_assert_eq!(gather(&stderr, Some(&noise)).message, Some(exception));
        }
    }
}
