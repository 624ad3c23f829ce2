//! `muster completions` and `muster man`: the command line, described for other programs.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, ValueHint};
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc:  source <(muster completions bash)")]
pub struct CompletionsArgs {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "For `man muster` to find them:  muster man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Where to write them; it is made if it does not exist
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: PathBuf,
}

impl CompletionsArgs {
    pub fn execute(self, mut muster: Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut muster, "muster", &mut script);
        super::print(&String::from_utf8(script)?)
    }
}

impl ManArgs {
    pub fn execute(self, muster: Command) -> Result<ExitCode> {
        fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(muster, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
