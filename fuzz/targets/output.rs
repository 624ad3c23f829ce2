//! What a worker prints: its lines, its progress bars and its traceback.
#![no_main]
#![expect(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../engine/src/output/bar.rs"]
mod bar;
#[path = "../../engine/src/output/lines.rs"]
mod lines;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lines::Lines::default()
        .split(bytes, |line| assert!(!line.bytes.is_empty() && !line.bytes.contains(&b'\n')));
    bar::redraws(bytes, 2);
    muster_engine::workers::fuzzing::check(bytes);
});
