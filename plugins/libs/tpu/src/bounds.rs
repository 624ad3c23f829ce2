//! The extent of a grid of hosts or chips.

use std::fmt;

/// How many hosts or chips lie along each of three axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds(pub(crate) [u32; 3]);

impl Bounds {
    /// A single host or chip.
    pub const ONE: Self = Self([1, 1, 1]);

    /// No slice is nearly this long, and with it no product overflows.
    const MAX_AXIS: u32 = 16_384;

    /// The bounds with these axes, if they are three and each is possible.
    pub fn new(axes: &[u32]) -> Option<Self> {
        let axes: [u32; 3] = axes.try_into().ok()?;
        axes.iter().all(|axis| (1..=Self::MAX_AXIS).contains(axis)).then_some(Self(axes))
    }

    /// Reads bounds such as `2,2,1`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::new(&numbers(text, ',')?)
    }

    /// Reads a topology such as `2x2x4`, or `4x4`, whose third axis is 1.
    pub(crate) fn parse_topology(text: &str) -> Option<Self> {
        let mut axes = numbers(text, 'x')?;
        axes.resize(axes.len().max(3), 1);
        Self::new(&axes)
    }

    /// How this many chips are laid out in one host, if a host can have that many.
    pub(crate) fn of_chips(count: u32) -> Option<Self> {
        match count {
            1 => Some(Self::ONE),
            2 => Some(Self([1, 2, 1])),
            4 => Some(Self([2, 2, 1])),
            8 => Some(Self([2, 4, 1])),
            _ => None,
        }
    }

    /// The places in the grid.
    pub(crate) fn size(self) -> u64 {
        self.0.into_iter().map(u64::from).product()
    }

    /// The grid made by putting an `inner` one in each place of this one.
    pub fn times(self, inner: Self) -> Self {
        Self([0, 1, 2].map(|axis| self.0[axis] * inner.0[axis]))
    }

    /// How many `inner` grids lie along each axis, if they fill this one exactly.
    pub(crate) fn divided_by(self, inner: Self) -> Option<Self> {
        let outer = Self([0, 1, 2].map(|axis| self.0[axis] / inner.0[axis]));
        (outer.times(inner) == self).then_some(outer)
    }
}

fn numbers(text: &str, separator: char) -> Option<Vec<u32>> {
    text.split(separator).map(|axis| axis.trim().parse().ok()).collect()
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "{x},{y},{z}")
    }
}
