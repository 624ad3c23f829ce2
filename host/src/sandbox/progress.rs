//! Tells the user of a long wait.

use std::time::{Duration, Instant};

/// How often a wait looks at the clock.
pub const POLL: Duration = Duration::from_millis(100);

/// Says what is taking so long: first after a second, then every ten.
pub struct Progress {
    activity: String,
    started: Instant,
    next: Duration,
}

impl Progress {
    pub fn new(activity: String) -> Self {
        Self { activity, started: Instant::now(), next: Duration::from_secs(1) }
    }

    /// Gives the time so far.
    pub fn tick(&mut self) -> Duration {
        let elapsed = self.started.elapsed();
        if elapsed >= self.next {
            tracing::info!("{}: {} s so far", self.activity, elapsed.as_secs());
            self.next = elapsed + Duration::from_secs(10);
        }
        elapsed
    }
}
