//! What all the workers of a node have in common, which is what their server is started as.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::process::Process;
use crate::python::{self, PythonCommand};

/// The beginnings of the variables that are read only as a process starts.
const LOADER_VARIABLES: [&str; 3] = ["LD_", "GLIBC_TUNABLES", "MALLOC_"];
const INTERPRETER_VARIABLES: &str = "PYTHON";

/// Changes to the inherited variables. `None` removes one.
pub(crate) type Changes = BTreeMap<OsString, Option<OsString>>;

/// Why some workers cannot be forked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unforkable {
    /// The command is something else.
    #[error("`{}` is not Python running a script, -m MODULE or -c CODE", .0.display())]
    NotPython(OsString),
    /// The workers differ too much to be forked from one server.
    #[error("the workers differ in their interpreter, its flags or their directory")]
    Unlike,
    /// The value that the server started with is the only one that its forks can have.
    #[error("{} must differ between forks, but is read only as a process starts", .0.display())]
    StartUpVariable(OsString),
}

/// The process that workers are forked from.
#[derive(Clone, Debug)]
pub struct Template {
    /// `None` for a copy of the caller of `muster.spawn`, which has started already.
    pub(super) start: Option<Start>,
    pub(super) changes: Changes,
}

#[derive(Clone, Debug)]
pub(super) struct Start {
    pub(super) command: PythonCommand,
    pub(super) directory: Option<PathBuf>,
}

/// How one worker differs from the template.
#[derive(Debug)]
pub(crate) struct Difference {
    pub(crate) command: PythonCommand,
    pub(crate) changes: Changes,
}

impl Template {
    /// The template for these workers. `python` is an interpreter, whatever its name.
    pub fn of(workers: &[&Process], python: &OsStr) -> Result<Self, Unforkable> {
        let first = workers.first().ok_or(Unforkable::Unlike)?;
        let command = command_of(first)?;
        if !command.is_python(python) {
            return Err(not_python(first));
        }
        let mut changes = changes_of(first);
        for own in workers.iter().map(|worker| changes_of(worker)) {
            changes.retain(|name, value| own.get(name) == Some(value));
        }
        let start = Start { command, directory: first.directory.clone() };
        let template = Self { start: Some(start), changes };
        template.check(workers).map(|()| template)
    }

    /// A copy of the caller of `muster.spawn`, whose variables are muster's own.
    pub fn caller() -> Self {
        Self { start: None, changes: Changes::new() }
    }

    /// Whether each of these workers can be forked from it.
    pub fn check(&self, workers: &[&Process]) -> Result<(), Unforkable> {
        workers.iter().try_for_each(|worker| self.difference(worker).map(drop))
    }

    /// The interpreter, its flags and its program, unless it is a caller that has started already.
    pub(crate) fn command(&self) -> Option<&PythonCommand> {
        self.start.as_ref().map(|start| &start.command)
    }

    /// The process that runs the `main` of one of muster's modules as this template. That gets
    /// `arguments`, and then the program's words.
    pub(crate) fn process(&self, module: &str, arguments: &[OsString]) -> Option<Process> {
        let Start { command, directory } = self.start.as_ref()?;
        let code = ["-c".into(), python::bootstrap(module).into()];
        let argv = [&command.interpreter[..], &code, arguments, &command.program].concat();
        let mut process = Process { argv, directory: directory.clone(), ..Process::default() };
        for (name, value) in self.changes.clone() {
            match value {
                Some(value) => process.set.push((name, value)),
                None => process.unset.push(name),
            }
        }
        Some(process)
    }

    pub(crate) fn difference(&self, worker: &Process) -> Result<Difference, Unforkable> {
        let command = command_of(worker)?;
        let is_like = |start: &Start| {
            start.command.interpreter == command.interpreter && start.directory == worker.directory
        };
        if !self.start.as_ref().is_none_or(is_like) {
            return Err(Unforkable::Unlike);
        }
        let own = changes_of(worker);
        let names: BTreeSet<_> = own.keys().chain(self.changes.keys()).collect();
        let mut changes = Changes::new();
        for name in names {
            let wanted = value_after(&own, name);
            if wanted != value_after(&self.changes, name) {
                changes.insert(name.clone(), wanted);
            }
        }
        match changes.keys().find(|name| self.is_fixed(name)) {
            Some(name) => Err(Unforkable::StartUpVariable(name.clone())),
            None => Ok(Difference { command, changes }),
        }
    }

    /// A caller's interpreter is as the user chose to start it, so its variables are no obstacle.
    fn is_fixed(&self, name: &OsStr) -> bool {
        let interpreters = self.start.is_some().then_some(INTERPRETER_VARIABLES);
        let mut fixed = LOADER_VARIABLES.into_iter().chain(interpreters);
        fixed.any(|start| name.as_bytes().starts_with(start.as_bytes()))
    }
}

fn command_of(worker: &Process) -> Result<PythonCommand, Unforkable> {
    PythonCommand::parse(&worker.argv).ok_or_else(|| not_python(worker))
}

fn not_python(worker: &Process) -> Unforkable {
    Unforkable::NotPython(worker.argv.first().cloned().unwrap_or_default())
}

fn changes_of(process: &Process) -> Changes {
    let removals = process.unset.iter().map(|name| (name.clone(), None));
    let settings = process.set.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
    removals.chain(settings).collect()
}

fn value_after(changes: &Changes, name: &OsStr) -> Option<OsString> {
    changes.get(name).cloned().unwrap_or_else(|| std::env::var_os(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worker(variables: &[(&str, &str)]) -> Process {
        let set = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Process { argv: vec!["python".into(), "a.py".into()], set, ..Process::default() }
    }

    fn changes(pairs: &[(&str, Option<&str>)]) -> Changes {
        pairs.iter().map(|&(name, value)| (name.into(), value.map(OsString::from))).collect()
    }

    #[test]
    fn the_server_has_what_is_common_and_each_fork_the_rest() {
        let workers = ["0", "1"].map(|rank| worker(&[("T_RANK", rank), ("T_TRY", "0"), ("T", "")]));
        let template = Template::of(&workers.each_ref(), "python".as_ref()).unwrap();
        assert_eq!(template.changes, changes(&[("T", Some("")), ("T_TRY", Some("0"))]));
        let restarted = template.difference(&worker(&[("T_RANK", "1"), ("T_TRY", "1")])).unwrap();
        let expected = changes(&[("T", None), ("T_RANK", Some("1")), ("T_TRY", Some("1"))]);
        assert_eq!(restarted.changes, expected);
    }

    #[test]
    fn a_start_up_variable_may_be_set_but_may_not_differ() {
        for name in ["LD_PRELOAD", "PYTHONHASHSEED"] {
            let [one, other] = ["1", "2"].map(|value| worker(&[(name, value)]));
            assert!(Template::of(&[&one, &one], "python".as_ref()).is_ok());
            let refusal = Template::of(&[&one, &other], "python".as_ref()).unwrap_err();
            assert_eq!(refusal, Unforkable::StartUpVariable(name.into()));
            assert_eq!(Template::caller().check(&[&one]).is_ok(), name == "PYTHONHASHSEED");
        }
    }
}
