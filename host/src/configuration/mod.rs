//! Configuration files: plugins, their grants, and defaults for options.

mod document;
mod installed;
mod loading;
mod setting;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use document::Document;
pub use installed::Installed;
pub use loading::{Loading, Scope};

use crate::contract::Pairs;
use crate::plugin::Source;
use crate::refusal::Refusal;
use crate::surroundings::read_text;
use crate::{home, locations};

/// What one file says.
pub struct Configuration {
    /// The file, for messages.
    pub origin: String,
    pub plugins: Vec<Source>,
    document: Document,
}

impl Configuration {
    /// The named file, then the user's and the system's if they are wanted and exist.
    fn gather(named: Option<&Path>, is_standing_wanted: bool) -> Result<Vec<Self>, Refusal> {
        let mut all = Vec::from_iter(named.map(|path| Self::read(path, false)).transpose()?);
        for path in if is_standing_wanted { standing_files()? } else { Vec::new() } {
            // A home that this user cannot enter, as in many containers, holds nothing for them.
            let Ok(facts) = path.metadata() else { continue };
            if facts.is_file() && facts.mode() & 0o002 != 0 {
                return Err(Refusal::new(
                    path.display().to_string(),
                    "any user can write to it, and so run code in your jobs",
                    "Run `chmod o-w` on it, or pass --no-config.",
                ));
            }
            match Self::read(&path, true) {
                // `muster plugin remove` has just taken it away.
                Err(_) if !path.exists() => {}
                read => all.push(read?),
            }
        }
        Ok(all)
    }

    fn read(path: &Path, is_standing: bool) -> Result<Self, Refusal> {
        let origin = path.display().to_string();
        let text = File::open(path).map_err(|error| error.to_string()).and_then(read_text);
        let text = text.map_err(|cause| {
            Refusal::new(&origin, format!("it cannot be read: {cause}"), "Give a TOML file.")
        })?;
        let document = Document::parse(&text).map_err(|cause| malformed(&origin, cause))?;
        let directory = path.parent().unwrap_or(path);
        let plugins = document.plugin.iter().map(|entry| Source {
            path: directory.join(home::expand(&entry.path)),
            pin: entry.pin(),
            origin: origin.clone(),
            is_standing,
            summary: entry.manifest.clone(),
        });
        Ok(Self { plugins: plugins.collect(), document, origin })
    }

    /// Its defaults for the flags that `parser` takes.
    pub fn options(&self, parser: &clap::Command) -> Result<Pairs, Refusal> {
        self.document.options(parser).map_err(|cause| malformed(&self.origin, cause))
    }
}

fn malformed(origin: &str, cause: String) -> Refusal {
    Refusal::new(origin, cause, "`muster schema configuration` describes the format.")
}

/// The user's file, then the system's, each followed by its drop-in files in the order of their names.
fn standing_files() -> Result<Vec<PathBuf>, Refusal> {
    let mut files = Vec::new();
    for file in
        locations::user_configuration().into_iter().chain([locations::system_configuration()])
    {
        let directory = locations::drop_ins(&file);
        files.push(file);
        // Without a plugin that is installed there, this node could train alone.
        if directory.is_dir() {
            files.extend(drop_ins(&directory).map_err(|error| {
                Refusal::new(
                    directory.display().to_string(),
                    format!("it cannot be read: {error}"),
                    "Run `chmod a+rx` on it, or pass --no-config.",
                )
            })?);
        }
    }
    Ok(files)
}

fn drop_ins(directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if name.ends_with(b".toml") && !name.starts_with(b".") {
            // A directory may let its names be read, and yet not be entered.
            match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                _ => files.insert(entry.path()),
            };
        }
    }
    Ok(files)
}
