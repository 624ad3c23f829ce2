//! The control groups that limit this process's memory.

use std::path::{Path, PathBuf};

/// The two interfaces, which name their files differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    One,
    Two,
}

/// Their directories below `root`, narrowest first. A container often sees its own as the topmost.
pub(super) fn memory_groups(root: &Path) -> Vec<(Version, PathBuf)> {
    let listed = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    parse(&listed).into_iter().map(|(version, group)| (version, root.join(group))).collect()
}

/// The number after `key` in a file with one such pair a line.
pub(super) fn field(file: &Path, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| {
        words.next().filter(|&word| word == key).and(words.next())?.parse().ok()
    })
}

fn parse(cgroups: &str) -> Vec<(Version, PathBuf)> {
    let mut groups = Vec::new();
    for line in cgroups.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (version, mount) = match fields.next() {
            Some("") => (Version::Two, "sys/fs/cgroup"),
            Some("memory") => (Version::One, "sys/fs/cgroup/memory"),
            _ => continue,
        };
        let group = Path::new(fields.next().unwrap_or_default().trim_start_matches('/'));
        groups.extend(group.ancestors().map(|group| (version, Path::new(mount).join(group))));
    }
    groups
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_group_above_is_a_candidate(group in "(/[a-z:]{1,4}){1,4}", other in "[a-z0-9:/]*") {
            let groups = parse(&format!("3:cpu:{other}\n0::{group}\n"));
            prop_assert_eq!(groups.len(), group.matches('/').count() + 1);
            prop_assert_eq!(&groups[0], &(Version::Two, format!("sys/fs/cgroup{group}").into()));
        }
    }
}
