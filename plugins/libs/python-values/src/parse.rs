//! `json.loads`.

use std::fmt;
use std::str::FromStr;

use crate::Value;

/// Keeps the recursion of reading, writing and dropping within a plugin's stack.
const MAX_DEPTH: usize = 100;

/// Why some text gave no [`Value`], and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// What is wrong.
    pub problem: Problem,
    line: usize,
    column: usize,
}

/// The kinds of [`ParseError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// The text stops in the middle of a value.
    Truncated,
    /// Python would not accept it either.
    Syntax,
    /// It is JSON, but a string holds half of a surrogate pair, which UTF-8 cannot express.
    LoneSurrogate,
    /// Lists and dicts are nested too deeply.
    TooDeep,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problem {
            Problem::Truncated => f.write_str("its JSON is cut off"),
            Problem::Syntax => f.write_str("it is not valid JSON"),
            Problem::LoneSurrogate => f.write_str("its JSON holds half of a surrogate pair"),
            Problem::TooDeep => write!(f, "its JSON is nested more than {MAX_DEPTH} deep"),
        }?;
        write!(f, " at line {}, column {}", self.line, self.column)
    }
}

impl std::error::Error for ParseError {}

impl FromStr for Value {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut parser = Parser { rest: text, lone_surrogate: None };
        parser.document().map_err(|problem| {
            let read = &text[..text.len() - parser.rest.len()];
            let last_line = read.rsplit('\n').next().unwrap_or_default();
            let line = read.matches('\n').count() + 1;
            ParseError { problem, line, column: last_line.chars().count() + 1 }
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// The text after the first one. It is reported only if the syntax proves sound.
    lone_surrogate: Option<&'a str>,
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Value, Problem> {
        let value = self.value(0)?;
        self.skip_space();
        if !self.rest.is_empty() {
            return Err(Problem::Syntax);
        }
        if let Some(rest) = self.lone_surrogate {
            self.rest = rest;
            return Err(Problem::LoneSurrogate);
        }
        Ok(value)
    }

    fn value(&mut self, depth: usize) -> Result<Value, Problem> {
        if depth > MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.skip_space();
        if self.eat("\"") {
            return self.string().map(Value::Str);
        }
        if self.eat("[") {
            return self.items("]", |parser| parser.value(depth + 1)).map(Value::List);
        }
        if self.eat("{") {
            return self.items("}", |parser| parser.entry(depth + 1)).map(Value::dict);
        }
        let words = [
            ("null", Value::None),
            ("true", Value::Bool(true)),
            ("false", Value::Bool(false)),
            ("NaN", Value::Float(f64::NAN)),
            ("Infinity", Value::Float(f64::INFINITY)),
            ("-Infinity", Value::Float(f64::NEG_INFINITY)),
        ];
        match words.into_iter().find(|(word, _)| self.eat(word)) {
            Some((_, value)) => Ok(value),
            None => self.number(),
        }
    }

    fn items<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        let mut items = Vec::new();
        loop {
            self.skip_space();
            if self.eat(close) {
                return Ok(items);
            }
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
    }

    fn entry(&mut self, depth: usize) -> Result<(String, Value), Problem> {
        self.expect("\"")?;
        let key = self.string()?;
        self.expect(":")?;
        Ok((key, self.value(depth)?))
    }

    fn number(&mut self) -> Result<Value, Problem> {
        let start = self.rest;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        let after_whole_part = self.rest.len();
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            self.rest = self.rest.strip_prefix(['+', '-']).unwrap_or(self.rest);
            self.digits()?;
        }
        match &start[..start.len() - self.rest.len()] {
            "-0" => Ok(Value::Int("0".into())),
            text if self.rest.len() == after_whole_part => Ok(Value::Int(text.into())),
            text => text.parse().map(Value::Float).map_err(|_| Problem::Syntax),
        }
    }

    fn digits(&mut self) -> Result<(), Problem> {
        match self.take_while(|letter| letter.is_ascii_digit()) {
            "" => Err(self.unexpected()),
            _ => Ok(()),
        }
    }

    /// Reads on from after the opening quote.
    fn string(&mut self) -> Result<String, Problem> {
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|letter| !matches!(letter, '"' | '\\' | ..'\x20')));
            if self.eat("\"") {
                return Ok(text);
            }
            if !self.rest.starts_with('\\') {
                return Err(self.unexpected());
            }
            let units = self.escapes()?;
            for letter in char::decode_utf16(units) {
                match letter {
                    Ok(letter) => text.push(letter),
                    Err(_) => self.lone_surrogate = self.lone_surrogate.or(Some(self.rest)),
                }
            }
        }
    }

    /// A run of escapes, as UTF-16, in which two may make one character.
    fn escapes(&mut self) -> Result<Vec<u16>, Problem> {
        let mut units = Vec::new();
        while self.eat("\\") {
            let unit = match self.next()? {
                '"' => 0x22,
                '\\' => 0x5c,
                '/' => 0x2f,
                'b' => 0x08,
                't' => 0x09,
                'n' => 0x0a,
                'f' => 0x0c,
                'r' => 0x0d,
                'u' => (0..4).try_fold(0, |unit, _| {
                    let digit = self.next()?.to_digit(16).ok_or(Problem::Syntax)?;
                    Ok(unit * 16 + digit as u16)
                })?,
                _ => return Err(Problem::Syntax),
            };
            units.push(unit);
        }
        Ok(units)
    }

    fn next(&mut self) -> Result<char, Problem> {
        let mut letters = self.rest.chars();
        let letter = letters.next().ok_or(Problem::Truncated)?;
        self.rest = letters.as_str();
        Ok(letter)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|letter| !wanted(letter)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn skip_space(&mut self) {
        self.take_while(|letter| matches!(letter, ' ' | '\t' | '\n' | '\r'));
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Problem> {
        self.skip_space();
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Problem {
        if self.rest.is_empty() { Problem::Truncated } else { Problem::Syntax }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(text: &str) -> Problem {
        text.parse::<Value>().unwrap_err().problem
    }

    #[test]
    fn rejects_what_python_rejects() {
        for text in [
            "007",
            "+1",
            ".5",
            "1.e3",
            "True",
            "nan",
            "-NaN",
            "1 2",
            "[1,]",
            "[,1]",
            "{1:2}",
            "['a']",
            r#"{"a":1,}"#,
            "\"a\nb\"",
            r#""\x41""#,
            r#""\u+123""#,
            "\u{feff}1",
            r#""\ud800" x"#,
        ] {
            assert_eq!(problem(text), Problem::Syntax, "{text}");
        }
    }

    #[test]
    fn every_prefix_of_a_document_is_cut_off() {
        let text = r#"{"a": ["\u00e9\n", -1.5e+3], "b": {}}"#;
        for end in 0..text.len() {
            assert_eq!(problem(&text[..end]), Problem::Truncated, "{}", &text[..end]);
        }
    }

    #[test]
    fn surrogates_must_come_in_pairs() {
        assert_eq!(r#""\ud83d\ude00""#.parse(), Ok(Value::from("😀")));
        assert_eq!(problem(r#""\ud83d!""#), Problem::LoneSurrogate);
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        assert_eq!(problem(&"[".repeat(1_000_000)), Problem::TooDeep);
    }

    #[test]
    fn an_error_gives_its_place() {
        let error = "{\r\n  \"é\": ?".parse::<Value>().unwrap_err();
        assert_eq!(error.to_string(), "it is not valid JSON at line 2, column 8");
    }
}
