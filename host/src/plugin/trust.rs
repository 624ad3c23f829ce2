//! Which parts of a manifest need the operator's grant.
//!
//! Setting `PATH` or `LD_PRELOAD` runs code, and no list of such names is complete. So these
//! rules list what is harmless, and all else needs a permission.

use super::{Grant, Manifest, Permission};
use crate::secrets::is_secret_name;

/// The highest priority that needs no grant. Of the built-in platforms, only the last resort is lower.
pub const FREE_PRIORITY: i32 = 100;

const INERT_VARIABLES: &str = include_str!("../../wit/inert-variables.txt");
const RESERVED_NAMES: &str = include_str!("reserved-names.txt");

/// Options that shape or time the job.
const JOB_OPTIONS: &[&str] = &[
    "framework",
    "nproc-per-node",
    "nnodes",
    "node-rank",
    "spare-nodes",
    "node-multiple",
    "last-call",
    "replace-timeout",
    "master-addr",
    "master-port",
    "rdzv-endpoint",
    "start-method",
    "max-restarts",
    "timeout",
    "hang-timeout",
    "stall-timeout",
    "start-timeout",
    "progress",
    "standby",
    "no-probe",
    "join-timeout",
    "heartbeat-timeout",
    "shutdown-timeout",
    "untag-rank-0",
    "no-roll-call",
];
/// Options that say where muster writes. A run's id names a directory of its logs.
const PATH_OPTIONS: &[&str] = &["log-dir", "flat-log-dir", "report", "events", "rdzv-id"];
/// Options through which a plugin could set any variable, or widen its own trust.
pub const OPERATOR_OPTIONS: &[&str] =
    &["env", "set", "platform", "plugin", "grant", "config", "no-config"];

/// How far one plugin may go within its manifest.
#[derive(Clone, Debug)]
pub enum Trust {
    BuiltIn,
    Granted {
        grant: Grant,
        /// Its `--set` keys whose values may be meant for another plugin.
        foreign_settings: Vec<String>,
    },
}

impl Trust {
    pub fn new<'a>(
        grant: Grant,
        manifest: &Manifest,
        built_in: impl Iterator<Item = &'a Manifest> + Clone,
    ) -> Self {
        let prefix = format!("{}.", manifest.name);
        let is_foreign = |key: &&String| {
            !key.starts_with(&prefix)
                || built_in.clone().any(|other| other.settings.contains_key(*key))
        };
        let foreign_settings = manifest.settings.keys().filter(is_foreign).cloned().collect();
        Self::Granted { grant, foreign_settings }
    }

    /// The grant of those of these permissions that the plugin does not hold.
    pub fn lacks(&self, needed: &[Permission]) -> Option<Grant> {
        let Self::Granted { grant, .. } = self else { return None };
        let missing = needed.iter().filter(|permission| !grant.permissions.contains(permission));
        Some(grant.of(missing.copied())).filter(|grant| !grant.permissions.is_empty())
    }

    pub fn to_see_setting(&self, key: &str) -> &'static [Permission] {
        match self {
            Self::Granted { foreign_settings, .. } if foreign_settings.iter().any(|k| k == key) => {
                &[Permission::Settings]
            }
            _ => &[],
        }
    }
}

/// Whether it takes the grant `replace` to have this name. A later built-in gives way without one,
/// so that adding it breaks no operator's configuration.
pub fn is_reserved(manifest: &Manifest) -> bool {
    let name = format!("{} {}", manifest.kind, manifest.name);
    RESERVED_NAMES.lines().any(|reserved| reserved == name)
}

pub fn to_be_asked_at(priority: i32) -> &'static [Permission] {
    if priority > FREE_PRIORITY { &[Permission::Priority] } else { &[] }
}

/// `is_exact` says that the manifest spells out this name, with no pattern.
pub fn to_read_variable(name: &str, is_exact: bool) -> &'static [Permission] {
    if is_exact && !is_secret_name(name) { &[] } else { &[Permission::ReadVariables] }
}

pub fn to_set_variable(name: &str, value: &str) -> &'static [Permission] {
    let is_inert = !name.starts_with('#') && INERT_VARIABLES.lines().any(|inert| inert == name);
    // Job scripts put these variables into shell arithmetic, where `x[$(command)]` runs a command.
    let is_plain = value.len() <= 1024 && value.chars().all(is_plain);
    if is_inert && is_plain { &[] } else { &[Permission::SetVariables] }
}

/// An option that is not listed, such as `python` or `preload`, is taken to choose code.
pub fn to_default_option(name: &str) -> &'static [Permission] {
    match name {
        _ if JOB_OPTIONS.contains(&name) => &[Permission::SetOptions],
        _ if PATH_OPTIONS.contains(&name) => &[Permission::SetOptions, Permission::WriteFiles],
        _ => &[Permission::SetOptions, Permission::SetCommand],
    }
}

/// Replaces unsafe characters in a job's id, which ends up in variables and in the names of
/// directories.
pub fn defuse_job_id(id: &str) -> String {
    let defuse = |(at, letter)| match letter {
        '.' | '-' if at == 0 => '_',
        _ if is_plain(letter) => letter,
        _ => '_',
    };
    id.chars().take(128).enumerate().map(defuse).collect()
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "._-:,=^%+@".contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inert_variable_is_free_only_with_a_plain_value() {
        assert!(to_set_variable("NCCL_SOCKET_IFNAME", "^lo,docker0").is_empty());
        for (name, value) in [("RANK", "x[$(id)]"), ("RANK", "1 2"), ("RANKS", "1"), ("PATH", "")] {
            assert_eq!(to_set_variable(name, value), [Permission::SetVariables], "{name}={value}");
        }
    }

    #[test]
    fn a_job_id_cannot_name_another_directory() {
        assert_eq!(defuse_job_id("../../etc"), "_._.._etc");
        assert_eq!(defuse_job_id("4711.server@1"), "4711.server@1");
    }
}
