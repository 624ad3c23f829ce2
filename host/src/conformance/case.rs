//! A case: a node's surroundings, a command line, and what the plan must say.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Expectation, Sample};
use crate::refusal::Refusal;
use crate::surroundings::{Snapshot, read_text};

const REMEDY: &str = "`muster schema case` describes the format, and `muster plugin test FILE --record SNAPSHOT` writes a case.";

/// A conformance case, for `muster plugin test`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a case, which is a JSON object")]
pub struct Case {
    /// For editors. muster ignores it.
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    schema: Option<String>,
    /// The situation.
    #[serde(default)]
    description: String,
    /// Where the expected values come from.
    #[serde(default)]
    source: String,
    /// Cases with the same text here are different members of one job, and must agree on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    pub(super) snapshot: Snapshot,
    /// What follows `muster plan`: options, `--`, then the command.
    #[serde(default)]
    args: Vec<String>,
    pub(super) expect: Expectation,
}

impl Case {
    /// A case that expects nothing yet.
    pub fn new(snapshot: Snapshot, args: Vec<String>) -> Self {
        Self {
            schema: None,
            description: format!("The node {}.", snapshot.hostname),
            source: "recorded by muster plugin test".into(),
            job: None,
            snapshot,
            args,
            expect: Expectation::default(),
        }
    }

    fn load(path: &Path) -> Result<Self, Refusal> {
        let text = File::open(path).map_err(|error| error.to_string()).and_then(read_text);
        let case = text.and_then(|text| Self::parse(&text));
        case.map_err(|cause| Refusal::new(path.display().to_string(), cause, REMEDY))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let case: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        case.snapshot.check().map_err(|cause| format!("in `snapshot`, {cause}"))?;
        Ok(case)
    }

    pub(super) fn sample(&self, path: &Path) -> Result<Sample, Refusal> {
        let sample = Sample::new(path.display().to_string(), self.snapshot.clone(), &self.args)?;
        Ok(Sample { job: self.job.clone(), ..sample })
    }
}

/// These files, and the `.json` files below these directories, in order.
pub fn find_cases(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Case)>, Refusal> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        let refuse = |cause| Refusal::new(path.display().to_string(), cause, REMEDY);
        collect(path, &mut files).map_err(|error| refuse(error.to_string()))?;
        if files.len() == before {
            return Err(refuse("it holds no .json files".into()));
        }
    }
    files.into_iter().map(|path| Case::load(&path).map(|case| (path, case))).collect()
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_json = entry.path().extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        if !is_hidden && (is_json || entry.file_type()?.is_dir()) {
            collect(&entry.path(), files)?;
        }
    }
    Ok(())
}
