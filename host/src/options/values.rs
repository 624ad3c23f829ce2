//! Parsers for the values that options take.

use std::path::{self, PathBuf};
use std::time::Duration;

use clap::builder::{StringValueParser, TypedValueParser};

use crate::contract::is_host_name;
use crate::{home, text};

/// `90`, `90s`, `5m`, `1.5h` or `250ms`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration such as 90, 90s, 5m or 2h";
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds_each = match text[number.len()..].to_ascii_lowercase().as_str() {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return Err(EXPECTED),
    };
    let count: f64 = number.parse().map_err(|_| EXPECTED)?;
    Duration::try_from_secs_f64(count * seconds_each).map_err(|_| EXPECTED)
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected a name, `=` and a value"),
    }
}

/// Plugins' names are in lower case, but people write `JAX` and `SageMaker`.
pub fn plugin_name() -> impl TypedValueParser<Value = String> {
    StringValueParser::new().map(|name| name.to_ascii_lowercase())
}

/// An exit status that stands for a failure.
pub fn failure_status(text: &str) -> Result<u8, &'static str> {
    text.trim().parse().ok().filter(|&status| status > 0).ok_or("expected a status from 1 to 255")
}

/// The dotted name of a Python module.
pub fn module(text: &str) -> Result<String, &'static str> {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    let name = text.trim();
    name.split('.').all(is_name).then(|| name.into()).ok_or("expected a module such as torch.nn")
}

/// An IPv6 address may come in brackets.
pub fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    is_host_name(bare)
        .then(|| bare.into())
        .ok_or("expected a host name or an address, without a port")
}

/// `HOST:PORT`, or `:PORT` for every address.
pub fn listening_address(text: &str) -> Result<(String, u16), &'static str> {
    const EXPECTED: &str =
        "expected a host and a port, such as 127.0.0.1:9400, or :9400 for every address";
    let (name, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
    let name = if name.is_empty() { Ok("0.0.0.0".into()) } else { host(name) };
    name.ok().zip(port.parse().ok()).ok_or(EXPECTED)
}

/// Absolute, because a platform may give the workers another working directory.
pub fn path(text: &str) -> Result<PathBuf, String> {
    path::absolute(home::expand(&text::to_path(text))).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_in_a_list_may_have_blanks_around_it() {
        assert_eq!(failure_status(" 11"), Ok(11));
        assert!(["0", "256", "1-3", ""].iter().all(|text| failure_status(text).is_err()));
    }

    #[test]
    fn durations_take_a_unit_or_none() {
        for (text, millis) in [
            ("90", 90_000),
            ("90s", 90_000),
            ("5m", 300_000),
            ("5M", 300_000),
            ("0.5h", 1_800_000),
            ("250ms", 250),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1", "5 m", "5x", "inf", "NaN", "1e99", "5é"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
