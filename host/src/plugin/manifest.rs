//! What a plugin declares about itself, in `plugin.toml`.

use std::collections::BTreeMap;
use std::fmt;

use muster_engine::devices::DeviceKind;
use schemars::JsonSchema;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use super::outline::check_contract;
use crate::toml_text;

const MOST_BYTES: usize = 64 << 10;
/// The longest list in a manifest. Each question that a plugin asks is compared with a whole list.
const LONGEST_LIST: usize = 256;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub kind: Kind,
    pub description: String,
    /// The oldest version of the contract that serves it, such as `1.1`.
    needs_contract: Option<String>,
    /// The framework whose answers this one's are laid over.
    pub extends: Option<String>,
    #[serde(default)]
    pub detection: Triggers,
    /// The `--set` keys that it takes, each with what it does.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    #[serde(default)]
    pub reads: Reads,
    #[serde(default)]
    pub sets: Sets,
    pub doctor: Option<Doctor>,
    #[serde(default)]
    pub conformance: Conformance,
}

/// The part of a manifest that says which jobs need the plugin.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    pub kind: Kind,
    pub name: String,
    #[serde(default)]
    pub detection: Triggers,
}

/// What `muster plugin test` cannot find out by itself.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conformance {
    /// The variable, path or metadata key that tells a member who it is, or `hostname`.
    pub identity: Option<String>,
    /// The laws that do not hold for it, each with the reason.
    pub waive: BTreeMap<String, String>,
}

/// How `muster doctor` tries a framework in the workers' Python.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Doctor {
    /// What to import.
    pub module: String,
    /// For a kind of device, a Python expression that counts those which the framework can use.
    #[serde(default)]
    pub count_devices: BTreeMap<String, String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Platform,
    Framework,
}

/// When a platform is worth loading: if any trigger holds, or always if it lists none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Triggers {
    /// Higher is asked first.
    pub priority: i32,
    pub variables: Vec<String>,
    pub paths: Vec<String>,
    pub devices: Vec<DeviceKind>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reads {
    pub variables: Vec<String>,
    pub paths: Vec<String>,
    pub metadata: Vec<String>,
    pub addresses: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sets {
    pub variables: Vec<String>,
    /// Variables that say who a worker is. `--env` may not override them.
    pub rank_variables: Vec<String>,
    pub options: Vec<String>,
    pub files: Vec<String>,
    /// A topology's `native` descriptions, which frameworks pass on whole.
    pub native: bool,
    /// The command, its arguments and working directory, or a worker's argv.
    pub command: bool,
    pub steps: bool,
    pub services: bool,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        toml_text::parse(text)
    }

    /// Also refuses entries that could never match, or that could mislead whoever reads them.
    pub fn parse_strictly(text: &str) -> Result<Self, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("it is larger than {} KiB", MOST_BYTES >> 10));
        }
        // A later version's new keys must not hide the real cause.
        let manifest = Self::parse(text).or_else(|cause| {
            let table: toml::Table = toml_text::parse(text)?;
            check_needed_contract(table.get("needs-contract").and_then(toml::Value::as_str))?;
            Err(cause)
        })?;
        check_needed_contract(manifest.needs_contract.as_deref())?;
        manifest.check_additions()?;
        let Self { name, version, detection, settings, reads, sets, doctor, .. } = &manifest;
        let keys: Vec<_> = settings.keys().cloned().collect();
        let module = doctor.as_ref().map_or(&[][..], |doctor| std::slice::from_ref(&doctor.module));
        let lists: [(&str, &[String], Form); 13] = [
            ("name", std::slice::from_ref(name), Form::Name),
            ("version", std::slice::from_ref(version), Form::Version),
            ("detection.variables", &detection.variables, Form::Word),
            ("detection.paths", &detection.paths, Form::Path),
            ("settings", &keys, Form::Word),
            ("reads.variables", &reads.variables, Form::Word),
            ("reads.paths", &reads.paths, Form::Path),
            ("reads.metadata", &reads.metadata, Form::Word),
            ("sets.variables", &sets.variables, Form::Word),
            ("sets.rank-variables", &sets.rank_variables, Form::Word),
            ("sets.options", &sets.options, Form::Name),
            ("sets.files", &sets.files, Form::Path),
            ("doctor.module", module, Form::Word),
        ];
        for (key, entries, form) in lists {
            if entries.len() > LONGEST_LIST {
                return Err(format!("`{key}` has more than {LONGEST_LIST} entries"));
            }
            if let Some(entry) = entries.iter().find(|entry| !form.fits(entry)) {
                return Err(format!("`{key}` has {entry:.80?}, but takes {}", form.describe()));
            }
        }
        for kind in doctor.iter().flat_map(|doctor| doctor.count_devices.keys()) {
            DeviceKind::deserialize(StrDeserializer::<serde::de::value::Error>::new(kind))
                .map_err(|_| {
                    format!("`doctor.count-devices` has {kind:.80?}, but takes cuda, rocm, tpu or neuron")
                })?;
        }
        Ok(manifest)
    }

    /// The rules for the keys that came with version 1.1 of the contract.
    fn check_additions(&self) -> Result<(), String> {
        let additions = [
            ("extends", self.extends.is_some()),
            ("reads.addresses", self.reads.addresses),
            ("sets.services", self.sets.services),
        ];
        let used = additions.iter().find(|(_, is_used)| *is_used);
        let is_old = self.needs_contract.as_ref().is_none_or(|it| it.starts_with("1.0"));
        if let Some((key, _)) = used.filter(|_| is_old) {
            return Err(format!("`{key}` needs the line `needs-contract = \"1.1\"`"));
        }
        match &self.extends {
            Some(_) if self.kind != Kind::Framework => {
                return Err("only a framework can have `extends`".into());
            }
            Some(base) if !Form::Name.fits(base) || *base == self.name => {
                return Err(format!(
                    "`extends` has {base:.80?}, but takes another framework's name"
                ));
            }
            _ => {}
        }
        match self.conformance.waive.iter().find(|(_, reason)| reason.trim().is_empty()) {
            Some((law, _)) => Err(format!("`conformance.waive` gives no reason for {law:.80?}")),
            None => Ok(()),
        }
    }

    /// Patterns for every variable whose inherited value can bear on this plugin's part of a plan.
    pub fn variable_patterns(&self) -> impl Iterator<Item = &String> {
        let Self { detection, reads, sets, .. } = self;
        [&detection.variables, &reads.variables, &sets.variables, &sets.rank_variables]
            .into_iter()
            .flatten()
    }
}

