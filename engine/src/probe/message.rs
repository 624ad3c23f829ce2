//! What a probe says, one line of JSON at a time. `python/muster/_probe/` writes these.

use muster_core::types::{ImportStep, Line, Partners};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// The first message: the worker's number on this node, and the id of the probe's thread.
    Hello {
        worker: usize,
        thread: i32,
    },
    Sample(Sample),
    /// The main thread's frames, innermost first, in answer to a request.
    Stack(Vec<String>),
    /// Whether the main thread is at a debugger's prompt.
    Debugging(bool),
    /// Whether SIGURG makes the fault handler write all stacks to this connection.
    StackSignal(bool),
    Imports(Vec<ImportStep>),
}

/// The state of the worker's collectives, which comes twice a second once it has any.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Sample {
    /// Whether any call has begun or finished since the last sample.
    pub(super) is_moving: bool,
    pub(super) has_trained: bool,
    /// The main thread's frames, unless it is moving.
    pub(super) stack: Vec<String>,
    /// The unfinished calls, in the first sample that is not moving.
    pub(super) calls: Option<Vec<PendingCall>>,
    /// A window of time that has just ended.
    pub(super) window: Option<Window>,
}

#[derive(Debug, Deserialize)]
pub(super) struct PendingCall {
    pub(super) group: Line,
    pub(super) operation: Line,
    pub(super) partners: Partners,
    pub(super) age_ms: u64,
    /// After how long the framework gives up on it.
    pub(super) timeout_ms: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Window {
    /// How much of it some call was unfinished, in thousandths. `None` if it had too few calls.
    pub(super) waiting: Option<u16>,
}
