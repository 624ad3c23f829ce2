//! What a plugin declares about itself, in `plugin.toml`.

use std::collections::BTreeMap;
use std::fmt;

use muster_runtime::devices::DeviceKind;
use serde::Deserialize;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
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
    /// The command, its arguments and working directory, or a worker's argv.
    pub command: bool,
    pub steps: bool,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    /// Patterns for every variable whose inherited value can bear on this plugin's part of a plan.
    pub fn variable_patterns(&self) -> impl Iterator<Item = &String> {
        let Self { detection, reads, sets, .. } = self;
        [&detection.variables, &reads.variables, &sets.variables, &sets.rank_variables]
            .into_iter()
            .flatten()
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
