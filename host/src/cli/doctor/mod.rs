//! `muster doctor`, and the part of it that `--check-devices` runs.

mod finding;
mod gpus;
mod job;
mod limits;
mod network;
mod table;

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use muster_runtime::devices::{self, Checkup, DeviceRoot, Devices, Measurements};
use serde::Serialize;

use super::{pretty_json, print};
use crate::configuration::Scope;
use crate::options::{Choices, CommandWords};
use crate::refusal::Refusal;
use crate::surroundings::Live;
use finding::{Finding, Status};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    choices: Choices,
}

#[derive(Serialize)]
struct ReportJson<'a> {
    version: u32,
    /// The worst of the findings.
    status: Status,
    devices: &'a Devices,
    /// By index; null for a GPU that failed.
    measurements: Vec<Option<&'a Measurements>>,
    findings: &'a [Finding],
}

impl DoctorArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let choices = self.choices.configured(Scope::Machine)?;
        let (checkup, mut findings) = examine_devices(&choices);
        let node = Rc::new(Live::new(Some(checkup.devices.clone())));
        findings.extend(job::check(&super::planner(node, choices, &CommandWords::default())?));
        findings.extend(limits::check(&DeviceRoot::from_env()));

        let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Ok);
        print(&match self.json {
            true => pretty_json(&ReportJson {
                version: 1,
                status,
                devices: &checkup.devices,
                measurements: checkup.gpus.iter().map(|result| result.as_ref().ok()).collect(),
                findings: &findings,
            })?,
            false => table::render(&checkup, &findings, status),
        })?;
        Ok(if status == Status::Failure { Refusal::EXIT_STATUS.into() } else { ExitCode::SUCCESS })
    }
}

/// This machine, with its GPUs tested if `--check-devices` asks for that.
///
/// A failure is kept for whoever asks for the devices, so that it ends the run like any other
/// refusal, with the platform's failure files written.
pub fn node_to_run_on(choices: &Choices) -> Live {
    if !choices.devices.check_devices {
        return Live::new(choices.devices.assumed());
    }
    let (checkup, findings) = examine_devices(choices);
    let mut failures = Vec::new();
    for finding in findings {
        let (subject, remedy) = (finding.subject(), finding.remedy.unwrap_or_default());
        let text = format!("{subject}: {}\n{remedy}", finding.message);
        match finding.status {
            Status::Ok => tracing::debug!("{}", text.trim_end()),
            Status::Warning => tracing::warn!("{text}"),
            Status::Failure => failures.push(text),
        }
    }
    match failures.is_empty() {
        true => Live::new(Some(checkup.devices)),
        false => Live::with_unfit_devices(format!(
            "--check-devices finds this node unfit to train\n{}",
            failures.join("\n")
        )),
    }
}

fn examine_devices(choices: &Choices) -> (Checkup, Vec<Finding>) {
    if let Some(devices) = choices.devices.assumed() {
        let finding = Finding::ok("devices", "not looked for, as --devices none asks");
        return (Checkup { devices, gpus: Vec::new() }, vec![finding]);
    }
    match devices::check() {
        Ok(checkup) => {
            let findings = gpus::findings(&checkup, &DeviceRoot::from_env());
            (checkup, findings)
        }
        Err(error) => (Checkup::default(), vec![gpus::driver_failure(&error)]),
    }
}
