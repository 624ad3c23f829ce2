//! The messages of the exchange.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| muster_engine::exchange::fuzzing::check(bytes));
