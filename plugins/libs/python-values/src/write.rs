//! `str`, `repr` and `json.dumps`.

use std::fmt::{self, Display, Formatter, Write};

use crate::{Value, float};

impl Value {
    /// Python's `repr`.
    pub fn repr(&self) -> impl Display {
        fmt::from_fn(move |f| match self {
            Self::Str(text) => repr_string(f, text),
            _ => self.fmt(f),
        })
    }

    /// `json.dumps` with sorted keys, no spaces and nothing but ASCII.
    pub fn json(&self) -> impl Display {
        fmt::from_fn(move |f| json(f, self, Style::Compact))
    }

    /// `json.dumps` with its defaults: keys in their own order, and a space after `,` and `:`.
    pub fn dumps(&self) -> impl Display {
        fmt::from_fn(move |f| json(f, self, Style::Default))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(text) | Self::Str(text) => f.write_str(text),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) if value.is_infinite() => write!(f, "{value}"),
            Self::Float(value) => f.write_str(&float::repr(*value)),
            Self::List(items) => join(f, ["[", ", ", "]"], items, |f, item| item.repr().fmt(f)),
            Self::Dict(dict) => join(f, ["{", ", ", "}"], dict.iter(), |f, (key, value)| {
                repr_string(f, key)?;
                write!(f, ": {}", value.repr())
            }),
        }
    }
}

#[derive(Clone, Copy)]
enum Style {
    Compact,
    Default,
}

fn json(f: &mut Formatter<'_>, value: &Value, style: Style) -> fmt::Result {
    let (comma, colon) = match style {
        Style::Compact => (",", ":"),
        Style::Default => (", ", ": "),
    };
    match value {
        Value::None => f.write_str("null"),
        Value::Bool(value) => value.fmt(f),
        Value::Float(value) if value.is_nan() => f.write_str("NaN"),
        Value::Float(f64::INFINITY) => f.write_str("Infinity"),
        Value::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
        Value::Int(_) | Value::Float(_) => value.fmt(f),
        Value::Str(text) => json_string(f, text),
        Value::List(items) => join(f, ["[", comma, "]"], items, |f, item| json(f, item, style)),
        Value::Dict(dict) => {
            let entries: Vec<_> = match style {
                Style::Compact => dict.sorted().collect(),
                Style::Default => dict.iter().collect(),
            };
            join(f, ["{", comma, "}"], entries, |f, (key, value)| {
                json_string(f, key)?;
                f.write_str(colon)?;
                json(f, value, style)
            })
        }
    }
}

fn join<T>(
    f: &mut Formatter<'_>,
    [open, separator, close]: [&str; 3],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            f.write_str(separator)?;
        }
        write(f, item)?;
    }
    f.write_str(close)
}

fn json_string(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let is_plain = |byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
    f.write_char('"')?;
    let mut rest = text;
    while let Some(end) = rest.bytes().position(|byte| !is_plain(byte)) {
        f.write_str(&rest[..end])?;
        let mut letters = rest[end..].chars();
        letters.next().map_or(Ok(()), |letter| json_escape(f, letter))?;
        rest = letters.as_str();
    }
    f.write_str(rest)?;
    f.write_char('"')
}

fn json_escape(f: &mut Formatter<'_>, letter: char) -> fmt::Result {
    match letter {
        '"' | '\\' | '\t' | '\n' | '\r' => letter.escape_default().fmt(f),
        '\x08' => f.write_str("\\b"),
        '\x0c' => f.write_str("\\f"),
        _ => {
            letter.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(f, "\\u{unit:04x}"))
        }
    }
}

fn repr_string(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    f.write_char(quote)?;
    for letter in text.chars() {
        let code = u32::from(letter);
        match letter {
            '\\' | '\t' | '\n' | '\r' => letter.escape_default().fmt(f),
            _ if letter == quote => write!(f, "\\{quote}"),
            _ if is_printable(letter) => f.write_char(letter),
            ..='\u{ff}' => write!(f, "\\x{code:02x}"),
            '\u{100}'..='\u{ffff}' => write!(f, "\\u{code:04x}"),
            _ => write!(f, "\\U{code:08x}"),
        }?;
    }
    f.write_char(quote)
}

/// Rust's debug escapes use the same Unicode categories as `str.isprintable`, except that they
/// also escape a combining mark that comes first. Hence the space.
fn is_printable(letter: char) -> bool {
    matches!(letter, ' '..='~') || format!(" {letter}").escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_has_pythons_str_and_json() {
        for (source, str, json) in [
            ("123456789012345678901234567890", "123456789012345678901234567890", None),
            ("[NaN,Infinity,-Infinity]", "[nan, inf, -inf]", None),
            ("1e999", "inf", Some("Infinity")),
            (r#"["a","it's",true,null]"#, r#"['a', "it's", True, None]"#, None),
            (r#"["'\"\\"]"#, r#"['\'"\\']"#, None),
            (r#"["\b\f\n\u0000\u007f\u00a0"]"#, r"['\x08\x0c\n\x00\x7f\xa0']", None),
            (
                r#"["\u0301\u200b\ud83d\ude00\udb80\udc00"]"#,
                "['\u{301}\\u200b😀\\U000f0000']",
                None,
            ),
            (r#"{"b": {}, "a": []}"#, "{'b': {}, 'a': []}", Some(r#"{"a":[],"b":{}}"#)),
        ] {
            let value: Value = source.parse().unwrap();
            assert_eq!(value.to_string(), str);
            assert_eq!(value.json().to_string(), json.unwrap_or(source));
        }
    }
}
