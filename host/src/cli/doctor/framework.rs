//! Checks that the workers' Python imports the framework, and that the framework sees the devices.
//!
//! The framework's manifest says what to import and how to count. `framework.py` does both in the
//! workers' interpreter, and this module judges its answer.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use muster_engine::devices::{DeviceKind, VisibleDevices};
use serde::Deserialize;

use super::finding::Finding;
use super::gpus;
use crate::limits;
use crate::planning::Job;
use crate::text::{self, counted};

const CHECK: &str = "framework";
const SCRIPT: &str = include_str!("framework.py");

/// A large framework on a cold network file system can take minutes to import.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(300);

/// The most characters of Python's own words that a finding repeats.
const QUOTED_CHARACTERS: usize = 400;

/// What `framework.py` prints.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
enum Answer {
    Missing,
    Raised { error: String },
    Imported { version: String, devices: Option<u32> },
}

/// A run of `framework.py` that came to an end by itself.
struct Trial {
    status: ExitStatus,
    answer: Option<Answer>,
    stderr: String,
}

/// The framework of one job, under examination.
struct Subject<'a> {
    job: &'a Job<'a>,
    module: &'a str,
    python: &'a str,
    /// The fewest devices that it must see.
    expected: u32,
}

/// Checks the framework. `None` if it has nothing to import.
pub fn check(job: &Job) -> Option<Finding> {
    let (plugin, doctor) = job
        .framework
        .lineage()
        .find_map(|plugin| Some((plugin, plugin.manifest.doctor.as_ref()?)))?;
    let module = doctor.module.as_str();
    if let Some(remedy) = plugin.how_to_permit_doctor() {
        let message = format!("{module} is not checked, since {} may run no code", job.framework);
        return Some(Finding::warning(CHECK, message, remedy));
    }
    let (mut command, expected) = python_for(job);
    let count_devices = doctor.count_devices.get(&job.devices.kind.to_string());
    // A framework that is built for ROCm counts its GPUs as it would CUDA's.
    let for_cuda = || doctor.count_devices.get(&DeviceKind::Cuda.to_string());
    let count_devices = count_devices.or_else(|| for_cuda().filter(|_| job.devices.kind.is_gpu()));
    command.args(["-c", SCRIPT, module]).args(count_devices);

    let subject = Subject { job, module, python: &job.request.python, expected };
    Some(match run(command, IMPORT_TIMEOUT) {
        Ok(trial) => subject.judge(trial),
        Err(error) => subject.judge_no_trial(&error),
    })
}

