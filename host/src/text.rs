//! Text that is not quite text.
//!
//! Arguments and variables are bytes, while plugins and JSON carry Unicode. Inside muster a byte
//! that is not UTF-8 is held as a private-use character, and turned back at the edge.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// Byte `b`, from 0x80, is held as this plus `b`.
const ESCAPE_BASE: u32 = 0x10_FF00;

/// The byte that this character stands for, if it stands for one.
pub fn escaped_byte(character: char) -> Option<u8> {
    let byte = u8::try_from(u32::from(character).checked_sub(ESCAPE_BASE)?).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

/// Loses nothing: [`to_os`] gives the same bytes back.
pub fn from_os(raw: impl AsRef<OsStr>) -> String {
    let escape = |byte: &u8| char::from_u32(ESCAPE_BASE + u32::from(*byte));
    let mut text = String::new();
    for chunk in raw.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match escaped_byte(character) {
                Some(_) => text.extend(character.to_string().as_bytes().iter().filter_map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escape));
    }
    text
}

pub fn to_os(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    OsString::from_vec(bytes)
}

pub fn to_path(text: &str) -> PathBuf {
    to_os(text).into()
}

/// A file's text, as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "its UTF-16 text is damaged".into())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest)
            .map(String::from)
            .map_err(|error| format!("it is not UTF-8 text, from byte {}", error.valid_up_to())),
    }
}

/// One line that cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        character.is_control()
            || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    if !text.chars().any(|character| steers(character) || escaped_byte(character).is_some()) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => safe.push_str(&format!("\\x{byte:02x}")),
            None if steers(character) => safe.extend(character.escape_default()),
            None => safe.push(character),
        }
    }
    safe.into()
}

/// At most `width` characters, with the middle left out: the ends tell the most.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let (head, tail) = (width / 2, width.saturating_sub(1) / 2);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

/// "1 node", "2 nodes".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Words as a person would type them into a shell. For display only.
pub fn quoted(words: &[String]) -> String {
    let plain = |character: char| character.is_alphanumeric() || "_-+=.,:/@%".contains(character);
    let quote = |word: &String| match !word.is_empty() && word.chars().all(plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_survive_the_round_trip(bytes: Vec<u8>, text in "[a\u{10FF7F}-\u{10FFFF}]*") {
            let raw = OsString::from_vec([bytes, text.into_bytes()].concat());
            prop_assert_eq!(to_os(&from_os(&raw)), raw);
        }
    }

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [&b"\xEF\xBB\xBF{}"[..], b"\xFF\xFE{\0}\0", b"\xFE\xFF\0{\0}", b"{}"] {
            assert_eq!(decode(bytes).unwrap(), "{}");
        }
        assert!(decode(b"\xFF\xFE{").is_err());
        assert!(decode(b"a\xE9").unwrap_err().ends_with("byte 1"));
    }

    #[test]
    fn escapes_and_stray_bytes_are_shown_not_sent() {
        assert_eq!(printable(&from_os(OsStr::from_bytes(b"\x1b[2J\xff\n"))), r"\u{1b}[2J\xff\n");
    }

    #[test]
    fn shortening_keeps_both_ends() {
        assert_eq!(shorten("abcdéfghij", 6), "abc…ij");
        assert_eq!(shorten("abcdéf", 6), "abcdéf");
    }
}
