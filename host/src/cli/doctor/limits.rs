//! Checks the shared memory and the resource limits that workers inherit.

use std::io;
use std::path::Path;

use muster_engine::devices::DeviceRoot;
use rustix::process::{Resource, getrlimit};

use super::finding::{Finding, size};

/// Data loaders pass whole batches through `/dev/shm`. A container's default is 64 MiB.
const ENOUGH_SHARED_MEMORY: u64 = 1 << 30;

/// Each tensor in flight from a data loader holds a descriptor, as does each peer's socket.
const ENOUGH_OPEN_FILES: u64 = 4096;

pub fn check(root: &DeviceRoot) -> [Finding; 3] {
    [
        shared_memory(writable_bytes(Path::new("/dev/shm"))),
        open_files(getrlimit(Resource::Nofile).current),
        locked_memory(getrlimit(Resource::Memlock).current, root.has_rdma()),
    ]
}

fn writable_bytes(directory: &Path) -> io::Result<u64> {
    let space = rustix::fs::fstatvfs(tempfile::tempfile_in(directory)?)?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

fn shared_memory(free: io::Result<u64>) -> Finding {
    const CHECK: &str = "shared-memory";
    const REMEDY: &str = "Mount a larger tmpfs there (Docker: --shm-size=8g; Kubernetes: an emptyDir with medium Memory).";
    match free {
        Ok(free) if free >= ENOUGH_SHARED_MEMORY => {
            Finding::ok(CHECK, format!("/dev/shm has {} free", size(free)))
        }
        Ok(free) => {
            let message =
                format!("/dev/shm has only {} free, which data loaders soon fill", size(free));
            Finding::warning(CHECK, message, REMEDY)
        }
        Err(error) => Finding::warning(CHECK, format!("cannot write to /dev/shm: {error}"), REMEDY),
    }
}

fn open_files(limit: Option<u64>) -> Finding {
    const CHECK: &str = "open-files";
    match limit {
        None => Finding::ok(CHECK, "no limit"),
        Some(limit @ ENOUGH_OPEN_FILES..) => Finding::ok(CHECK, format!("the limit is {limit}")),
        Some(limit) => Finding::warning(
            CHECK,
            format!("the limit is only {limit}, which data loaders and large jobs can exceed"),
            "Run `ulimit -n 65536` first (Docker: --ulimit nofile=65536).",
        ),
    }
}

fn locked_memory(limit: Option<u64>, has_rdma: bool) -> Finding {
    const CHECK: &str = "locked-memory";
    match limit.map(size) {
        None => Finding::ok(CHECK, "no limit"),
        Some(limit) if has_rdma => Finding::warning(
            CHECK,
            format!("the limit is {limit}, and this node's RDMA devices must lock every buffer"),
            "Run `ulimit -l unlimited` first (Docker: --ulimit memlock=-1).",
        ),
        Some(limit) => {
            Finding::ok(CHECK, format!("the limit is {limit}, and no RDMA device needs more"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::doctor::finding::Status;

    #[test]
    fn a_containers_default_shared_memory_is_too_small() {
        let finding = shared_memory(Ok(64 << 20));
        assert_eq!(finding.status, Status::Warning);
        assert!(finding.message.contains("64 MiB"));
        assert_eq!(shared_memory(Ok(8 << 30)).status, Status::Ok);
        assert_eq!(shared_memory(writable_bytes(Path::new("/dev/null"))).status, Status::Warning);
    }

    #[test]
    fn locked_memory_matters_only_with_rdma() {
        assert_eq!(locked_memory(Some(8 << 20), false).status, Status::Ok);
        assert_eq!(locked_memory(Some(8 << 20), true).status, Status::Warning);
        assert_eq!(locked_memory(None, true).status, Status::Ok);
    }
}
