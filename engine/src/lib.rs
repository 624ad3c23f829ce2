//! Devices, processes and output for muster.
//!
//! Start at [`supervisor`]: it runs the workers of one node. It takes its decisions from
//! [`policy`], which is pure, and acts on them through [`process`] and [`output`].

pub mod devices;
pub mod exchange;
pub mod fork;
pub mod link;
pub mod output;
pub mod policy;
pub mod process;
pub mod supervisor;

/// The `tracing` target of the events that tell how a job is going. Their words are bounded and
/// safe to print, and say for themselves how grave they are.
pub const NEWS: &str = "news";
