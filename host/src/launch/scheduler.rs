//! What a platform's plugin says about how the platform ends jobs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use muster_core::types::{Deadline, Scheduler};

use crate::contract::{Topology, lookup};
use crate::options::Choices;

const SIGNALS_EVERY_PROCESS: &str = "signals-every-process";
const DEADLINE: &str = "deadline";

/// `now` is the time on the supervisor's clock.
pub fn of(topology: &Topology, choices: &Choices, now: Duration) -> Scheduler {
    let extra = |key| lookup(&topology.extra, key);
    // A grace period that somebody chose holds whatever time is left.
    let deadline = extra(DEADLINE).filter(|_| !choices.is_chosen("shutdown-timeout"));
    Scheduler {
        signals_every_process: extra(SIGNALS_EVERY_PROCESS) == Some("true"),
        deadline: deadline.map_or(Deadline::None, |text| {
            time_until(text)
                .map_or(Deadline::Unknown, |left| Deadline::At(now.saturating_add(left)))
        }),
    }
}

fn time_until(unix_time: &str) -> Option<Duration> {
    let time = UNIX_EPOCH.checked_add(Duration::from_secs(unix_time.parse().ok()?))?;
    time.duration_since(SystemTime::now()).ok()
}
