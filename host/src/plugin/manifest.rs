//! What a plugin declares about itself, in `plugin.toml`.

use std::collections::BTreeMap;
use std::fmt;

use muster_engine::devices::DeviceKind;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use crate::toml_text;

const MOST_BYTES: usize = 64 << 10;
/// Each question that a plugin asks is compared with a whole list.
const LONGEST_LIST: usize = 256;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub kind: Kind,
    pub description: String,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Platform,
    Framework,
}

/// When a platform is worth loading: if any trigger holds, or always if it lists none.
#[derive(Clone, Debug, Default, Deserialize)]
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
        let manifest = Self::parse(text)?;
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
                    format!("`doctor.count-devices` has {kind:.80?}, but takes cuda, tpu or neuron")
                })?;
        }
        Ok(manifest)
    }

    /// Patterns for every variable whose inherited value can bear on this plugin's part of a plan.
    pub fn variable_patterns(&self) -> impl Iterator<Item = &String> {
        let Self { detection, reads, sets, .. } = self;
        [&detection.variables, &reads.variables, &sets.variables, &sets.rank_variables]
            .into_iter()
            .flatten()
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
