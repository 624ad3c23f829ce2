//! How much memory this process and its children may still take.

use std::fs;
use std::path::Path;

use super::cgroup::{self, Version};

/// What is never counted as free, so that a job can grow: a tenth of each limit.
const RESERVE_SHARE: u64 = 10;

/// How many bytes are free beyond the reserve, under the tightest of the machine's and the control
/// groups' limits. Files in the cache count as free.
pub(crate) fn headroom() -> u64 {
    headroom_under(Path::new("/"))
}

fn headroom_under(root: &Path) -> u64 {
    let kib = |key| Some(cgroup::field(&root.join("proc/meminfo"), key)?.saturating_mul(1024));
    let machine = kib("MemTotal:").zip(kib("MemAvailable:"));
    let groups = cgroup::memory_groups(root)
        .into_iter()
        .filter_map(|(version, group)| of_group(version, &group));
    let beyond_reserve = |(limit, free): (u64, u64)| free.saturating_sub(limit / RESERVE_SHARE);
    machine.into_iter().chain(groups).map(beyond_reserve).min().unwrap_or(u64::MAX)
}

/// Its limit and what is free of that, if it has one.
fn of_group(version: Version, group: &Path) -> Option<(u64, u64)> {
    let (limit, usage, cache) = match version {
        Version::One => (
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            ["total_active_file", "total_inactive_file"],
        ),
        Version::Two => ("memory.max", "memory.current", ["active_file", "inactive_file"]),
    };
    let number = |name| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = number(limit)?;
    let cached: u64 =
        cache.iter().filter_map(|key| cgroup::field(&group.join("memory.stat"), key)).sum();
    Some((limit, limit.saturating_sub(number(usage)?.saturating_sub(cached))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_and_the_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable:   600 kB\n");
        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        assert_eq!(headroom_under(root.path()), 500 * 1024);
        write("sys/fs/cgroup/job/memory.max", "1000\n");
        write("sys/fs/cgroup/job/memory.current", "990\n");
        assert_eq!(headroom_under(root.path()), 0);
        write("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 200\nactive_file 90\n");
        assert_eq!(headroom_under(root.path()), 200);
    }
}
