//! `muster plugin test`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::cli::{pretty_json, print};
use crate::conformance::{Case, Suite, find_cases};
use crate::secrets::Secrets;
use crate::surroundings::Snapshot;
use crate::text;

#[derive(clap::Args)]
pub struct TestArgs {
    /// A plugin's file, or the name of a built-in one
    #[arg(value_name = "FILE")]
    plugin: String,

    /// Cases, or directories of them. With none, only the laws are checked
    cases: Vec<String>,

    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<String>,

    /// Print a case that expects what happens now on the node that `muster capture` saved
    #[arg(long, value_name = "SNAPSHOT", conflicts_with_all = ["cases", "junit"])]
    record: Option<String>,

    /// Rewrite the expectations of the cases that fail, to what happens now
    #[arg(long, requires = "cases")]
    update: bool,

    /// The recorded case's options and command, as for `muster plan`
    #[arg(last = true, requires = "record")]
    args: Vec<String>,
}

impl TestArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let paths: Vec<PathBuf> = self.cases.iter().map(|path| text::to_path(path)).collect();
        let mut cases = find_cases(&paths)?;
        let suite = Suite::new(super::open(&self.plugin)?)?;
        if let Some(snapshot) = self.record.as_deref().map(text::to_path) {
            let mut secrets = Secrets::default();
            secrets.learn_arguments(&self.args);
            let mut case = Case::new(Snapshot::load(&snapshot)?, secrets.mask_words(&self.args));
            suite.record(&snapshot, &mut case)?;
            return print(&pretty_json(&case)?);
        }
        if self.update {
            for (path, case) in &mut cases {
                if !suite.passes(path, case)? {
                    suite.record(path, case)?;
                    write(path, &pretty_json(case)?)?;
                    tracing::info!("updated {}", path.display());
                }
            }
        }
        let report = suite.run(&cases)?;
        print(&report.to_string())?;
        if let Some(path) = &self.junit {
            write(&text::to_path(path), &report.junit()?)?;
        }
        Ok(if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}
