//! `muster schema`.

use std::process::ExitCode;

use anyhow::Result;
use muster_engine::observe::EventRecord;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

use super::status::{StacksJson, StatusJson};
use super::{pretty_json, print};
use crate::configuration::Document;
use crate::conformance::Case;
use crate::launch::ReportJson;
use crate::present::PlanJson;
use crate::surroundings::Snapshot;

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// The format to describe
    #[arg(ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// What `capture` writes and `plan --snapshot` reads
    Snapshot,
    /// What `plan --json` prints
    Plan,
    /// What `plugin test` reads
    Case,
    /// What `run --report` writes
    Report,
    /// What `--config` reads
    Configuration,
    /// One line of what `run --events` writes
    Event,
    /// What `status --json` prints
    Status,
    /// What `stacks --json` prints
    Stacks,
}

impl SchemaArgs {
    pub fn execute(self) -> Result<ExitCode> {
        print(&pretty_json(&match self.format {
            Format::Snapshot => as_read::<Snapshot>(),
            Format::Plan => as_written::<PlanJson>(),
            Format::Case => as_read::<Case>(),
            Format::Report => as_written::<ReportJson>(),
            Format::Configuration => as_read::<Document>(),
            Format::Event => as_written::<EventRecord>(),
            Format::Status => as_written::<StatusJson>(),
            Format::Stacks => as_written::<StacksJson>(),
        })?)
    }
}

fn as_read<T: JsonSchema>() -> Schema {
    SchemaSettings::draft2020_12().for_deserialize().into_generator().into_root_schema_for::<T>()
}

fn as_written<T: JsonSchema>() -> Schema {
    SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<T>()
}
