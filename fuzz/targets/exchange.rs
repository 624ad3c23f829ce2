//! The messages of the exchange.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| muster_core::collective::fuzzing::check(bytes));
