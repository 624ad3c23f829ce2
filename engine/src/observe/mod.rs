//! The readers of a job's events.
//!
//! The agent reports the job in typed events. `log` turns each into a message, which the host
//! prints as text or as JSON. A `History` keeps those that make up the job's [`Outcome`], from
//! which the closing summary and the report are written. An [`EventRecord`] is a line of
//! `--events`.

mod account;
mod diagnosis;
mod goodput;
mod history;
mod messages;
mod records;
mod summary;

pub use diagnosis::{
    describe_diagnosis, describe_ranks, describe_stack, describe_straggler, describe_waits,
    list_hosts,
};
pub use goodput::{Goodput, LossCause, RestartCost};
pub(crate) use history::History;
pub use history::Outcome;
pub use messages::announce_blocked;
pub(crate) use messages::{log, log_stragglers};
pub(crate) use records::EventKind;
pub use records::EventRecord;
pub use summary::{
    describe_blame, describe_duration, describe_ending, describe_failure, reason_of,
};

/// The `tracing` target of the messages that tell how a job is going. They are safe to print as
/// they are, so the host neither cuts them nor gives them a level.
pub const JOB_TARGET: &str = "news";
