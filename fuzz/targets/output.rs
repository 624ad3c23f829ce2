//! What a worker prints: its lines, its progress bars and its traceback.
#![no_main]
#![expect(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../runtime/src/output/bar.rs"]
mod bar;
#[path = "../../runtime/src/policy/echo.rs"]
mod echo;
#[path = "../../runtime/src/supervisor/evidence.rs"]
mod evidence;
#[path = "../../runtime/src/output/lines.rs"]
mod lines;
#[path = "../../runtime/src/output/tail.rs"]
mod tail;

use crate as output;
use crate as policy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lines::Lines::default()
        .split(bytes, |line| assert!(!line.bytes.is_empty() && !line.bytes.contains(&b'\n')));
    bar::redraws(bytes, 2);
    let mut tail = tail::Tail::default();
    tail.push(bytes);
    let evidence = evidence::Evidence::gather(Vec::new(), tail.lines(), None);
    let mut shown = evidence.lines.iter().chain(&evidence.message);
    assert!(shown.all(|line| !line.contains(|letter: char| letter.is_control() && letter != '\t')));
});
