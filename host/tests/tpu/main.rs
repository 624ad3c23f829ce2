//! TPU hosts made of a sysfs tree in a temporary directory and a metadata server on loopback.

mod machine;
mod metadata;
mod pod;
#[path = "../support/mod.rs"]
mod support;
mod warnings;
