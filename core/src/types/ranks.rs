//! A set of ranks, in little space however large the job is.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{MAX_PEERS, MAX_WORKERS_PER_NODE};

/// How many runs of ranks a message lists.
const SHOWN_RUNS: usize = 12;

/// Ranks, in runs that rise. It is shown as `rank 4` or `ranks 0-2, 5`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks(Vec<Range<u32>>);

impl Ranks {
    /// Each rank. Whatever a peer has sent, there are no more than a job can have.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().cloned().flatten().take((MAX_PEERS * MAX_WORKERS_PER_NODE) as usize)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether `rank` is among them.
    pub fn contains(&self, rank: u32) -> bool {
        let after = self.0.partition_point(|run| run.end <= rank);
        self.0.get(after).is_some_and(|run| run.contains(&rank))
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.0.iter().filter(|run| !run.is_empty()).cloned()
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        let runs = ranks.chunk_by(|one, next| next - one <= 1);
        Self(runs.map(|run| run[0]..run[run.len() - 1].saturating_add(1)).collect())
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.len() == 1 { "rank" } else { "ranks" })?;
        for (number, run) in self.runs().take(SHOWN_RUNS).enumerate() {
            write!(f, "{} {}", if number == 0 { "" } else { "," }, run.start)?;
            if run.len() > 1 {
                write!(f, "-{}", run.end - 1)?;
            }
        }
        match self.runs().skip(SHOWN_RUNS).map(|run| run.len()).sum() {
            0_usize => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs() {
        assert_eq!(Ranks::from_iter([4]).to_string(), "rank 4");
        let ranks = Ranks::from_iter([7, 0, 1, 2, 2, 5, 8]);
        assert_eq!(ranks.to_string(), "ranks 0-2, 5, 7-8");
        assert_eq!(Vec::from_iter((0..10).filter(|&it| ranks.contains(it))), [0, 1, 2, 5, 7, 8]);
        let even = Ranks::from_iter((0..40).step_by(2));
        assert!(even.to_string().ends_with("20, 22 and 8 more"));
    }
}
