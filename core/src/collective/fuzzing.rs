//! The way in for the fuzz target.

use super::message::{Answer, Call};

/// Panics unless these bytes are refused, or mean exactly themselves.
pub fn check(bytes: &[u8]) {
    assert!(Call::decode(bytes).is_none_or(|call| call.encode() == bytes));
    assert!(Answer::decode(bytes).is_none_or(|answer| answer.encode() == bytes));
}
