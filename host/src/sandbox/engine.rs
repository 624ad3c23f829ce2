//! The engine's settings. The build script shares this file, because precompiled code loads only
//! into an engine like the one that made it.

use wasmtime::Config;

/// What all of a plugin's memories and tables may take together.
pub const MEMORY_BYTES: usize = 256 << 20;

pub fn config(target: &str) -> wasmtime::Result<Config> {
    let mut config = Config::new();
    // Naming the target selects its baseline CPU, so the code runs anywhere in a mixed fleet.
    config.target(target)?;
    config.consume_fuel(true);
    config.cranelift_nan_canonicalization(true);
    config.relaxed_simd_deterministic(true);
    // The default of 4 GiB a memory fails under the address-space limits of shared clusters.
    config.memory_reservation(MEMORY_BYTES as u64);
    config.memory_guard_size(64 << 10);
    config.memory_may_move(false);
    // Each instance lives for one short call, so none of these would pay for itself.
    config.memory_init_cow(false);
    config.native_unwind_info(false);
    config.generate_address_map(false);
    Ok(config)
}
