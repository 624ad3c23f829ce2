//! The released form of a failed worker. The engine's own has since gained a field.

use muster_core::types::{Exit, FailedWorker, Line, Paragraph};
use serde::{Deserialize, Serialize};

/// The worker that failed first on its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    /// Its node's name.
    pub host: Line,
    /// Its number in the job.
    pub rank: u32,
    /// Its number on its node.
    pub local_rank: u32,
    /// Its device.
    pub device: Option<Line>,
    /// How it ended.
    pub exit: Exit,
    /// Whether it ran at all. If not, `message` says why.
    pub has_started: bool,
    /// Whether the kernel's out-of-memory killer ended it.
    pub is_out_of_memory: bool,
    /// Its exception, if it printed or recorded one.
    pub message: Option<Line>,
    /// Its traceback, or else its last lines.
    pub lines: Paragraph,
}

impl Culprit {
    pub(super) fn into_internal(self) -> FailedWorker {
        let Self {
            host,
            rank,
            local_rank,
            device,
            exit,
            has_started,
            is_out_of_memory,
            message,
            lines,
        } = self;
        FailedWorker {
            service: None,
            host,
            rank,
            local_rank,
            device,
            exit,
            has_started,
            is_out_of_memory,
            message,
            lines,
        }
    }

    pub(super) fn from_internal(worker: FailedWorker) -> Self {
        let FailedWorker {
            host,
            rank,
            local_rank,
            device,
            exit,
            has_started,
            is_out_of_memory,
            message,
            lines,
            ..
        } = worker;
        Self { host, rank, local_rank, device, exit, has_started, is_out_of_memory, message, lines }
    }
}
