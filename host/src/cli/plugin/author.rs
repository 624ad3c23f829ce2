//! `muster plugin new`, `build`, `pack` and `update-sdk`.

use std::path;
use std::process::ExitCode;

use anyhow::Result;

use crate::kit::{self, Language, Project};
use crate::plugin::{Catalog, Kind, PluginFile};
use crate::text;

#[derive(clap::Args)]
pub struct NewArgs {
    /// Where to write it
    #[arg(value_name = "DIR")]
    directory: String,

    /// A platform recognises where a job runs; a framework tells the workers who they are
    #[arg(long, default_value = "platform", ignore_case = true)]
    kind: Kind,

    /// The language to write it in
    #[arg(long, alias = "lang", default_value = "rust", ignore_case = true)]
    language: Language,

    /// Its name [default: the directory's]
    #[arg(long)]
    name: Option<String>,
}

#[derive(clap::Args)]
pub struct BuildArgs {
    /// A directory that `muster plugin new` made
    #[arg(value_name = "DIR", default_value = ".")]
    directory: String,
}

#[derive(clap::Args)]
pub struct PackArgs {
    /// A WebAssembly component of the contract's world `platform` or `framework`
    component: String,

    /// Its plugin.toml
    manifest: String,

    /// Where to write the plugin
    #[arg(short, long, value_name = "FILE")]
    output: String,
}

#[derive(clap::Args)]
pub struct UpdateSdkArgs {
    /// A directory that `muster plugin new` made
    #[arg(value_name = "DIR", default_value = ".")]
    directory: String,
}

impl NewArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let directory = text::to_path(&self.directory);
        let name = match self.name {
            Some(name) => name,
            None => text::from_os(path::absolute(&directory)?.file_name().unwrap_or_default())
                .to_lowercase()
                .replace(['_', ' ', '.'], "-"),
        };
        kit::scaffold(
            &directory,
            &Project { name: &name, kind: self.kind, language: self.language },
        )?;
        let directory = text::quoted(&[self.directory]);
        tracing::info!(
            "wrote {} {name}. Next:\nmuster plugin build {directory}\nmuster plugin test {directory}/plugin.wasm {directory}/cases",
            self.kind
        );
        Ok(ExitCode::SUCCESS)
    }
}

impl BuildArgs {
    pub fn execute(self) -> Result<ExitCode> {
        announce(kit::build(&text::to_path(&self.directory))?)
    }
}

impl PackArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let [component, manifest, output] =
            [&self.component, &self.manifest, &self.output].map(|it| text::to_path(it));
        announce(kit::pack(&component, &manifest, &output)?)
    }
}

impl UpdateSdkArgs {
    pub fn execute(self) -> Result<ExitCode> {
        match &kit::update_sdk(&text::to_path(&self.directory))?[..] {
            [] => tracing::info!("the SDK is this muster's already"),
            changed => tracing::info!("updated {}. Build the plugin again.", changed.join(", ")),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn announce(file: PluginFile) -> Result<ExitCode> {
    let path = text::quoted(&[text::from_os(&file.path)]);
    let plugin = Catalog::built_in()?.examine(file, Vec::new());
    let grant = plugin.missing_grant().map(|grant| format!(" --grant {grant}"));
    tracing::info!(
        "built {plugin}. To load it, pass\n--plugin {path}{}",
        grant.unwrap_or_default()
    );
    Ok(ExitCode::SUCCESS)
}
