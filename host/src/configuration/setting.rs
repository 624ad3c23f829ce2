//! From a value under `[options]` to the words that would follow its flag.
//!
//! TOML has more kinds of value than a flag has. Each arrives as it was written, or is refused.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, true, false, or a list or table of those")]
pub enum Setting {
    /// Text, or a number as it is written.
    #[schemars(extend("type" = ["string", "number"]))]
    Text(String),
    Switch(bool),
    /// For a repeatable option.
    List(Vec<Setting>),
    /// For an option that takes `NAME=VALUE`. A dotted key is a name with dots.
    Table(BTreeMap<String, Setting>),
}

impl Setting {
    /// One value for each time that the flag `--{option}` would be given. An option that `parser`
    /// lacks passes here, to be refused with the list of all options.
    pub fn values(&self, option: &str, parser: &clap::Command) -> Result<Vec<String>, String> {
        let flag = parser.get_arguments().find(|flag| flag.get_long() == Some(option));
        let takes_pairs = |flag: &clap::Arg| {
            flag.get_value_names().is_some_and(|names| names.iter().any(|it| it.contains('=')))
        };
        match self {
            Self::Text(text) => Ok(vec![as_flag_takes_it(option, text, parser)]),
            Self::Switch(is_on) if flag.is_some_and(|flag| flag.get_action().takes_values()) => {
                Err(format!(
                    "`{option}` takes a value, not {is_on}; give one, or leave the line out"
                ))
            }
            Self::Switch(is_on) => Ok(vec![is_on.to_string()]),
            Self::List(items) => concat(items.iter().map(|item| item.values(option, parser))),
            Self::Table(_) if !flag.is_none_or(takes_pairs) => {
                Err(format!("`{option}` takes no table; write what would follow the flag"))
            }
            Self::Table(table) => concat(table.iter().map(|(name, it)| it.pairs(option, name))),
        }
    }

    /// The `NAME=VALUE` words for this entry of a table.
    fn pairs(&self, option: &str, name: &str) -> Result<Vec<String>, String> {
        match self {
            // What follows the `=` is left out of the message, because it may be a secret.
            _ if name.contains('=') => {
                Err(format!("a name under `{option}` has `=` in it; write NAME = \"VALUE\""))
            }
            Self::Text(text) => Ok(vec![format!("{name}={text}")]),
            Self::Switch(is_on) => Ok(vec![format!("{name}={is_on}")]),
            Self::List(items) => match &items[..] {
                [only] => only.pairs(option, name),
                _ => Err(format!(
                    "`{option}.{name}` is a list, but takes one value; write it as one text, \
                     with the separator that its reader expects, such as \"a,b\""
                )),
            },
            Self::Table(table) => {
                concat(table.iter().map(|(rest, it)| it.pairs(option, &format!("{name}.{rest}"))))
            }
        }
    }
}

/// The text as it was written, unless it is a number such as `29_500` that only TOML spells so.
fn as_flag_takes_it(option: &str, written: &str, parser: &clap::Command) -> String {
    let number = match written.parse() {
        Ok(toml::Value::Integer(number)) => number.to_string(),
        Ok(toml::Value::Float(number)) => format!("{number:?}"),
        _ => return written.into(),
    };
    let takes =
        |value| parser.clone().try_get_matches_from([format!("--{option}={value}")]).is_ok();
    if number == written || takes(written) { written.into() } else { number }
}

fn concat(parts: impl Iterator<Item = Result<Vec<String>, String>>) -> Result<Vec<String>, String> {
    Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
}
