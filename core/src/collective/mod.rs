//! muster's own collective: every worker gives bytes under a label, and gets everyone's.
//!
//! A worker calls its own node's [`LocalCollective`]. That passes the call to the root on node 0,
//! whose answer goes back to every node. All of it lasts one round, so a restart begins clean.

#[cfg(fuzzing)]
pub mod fuzzing;
mod local;
mod message;
mod root;
#[cfg(test)]
mod tests;

pub use local::{Caller, Effect, LocalCollective};
pub use message::{Action, Answer, BadLabel, Call, Label, MAX_MESSAGE_BYTES};

/// The limit on all the values of one exchange together.
pub const MAX_BYTES: usize = 16 << 20;

/// How this node's workers reach the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This is node 0, or the only node.
    Root {
        /// How many workers the job has.
        world_size: u32,
    },
    /// Through the link to node 0.
    Link,
    /// They cannot: the job has other nodes, and this one has no link to them.
    CutOff,
}
