//! Getting the probe into a worker.
//!
//! `MUSTER_PROBE` holds five fields with a space between them: the name of the abstract socket, the
//! worker's number on this node, `1` if the probe is to learn imports, whether `PYTHONPATH` was
//! `unset`, `empty` or `set`, and the probe's directory. A fork or a standby reads it itself. A new
//! Python finds a `sitecustomize` on `PYTHONPATH`, which puts both variables back as they were.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::process::Process;
use crate::python::PythonCommand;

const VARIABLE: &str = "MUSTER_PROBE";
const SEARCH_PATH: &str = "PYTHONPATH";

pub(super) fn add_setting(
    process: &mut Process,
    socket: &str,
    worker: usize,
    learns_imports: bool,
    directory: &Path,
) {
    let search_path = match process.variable(SEARCH_PATH) {
        None => "unset",
        Some(value) if value.is_empty() => "empty",
        Some(_) => "set",
    };
    let mut setting =
        OsString::from(format!("{socket} {worker} {} {search_path} ", u8::from(learns_imports)));
    setting.push(directory);
    process.set.push((VARIABLE.into(), setting));
}

/// The process as it is to be executed, so that the first Python in it loads the probe.
pub(crate) fn for_spawning(process: &Process, directory: &Path) -> Process {
    let mut process = process.clone();
    let command = PythonCommand::parse(&process.argv).filter(|it| it.is_python(OsStr::new("")));
    // Without the probe nothing would restore the variables. A colon would split the directory into
    // two entries of the search path.
    if command.is_some_and(|it| it.ignores_search_path())
        || directory.as_os_str().as_encoded_bytes().contains(&b':')
    {
        process.set.retain(|(name, _)| name != VARIABLE);
        return process;
    }
    let rest = process.variable(SEARCH_PATH).filter(|rest| !rest.is_empty());
    let entries = Vec::from_iter([directory.into()].into_iter().chain(rest));
    process.set.push((SEARCH_PATH.into(), entries.join(OsStr::new(":"))));
    process
}
