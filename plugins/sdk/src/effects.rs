//! What a plugin wants done: variables, steps, files and messages.

use crate::{Effects, EnvAction, EnvChange, File, Moment, Step};

impl EnvChange {
    /// Sets a variable, whatever was inherited.
    pub fn set(name: impl Into<String>, value: impl ToString, reason: impl Into<String>) -> Self {
        Self::new(name, EnvAction::Set(value.to_string()), reason)
    }

    /// Sets a variable unless it was inherited.
    pub fn default(
        name: impl Into<String>,
        value: impl ToString,
        reason: impl Into<String>,
    ) -> Self {
        Self::new(name, EnvAction::Default(value.to_string()), reason)
    }

    /// Removes a variable.
    pub fn unset(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(name, EnvAction::Unset, reason)
    }

    /// Puts `value` first in a list such as `PYTHONPATH`.
    pub fn prepend(
        name: impl Into<String>,
        value: impl Into<String>,
        separator: char,
        reason: impl Into<String>,
    ) -> Self {
        Self::new(name, EnvAction::Prepend((value.into(), separator.into())), reason)
    }

    fn new(name: impl Into<String>, action: EnvAction, reason: impl Into<String>) -> Self {
        Self { name: name.into(), action, reason: reason.into(), extra: Vec::new() }
    }
}

impl Step {
    /// A program to run in the job's working directory, and what to say if it fails.
    pub fn new(
        description: impl Into<String>,
        argv: impl IntoIterator<Item = impl Into<String>>,
        failure: impl Into<String>,
    ) -> Self {
        Self {
            description: description.into(),
            argv: argv.into_iter().map(Into::into).collect(),
            working_directory: None,
            failure: failure.into(),
            extra: Vec::new(),
        }
    }
}

impl Effects {
    /// Runs a program beside this node's workers, in every round. It gets the variables that all
    /// workers share, and then `env`. Unless it exits with status 0, its end fails the round.
    pub fn add_service(
        &mut self,
        name: &str,
        argv: impl IntoIterator<Item = impl Into<String>>,
        env: &[(&str, &str)],
    ) {
        let env = env.iter().map(|&(name, value)| (format!("env.{name}"), value.into()));
        let extra = [("service".into(), name.into())].into_iter().chain(env).collect();
        self.steps.push(Step { extra, ..Step::new(name, argv, "") });
    }
}

impl File {
    /// A file that replaces any earlier one.
    pub fn new(when: Moment, path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            content: content.into(),
            when,
            keep_existing: false,
            max_chars: None,
            extra: Vec::new(),
        }
    }

    /// A directory that must exist before the workers start.
    pub fn directory(path: &str) -> Self {
        Self::new(Moment::Start, format!("{}/", path.trim_end_matches('/')), "")
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Effects {
    fn default() -> Self {
        Self {
            env: Vec::new(),
            steps: Vec::new(),
            files: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
            extra: Vec::new(),
        }
    }
}
