//! Plugins that are not built in, through the real binary: the sandbox, trust, the cache, the laws
//! and the author's commands.

mod author;
mod cache;
mod configuration;
mod files;
mod frozen;
mod laws;
mod misbehaviour;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod trust;
