//! Reads TOML, with errors that fit on a line.

use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        // The line itself is left out, because it may hold a secret.
        let before = error.span().and_then(|span| text.get(..span.start));
        match before.map(|before| before.matches('\n').count() + 1) {
            Some(line) => format!("line {line}: {}", error.message()),
            None => error.message().into(),
        }
    })
}
