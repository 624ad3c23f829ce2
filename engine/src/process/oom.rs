//! Telling the out-of-memory killer's SIGKILL from anyone else's.
//!
//! The kernel names the processes that it kills only in a log that needs privilege, but anyone can
//! read how many it has killed.

use std::path::{Path, PathBuf};

use super::cgroup::{self, Version};

/// Watches the narrowest count of out-of-memory kills that covers this process.
pub(crate) struct OomWatch {
    file: PathBuf,
    seen: u64,
}

impl OomWatch {
    /// Starts from the present count. `None` if the kernel shows none.
    pub(crate) fn start() -> Option<Self> {
        Self::start_under(Path::new("/"))
    }

    fn start_under(root: &Path) -> Option<Self> {
        let counter = |(version, group): (Version, PathBuf)| match version {
            Version::One => group.join("memory.oom_control"),
            Version::Two => group.join("memory.events"),
        };
        let mut files =
            cgroup::memory_groups(root).into_iter().map(counter).chain([root.join("proc/vmstat")]);
        files.find_map(|file| Some(Self { seen: count_in(&file)?, file }))
    }

    /// Whether the out-of-memory killer has killed a process since the start.
    pub(crate) fn has_struck(&self) -> bool {
        count_in(&self.file).is_some_and(|count| count > self.seen)
    }
}

fn count_in(file: &Path) -> Option<u64> {
    cgroup::field(file, "oom_kill")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_narrowest_counter_is_the_one_watched() {
        for (cgroups, counter) in [
            ("0::/job/step\n", "sys/fs/cgroup/job/step/memory.events"),
            ("0::/job/step\n", "sys/fs/cgroup/job/memory.events"),
            ("4:memory:/job\n0::/\n", "sys/fs/cgroup/memory/job/memory.oom_control"),
            ("4:memory:/docker/1f\n", "sys/fs/cgroup/memory/memory.oom_control"),
            ("0::/\n", "proc/vmstat"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let write = |path: &str, text: &str| {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            };
            write("proc/self/cgroup", cgroups);
            write("proc/vmstat", "oom_kill 40\n");
            write(counter, "oom_kill_disable 0\noom_kill 2\n");
            let watch = OomWatch::start_under(root.path()).unwrap();
            assert!(!watch.has_struck(), "{counter}");
            write(counter, "oom_kill_disable 0\noom_kill 3\n");
            assert!(watch.has_struck(), "{counter}");
        }
    }
}
