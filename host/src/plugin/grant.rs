//! What an operator allows one plugin file to do.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The SHA-256 of a plugin's file, manifest included, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Digest(String);

/// A part of a manifest that takes effect only if it is granted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Permission {
    /// Take the place of the built-in plugin with the same name.
    #[serde(rename = "replace")]
    Replace,
    /// Be asked before built-in platforms.
    #[serde(rename = "detection.priority")]
    Priority,
    /// Build on another framework.
    #[serde(rename = "extends")]
    Extend,
    /// See `--set` keys that are not named after the plugin.
    #[serde(rename = "settings")]
    Settings,
    /// Read variables by pattern, and those with secret-looking names.
    #[serde(rename = "reads.variables")]
    ReadVariables,
    /// Read files and directories.
    #[serde(rename = "reads.paths")]
    ReadPaths,
    /// Read keys of the metadata service.
    #[serde(rename = "reads.metadata")]
    ReadMetadata,
    /// See the node's own addresses.
    #[serde(rename = "reads.addresses")]
    ReadAddresses,
    /// Set variables that are not known to be inert.
    #[serde(rename = "sets.variables")]
    SetVariables,
    /// Give muster's options defaults.
    #[serde(rename = "sets.options")]
    SetOptions,
    /// Hand a framework text that it passes on to the workers whole.
    #[serde(rename = "sets.native")]
    SetNative,
    /// Write files.
    #[serde(rename = "sets.files")]
    WriteFiles,
    /// Choose what the workers run.
    #[serde(rename = "sets.command")]
    SetCommand,
    /// Run programs before the workers.
    #[serde(rename = "sets.steps")]
    RunSteps,
    /// Run programs beside the workers.
    #[serde(rename = "sets.services")]
    RunServices,
}

/// Permissions for the one file with this digest. With none, it only pins the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub digest: Digest,
    pub permissions: BTreeSet<Permission>,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{:x}", Sha256::digest(bytes)))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hex = text.trim().trim_start_matches("sha256:");
        match hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            true => Ok(Self(hex.to_ascii_lowercase())),
            false => Err("expected a SHA-256 digest of 64 hexadecimal digits"),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

impl Permission {
    /// Names with commas between them.
    pub fn parse_list(names: &str) -> Result<BTreeSet<Self>, String> {
        use serde::de::value::{Error, StrDeserializer};

        (names.split(',').map(str::trim).filter(|name| !name.is_empty()))
            .map(|name| Self::deserialize(StrDeserializer::<Error>::new(name)))
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string().replace("variant", "permission"))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Grant {
    /// The permissions, with commas between them.
    pub fn names(&self) -> String {
        Vec::from_iter(self.permissions.iter().map(Permission::to_string)).join(",")
    }

    /// Another grant for the same file.
    pub fn of(&self, permissions: impl IntoIterator<Item = Permission>) -> Self {
        Self { digest: self.digest.clone(), permissions: permissions.into_iter().collect() }
    }
}

/// `PERMISSION,...@sha256:HEX`, or the digest alone.
impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (names, digest) = text.split_once('@').unwrap_or(("", text));
        let digest = Digest::try_from(digest.to_owned())
            .map_err(|expected| format!("{expected}, as in what `muster plugin inspect` prints"))?;
        Ok(Self { digest, permissions: Permission::parse_list(names)? })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.permissions.is_empty() { "" } else { "@" };
        write!(f, "{}{at}{}", self.names(), self.digest)
    }
}
