//! A stand-in for `libcuda.so.1`, which the tests build from this directory with plain `rustc`.
//!
//! It is strict where the real driver is: calls need `cuInit` and a current context, addresses must
//! lie in an allocation, and kernels are interpreted from their PTX with the launch's own shape and
//! parameters. `machine.rs` lists the settings that describe its GPUs and their faults.
//!
//! Every exported function has the safety contract of the driver function of the same name.

#![allow(non_snake_case, clippy::undocumented_unsafe_blocks)]

mod discovery;
mod machine;
mod ptx;
mod work;
