//! The entry point of the fuzz target.

use std::time::Instant;

use muster_core::types::Exit;

use super::evidence::Evidence;
use super::transcript::Transcript;
use crate::output::Stream;

/// Panics if a worker that prints these bytes and fails is quoted with a control character.
pub fn check(bytes: &[u8]) {
    let (mut transcript, now) = (Transcript::default(), Instant::now());
    for read in bytes.chunks(61) {
        let stream = if read[0] % 8 == 1 { Stream::Stdout } else { Stream::Stderr };
        transcript.push(stream, read, now);
    }
    transcript.note_exit(Exit::Code(3), now);
    let (message, lines) = Evidence::gather(&transcript, None).quote(str::to_owned);
    let mut shown = lines.iter().chain(&message).map(ToString::to_string);
    assert!(shown.all(|line| !line.contains(|letter: char| letter.is_control() && letter != '\t')));
}
