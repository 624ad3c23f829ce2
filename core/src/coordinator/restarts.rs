//! The job's budget of restarts after failures, and the pause before each.

use std::time::Duration;

use crate::types::{Policy, Restart};

/// A round that lasts this long is not part of a crash loop, even if it showed no sign of training.
const STABLE_AFTER: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A command that cannot be executed, or is not found, will be no better the next time.
const NEVER_RETRIED: [u8; 2] = [126, 127];

pub(super) struct Restarts {
    policy: Policy,
    used: u32,
    /// Rounds in a row that failed before they got anywhere.
    crashes: u32,
}

impl Restarts {
    pub(super) fn new(policy: Policy, used: u32) -> Self {
        Self { policy, used, crashes: 0 }
    }

    pub(super) fn used(&self) -> u32 {
        self.used
    }

    pub(super) fn is_any_left(&self) -> bool {
        self.used < self.policy.max_restarts
    }

    pub(super) fn is_never_retried(&self, status: u8) -> bool {
        NEVER_RETRIED.contains(&status) || self.policy.no_restart_on.contains(&status)
    }

    /// Uses up one restart, for a round that failed after `duration`.
    pub(super) fn take(&mut self, duration: Duration, has_trained: bool) -> Restart {
        self.used += 1;
        self.crashes = if has_trained || duration >= STABLE_AFTER { 0 } else { self.crashes + 1 };
        // One crash may be bad luck, and gets no delay. Each further crash doubles the delay.
        let delay = self.crashes.checked_sub(2).map_or(Duration::ZERO, |doublings| {
            FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_BACKOFF)
        });
        Restart { delay, number: Some(self.used) }
    }
}
