//! Checks that what a plugin returns makes sense, and is within its permit.

mod topology;

use std::collections::HashMap;

use super::{Denial, Form, Permit};
use crate::contract::{
    Answer, Command, Detection, Effects, EnvAction, EnvChange, File, Launch, Pairs, Preferences,
    Service, Step, Worker,
};
use crate::{limits, log, text};

/// Each change keeps the values that it replaced, so many to one name would take quadratic time.
const CHANGES_TO_ONE_NAME: usize = 16;
const MESSAGES: usize = 4 * limits::WORKERS_PER_NODE as usize;
const SERVICES: usize = 16;
const PATH_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("its answer is invalid: {0}")]
    Invalid(String),
}

pub trait Check {
    fn check(&self, permit: &Permit) -> Result<(), Fault>;
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Invalid(fault())) }
}

fn shown(text: &str) -> String {
    format!("`{}`", text::printable(&text::shorten(&log::mask(text), 60)))
}

impl<T: Check> Check for Vec<T> {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        self.iter().try_for_each(|item| item.check(permit))
    }
}

impl Check for Detection {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        match self {
            Self::Absent(absence) => check_messages(absence.warnings.len()),
            Self::Prepare(effects) => {
                require(effects.services.is_empty(), || "it has a service, but no job".into())?;
                effects.check(permit)
            }
            Self::Found(answer) => answer.check(permit),
        }
    }
}

impl Check for Answer {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        topology::check(&self.topology)?;
        if !self.topology.native.is_empty() {
            permit.check_native()?;
        }
        self.effects.check(permit)?;
        check_options(&self.options, permit)?;
        if self.command.is_some() || !self.arguments.is_empty() || self.working_directory.is_some()
        {
            permit.check_command()?;
        }
        if let Some(Command { target, arguments, .. }) = &self.command {
            check_argv(std::slice::from_ref(target))?;
            check_words(arguments)?;
        }
        check_words(&self.arguments)?;
        self.working_directory.as_deref().map_or(Ok(()), check_absolute)
    }
}

impl Check for Preferences {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        require(self.workers > 0 || permit.extends_another(), || "it wants no workers".into())?;
        require(self.devices_per_worker != Some(0), || "it wants 0 devices a worker".into())?;
        require(self.spare_ports <= 2 * limits::WORKERS_PER_NODE, || {
            format!("it wants {} spare ports", self.spare_ports)
        })?;
        check_options(&self.options, permit)
    }
}

impl Check for Launch {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        self.effects.check(permit)?;
        self.workers.check(permit)
    }
}

pub fn fits_layout(launch: &Launch, slots: usize, world_size: u32) -> Result<(), Fault> {
    let workers = launch.workers.len();
    require(workers == slots, || format!("it has {workers} workers for {slots} slots"))?;
    let ranks = launch.world_size.unwrap_or(world_size);
    require(ranks >= world_size, || {
        format!("it counts {ranks} ranks in a job of {world_size} workers")
    })
}

impl Check for Worker {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        check_changes(&self.env, permit)?;
        if let Some(argv) = &self.argv {
            permit.check_command()?;
            check_argv(argv)?;
        }
        // The host prints this file, so the plugin may name only one that it could have written.
        self.error_file.as_deref().map_or(Ok(()), |path| check_writable(path, permit))
    }
}

impl Check for Effects {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        check_messages(self.notes.len() + self.warnings.len())?;
        check_changes(&self.env, permit)?;
        self.steps.check(permit)?;
        check_services(&self.services, permit)?;
        self.files.check(permit)
    }
}

impl Check for EnvChange {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        let name = &self.name;
        let is_name = !name.is_empty() && !name.contains(['=', '\0']);
        require(is_name, || format!("{} cannot be a variable's name", shown(name)))?;
        let value = match &self.action {
            EnvAction::Set(value) | EnvAction::Default(value) => value,
            EnvAction::Prepend { value, separator } => &format!("{value}{separator}"),
            EnvAction::Unset => "",
        };
        require(!value.contains('\0'), || format!("the value of {} holds a NUL", shown(name)))?;
        Ok(permit.check_set_variable(name, value)?)
    }
}

impl Check for Step {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        permit.check_steps()?;
        check_argv(&self.argv)?;
        self.working_directory.as_deref().map_or(Ok(()), check_absolute)
    }
}

impl Check for File {
    fn check(&self, permit: &Permit) -> Result<(), Fault> {
        check_writable(&self.path, permit)
    }
}

