//! Values as Python's `json.loads` reads them, and as `json.dumps` and `repr` write them.
//!
//! A plugin that stands in for a Python launcher must hand scripts the very same text. General JSON
//! crates cannot: Python keeps integers of any size and the order of keys, accepts `NaN` and
//! `Infinity`, and has its own way with floats.
//!
//! ```
//! use python_values::Value;
//!
//! let value: Value = r#"{"b": [1e-5, null], "a": "é"}"#.parse().unwrap();
//! assert_eq!(value.repr().to_string(), "{'b': [1e-05, None], 'a': 'é'}");
//! assert_eq!(value.json().to_string(), r#"{"a":"\u00e9","b":[1e-05,null]}"#);
//! ```

mod float;
mod parse;
#[cfg(test)]
mod properties;
mod write;

use std::collections::BTreeMap;

pub use parse::{ParseError, Problem};

/// What `json.loads` can return. `Display` is Python's `str`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// `None`.
    None,
    /// A `bool`.
    Bool(bool),
    /// An `int` of any size, in decimal digits.
    Int(String),
    /// A `float`.
    Float(f64),
    /// A `str`.
    Str(String),
    /// A `list`.
    List(Vec<Value>),
    /// A `dict`.
    Dict(Dict),
}

impl Value {
    /// Python's `bool(value)`.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::None => false,
            Self::Bool(value) => *value,
            Self::Int(digits) => digits != "0",
            Self::Float(value) => *value != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Dict(dict) => !dict.0.is_empty(),
        }
    }

    /// The text, if this is a `str`.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    /// A `list` of these items.
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A `dict` of these entries.
    pub fn dict<K: Into<String>, V: Into<Self>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        Self::Dict(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<u32> for Value {
    fn from(value: u32) -> Self {
        Self::Int(value.to_string())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        Self::Str(text.clone())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Str(text)
    }
}

impl From<Dict> for Value {
    fn from(dict: Dict) -> Self {
        Self::Dict(dict)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

/// A `dict` with text keys, which remembers the order in which they first appeared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dict(Vec<(String, Value)>);

impl Dict {
    /// The value of `key`, unless it is missing or `None`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find(|&(name, value)| name == key && *value != Value::None).map(|entry| entry.1)
    }

    /// The entries in order of appearance.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The entries by the code points of their keys.
    pub fn sorted(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.iter().collect::<BTreeMap<_, _>>().into_iter()
    }
}

/// A repeated key keeps its first place and its last value.
impl FromIterator<(String, Value)> for Dict {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(entries: I) -> Self {
        let mut places = BTreeMap::new();
        let mut unique = Vec::new();
        for (key, value) in entries {
            let place = *places.entry(key.clone()).or_insert(unique.len());
            match unique.get_mut(place) {
                Some(entry) => *entry = (key, value),
                None => unique.push((key, value)),
            }
        }
        Self(unique)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_zero_and_empty_values_are_false() {
        let truthy = |text: &str| text.parse::<Value>().unwrap().is_truthy();
        for text in ["null", "false", "0", "-0", "-0.0", r#""""#, "[]", "{}"] {
            assert!(!truthy(text), "{text}");
        }
        for text in ["true", "-1", "NaN", r#""False""#, "[0]", r#"{"a":null}"#] {
            assert!(truthy(text), "{text}");
        }
    }

    #[test]
    fn a_repeated_key_keeps_its_place() {
        let value: Value = r#"{"b":1,"a":2,"b":3}"#.parse().unwrap();
        assert_eq!(value.to_string(), "{'b': 3, 'a': 2}");
    }
}
