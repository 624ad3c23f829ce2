//! How each end of a session shows that it is alive.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each end sends this many heartbeats in the time for which the other may be silent.
pub(crate) const HEARTBEATS_PER_TIMEOUT: u32 = 10;

pub(crate) fn heartbeat_interval(timeout: Duration) -> Duration {
    (timeout / HEARTBEATS_PER_TIMEOUT).clamp(Duration::from_millis(10), Duration::from_secs(86_400))
}

/// A sign of life, which also acknowledges messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// How many of the session's messages the sender has had. Heartbeats are not counted.
    pub received: u64,
    /// How many heartbeats it has sent since it last heard the other end.
    pub unanswered: u32,
}
