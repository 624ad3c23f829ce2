//! The real binary, against a double of the CUDA driver's library.

#[path = "../support/mod.rs"]
mod support;

mod amd;
mod binding;
mod discovery;
mod doctor;
// Never called from here: it is a module so that rustfmt and clippy see it.
mod driver;
mod framework;
mod health;
mod node;
// Like `driver`.
mod nvml;
mod whole_job;
