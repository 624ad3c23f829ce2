//! The text of a configuration file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::plugin::{Digest, Grant, Permission};
use crate::toml_text;

/// muster's configuration file, in TOML.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Configuration")]
pub struct Document {
    /// Plugins to load beside the built-in ones.
    pub plugin: Vec<PluginEntry>,
    /// Defaults for options, by the name of their long flag.
    options: BTreeMap<String, Setting>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginEntry {
    /// The component. A relative path starts at the configuration file's directory.
    pub path: PathBuf,
    /// muster refuses the file if it has another digest. A grant needs this.
    sha256: Option<Digest>,
    /// The parts of its manifest that may take effect.
    #[serde(default)]
    grant: BTreeSet<Permission>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, true, false, or a list or table of those")]
enum Setting {
    Text(String),
    Integer(i64),
    Fraction(f64),
    Switch(bool),
    /// For a repeatable option.
    List(Vec<Setting>),
    /// For an option that takes `NAME=VALUE`. A dotted key is a name with dots.
    Table(BTreeMap<String, Setting>),
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, String> {
        let document: Self = toml_text::parse(text)?;
        let is_unpinned = |entry: &&PluginEntry| entry.sha256.is_none() && !entry.grant.is_empty();
        match document.plugin.iter().find(is_unpinned) {
            Some(entry) => Err(format!(
                "{} has a `grant` but no `sha256`, which `muster plugin inspect` prints",
                entry.path.display()
            )),
            None => Ok(document),
        }
    }

    /// Each option's long name and value, as for a flag.
    pub fn options(&self) -> Vec<(String, String)> {
        let each = self.options.iter().flat_map(|(name, setting)| {
            setting.values().into_iter().map(|value| (name.replace('_', "-"), value))
        });
        each.collect()
    }
}

impl PluginEntry {
    pub fn pin(&self) -> Option<Grant> {
        Some(Grant { digest: self.sha256.clone()?, permissions: self.grant.clone() })
    }
}

impl Setting {
    fn values(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text.clone()],
            Self::Integer(number) => vec![number.to_string()],
            Self::Fraction(number) => vec![format!("{number:?}")],
            Self::Switch(is_on) => vec![is_on.to_string()],
            Self::List(items) => items.iter().flat_map(Self::values).collect(),
            Self::Table(table) => (table.iter())
                .flat_map(|(name, setting)| {
                    let joint = if matches!(setting, Self::Table(_)) { '.' } else { '=' };
                    setting.values().into_iter().map(move |rest| format!("{name}{joint}{rest}"))
                })
                .collect(),
        }
    }
}
