//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// If the soft limit is below `needed`, raises it to `wanted`, or as near as the hard limit allows.
pub(crate) fn raise_limit(needed: u64, wanted: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed) {
        let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted))).max(current);
        // If this fails, so will opening a file, with an error that names the limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
