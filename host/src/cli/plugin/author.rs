//! `muster plugin new` and `muster plugin build`.

use std::path;
use std::process::ExitCode;

use anyhow::Result;

use crate::kit::{self, Language, Project};
use crate::plugin::{Catalog, Kind};
use crate::text;

#[derive(clap::Args)]
pub struct NewArgs {
    /// Where to write it
    #[arg(value_name = "DIR")]
    directory: String,

    /// A platform recognises where a job runs; a framework tells the workers who they are
    #[arg(long, default_value = "platform")]
    kind: Kind,

    /// The language to write it in
    #[arg(long, alias = "lang", default_value = "rust")]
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
        let file = kit::build(&text::to_path(&self.directory))?;
        let path = text::quoted(&[text::from_os(&file.path)]);
        let plugin = Catalog::built_in()?.examine(file, Vec::new());
        let grant = plugin.missing_grant().map(|grant| format!(" --grant {grant}"));
        tracing::info!(
            "built {plugin}. To load it, pass\n--plugin {path}{}",
            grant.unwrap_or_default()
        );
        Ok(ExitCode::SUCCESS)
    }
}
