//! muster, the launcher for distributed training.
//!
//! Data moves one way: `surroundings` → platform plugin → topology → layout → framework plugin →
//! plan → supervisor. The plugins run in the `sandbox`, `planning` decides, and only `launch` acts.

mod cli;
mod configuration;
mod conformance;
mod contract;
mod home;
mod kit;
mod launch;
mod limits;
mod locations;
mod log;
mod options;
mod planning;
mod plugin;
mod present;
#[cfg(test)]
mod properties;
mod refusal;
mod registry;
mod sandbox;
mod secrets;
mod surroundings;
mod text;
mod toml_text;
mod wildcard;

/// Runs the `muster` command line. It may fork, so call it first, before any thread exists.
pub fn main() -> std::process::ExitCode {
    muster_engine::devices::serve_if_driver_child();
    sandbox::serve_if_compiler_child();
    cli::main()
}
