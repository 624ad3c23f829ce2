//! Devices, processes and output for muster.
//!
//! Start at [`supervisor`]: it runs the workers of one node. It takes its decisions from
//! [`policy`], which is pure, and acts on them through [`process`] and [`output`].

pub mod devices;
pub mod exchange;
pub mod fork;
pub mod link;
pub mod output;
pub mod policy;
pub mod process;
pub mod supervisor;
