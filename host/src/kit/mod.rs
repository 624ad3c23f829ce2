//! What a plugin's author needs: a project to start from, and a build.

mod build;
mod scaffold;

use std::path::Path;

pub use build::{build, pack};
pub use scaffold::{Project, scaffold, update_sdk};

use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

impl Language {
    /// The language of the project in this directory.
    fn of(directory: &Path) -> Result<Self, Refusal> {
        match ["Cargo.toml", "plugin.py"].map(|name| directory.join(name).exists()) {
            [true, _] => Ok(Self::Rust),
            [_, true] => Ok(Self::Python),
            _ => Err(Refusal::new(
                directory.display().to_string(),
                "it holds neither Cargo.toml nor plugin.py",
                "Start from what `muster plugin new` writes. For another language, use `muster plugin pack`.",
            )),
        }
    }
}
