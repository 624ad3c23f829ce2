//! Configuration files: plugins, their grants, and defaults for options.

mod document;
mod loading;
mod setting;

use std::env;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use document::Document;
pub use loading::{Loading, Scope};

use crate::contract::Pairs;
use crate::home;
use crate::plugin::Source;
use crate::refusal::Refusal;
use crate::surroundings::read_text;

const SYSTEM_FILE: &str = "/etc/muster/config.toml";
/// Names another file in place of the system's, as a module system or a test would.
const SYSTEM_VARIABLE: &str = "MUSTER_SYSTEM_CONFIG";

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
        let mut all = Vec::from_iter(named.map(Self::read).transpose()?);
        for path in standing_files().filter(|_| is_standing_wanted) {
            // A home that this user cannot enter, as in many containers, holds nothing for them.
            let Ok(facts) = path.metadata() else { continue };
            if facts.is_file() && facts.mode() & 0o002 != 0 {
                return Err(Refusal::new(
                    path.display().to_string(),
                    "any user can write to it, and so run code in your jobs",
                    "Run `chmod o-w` on it, or pass --no-config.",
                ));
            }
            all.push(Self::read(&path)?);
        }
        Ok(all)
    }

    fn read(path: &Path) -> Result<Self, Refusal> {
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

/// The user's file, then the system's. The working directory is never searched.
fn standing_files() -> impl Iterator<Item = PathBuf> {
    let home = || Some(variable_path("HOME")?.join(".config"));
    let user = variable_path("XDG_CONFIG_HOME").or_else(home);
    let system = variable_path(SYSTEM_VARIABLE).unwrap_or_else(|| SYSTEM_FILE.into());
    user.map(|directory| directory.join("muster/config.toml")).into_iter().chain([system])
}

fn variable_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
