//! What a plugin's author needs: a project to start from, and a build.

mod build;
mod scaffold;

pub use build::build;
pub use scaffold::{Project, scaffold};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
}
