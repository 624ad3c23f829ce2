//! The sizes past which muster refuses. Below them, time and memory grow linearly with the job.

const MIB: usize = 1 << 20;

pub const MEMBERS: u32 = muster_core::types::MAX_PEERS;
pub const WORKERS_PER_NODE: u32 = muster_core::types::MAX_WORKERS_PER_NODE;
/// An input file, or a plugin's answer.
pub const INPUT_BYTES: usize = 16 * MIB;
/// The kernel's limit on one argument, or one `NAME=value`, with its closing NUL.
pub const WORD_BYTES: usize = 128 << 10;

/// A size in the unit that the manual uses for it.
pub fn describe(bytes: usize) -> String {
    match bytes {
        MIB.. => format!("{} MiB", bytes / MIB),
        _ => format!("{} KiB", bytes >> 10),
    }
}
