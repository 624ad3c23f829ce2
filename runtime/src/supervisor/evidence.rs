//! What a failed worker said about its failure.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::output::tail::{TRACEBACK, printable};
use crate::policy::echo;

const LAST_LINES: usize = 10;
const TRACEBACK_LINES: usize = 60;
const LINE_CHARACTERS: usize = 500;
const ERROR_FILE_LIMIT: u64 = 1 << 20;
/// A traceback with more lines after it than this was survived, and is not the cause.
const LINES_AFTER_TRACEBACK: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Evidence {
    /// The exception, on one line.
    pub(super) message: Option<String>,
    /// The traceback, or else the last lines.
    pub(super) lines: Vec<String>,
}

impl Evidence {
    pub(super) fn is_echo(&self) -> bool {
        self.message.as_ref().or(self.lines.last()).is_some_and(|words| echo::is_echo(words))
    }

    /// Prefers the worker's error file, then its last traceback, then its last lines.
    pub(super) fn gather(stdout: Vec<String>, stderr: Vec<String>, file: Option<&Path>) -> Self {
        let printed = from_traceback(&stderr).unwrap_or_else(|| {
            let stderr = last(&stderr, LAST_LINES);
            let stdout = last(&stdout, (LAST_LINES - stderr.len()).max(3));
            Self { message: None, lines: [stdout, stderr].concat() }
        });
        let Self { message, lines } = match file.and_then(from_error_file) {
            Some(recorded) if recorded.lines.is_empty() => {
                Self { lines: printed.lines, ..recorded }
            }
            Some(recorded) => recorded,
            None => printed,
        };
        let lines = last(&lines, TRACEBACK_LINES).iter().map(|line| shorten(line)).collect();
        Self { message: message.as_deref().map(shorten), lines }
    }
}

/// The last traceback and all after it. A framework may have put a prefix on each of its lines.
fn from_traceback(lines: &[String]) -> Option<Evidence> {
    let start = lines.iter().rposition(|line| line.ends_with(TRACEBACK))?;
    let prefix = lines[start].strip_suffix(TRACEBACK)?;
    let unprefixed = |line: &String| line.strip_prefix(prefix).unwrap_or(line).to_owned();
    let lines: Vec<String> = lines[start..].iter().map(unprefixed).collect();
    let exception = 1 + lines[1..].iter().position(|line| !line.starts_with(' '))?;
    let message = Some(lines[exception].clone());
    (lines.len() - exception <= LINES_AFTER_TRACEBACK).then_some(Evidence { message, lines })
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
    Some(Evidence { message: Some(lines(message).into_iter().next()?), lines: lines(stack) })
}

fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(LINE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn gather(stderr: &str, file: Option<&str>) -> Evidence {
        let record = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&record, file.unwrap_or_default()).unwrap();
        let stderr = stderr.lines().map(String::from).collect();
        Evidence::gather(vec!["step 7".into()], stderr, Some(record.path()))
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
    fn a_traceback_that_was_survived_is_not_the_cause() {
        let stderr = format!("{TRACEBACK}\n  File x\nKeyError: 3\n{}", "fine\n".repeat(50));
        assert_eq!(gather(&stderr, None).message, None);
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
