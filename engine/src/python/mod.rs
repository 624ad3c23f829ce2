//! The Python that muster puts into its workers: the probe, the fork server and the standby.
//!
//! The directories beside this file are links into the Python package, where `muster.spawn` uses
//! the same sources.

mod command;
pub(crate) mod stack;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use command::PythonCommand;

/// The name that the sources are imported under, since `muster` may be installed as well.
const PACKAGE: &str = "_muster";
const PROBE_PACKAGE: &str = "_muster_probe";

macro_rules! sources {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!($path))),*] };
}

const PROBE: &[(&str, &str)] =
    sources!["_probe/__init__.py", "_probe/imports.py", "_probe/pytorch.py", "_probe/watch.py"];
const SERVERS: &[(&str, &str)] = sources![
    "_fork/__init__.py",
    "_fork/hazards.py",
    "_fork/program.py",
    "_fork/renew.py",
    "_fork/seeds.py",
    "_fork/server.py",
    "_fork/spares.py",
    "_fork/title.py",
    "_standby/__init__.py",
    "_standby/guard.py",
    "_standby/main.py",
    "_standby/preloaded.py",
    "_standby/tracing.py",
];

/// Gives a directory for `PYTHONPATH` that holds the probe and nothing else.
pub(crate) fn install_probe(scratch: &Path) -> io::Result<PathBuf> {
    let in_package =
        |&(path, source): &(&str, &'static str)| (path.replace("_probe", PROBE_PACKAGE), source);
    let hook = ("sitecustomize.py".into(), include_str!("_probe/sitecustomize.py"));
    install(scratch.join("probe"), PROBE.iter().map(in_package).chain([hook]))
}

/// Gives the directory from which [`bootstrap`] imports the fork server or the standby.
pub(crate) fn install_servers(scratch: &Path) -> io::Result<PathBuf> {
    let sources = SERVERS.iter().chain(PROBE).chain(&[("__init__.py", "")]);
    install(
        scratch.join("python"),
        sources.map(|&(path, source)| (format!("{PACKAGE}/{path}"), source)),
    )
}

/// Code for `python -c` that runs the `main` of `module`, from the directory in its first argument.
/// It takes the working directory off the path, where a file could stand in for a standard module.
pub(crate) fn bootstrap(module: &str) -> String {
    format!(
        "import sys; sys.path[:] = sys.argv[1], *filter(None, sys.path); \
         from {PACKAGE}.{module} import main; main()"
    )
}

/// Files that are there are left alone, since a running process may be about to import them.
fn install(
    home: PathBuf,
    sources: impl Iterator<Item = (String, &'static str)>,
) -> io::Result<PathBuf> {
    for (path, source) in sources {
        let path = home.join(path);
        if fs::metadata(&path).ok().is_none_or(|file| file.len() != source.len() as u64) {
            fs::create_dir_all(path.parent().unwrap_or(&home))?;
            fs::write(path, source)?;
        }
    }
    Ok(home)
}