fn check_services(services: &[Service], permit: &Permit) -> Result<(), Fault> {
    require(services.len() <= SERVICES, || format!("it has more than {SERVICES} services"))?;
    for (index, Service { name, argv, working_directory, env }) in services.iter().enumerate() {
        permit.check_services()?;
        require(Form::Name.fits(name), || {
            format!("a service is called {}, but takes {}", shown(name), Form::Name.describe())
        })?;
        let is_new = services[..index].iter().all(|earlier| earlier.name != *name);
        require(is_new, || format!("two services are called {name}"))?;
        check_argv(argv)?;
        check_changes(env, permit)?;
        working_directory.as_deref().map_or(Ok(()), check_absolute)?;
    }
    Ok(())
}

fn check_changes(changes: &[EnvChange], permit: &Permit) -> Result<(), Fault> {
    let mut counts = HashMap::<_, usize>::new();
    changes.iter().try_for_each(|change| {
        let count = counts.entry(&change.name).or_default();
        *count += 1;
        require(*count <= CHANGES_TO_ONE_NAME, || {
            format!("it changes {} more than {CHANGES_TO_ONE_NAME} times", shown(&change.name))
        })?;
        change.check(permit)
    })
}

fn check_messages(count: usize) -> Result<(), Fault> {
    require(count <= MESSAGES, || format!("it has more than {MESSAGES} notes and warnings"))
}

fn check_options(options: &Pairs, permit: &Permit) -> Result<(), Fault> {
    Ok(options.iter().try_for_each(|(name, _)| permit.check_option(name))?)
}

fn check_writable(path: &str, permit: &Permit) -> Result<(), Fault> {
    check_absolute(path)?;
    // Missing directories are made on the way, so `missing/../link` would be checked as written
    // and then lead through the link.
    require(path.len() < PATH_BYTES && !path.split('/').any(|name| name == ".."), || {
        format!("the path {} is too long or holds `..`", shown(path))
    })?;
    Ok(permit.check_write(path)?)
}

fn check_absolute(path: &str) -> Result<(), Fault> {
    require(path.starts_with('/') && !path.contains('\0'), || {
        format!("{} is not an absolute path", shown(path))
    })
}

fn check_argv(argv: &[String]) -> Result<(), Fault> {
    require(argv.first().is_some_and(|program| !program.is_empty()), || {
        "a command has no program".into()
    })?;
    check_words(argv)
}

fn check_words(words: &[String]) -> Result<(), Fault> {
    require(!words.iter().any(|word| word.contains('\0')), || "an argument holds a NUL".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Moment, Topology};
    use crate::plugin::permit::tests::permit;
    use crate::surroundings::Snapshot;

    fn verdict(declarations: &str, change: impl FnOnce(&mut Answer)) -> Result<(), String> {
        let mut answer = Answer {
            topology: Topology::alone("test", "n"),
            effects: Effects::default(),
            options: Vec::new(),
            command: None,
            arguments: Vec::new(),
            working_directory: None,
        };
        change(&mut answer);
        answer
            .check(&permit(declarations, Snapshot::new("n".into(), 1)))
            .map_err(|fault| fault.to_string())
    }

    #[test]
    fn each_effect_needs_its_declaration() {
        type Effect = fn(&mut Answer);
        let effects: [(&str, &str, Effect); 5] = [
            ("sets.variables", "['A']", |answer| {
                answer.effects.env.push(EnvChange::set("A", 1, ""))
            }),
            ("sets.options", "['python']", |answer| {
                answer.options.push(("python".into(), "x".into()))
            }),
            ("sets.command", "true", |answer| answer.arguments.push("x".into())),
            ("sets.steps", "true", |answer| {
                let (description, failure) = Default::default();
                answer.effects.steps.push(Step {
                    description,
                    argv: vec!["x".into()],
                    working_directory: None,
                    failure,
                });
            }),
            ("sets.files", "['/out']", |answer| {
                let (path, content) = ("/out/x".into(), String::new());
                answer.effects.files.push(File {
                    path,
                    content,
                    when: Moment::Start,
                    keep_existing: false,
                    max_chars: None,
                });
            }),
        ];
        for (key, value, effect) in effects {
            assert!(verdict("", effect).unwrap_err().contains(key), "{key}");
            assert_eq!(verdict(&format!("{key} = {value}"), effect), Ok(()));
        }
    }

    #[test]
    fn a_variable_must_be_one_that_the_kernel_takes() {
        for (name, value) in [("", "x"), ("A=B", "x"), ("A\0", "x"), ("A", "x\0")] {
            let set =
                |answer: &mut Answer| answer.effects.env.push(EnvChange::set(name, value, ""));
            assert!(
                verdict("sets.variables = ['*']", set).unwrap_err().contains("invalid"),
                "{name:?}"
            );
        }
    }
}
