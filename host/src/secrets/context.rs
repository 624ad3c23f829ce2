//! What the text around a value says about it.
//!
//! The text may be in any language, or cut off, so nothing here parses it as a whole. Each
//! function looks only a short way from the value, which keeps a scan of the text linear.

use std::ops::Range;

use super::names::{holds_secret, is_public_name};

/// How far before a value its name is looked for.
const LOOKBEHIND_BYTES: usize = 128;

pub const BLANKS: [char; 2] = [' ', '\t'];
pub const QUOTES: [char; 2] = ['"', '\''];

/// The name that a text gives to a value.
pub struct Label<'a> {
    pub name: &'a str,
    pub syntax: Syntax,
    /// Whether the name begins its line, as in a file of settings.
    pub begins_line: bool,
    /// The quote that opens the value, with the backslashes that escape it. Empty if there is none.
    pub quote: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// `name=value` or `name = value`.
    Assignment,
    /// `--name value`, or `"--name", "value"` in a list.
    Flag,
    /// `"name": value`, as in JSON.
    Key,
    /// `name: value`, as in YAML and HTTP, but also in a sentence.
    Header,
}

impl<'a> Label<'a> {
    /// The label of the value that starts at byte `at`, inside its quotes if it has any.
    pub fn before(text: &'a str, at: usize) -> Option<Self> {
        let value = &text[at..];
        let before = &text[text.floor_char_boundary(at.saturating_sub(LOOKBEHIND_BYTES))..at];
        let (before, quote) = split_quote(before);
        // A string that was encoded twice opens twice: "\"value\"".
        let before = match split_quote(before) {
            (rest, outer) if outer.len() < quote.len() => rest,
            _ => before,
        };
        let is_spaced = before.ends_with(BLANKS);
        let before = before.trim_end_matches(BLANKS);
        let separator = before.chars().next_back().filter(|last| "=:,".contains(*last));
        let before = &before[..before.len() - separator.map_or(0, char::len_utf8)];
        let (named, name_quote) = split_quote(before.trim_end_matches(BLANKS));
        let (lead, word) = named.split_at(named.trim_end_matches(is_name_character).len());

        // One more word may come first, as in `export NAME=` and `API key:`.
        let indent = lead.trim_end_matches(BLANKS).trim_end_matches(char::is_alphabetic);
        let margin = indent.trim_end_matches([' ', '\t', '-']);
        let is_flag = word.starts_with('-');
        let begins_line = !is_flag && (margin.is_empty() || margin.ends_with(['\n', '\r']));
        let name = if begins_line { named[indent.len()..].trim_start() } else { word };

        let begins_field = begins_line || lead.trim_end().ends_with(['"', '\'', '{', ',']);
        let is_address =
            !is_spaced && value.starts_with(|it: char| it.is_ascii_digit() || it == '/');
        let syntax = match separator {
            // In a shell, `NAME= word` sets nothing.
            Some('=') if !is_spaced || before.ends_with(BLANKS) => Syntax::Assignment,
            Some(':') if !name_quote.is_empty() => Syntax::Key,
            Some(':') if begins_field && !is_address => Syntax::Header,
            Some(',') if is_flag && !name_quote.is_empty() && !value.starts_with("--") => {
                Syntax::Flag
            }
            None if is_flag && is_spaced && !value.starts_with("--") => Syntax::Flag,
            _ => return None,
        };
        (!word.is_empty()).then_some(Self { name, syntax, begins_line, quote })
    }
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// Splits a final quote, with the backslashes that escape it, off the text.
fn split_quote(text: &str) -> (&str, &str) {
    let rest = text.strip_suffix(QUOTES).map_or(text, |rest| rest.trim_end_matches('\\'));
    text.split_at(rest.len())
}

/// A place at which a text has the same characters as a secret.
pub struct Occurrence<'a> {
    /// The name of the whole text, such as a variable's. It may be empty.
    pub name: &'a str,
    pub text: &'a str,
    pub range: Range<usize>,
}

impl Occurrence<'_> {
    /// Whether the text itself calls this a secret, by a name or as the password of a URL.
    pub fn is_named_secret(&self) -> bool {
        let (before, value, after) = self.parts();
        let is_labelled = || self.label().is_some_and(|(name, _)| holds_secret(name, value));
        before.ends_with(':') && after.starts_with('@')
            || !after.starts_with(char::is_alphanumeric) && is_labelled()
    }

    /// Whether this is no part of a longer word, an address or a path, and no name accounts for it.
    pub fn stands_alone(&self) -> bool {
        let (before, value, after) = self.parts();
        let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
        let is_accounted_for = |(name, syntax): (&str, Syntax)| {
            is_public_name(name) || is_number && syntax != Syntax::Header
        };
        !(continues_before(before, is_number)
            || continues_after(after)
            || self.label().is_some_and(is_accounted_for))
    }

    fn parts(&self) -> (&str, &str, &str) {
        let Range { start, end } = self.range;
        (&self.text[..start], &self.text[start..end], &self.text[end..])
    }

    fn label(&self) -> Option<(&str, Syntax)> {
        match self.range.start {
            0 if !self.name.is_empty() => Some((self.name, Syntax::Assignment)),
            at => Label::before(self.text, at).map(|label| (label.name, label.syntax)),
        }
    }
}

/// Whether a word, a host name or a path runs on from `before`, or a number is its port.
fn continues_before(before: &str, is_number: bool) -> bool {
    let mut characters = before.chars().rev();
    match (characters.next(), characters.next()) {
        (Some('n' | 'r' | 't'), Some('\\')) | (None, _) => false,
        (Some('/' | '@'), _) => true,
        (Some('.' | '-' | '_'), Some(earlier)) => earlier.is_alphanumeric(),
        (Some(':'), Some(earlier)) => is_number && (earlier.is_alphanumeric() || earlier == ']'),
        (Some(last), _) => last.is_alphanumeric(),
    }
}

/// Whether a word, a host name or a path runs on into `after`, or `after` makes it a name.
fn continues_after(after: &str) -> bool {
    let mut characters = after.strip_prefix('\\').unwrap_or(after).chars();
    match (characters.next(), characters.next()) {
        (Some('"' | '\''), Some(':')) => true,
        _ if after.starts_with('\\') => false,
        (Some('/' | '[' | '='), _) => true,
        (Some('.' | '-' | '_'), Some(later)) => later.is_alphanumeric(),
        (Some(':'), Some(later)) => later.is_ascii_digit(),
        (first, _) => first.is_some_and(char::is_alphanumeric),
    }
}
