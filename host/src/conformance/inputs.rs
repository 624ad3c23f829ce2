//! The pieces of a snapshot that a plugin reads, and ways to change them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::surroundings::Snapshot;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Input {
    Variable(String),
    File(String),
    Metadata(String),
    Addresses,
}

impl Input {
    pub fn all_of(node: &Snapshot) -> Vec<Self> {
        let files = node.files.iter().filter(|(_, text)| !text.is_empty());
        (node.env.keys().cloned().map(Self::Variable))
            .chain(files.map(|(path, _)| Self::File(path.clone())))
            .chain(node.metadata.keys().cloned().map(Self::Metadata))
            .chain((!node.addresses.is_empty()).then_some(Self::Addresses))
            .collect()
    }

    pub fn text<'a>(&self, node: &'a Snapshot) -> Cow<'a, str> {
        let text = match self {
            Self::Variable(name) => node.env.get(name),
            Self::File(path) => node.files.get(path),
            Self::Metadata(key) => node.metadata.get(key),
            Self::Addresses => {
                return Vec::from_iter(node.addresses.iter().map(ToString::to_string))
                    .join(",")
                    .into();
            }
        };
        text.map_or("", String::as_str).into()
    }

    /// Replaces the input's text, or removes the input for `None`.
    pub fn replace(&self, node: &mut Snapshot, text: Option<String>) {
        let (map, key) = match self {
            Self::Variable(name) => (&mut node.env, name),
            Self::File(path) => (&mut node.files, path),
            Self::Metadata(key) => (&mut node.metadata, key),
            Self::Addresses => {
                let words = text.iter().flat_map(|text| text.split(','));
                node.addresses = words.filter_map(|word| word.parse().ok()).collect();
                return;
            }
        };
        map.remove(key);
        map.extend(text.map(|text| (key.clone(), text)));
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Variable(name) | Self::File(name) | Self::Metadata(name) => name,
            Self::Addresses => "addresses",
        })
    }
}

/// Where each number or host name stands in a text.
pub fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Za-z0-9._-]+").expect("the pattern is valid"));
    WORD.find_iter(text).map(|word| word.range())
}

pub fn splice(text: &str, range: Range<usize>, replacement: &str) -> String {
    [&text[..range.start], replacement, &text[range.end..]].concat()
}

/// Text that is no number, host or path.
pub const GARBAGE: &str = "é!?";

/// Whole values that no platform would give.
pub const NONSENSE: [&str; 8] =
    ["", " ", "-1", "0", "4294967295", "99999999999999999999", "é\u{1b}[2J '\"$(,:=[{\\\n", "[]"];

/// Damaged versions of the text, such as a typing mistake, a full disk or a newer platform might
/// produce. `None` stands for a missing input.
pub fn damaged(text: &str) -> Vec<Option<String>> {
    let half = text.floor_char_boundary(text.len() / 2);
    let mut versions: Vec<String> = NONSENSE.map(String::from).into();
    versions.extend([text[..half].into(), text[half..].into(), text.repeat(2), format!("{text},")]);
    // The first and last words stand for the rest.
    let words: Vec<_> = words(text).filter(|word| word.len() < text.len()).collect();
    let is_number = |word: &&Range<usize>| text[(*word).clone()].parse::<u64>().is_ok();
    let ends =
        [words.first(), words.last(), words.iter().find(is_number), words.iter().rfind(is_number)];
    for word in ends.into_iter().flatten() {
        versions.extend(["", "0", "4294967295", "a b"].map(|new| splice(text, word.clone(), new)));
    }
    versions.sort();
    versions.dedup();
    versions.into_iter().filter(|version| version != text).map(Some).chain([None]).collect()
}
