//! Write a plugin for muster: implement [`Platform`] or [`Framework`], and name the type in
//! [`platform!`] or [`framework!`]. The macro embeds the manifest, `plugin.toml`, from beside the
//! crate's `Cargo.toml`.
//!
//! A plugin is ordinary Rust, so it can be tested natively against a [`testing::Snapshot`]:
//!
//! ```
//! use muster_sdk::testing::Snapshot;
//! use muster_sdk::{Answer, Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology};
//!
//! struct Queue;
//!
//! impl Platform for Queue {
//!     fn detect(node: &dyn Surroundings, _: &Request) -> Result<Detection, Refusal> {
//!         let Some(hosts) = node.variable("QUEUE_HOSTS") else {
//!             return Ok(Detection::absent("QUEUE_HOSTS is not set"));
//!         };
//!         let hosts: Vec<_> = hosts.split(',').map(Endpoint::host).collect();
//!         let Some(rank) = hosts.iter().position(|peer| peer.host == node.hostname()) else {
//!             let cause = format!("it does not list this node, {}", node.hostname());
//!             return Err(Refusal::new("QUEUE_HOSTS", cause, "Start muster on the job's own nodes."));
//!         };
//!         Ok(Answer::new(Topology::of_hosts("QUEUE_HOSTS", hosts, rank as u32)).into())
//!     }
//! }
//!
//! let node = Snapshot::new("b").with_variable("QUEUE_HOSTS", "a,b");
//! let answer = Queue::detect(&node, &Request::default()).unwrap().into_answer().unwrap();
//! assert_eq!(answer.topology.position().unwrap().index, 1);
//! ```
#![warn(missing_docs)]

#[doc(hidden)]
pub mod bindings;
mod effects;
mod endpoint;
mod framework;
mod platform;
mod refusal;
mod request;
mod surroundings;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod topology;

pub use bindings::framework::muster::plugin::framework_types::{
    Launch, Layout, Preferences, Slot, Worker,
};
pub use bindings::platform::muster::plugin::platform_types::{Absence, Answer, Detection};
pub use bindings::platform::muster::plugin::surroundings::{DeviceKind, Devices};
pub use bindings::platform::muster::plugin::types::{
    Accelerator, Command, CommandKind, Effects, Endpoint, EnvAction, EnvChange, File, Moment, Node,
    Pairs, Place, Position, Refusal, Request, Role, Step, Topology,
};
pub use endpoint::is_host_name;
pub use framework::Framework;
pub use platform::Platform;
pub use refusal::{excerpt, parse_number};
pub use surroundings::Surroundings;

/// The most members that a job may have. Check a count against it before building a list that long.
pub const MAX_MEMBERS: u32 = 65_536;

/// A key of a topology's or a framework's preferences' `extra`. Its value is a clause that says why
/// the job keeps its size, and each node its rank. A lost node may still come back.
pub const FIXED_SIZE: &str = "fixed-size";

/// The same for a job in which a lost node cannot come back either.
pub const FIXED_MEMBERS: &str = "fixed-members";

/// The value of `key` in a key/value list. Of several, the last counts.
pub fn lookup<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a str> {
    pairs.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
}
