//! `~` in paths, which no shell expands in a configuration file or after `--flag=`.

use std::env;
use std::path::{Path, PathBuf};

/// Replaces a leading `~` with the user's home directory, if there is one.
pub fn expand(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
