//! `muster plugin test`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::{pretty_json, print};
use crate::conformance::{Case, Suite, find_cases};
use crate::plugin::Digest;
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

    /// Make a case of each node that `muster capture` saved, which expects what happens now.
    /// Several are taken for the nodes of one job
    #[arg(long, value_name = "SNAPSHOT", num_args = 1.., conflicts_with_all = ["cases", "junit"])]
    record: Vec<String>,

    /// Write the recorded cases into this directory. Without it, the one case is printed
    #[arg(short, long, value_name = "DIR", requires = "record")]
    output: Option<String>,

    /// Rewrite the expectations of this plugin's cases that fail, to what happens now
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
        if !self.record.is_empty() {
            return self.record(&suite);
        }
        if self.update {
            for (path, case) in &mut cases {
                if suite.is_outdated(path, case)? {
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

    /// Writes nothing unless every node can be recorded.
    fn record(&self, suite: &Suite) -> Result<ExitCode> {
        let mut secrets = Secrets::default();
        secrets.learn_arguments(&self.args);
        let mut cases = BTreeMap::new();
        for path in self.record.iter().map(|path| text::to_path(path)) {
            let mut case = Case::new(Snapshot::load(&path)?, secrets.mask_words(&self.args));
            suite.record(&path, &mut case)?;
            let name = Path::new(path.file_name().unwrap_or_default()).with_extension("json");
            if cases.insert(name, case).is_some() {
                bail!(
                    "two snapshots are called {}; a case is named after its snapshot",
                    path.display()
                );
            }
        }
        if cases.len() > 1 {
            // Jobs that are recorded apart must not be taken for one, whatever their files are called.
            let digest = Digest::of(pretty_json(&cases)?.as_bytes());
            let job = format!("recorded together as {:.8}", digest.hex());
            cases.values_mut().for_each(|case| case.job = Some(job.clone()));
        }
        let Some(directory) = self.output.as_deref().map(text::to_path) else {
            ensure!(
                cases.len() == 1,
                "several cases cannot be printed; name a directory in --output"
            );
            return print(&pretty_json(&cases.values().next())?);
        };
        if let Some(taken) =
            cases.keys().map(|name| directory.join(name)).find(|path| path.exists())
        {
            bail!("{} exists already; remove it, or mend it with --update", taken.display());
        }
        for (name, case) in &cases {
            write(&directory.join(name), &pretty_json(case)?)?;
            tracing::info!("recorded {}", directory.join(name).display());
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}
