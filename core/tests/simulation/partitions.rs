//! Which hosts cannot reach which, and until when. The store counts as one more host.

use std::fmt;
use std::ops::{BitOr, Not};
use std::time::Duration;

use crate::schedule::{Direction, HostId};

pub const STORE: HostId = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HostSet(u16);

impl HostSet {
    pub const NONE: Self = Self(0);

    pub fn of(host: HostId) -> Self {
        Self(1 << host)
    }

    pub fn contains(self, host: HostId) -> bool {
        self.0 & 1 << host != 0
    }
}

impl Not for HostSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl BitOr for HostSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for HostSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries((0..=STORE).filter(|&host| self.contains(host))).finish()
    }
}

/// Each entry has the senders, the receivers, and when it heals.
#[derive(Default)]
pub struct Partitions(Vec<(HostSet, HostSet, Duration)>);

impl Partitions {
    /// `direction` is as seen from the first of the sides.
    pub fn add(&mut self, [near, far]: [HostSet; 2], direction: Direction, until: Duration) {
        self.0.extend((direction != Direction::Inbound).then_some((near, far, until)));
        self.0.extend((direction != Direction::Outbound).then_some((far, near, until)));
    }

    pub fn heals_at(&self, from: HostId, to: HostId) -> Duration {
        let blocks = self.0.iter().filter(|it| it.0.contains(from) && it.1.contains(to));
        blocks.map(|&(.., until)| until).max().unwrap_or_default()
    }

    pub fn is_open(&self, now: Duration, from: HostId, to: HostId) -> bool {
        self.heals_at(from, to) <= now
    }
}