impl Subject<'_> {
    fn judge(&self, Trial { status, answer, stderr }: Trial) -> Finding {
        let Self { module, python, .. } = self;
        let said = match stderr.trim() {
            "" => String::new(),
            words => format!(". It said: {}", self.quote(words)),
        };
        match answer {
            None => self.broken(format!("{python} ended while it tried {module} ({status}){said}")),
            Some(Answer::Missing) => self.absent(format!("{module} is not installed for {python}")),
            Some(Answer::Raised { error }) => {
                self.broken(format!("{module} fails in {python} with {}", self.quote(&error)))
            }
            Some(Answer::Imported { version, devices }) => self.imported(&version, devices, &said),
        }
    }

    fn judge_no_trial(&self, error: &io::Error) -> Finding {
        let Self { module, python, .. } = self;
        if error.kind() == io::ErrorKind::TimedOut {
            return self
                .broken(format!("{module} did not answer within {IMPORT_TIMEOUT:?} in {python}"));
        }
        let message = format!("cannot run {python}: {error}");
        let is_last_resort = self.job.choices.job.python.is_none() && !python.contains('/');
        match is_last_resort {
            true => self.absent(message),
            false => {
                Finding::failure(CHECK, message, "Name an interpreter that works with --python.")
            }
        }
    }

    fn imported(&self, version: &str, devices: Option<u32>, said: &str) -> Finding {
        let Self { job, module, python, expected } = *self;
        let imports = format!("{} imports in {python}", [module, version].join(" ").trim_end());
        let noun = gpus::noun(job.devices.kind);
        match devices {
            None => Finding::ok(CHECK, imports),
            Some(seen) if seen >= expected => {
                Finding::ok(CHECK, format!("{imports}, and sees {}", counted(seen, noun)))
            }
            Some(seen) => Finding::failure(
                CHECK,
                format!("{imports}, but sees {seen} of {}{said}", counted(expected, noun)),
                format!(
                    "Install a build of {module} for these devices and this driver, or pass --devices none."
                ),
            ),
        }
    }

    fn broken(&self, message: String) -> Finding {
        let Self { module, python, .. } = self;
        Finding::failure(
            CHECK,
            message,
            format!("Run `{python} -c 'import {module}'` to see more."),
        )
    }

    /// The finding for a framework that is not installed. That matters less if the user has not
    /// named the framework, since muster has then only guessed what the job will import.
    fn absent(&self, message: String) -> Finding {
        let remedy = "Install it, activate the job's environment, or choose another --python or --framework.";
        match self.job.choices.is_flag("framework") {
            true => Finding::failure(CHECK, message, remedy),
            false => Finding::warning(CHECK, message, remedy),
        }
    }

    /// One short line. Secrets are masked first, since one cut in two would not be recognised.
    fn quote(&self, words: &str) -> String {
        let masked = self.job.planner.secrets().mask(words).into_owned();
        let line = masked.split_whitespace().collect::<Vec<_>>().join(" ");
        text::shorten(&line, QUOTED_CHARACTERS).into_owned()
    }
}

/// The interpreter with the platform's variables and `--env`, and how many devices it should see.
///
/// The framework plugin's variables are left out, since they are for a process that joins the job.
fn python_for(job: &Job) -> (Command, u32) {
    let mut command = Command::new(text::to_os(&job.request.python));
    let environment = job.planner.environment(job.platform, &job.effects);
    for (name, variable) in &environment {
        match &variable.value {
            Some(value) => command.env(text::to_os(name), text::to_os(value)),
            None => command.env_remove(text::to_os(name)),
        };
    }
    let visible = job.shown_devices();
    if !job.devices.kind.is_gpu() {
        return (command, visible);
    }
    // The list that the workers are given in place of muster's own may name any number of GPUs.
    if job
        .gpu_lists()
        .iter()
        .any(|&name| environment.get(name).is_some_and(|list| list.to_set().is_some()))
    {
        return (command, 0);
    }
    let inherited = job.inherited_gpu_list().map(|(_, list)| list);
    let own = job.devices_in_use();
    match VisibleDevices::new(inherited.as_deref()).narrow(&own) {
        Some(list) if own.len() < visible as usize => {
            command.envs(job.gpu_lists().iter().map(|name| (name, text::to_os(&list))));
            (command, own.len() as u32)
        }
        _ => (command, visible),
    }
}

fn run(mut command: Command, timeout: Duration) -> io::Result<Trial> {
    // Unlike a pipe, a file neither fills up nor waits for a process that the framework left behind.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let status = wait(command.spawn()?, timeout)?;
    // A site's start-up code may have printed lines before the script ran.
    let answer = contents(stdout)?.lines().last().and_then(|line| serde_json::from_str(line).ok());
    Ok(Trial { status, answer, stderr: contents(stderr)? })
}

/// Waits for the child. One that outlasts `timeout` is killed but not awaited, since it may be
/// stuck in a driver.
fn wait(mut child: Child, timeout: Duration) -> io::Result<ExitStatus> {
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    Err(io::ErrorKind::TimedOut.into())
}

fn contents(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limits::INPUT_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_up_on_an_import_that_hangs() {
        let mut command = Command::new("sleep");
        command.arg("600");
        let error = run(command, Duration::from_millis(10)).err();
        assert_eq!(error.map(|error| error.kind()), Some(io::ErrorKind::TimedOut));
    }
}
