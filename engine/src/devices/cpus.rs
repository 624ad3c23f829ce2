//! Sets of logical CPUs, in the kernel's list notation.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// No Linux kernel can be built for more CPUs than this.
const MAX_CPUS: usize = 8192;

/// A set of logical CPUs, written like `0-3,8,10-11`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuList(BTreeSet<usize>);

/// Text that is not a [`CpuList`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a list of CPUs below {MAX_CPUS}, such as \"0-3,8\"")]
pub struct CpuListError(String);

impl CpuList {
    /// The CPUs on which the calling thread may run; none if the kernel will not say.
    pub(super) fn allowed() -> Self {
        let mask = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
    }

    /// The CPUs, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().copied()
    }

    /// The number of CPUs.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no CPU in the set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: usize) -> bool {
        self.0.contains(&cpu)
    }
}

impl FromIterator<usize> for CpuList {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = CpuListError;

    fn from_str(text: &str) -> Result<Self, CpuListError> {
        let mut cpus = BTreeSet::new();
        for range in text.trim().split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<usize>(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => {
                    cpus.extend(first..=last);
                }
                _ => return Err(CpuListError(range.to_owned())),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&ranges.collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for CpuList {
    type Error = CpuListError;

    fn try_from(text: String) -> Result<Self, CpuListError> {
        text.parse()
    }
}

impl From<CpuList> for String {
    fn from(cpus: CpuList) -> Self {
        cpus.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_and_writes_the_kernels_notation() {
        let cpus: CpuList = "0-2,8,10-11\n".parse().unwrap();
        assert_eq!(cpus.iter().collect::<Vec<_>>(), [0, 1, 2, 8, 10, 11]);
        assert_eq!(cpus.to_string(), "0-2,8,10-11");
    }

    #[test]
    fn refuses_what_is_not_a_list() {
        for text in ["3-1", "a", "1,,2", "-1", "0-99999999999"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_set_survives_its_notation(cpus in prop::collection::vec(0..64usize, 0..64)) {
            let cpus: CpuList = cpus.into_iter().collect();
            prop_assert_eq!(cpus.to_string().parse::<CpuList>().unwrap(), cpus);
        }
    }
}
