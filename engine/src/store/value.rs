//! The JSON that a store holds: a record, the time of its writing, and the format's version.

use std::time::SystemTime;

use muster_core::protocol::{Record, Stored, Version};
use serde::Deserialize;
use serde_json::json;

/// Raise this when an older muster would misread a record. A field that it may ignore needs no rise.
const FORMAT: u64 = 1;

/// Why a value cannot be read. Each text follows the name of the place that has the value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("holds something that muster did not write")]
    Foreign,
    #[error("holds a record in format {0}, and this muster reads format {FORMAT}")]
    OtherFormat(u64),
    #[error("holds a damaged record: {0}")]
    Damaged(String),
}

/// RFC 3339 with six decimals, which is the only form that a Lease's times may have.
pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

pub(super) fn encode(record: &Record, now: SystemTime) -> String {
    json!({ "muster_format": FORMAT, "written": timestamp(now), "record": record }).to_string()
}

pub(super) fn decode(
    bytes: &[u8],
    version: Version,
    now: SystemTime,
) -> Result<Box<Stored>, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        muster_format: u64,
    }
    #[derive(Deserialize)]
    struct Body {
        written: String,
        record: Record,
    }

    let header: Header = serde_json::from_slice(bytes).map_err(|_| Unreadable::Foreign)?;
    if header.muster_format != FORMAT {
        return Err(Unreadable::OtherFormat(header.muster_format));
    }
    let Body { written, record } =
        serde_json::from_slice(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))?;
    let written = humantime::parse_rfc3339(&written)
        .map_err(|error| Unreadable::Damaged(error.to_string()))?;
    Ok(Box::new(Stored { record, version, age: now.duration_since(written).unwrap_or_default() }))
}
