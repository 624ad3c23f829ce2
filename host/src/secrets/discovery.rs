//! Finds the secrets in values, arguments and files, by the names that they come under.

use std::iter;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::context::{BLANKS, Label, QUOTES, Syntax, is_name_character};
use super::names::{holds_secret, may_hold_secret};

/// Is called with each secret that is found.
type Found<'a> = &'a mut dyn FnMut(&str);

/// Finds the value itself if its name is secret, and the secrets inside it.
pub fn in_value(name: &str, value: &str, found: Found) {
    named(name, value, found);
    if value.trim_start().starts_with(['{', '[', '"'])
        && let Ok(json) = serde_json::from_str(value)
    {
        // A string keeps its name, since some platforms encode every value twice.
        return in_json(if matches!(json, Value::String(_)) { name } else { "" }, &json, found);
    }
    in_urls(value, found);
    in_labelled_values(value, found);
}

pub fn in_arguments(words: &[String], found: Found) {
    with_flags(words).for_each(|(flag, word)| in_argument(flag, word, found));
}

/// Pairs each word with the flag that it follows, or with "" if it follows none.
pub fn with_flags(words: &[impl AsRef<str>]) -> impl Iterator<Item = (&str, &str)> {
    let words = words.iter().map(AsRef::as_ref);
    iter::once("").chain(words.clone()).zip(words).map(|(earlier, word)| {
        let is_flag = earlier.starts_with('-') && earlier.chars().all(is_name_character);
        (if is_flag && !word.starts_with("--") { earlier } else { "" }, word)
    })
}

fn in_argument(flag: &str, word: &str, found: Found) {
    if let Some((flag, value)) = word.split_once('=')
        && flag.starts_with('-')
        && flag.chars().all(is_name_character)
    {
        return in_value(flag, value, found);
    }
    in_value(flag, word, found);
}

fn named(name: &str, value: &str, found: Found) {
    if holds_secret(name, value.trim()) {
        found(without_scheme(value));
    }
}

/// Takes the `Bearer` off the value of an HTTP `Authorization` header.
fn without_scheme(value: &str) -> &str {
    let strip = |scheme: &str| {
        let (start, rest) = value.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    };
    ["bearer ", "basic ", "token "].into_iter().find_map(strip).unwrap_or(value)
}

fn in_json(name: &str, json: &Value, found: Found) {
    match json {
        Value::String(text) => in_value(name, text, found),
        Value::Object(fields) => fields.iter().for_each(|(key, value)| in_json(key, value, found)),
        Value::Array(items) => {
            let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            for (flag, word) in with_flags(&words) {
                in_argument(if flag.is_empty() { name } else { flag }, word, found);
            }
            let others = items.iter().filter(|item| !item.is_string());
            others.for_each(|item| in_json(name, item, found));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn in_urls(text: &str, found: Found) {
    for (before, rest) in text.split("://").zip(text.split("://").skip(1)) {
        let authority = rest.split(|it: char| it.is_whitespace() || it == '/' || it == '"').next();
        let Some((credentials, _)) = authority.and_then(|it| it.rsplit_once('@')) else { continue };
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        // In `http://host:80?mail=me@example.org`, the `@` comes after the host.
        let after_port = password.trim_start_matches(|it: char| it.is_ascii_digit());
        if after_port.len() < password.len() && after_port.starts_with(['?', ',', ';']) {
            continue;
        }
        found(password);
        found(&percent_decode_str(password).decode_utf8_lossy());
        if before.ends_with("https") && is_token(user) {
            found(user);
        }
    }
}

/// Whether a URL's user is an access token, as Git hosts allow. No person has such a name.
fn is_token(user: &str) -> bool {
    user.len() >= 20
        && user.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
        && user.bytes().any(|byte| byte.is_ascii_digit())
}

/// Searches scripts, files of settings, connection strings, queries, and JSON that does not parse.
fn in_labelled_values(text: &str, found: Found) {
    let mut searched = 0;
    for (at, _) in text.match_indices(['=', ':', ',', ' ', '\t', '"', '\'']) {
        let (start, rest) = (at + 1, &text[at + 1..]);
        let is_value = !rest.starts_with(char::is_whitespace)
            && !rest.trim_start_matches('\\').starts_with(QUOTES);
        if start < searched || !is_value {
            continue;
        }
        // The name is judged first: measuring every innocent value would not be linear.
        let label = Label::before(text, start).filter(|label| may_hold_secret(label.name));
        let Some(label) = label else { continue };
        let rest = without_scheme(rest);
        let value = match label.quote {
            "" if label.syntax == Syntax::Key || rest.starts_with(['{', '[']) => continue,
            "" => bare_value(rest, label.begins_line),
            quote => quoted_value(rest, quote),
        };
        searched = text.len() - rest.len() + value.len();
        let unescape = |it: &String| serde_json::from_str(&format!("\"{it}\"")).ok();
        for spelling in iter::successors(Some(value.to_owned()), unescape).take(3) {
            named(label.name, &spelling, found);
        }
    }
}

/// The text up to the quote that matches `opening`, or to the end of the line if there is none.
fn quoted_value<'a>(rest: &'a str, opening: &str) -> &'a str {
    let quote = opening.trim_start_matches('\\');
    let escapes = opening.len() - quote.len();
    let closed = rest.match_indices(quote).find_map(|(at, _)| {
        // Each level of escaping doubles the value's own backslashes, and those before its quotes.
        let backslashes = at - rest[..at].trim_end_matches('\\').len();
        (backslashes % (2 * escapes + 2) == escapes).then(|| &rest[..at - escapes])
    });
    closed.or_else(|| rest.split(['\n', '\r']).next()).unwrap_or(rest)
}

/// A value without quotes: one word, or on a line of its own a phrase.
fn bare_value(rest: &str, begins_line: bool) -> &str {
    let is_end = |&(at, character): &(usize, char)| match character {
        ';' | '&' | ',' => starts_assignment(&rest[at + 1..]),
        '"' | '\'' | '\\' | ')' | '}' => !begins_line,
        _ => character.is_whitespace(),
    };
    let end = rest.char_indices().find(is_end).map_or(rest.len(), |(at, _)| at);
    // More words are a pass phrase, unless they look like a command or further settings.
    let after_words =
        rest[end..].trim_start_matches(|it: char| it.is_alphanumeric() || BLANKS.contains(&it));
    let is_phrase =
        begins_line && (after_words.is_empty() || after_words.starts_with(['\n', '\r']));
    let end = if is_phrase { rest.len() - after_words.len() } else { end };
    rest[..end].trim_end_matches([';', ','])
}

/// The name may have blanks, as `User Id` does in a connection string.
fn starts_assignment(text: &str) -> bool {
    text.trim_start_matches(|it| is_name_character(it) || it == ' ').starts_with('=')
}
