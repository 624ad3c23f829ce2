//! Devices, processes and output for muster.

pub use muster_engine::*;
