//! Which of several failures is the root cause. The same rule holds on one node and across many.
//!
//! The failure that began first is the cause. But the first to fail is often not the first to be
//! seen, since its peers lose their connections and can be quicker to die. So each kind of failure
//! has an offset, which decides close calls.

use std::time::Duration;

use super::{Cause, Exit, Signal};

/// How much later a death can be reported than the errors that it causes on other nodes.
const REPORTING_LAG: Duration = Duration::from_secs(1);
/// How much earlier a secondary failure may be seen than the failure that caused it. A worker that
/// exits without a traceback closes its connections well before it is seen to have failed.
const SECONDARY_LEAD: Duration = Duration::from_secs(5);

/// How libraries, and muster's own collectives, say that a peer has gone. In lower case.
const SECONDARY_PHRASES: [&str; 7] = [
    "closed by peer",
    "reset by peer",
    "broken pipe",
    "connection closed",
    "connection was likely closed",
    "remote process exited",
    "so it cannot take part",
];

/// What a failure says about its place among causes and effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// No other failure brings it about: a lost node, or a worker that a signal killed.
    Primary,
    Ordinary,
    /// It only says that a peer has gone.
    Secondary,
}

impl Kind {
    pub(crate) fn of_worker(exit: Exit, sounds_secondary: bool) -> Self {
        match exit {
            // A peer's failure can end in an abort, as when NCCL gives up, but in no other signal.
            Exit::Signal(signal) if signal != Signal::ABRT => Self::Primary,
            _ if sounds_secondary => Self::Secondary,
            _ => Self::Ordinary,
        }
    }

    pub(crate) fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Lost(_) => Self::Primary,
            Cause::Failed(worker) => {
                let last_words = worker.message.as_ref().or(worker.lines.last());
                Self::of_worker(worker.exit, last_words.is_some_and(|it| is_secondary(it.as_str())))
            }
            _ => Self::Ordinary,
        }
    }
}

/// Orders failures: the lowest is the root cause.
pub(crate) fn precedence(onset: Duration, kind: Kind) -> Duration {
    onset.saturating_add(match kind {
        Kind::Primary => Duration::ZERO,
        Kind::Ordinary => REPORTING_LAG,
        Kind::Secondary => REPORTING_LAG + SECONDARY_LEAD,
    })
}

/// Whether a worker's exception, or else its last line, only says that a peer has gone.
pub fn is_secondary(last_words: &str) -> bool {
    let last_words = last_words.to_lowercase();
    SECONDARY_PHRASES.iter().any(|phrase| last_words.contains(phrase))
}
