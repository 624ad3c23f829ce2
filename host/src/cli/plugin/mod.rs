//! `muster plugin`.

mod author;
mod inspect;
mod ship;
mod test;

use std::process::ExitCode;

use anyhow::Result;

use crate::plugin::{Catalog, Plugin, PluginFile};
use crate::refusal::Refusal;
use crate::text;

#[derive(clap::Subcommand)]
pub enum PluginAction {
    /// List the built-in and the configured plugins
    List(inspect::ListArgs),
    /// Say what a plugin may read, set and do, without running it
    Inspect(inspect::InspectArgs),
    /// Write a working plugin to start from
    New(author::NewArgs),
    /// Build a plugin's directory into DIR/plugin.wasm
    Build(author::BuildArgs),
    /// Make a plugin of a component that was built in any language, and its manifest
    Pack(author::PackArgs),
    /// Replace a project's copy of the SDK with this muster's
    UpdateSdk(author::UpdateSdkArgs),
    /// Check a plugin against its cases, and the laws that every plugin owes
    Test(test::TestArgs),
    /// Put a plugin in an OCI registry
    Push(ship::PushArgs),
    /// Fetch, verify and compile a plugin, and load it in every job from now on
    Install(ship::InstallArgs),
    /// Undo `install`
    Remove(ship::RemoveArgs),
}

impl PluginAction {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::List(arguments) => arguments.execute(),
            Self::Inspect(arguments) => arguments.execute(),
            Self::New(arguments) => arguments.execute(),
            Self::Build(arguments) => arguments.execute(),
            Self::Pack(arguments) => arguments.execute(),
            Self::UpdateSdk(arguments) => arguments.execute(),
            Self::Test(arguments) => arguments.execute(),
            Self::Push(arguments) => arguments.execute(),
            Self::Install(arguments) => arguments.execute(),
            Self::Remove(arguments) => arguments.execute(),
        }
    }
}

/// The plugin in a file or a project, granted nothing, or else the built-in one of this name.
fn open(file_or_name: &str) -> Result<Plugin, Refusal> {
    let (catalog, path) = (Catalog::built_in()?, text::to_path(file_or_name));
    match catalog.all().find(|plugin| plugin.name() == file_or_name) {
        Some(built_in) if !path.is_file() => Ok(built_in.clone()),
        None if !path.exists() && !file_or_name.contains(['.', '/']) => {
            let names = catalog.all().map(Plugin::name);
            Err(Refusal::unknown("FILE", "file or built-in plugin", file_or_name, names))
        }
        _ => {
            let file = if path.is_dir() { path.join("plugin.wasm") } else { path };
            Ok(catalog.examine(PluginFile::read(&file)?, Vec::new()))
        }
    }
}
