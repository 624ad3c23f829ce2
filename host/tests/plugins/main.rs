//! Plugins that are not built in, through the real binary: the sandbox, trust, the cache, the laws
//! and the author's commands.

mod author;
mod bugs;
mod cache;
mod configuration;
mod contract;
mod files;
mod frozen;
mod install;
mod laws;
mod misbehaviour;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod trust;
