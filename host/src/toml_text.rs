//! Reads TOML, with errors that fit on a line.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    parse_verbatim(text, &[])
}

/// Gives each number and date below the `verbatim` keys as the text that was written for it.
/// TOML itself makes 3.1 of the version `3.10`, and 20240105 of the name `2024_01_05`.
pub fn parse_verbatim<T: DeserializeOwned>(text: &str, verbatim: &[&str]) -> Result<T, String> {
    // TOML allows a lone CR nowhere, so taking it for a line ending changes no valid file.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let parsed = DeTable::parse(&text).and_then(|mut document| {
        for (key, value) in document.get_mut().iter_mut() {
            if verbatim.contains(&&**key.get_ref()) {
                keep_as_written(value, &text);
            }
        }
        T::deserialize(Deserializer::from(document))
    });
    parsed.map_err(|error| {
        // The line itself is left out, because it may hold a secret.
        let before = error.span().and_then(|span| text.get(..span.start));
        let cause = format!("{}{}", error.message(), hint(error.message()));
        match before.map(|before| before.matches('\n').count() + 1) {
            Some(line) => format!("line {line}: {cause}"),
            None => cause,
        }
    })
}

fn keep_as_written<'a>(value: &mut Spanned<DeValue<'a>>, text: &'a str) {
    let written = text.get(value.span()).unwrap_or_default();
    match value.get_mut() {
        DeValue::Array(items) => items.iter_mut().for_each(|item| keep_as_written(item, text)),
        DeValue::Table(table) => table.iter_mut().for_each(|(_, it)| keep_as_written(it, text)),
        DeValue::String(_) | DeValue::Boolean(_) => {}
        scalar => *scalar = DeValue::String(written.into()),
    }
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
