//! The flags that say where plugins and defaults come from.

use std::path::PathBuf;

use super::Configuration;
use crate::plugin::{Grant, Source};
use crate::refusal::Refusal;
use crate::text;

// No configuration file or plugin can give these a default.
#[derive(Clone, Debug, clap::Args)]
pub struct Loading {
    /// Load this plugin beside the built-in ones; repeatable
    #[arg(long, value_name = "FILE", value_parser = path)]
    plugin: Vec<PathBuf>,

    /// Let a plugin do more, as `muster plugin inspect` prints it; repeatable
    #[arg(long, value_name = "PERMISSIONS@DIGEST")]
    pub grant: Vec<Grant>,

    /// Read this configuration file, over the user's and the system's
    #[arg(long, value_name = "FILE", value_parser = path)]
    config: Option<PathBuf>,

    /// Ignore the user's and the system's configuration files
    #[arg(long)]
    no_config: bool,
}

/// Which configuration files count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The named one, the user's and the system's.
    Machine,
    /// The named one alone, so that a snapshot gives the same plan anywhere.
    Replay,
}

fn path(text: &str) -> Result<PathBuf, &'static str> {
    if text.is_empty() { Err("expected a path") } else { Ok(text::to_path(text)) }
}

impl Loading {
    pub const FLAGS: [&str; 4] = ["plugin", "grant", "config", "no-config"];

    /// Strongest first.
    pub fn configurations(&self, scope: Scope) -> Result<Vec<Configuration>, Refusal> {
        Configuration::gather(self.config.as_deref(), !self.no_config && scope == Scope::Machine)
    }

    /// The plugins that the flags name, then those of the configurations.
    pub fn sources(&self, configurations: &[Configuration]) -> Vec<Source> {
        let named = |path: &PathBuf| Source {
            path: path.clone(),
            pin: None,
            origin: "--plugin".into(),
            is_standing: false,
            summary: None,
        };
        let configured = configurations.iter().flat_map(|file| file.plugins.iter().cloned());
        self.plugin.iter().map(named).chain(configured).collect()
    }
}
