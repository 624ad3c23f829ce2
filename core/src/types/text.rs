//! Text from workers and other nodes. These types are made safe to print whenever they are built or
//! deserialized.

use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, ops};

use serde::{Deserialize, Serialize};

const LINE_CHARACTERS: usize = 900;
const PARAGRAPH_LINES: usize = 64;

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Text that is safe to print: no escape sequences, no control characters, no invalid UTF-8.
pub fn printable(line: &[u8]) -> String {
    let mut text = anstream::adapter::strip_str(&String::from_utf8_lossy(line)).to_string();
    text.retain(|character| character == '\t' || !steers_terminal(character));
    text.truncate(text.trim_end().len());
    text
}

/// One line of bounded length, with nothing in it that a terminal would act on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Line(String);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        let text = text.as_ref();
        Self(match text.char_indices().nth(LINE_CHARACTERS) {
            Some(_) => {
                let kept: String = text.chars().take(LINE_CHARACTERS - 1).collect();
                printable(kept.as_bytes()) + "…"
            }
            None => printable(text.as_bytes()),
        })
    }
}

impl Line {
    /// Its text.
    #[doc(hidden)]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A bounded number of [`Line`]s.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Paragraph(Vec<Line>);

impl Paragraph {
    /// The first lines of `text`.
    pub fn new(text: &str) -> Self {
        Self(text.lines().take(PARAGRAPH_LINES).map(Line::from).collect())
    }
}

impl From<Vec<String>> for Paragraph {
    fn from(lines: Vec<String>) -> Self {
        Self(lines.iter().take(PARAGRAPH_LINES).map(Line::from).collect())
    }
}

impl ops::Deref for Paragraph {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        &self.0
    }
}

impl fmt::Display for Paragraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(|line| line.0.as_str()).collect::<Vec<_>>().join("\n"))
    }
}

/// A name, an IPv4 address or a bare IPv6 address: nothing that could break a list of hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

/// The error for text that is not a valid [`Host`].
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a host name")]
pub struct NotAHost(Line);

impl Host {
    /// Whether `text` is a valid host.
    pub fn is_valid(text: &str) -> bool {
        let is_word = |word: &str| {
            word.chars().next().is_some_and(|first| first != '-')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'))
        };
        let (address, zone) =
            text.split_once('%').map_or((text, None), |(address, zone)| (address, Some(zone)));
        text.len() <= 253
            && (is_word(text) || address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(is_word))
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn with_port(&self, port: u16) -> String {
        match &self.0 {
            address if address.contains(':') => format!("[{address}]:{port}"),
            name => format!("{name}:{port}"),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = NotAHost;

    fn try_from(text: String) -> Result<Self, NotAHost> {
        if Self::is_valid(&text) { Ok(Self(text)) } else { Err(NotAHost(text.into())) }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(address.to_string())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn what_a_peer_says_cannot_drive_a_terminal_or_fill_it() {
        let line: Line = from_value(json!("\u{1b}[2Jall\r\n fine\u{7}")).unwrap();
        assert_eq!(line.to_string(), "all fine");
        let long: Paragraph = from_value(json!(vec!["é".repeat(5_000); 500])).unwrap();
        assert_eq!(long.len(), PARAGRAPH_LINES);
        assert_eq!(long[0].0.chars().count(), LINE_CHARACTERS);
    }

    #[test]
    fn a_link_leaves_only_its_text_and_no_override_turns_text_around() {
        let line = "\u{1b}]8;;file:///x\u{7}see\u{1b}]8;;\u{7} \u{202E}this";
        assert_eq!(printable(line.as_bytes()), "see this");
    }

    proptest! {
        #[test]
        fn no_bytes_leave_anything_that_steers_a_terminal(bytes: Vec<u8>, text in "[\x1b\\[1;m\u{9b}a]*") {
            let shown = printable(&[bytes, text.into()].concat());
            prop_assert!(shown.chars().all(|letter| letter == '\t' || !letter.is_control()));
        }
    }

    #[test]
    fn a_peer_cannot_slip_anything_into_a_list_of_hosts() {
        for text in ["a,b", "a\"", "-oProxy", "", "a:1", "[::1]"] {
            assert!(from_value::<Host>(json!(text)).is_err(), "{text}");
        }
        assert_eq!(from_value::<Host>(json!("fd00::1")).unwrap().with_port(7), "[fd00::1]:7");
    }
}
