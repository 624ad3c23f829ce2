//! Finds the Python environment that muster is installed in.

use std::path::{self, Path, PathBuf};
use std::{env, iter};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MOST_LINKS;
use crate::text;

/// Names in a directory that make it a virtual environment or a conda environment.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// pipx and `uv tool` leave these in an environment that holds one tool, and so no framework.
const TOOL_MARKS: [&str; 2] = ["pipx_metadata.json", "uv-receipt.toml"];

/// The variables that name an activated environment.
const ACTIVATION_VARIABLES: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

/// The Python environment whose `bin/` holds muster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Installation {
    /// The environment's interpreter.
    pub python: String,
    /// The directory of another environment, if that one is activated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activated: Option<String>,
}

impl Installation {
    /// That of this process, if it is in an environment.
    pub(super) fn find() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let search_path: Vec<_> = env::split_paths(&path).collect();
        // As with a script's `#!` line, the environment of the file beats that of a link to it.
        let own = names_of_binary(&search_path).into_iter().rev().find_map(|name| {
            Environment::with_bin(name.parent()?).filter(|environment| !environment.is_for_a_tool())
        })?;
        let python = text::from_os(own.python()?);
        let activated = activated(&own, &search_path).filter(|other| *other != own);
        Some(Self { python, activated: activated.map(|other| text::from_os(other.prefix)) })
    }
}

/// A virtual environment or a conda environment.
#[derive(PartialEq)]
struct Environment {
    /// The directory above its `bin/`, with links followed.
    prefix: PathBuf,
}

impl Environment {
    fn with_bin(directory: &Path) -> Option<Self> {
        let directory = directory.canonicalize().ok().filter(|real| real.ends_with("bin"))?;
        let environment = Self { prefix: directory.parent()?.into() };
        environment.has_any(&ENVIRONMENT_MARKS).then_some(environment)
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.prefix.join(name).exists())
    }

    fn is_for_a_tool(&self) -> bool {
        self.has_any(&TOOL_MARKS)
    }

    /// The link is not followed, because Python finds its environment by the name that it is
    /// called by. A broken link counts too: failing on it is better than using another Python.
    fn python(&self) -> Option<PathBuf> {
        let names = ["bin/python3", "bin/python"].map(|name| self.prefix.join(name));
        names.into_iter().find(|python| python.symlink_metadata().is_ok())
    }
}

/// The environment that the user has chosen by way of `PATH`.
///
/// An activation script sets a variable too, which is stale if `PATH` has been reset since. An
/// image often sets only `PATH`, and an environment that it puts ahead of muster's own is meant.
fn activated(own: &Environment, search_path: &[PathBuf]) -> Option<Environment> {
    let on_path: Vec<_> = search_path.iter().filter_map(|bin| Environment::with_bin(bin)).collect();
    let first_with_python = search_path.iter().find(|bin| bin.join("python3").is_file());
    let first = first_with_python.and_then(|bin| Environment::with_bin(bin));
    first.filter(|_| on_path.contains(own)).or_else(|| {
        (ACTIVATION_VARIABLES.into_iter().filter_map(env::var_os))
            .filter_map(|prefix| Environment::with_bin(&Path::new(&prefix).join("bin")))
            .find(|named| on_path.contains(named))
    })
}

/// The name that muster was called by, each link after it, and at last the binary's own name.
fn names_of_binary(search_path: &[PathBuf]) -> Vec<PathBuf> {
    let Ok(binary) = env::current_exe() else { return Vec::new() };
    let called = PathBuf::from(env::args_os().next().unwrap_or_default());
    let candidates = match called.components().count() {
        1 => search_path.iter().map(|directory| directory.join(&called)).collect(),
        _ => vec![called],
    };
    // A caller can give any name, so only one that leads to this binary is believed.
    let called = (candidates.into_iter().filter_map(|name| path::absolute(name).ok()))
        .find(|name| name.canonicalize().is_ok_and(|real| real == binary));
    let links = iter::successors(called, |link| Some(link.parent()?.join(link.read_link().ok()?)));
    links.take(MOST_LINKS as usize).chain([binary]).collect()
}
