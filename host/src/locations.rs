//! Where the user's and the system's configuration are. The working directory is never searched.

use std::env;
use std::path::{Path, PathBuf};

const SYSTEM_FILE: &str = "/etc/muster/config.toml";
/// Names another file in place of the system's, as a module system or a test would.
const SYSTEM_VARIABLE: &str = "MUSTER_SYSTEM_CONFIG";

pub fn user_configuration() -> Option<PathBuf> {
    let home = || Some(variable_path("HOME")?.join(".config"));
    Some(variable_path("XDG_CONFIG_HOME").or_else(home)?.join("muster/config.toml"))
}

pub fn system_configuration() -> PathBuf {
    variable_path(SYSTEM_VARIABLE).unwrap_or_else(|| SYSTEM_FILE.into())
}

/// The directory of drop-in files and installed plugins: `config.d` for `config.toml`.
pub fn drop_ins(configuration: &Path) -> PathBuf {
    configuration.with_extension("d")
}

fn variable_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
