//! Telling the out-of-memory killer's SIGKILL from anyone else's.
//!
//! The kernel names its victims only in a log that needs privilege. It counts them in public.

use std::fs;
use std::path::{Path, PathBuf};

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
        let cgroups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let mut files = counter_files(&cgroups).into_iter().map(|file| root.join(file));
        files.find_map(|file| Some(Self { seen: count_in(&file)?, file }))
    }

    /// Whether the killer has struck since the start.
    pub(crate) fn has_struck(&self) -> bool {
        count_in(&self.file).is_some_and(|count| count > self.seen)
    }
}

/// Where the count may be, narrowest first. A container often sees its cgroup as the root.
fn counter_files(cgroups: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in cgroups.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (mount, name) = match fields.next() {
            Some("") => ("sys/fs/cgroup", "memory.events"),
            Some("memory") => ("sys/fs/cgroup/memory", "memory.oom_control"),
            _ => continue,
        };
        let group = Path::new(fields.next().unwrap_or_default().trim_start_matches('/'));
        files.extend(group.ancestors().map(|group| Path::new(mount).join(group).join(name)));
    }
    files.push("proc/vmstat".into());
    files
}

fn count_in(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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

    proptest! {
        #[test]
        fn each_group_above_is_a_candidate(group in "(/[a-z:]{1,4}){1,4}", other in "[a-z0-9:/]*") {
            let files = counter_files(&format!("3:cpu:{other}\n0::{group}\n"));
            prop_assert_eq!(files.len(), group.matches('/').count() + 2);
            prop_assert_eq!(files[0].display().to_string(), format!("sys/fs/cgroup{group}/memory.events"));
        }
    }
}
