//! `--report`: what is known of a run so far, and the file that it ends up in.

mod json;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use muster_runtime::supervisor::{Ending, Outcome};
use tempfile::NamedTempFile;

use crate::planning::Plan;
use crate::present::PlanJson;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
pub use json::ReportJson;

pub struct Report {
    /// `None` if no report is wanted.
    path: Option<PathBuf>,
    started: (SystemTime, Instant),
    ending: Ending,
    plan: Option<PlanJson>,
    outcome: Option<Outcome>,
}

impl Report {
    pub fn new(path: Option<PathBuf>) -> Self {
        let started = (SystemTime::now(), Instant::now());
        Self { path, started, ending: Ending::Aborted, plan: None, outcome: None }
    }

    pub fn is_wanted(&self) -> bool {
        self.path.is_some()
    }

    /// Settles on the file, and finds out now whether it can be written, not after days of training.
    pub fn open(&mut self, path: Option<PathBuf>) -> Result<(), Refusal> {
        self.path = None;
        if let Some(path) = &path {
            check(path).map_err(|error| refusal(path, &error))?;
        }
        self.path = path;
        Ok(())
    }

    pub fn note_plan(&mut self, plan: &Plan, secrets: &Secrets) {
        self.plan = self.is_wanted().then(|| PlanJson::new(plan, secrets));
    }

    pub fn ending(&self) -> Ending {
        self.ending
    }

    pub fn note_ending(&mut self, ending: Ending) {
        self.ending = ending;
    }

    pub fn note_refusal(&mut self) {
        self.ending = Ending::Aborted;
    }

    pub fn note_outcome(&mut self, outcome: Outcome) {
        self.ending = outcome.ending;
        self.outcome = Some(outcome);
    }

    pub fn write(
        mut self,
        status: u8,
        cause: Option<String>,
        secrets: &Secrets,
    ) -> Result<(), Refusal> {
        let Some(path) = self.path.take() else { return Ok(()) };
        let json = ReportJson::new(self, status, cause, secrets);
        let text = serde_json::to_string_pretty(&json).map_err(io::Error::from);
        text.and_then(|text| replace(&path, &(text + "\n"))).map_err(|error| refusal(&path, &error))
    }
}

fn refusal(path: &Path, error: &io::Error) -> Refusal {
    let cause = format!("{} cannot be written: {error}", path.display());
    Refusal::new("--report", cause, "Name a file in a directory that this user may write.")
}

fn check(path: &Path) -> io::Result<()> {
    match regular_file(path) {
        _ if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Some(file) => draft_beside(&file).map(drop),
        None => Ok(()),
    }
}

/// A reader sees the old file or the new one, whole, even if the node loses power.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let Some(file) = regular_file(path) else {
        return File::options().append(true).open(path)?.write_all(text.as_bytes());
    };
    let mut draft = draft_beside(&file)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    draft.persist(file)?;
    Ok(())
}

/// The file to replace, after any links. `None` for the likes of `/dev/stdout` and a FIFO.
fn regular_file(path: &Path) -> Option<PathBuf> {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|name| path.starts_with(name));
    let file = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    (!is_descriptor && (file.is_file() || !file.exists())).then_some(file)
}

fn draft_beside(file: &Path) -> io::Result<NamedTempFile> {
    let directory = file.parent().unwrap_or(file);
    fs::create_dir_all(directory)?;
    let before_umask = Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix(".muster-").permissions(before_umask).tempfile_in(directory)
}
