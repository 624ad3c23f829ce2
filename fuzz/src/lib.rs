//! The SDK, with a `platform!` that makes the plugin a fuzz target. An input is a conformance case,
//! so `tests/cases` is the corpus.

use std::env;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;

pub use sdk::*;
use serde::Deserialize;

#[macro_export]
macro_rules! platform {
    ($plugin:ty) => {
        libfuzzer_sys::fuzz_target!(|case: &[u8]| $crate::check::<$plugin>(case));

        fn main() {
            $crate::run_fuzzer();
        }
    };
}

/// It must not panic, and must give a reason or a job that can exist.
pub fn check<P: Platform>(case: &[u8]) {
    #[derive(Deserialize)]
    struct Case {
        snapshot: testing::Snapshot,
    }
    let Ok(Case { snapshot }) = serde_json::from_slice(case) else { return };
    for needs_command in [false, true] {
        match P::detect(&snapshot, &Request { needs_command, ..Request::default() }) {
            Err(refusal) => assert!(!refusal.location.is_empty() && !refusal.cause.is_empty()),
            Ok(Detection::Found(answer)) => check_topology(&answer.topology),
            Ok(Detection::Absent(_) | Detection::Prepare(_)) => {}
        }
    }
}

fn check_topology(topology: &Topology) {
    assert!(topology.member_count <= MAX_MEMBERS, "{topology:?}");
    for address in topology.nodes.iter().map(|node| &node.address).chain(&topology.coordinator) {
        assert!(is_host_name(&address.host) && address.port != Some(0), "{address:?}");
    }
    if let Some(position) = topology.position() {
        assert!(position.index < topology.member_count, "{topology:?}");
        assert!(position.local_index < position.local_count, "{topology:?}");
    }
}

/// What libFuzzer's own `main` does. A plugin's lib.rs cannot be marked `#![no_main]`.
pub fn run_fuzzer() {
    type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            argc: *mut c_int,
            argv: *mut *mut *mut c_char,
            each: Callback,
        ) -> c_int;
        fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    }
    let leak = |word: Vec<u8>| CString::new(word).expect("an argument has no NUL").into_raw();
    let mut words: Vec<_> = env::args_os().map(|word| leak(word.into_vec())).collect();
    let mut count = words.len() as c_int;
    words.push(std::ptr::null_mut());
    // SAFETY: the arguments are C strings in a list that ends in null, and all outlive the call.
    let status =
        unsafe { LLVMFuzzerRunDriver(&mut count, &mut words.as_mut_ptr(), LLVMFuzzerTestOneInput) };
    std::process::exit(status);
}