fn check_needed_contract(needed: Option<&str>) -> Result<(), String> {
    needed.map_or(Ok(()), check_contract).map_err(|flaw| flaw.cause)
}

impl Summary {
    pub fn of(Manifest { kind, name, detection, .. }: &Manifest) -> Self {
        Self { kind: *kind, name: name.clone(), detection: detection.clone() }
    }
}

/// What an entry of a manifest looks like.
#[derive(Clone, Copy)]
pub enum Form {
    Name,
    Version,
    Word,
    Path,
}

impl Form {
    pub fn fits(self, text: &str) -> bool {
        let is_word = |most: usize, allowed: fn(u8) -> bool| {
            (1..=most).contains(&text.len()) && text.bytes().all(allowed)
        };
        match self {
            Self::Name => {
                text.starts_with(|first: char| first.is_ascii_lowercase())
                    && is_word(64, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            }
            Self::Version => {
                is_word(64, |byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte))
            }
            Self::Word => is_word(256, |byte| byte.is_ascii_graphic() && byte != b'='),
            Self::Path => {
                ["/", "${", "{scratch}", "{log-dir}"].iter().any(|start| text.starts_with(start))
                    && is_word(1024, |byte| !byte.is_ascii_control())
                    && !text.split('/').any(|name| name == "..")
            }
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Name => "lower-case letters, digits and `-`, starting with a letter",
            Self::Version => "a version such as 0.1.0",
            Self::Word => "ASCII names without spaces or `=`",
            Self::Path => "paths without `..` that start with /, ${NAME}, {scratch} or {log-dir}",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Platform => "platform",
            Self::Framework => "framework",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_of_an_unknown_kind_are_not_left_uncounted_in_silence() {
        let parse = |kind| {
            Manifest::parse_strictly(&format!(
                "name = 'a'\nversion = '1'\nkind = 'framework'\ndescription = ''\n\
                 doctor = {{ module = 'a', count-devices.{kind} = '1' }}"
            ))
        };
        assert!(parse("cuda").is_ok());
        assert!(parse("gpu").unwrap_err().contains("\"gpu\""));
    }
}
