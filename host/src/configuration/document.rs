//! The text of a configuration file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::setting::Setting;
use crate::plugin::{Digest, Grant, Permission, Summary};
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginEntry {
    /// The component. A relative path starts at the configuration file's directory.
    pub path: PathBuf,
    /// muster refuses the file if it has another digest. A grant needs this.
    sha256: Option<Digest>,
    /// The parts of its manifest that may take effect.
    #[serde(default)]
    grant: BTreeSet<Permission>,
    /// Says which jobs need the plugin, should its file ever be missing or changed.
    pub manifest: Option<Summary>,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, String> {
        let document: Self = toml_text::parse_verbatim(text, &["options"])?;
        let is_unpinned = |entry: &&PluginEntry| entry.sha256.is_none() && !entry.grant.is_empty();
        match document.plugin.iter().find(is_unpinned) {
            Some(entry) => Err(format!(
                "{} has a `grant` but no `sha256`, which `muster plugin inspect` prints",
                entry.path.display()
            )),
            None => Ok(document),
        }
    }

    /// Each option's long name and value, as for one of the flags that `parser` takes.
    pub fn options(&self, parser: &clap::Command) -> Result<Vec<(String, String)>, String> {
        let mut options = Vec::new();
        for (name, setting) in &self.options {
            let name = name.replace('_', "-");
            let values = setting.values(&name, parser)?;
            options.extend(values.into_iter().map(|value| (name.clone(), value)));
        }
        Ok(options)
    }
}

impl PluginEntry {
    pub fn new(path: PathBuf, Grant { digest, permissions }: Grant, manifest: Summary) -> Self {
        Self { path, sha256: Some(digest), grant: permissions, manifest: Some(manifest) }
    }

    pub fn pin(&self) -> Option<Grant> {
        Some(Grant { digest: self.sha256.clone()?, permissions: self.grant.clone() })
    }
}
