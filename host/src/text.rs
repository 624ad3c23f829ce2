//! Lossless conversion between OS strings and UTF-8, and functions that prepare text for display.
//!
//! Arguments and variables are bytes, while plugins and JSON carry Unicode. Inside muster, each
//! byte that is not UTF-8 is held as a private-use character. [`to_os`] turns those characters
//! back into bytes when the text is passed to the operating system.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use encoding_rs::{Encoding, UTF_8};
use muster_core::types::steers_terminal;

/// A stray byte `b`, which is 0x80 or more, is held as the character `ESCAPE_BASE + b`.
const ESCAPE_BASE: u32 = 0x10_FF00;

/// The byte that this character stands for, if it stands for one.
pub fn escaped_byte(character: char) -> Option<u8> {
    let byte = u8::try_from(u32::from(character).checked_sub(ESCAPE_BASE)?).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

/// Converts an OS string to UTF-8 without loss: [`to_os`] gives the same bytes back.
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

/// The inverse of [`from_os`].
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

/// Decodes a file's bytes as UTF-8, or as UTF-16 if a byte-order mark says so.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[mark_length..];
    match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
        Some(text) => Ok(text.into_owned()),
        None if encoding == UTF_8 => {
            Err(format!("it is not UTF-8 text, from byte {}", Encoding::utf8_valid_up_to(bytes)))
        }
        None => Err("its UTF-16 text is damaged".into()),
    }
}

/// Escapes control characters, bidirectional overrides and stray bytes, so that the text prints
/// as one line and cannot move a terminal's cursor or change its state.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text
        .chars()
        .any(|character| steers_terminal(character) || escaped_byte(character).is_some())
    {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => safe.push_str(&format!("\\x{byte:02x}")),
            None if steers_terminal(character) => safe.extend(character.escape_default()),
            None => safe.push(character),
        }
    }
    safe.into()
}

/// Shortens the text to `width` characters. The middle is left out, because the start and the end
/// of a path or a message identify it best.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let (head, tail) = (width / 2, width.saturating_sub(1) / 2);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

/// The count with its noun in the singular or the plural: "1 node", "2 nodes".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins the words as a person would type them into a shell. The result is for display only.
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
