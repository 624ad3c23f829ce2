//! The one source of chance in a simulation, so that a seed decides everything.

use std::time::Duration;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.usize(..limit)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A time from 1 µs to `limit`, with all equally likely.
    pub fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.0.u64(1..=limit.as_micros().max(1) as u64))
    }

    /// A time up to `limit` that is often far shorter, since races are decided in milliseconds.
    pub fn mostly_short(&mut self, limit: Duration) -> Duration {
        let scale = self.pick(&[1, 4, 30, 1_000]);
        self.up_to(limit / scale)
    }
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
