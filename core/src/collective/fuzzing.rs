//! The entry point of the fuzz target.

use super::message::{Answer, Call};

/// Panics if these bytes decode to a message that encodes to other bytes.
pub fn check(bytes: &[u8]) {
    assert!(Call::decode(bytes).is_none_or(|call| call.encode() == bytes));
    assert!(Answer::decode(bytes).is_none_or(|answer| answer.encode() == bytes));
}
