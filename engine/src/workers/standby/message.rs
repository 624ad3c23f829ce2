//! What the supervisor and a standby say to each other, one line of JSON at a time.
//! `_standby/main.py` is the other end.

use muster_core::types::{ImportStep, Line};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request<'a> {
    /// Import this, unless it reads one of the `varying` variables.
    Import { step: &'a ImportStep, varying: &'a [String] },
    /// Become the worker of the fork request that follows, in this many bytes. After `Accepted`,
    /// any line starts it.
    Order(usize),
    /// Become a fork server, with this channel for its control socket.
    Serve {},
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Imported,
    Accepted,
    Serving,
    /// This module is not as a cold start would have it. The standby goes on if it can import the
    /// module afresh. Without a module, it exits.
    Unfit {
        module: Option<String>,
        reason: Line,
    },
}
