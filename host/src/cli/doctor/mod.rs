//! `muster doctor`, and the part of it that `--check-devices` runs.

mod finding;
mod framework;
mod gpus;
mod job;
mod limits;
mod network;
mod table;

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use muster_engine::devices::{self, Checkup, DeviceRoot, Devices, Measurements};
use serde::Serialize;

use super::{pretty_json, print};
use crate::configuration::Scope;
use crate::options::{Choices, CommandWords};
use crate::planning::Planner;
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
    host: String,
    /// The worst of the findings.
    status: Status,
    devices: &'a Devices,
    /// By index; null for a GPU that failed or was not tested.
    measurements: Vec<Option<&'a Measurements>>,
    findings: &'a [Finding],
}

impl DoctorArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let choices = self.choices.configured(Scope::Machine)?;
        let node = Rc::new(Live::new(choices.devices.assumed()));
        let mut planner = super::planner(node, choices, &CommandWords::default())?;
        let (checkup, mut findings) = examine_devices(&mut planner);
        findings.extend(job::check(&planner));
        findings.extend(limits::check(&DeviceRoot::from_env()));

        let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Ok);
        print(&match self.json {
            true => pretty_json(&ReportJson {
                version: 1,
                host: planner.node.hostname(),
                status,
                devices: &checkup.devices,
                measurements: checkup.gpus.iter().map(|result| result.as_ref().ok()).collect(),
                findings: &findings,
            })?,
            false => table::render(&planner.node.hostname(), &checkup, &findings, status),
        })?;
        Ok(if status == Status::Failure { Refusal::EXIT_STATUS.into() } else { ExitCode::SUCCESS })
    }
}

/// Tests the GPUs of the planner's node, if `--check-devices` asks for that.
///
/// A failure is kept for whoever asks for the devices, so that it ends the run like any other
/// refusal, with the platform's failure files written.
pub fn check_devices(planner: &mut Planner) {
    if !planner.choices.devices.check_devices {
        return;
    }
    let (_, findings) = examine_devices(planner);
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
    if !failures.is_empty() {
        let reason =
            format!("--check-devices finds this node unfit to train\n{}", failures.join("\n"));
        planner.node = Rc::new(Live::with_unfit_devices(reason));
    }
}

/// Tests the job's GPUs, and gives the planner the devices, so that the driver starts only once.
///
/// Other tasks' GPUs are left alone: in exclusive mode, a GPU admits only one process.
fn examine_devices(planner: &mut Planner) -> (Checkup, Vec<Finding>) {
    if planner.choices.devices.assumed().is_some() {
        let finding = Finding::ok("devices", "not looked for, as --devices none asks");
        return (Checkup::default(), vec![finding]);
    }
    let node_with = |devices: &Devices| Rc::new(Live::new(Some(devices.clone())));
    let mut selected = Vec::new();
    let checked = devices::check_selected(|gpus| {
        planner.node = node_with(gpus);
        selected = job::devices_in_use(planner).unwrap_or_else(|| (0..gpus.count).collect());
        selected.clone()
    });
    let findings = match &checked {
        Ok(checkup) => gpus::findings(checkup, &selected, &DeviceRoot::from_env()),
        Err(error) => vec![gpus::driver_failure(error)],
    };
    let checkup = checked.unwrap_or_default();
    planner.node = node_with(&checkup.devices);
    (checkup, findings)
}
