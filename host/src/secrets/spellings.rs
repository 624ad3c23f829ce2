//! The forms in which programs pass a value on: stripped, split into lines, and escaped.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::text;

/// What is percent-encoded in a part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The value's lines, without the blanks and quotes around them.
///
/// Control characters and stray bytes end a line too, since each program shows them its own way.
pub fn lines(value: &str) -> impl Iterator<Item = &str> {
    let lines = value.split(|it: char| it.is_control() || text::escaped_byte(it).is_some());
    lines.map(str::trim).map(|line| {
        let inside = |quote| line.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or_else(|| inside('\'')).unwrap_or(line)
    })
}

/// Covers the line with pieces of `width` characters. The last piece overlaps the one before it,
/// because a short remainder would match innocent text.
pub fn pieces(line: &str, width: usize) -> impl Iterator<Item = String> {
    let characters: Vec<char> = line.chars().collect();
    let last = characters.len().saturating_sub(width);
    let starts = (0..last).step_by(width).chain([last]);
    starts.map(move |start| characters[start..].iter().take(width).collect())
}

/// The text as it stands, in a URL and in a shell's quotes, and each of those escaped up to twice
/// by JSON or Python's `repr`.
pub fn of(text: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::from([text.to_owned()]);
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return all;
    }
    all.extend([RESERVED, RESERVED_IN_PATH].map(|set| utf8_percent_encode(text, set).to_string()));
    all.extend([r"'\''", r#"'"'"'"#].map(|quote| text.replace('\'', quote)));
    for _ in 0..2 {
        let escaped: Vec<_> = all.iter().flat_map(|spelling| in_literals(spelling)).collect();
        all.extend(escaped);
    }
    all
}

/// How the text reads inside a string literal of JSON or Python. It has no control characters.
fn in_literals(text: &str) -> Vec<String> {
    let bare = text.replace('\\', r"\\");
    let json = bare.replace('"', r#"\""#);
    let mut literals = vec![to_ascii(&json, json_escape), json];
    // Python escapes `'` only in a string that has both kinds of quote.
    for repr in [bare.replace('\'', r"\'"), bare] {
        literals.extend([to_ascii(&repr, python_escape), to_ascii(&repr, bytes_escape), repr]);
    }
    literals
}

fn to_ascii(text: &str, escape: fn(char) -> String) -> String {
    text.chars().map(|it| if it.is_ascii() { it.into() } else { escape(it) }).collect()
}

fn json_escape(character: char) -> String {
    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

fn python_escape(character: char) -> String {
    match u32::from(character) {
        code @ ..0x100 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}

fn bytes_escape(character: char) -> String {
    character.to_string().as_bytes().escape_ascii().to_string()
}
