//! Forking workers from a Python process that has done their imports already.
//!
//! The server descends from the supervisor and forks each worker twice over, so the supervisor
//! inherits the worker and treats it like any other child. Its source is `_fork/` in
//! the Python package, where `muster.spawn` uses it to make a server of its caller.

pub(super) mod request;
mod server;
mod template;

pub(crate) use server::{ForkCounts, ForkError, ForkServer, PendingFork};
pub use template::{Template, Unforkable};

/// The variable that holds the random seed common to all workers, if there is one.
pub const SEED_VARIABLE: &str = "MUSTER_SEED";
