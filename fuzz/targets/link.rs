//! The messages of the link.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| muster_core::protocol::fuzzing::check(bytes));
