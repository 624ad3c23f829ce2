//! The readers of a job's events.
//!
//! The agent tells of the job in typed events. `log` turns each into a message, which the host
//! prints as text or as JSON. A `History` keeps those that make up the job's [`Outcome`], from which
//! the closing summary and the report are written.

mod history;
mod messages;
mod summary;

pub(crate) use history::History;
pub use history::Outcome;
pub use messages::announce_blocked;
pub(crate) use messages::log;
pub use summary::{describe_blame, describe_ending, describe_failure, reason_of};

/// The `tracing` target of the messages that tell how a job is going. They are safe to print as
/// they are, so the host neither cuts them nor gives them a level.
pub const JOB_TARGET: &str = "news";
