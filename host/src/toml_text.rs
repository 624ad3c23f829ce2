//! Reads TOML, with errors that fit on a line.

use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        // The line itself is left out, because it may hold a secret.
        let before = error.span().and_then(|span| text.get(..span.start));
        let cause = format!("{}{}", error.message(), hint(error.message()));
        match before.map(|before| before.matches('\n').count() + 1) {
            Some(line) => format!("line {line}: {cause}"),
            None => cause,
        }
    })
}

fn hint(message: &str) -> &'static str {
    if message.contains("escaped value") {
        "; put text that has backslashes in 'single quotes'"
    } else if message.contains("map, expected a sequence") {
        "; a table that may repeat takes [[two brackets]]"
    } else {
        ""
    }
}
