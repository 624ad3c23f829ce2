//! Failures that only say that another worker has gone.

use std::time::Duration;

/// How long before the worker that caused it an echo may be heard. One that exits without a
/// traceback closes its connections well before it is seen to have failed.
pub(crate) const LEAD: Duration = Duration::from_secs(5);

/// How libraries, and the exchange, say so, in lower case.
const PHRASES: [&str; 7] = [
    "closed by peer",
    "reset by peer",
    "broken pipe",
    "connection closed",
    "connection was likely closed",
    "remote process exited",
    "so it cannot take part",
];

/// Whether a worker's exception, or else its last line, sounds like one.
pub(crate) fn is_echo(last_words: &str) -> bool {
    let last_words = last_words.to_lowercase();
    PHRASES.iter().any(|phrase| last_words.contains(phrase))
}
