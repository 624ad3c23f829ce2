//! `muster doctor`, and the part of it that `--check-devices` runs.

mod finding;
mod framework;
mod gpus;
mod job;
mod limits;
mod network;
mod table;
mod whole_job;

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use muster_core::types::GpuStatus;
use muster_engine::devices::{self, Checkup, DeviceRoot, Devices, Measurements};
use muster_engine::gpu_watch::GpuWatch;
use muster_engine::supervisor::Supervisor;
use serde::Serialize;

use super::{pretty_json, print};
use crate::configuration::Scope;
use crate::options::{Choices, CommandWords};
use crate::planning::Planner;
use crate::present::GpuJson;
use crate::refusal::Refusal;
use crate::surroundings::Live;
use finding::{Finding, Status};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Meet the job's other nodes, which run this too, and compare them all on the first
    #[arg(long)]
    job: bool,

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
    health: Vec<GpuJson>,
    findings: &'a [Finding],
}

/// All that was found of this node.
struct Examination {
    checkup: Checkup,
    health: Vec<GpuStatus>,
    /// The kernel driver's version.
    driver: Option<String>,
    findings: Vec<Finding>,
}

impl Examination {
    fn status(&self) -> Status {
        self.findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Ok)
    }
}

impl DoctorArgs {
    pub fn execute(self) -> Result<ExitCode> {
        // The supervisor is forked here, before any thread exists.
        let supervisor = self
            .job
            .then(Supervisor::split)
            .transpose()
            .context("cannot start the supervising process")?;
        let choices = self.choices.configured(Scope::Machine)?;
        let node = Rc::new(Live::new(choices.devices.assumed()));
        let mut planner = super::planner(node, choices, &CommandWords::default())?;
        let mut found = examine_devices(&mut planner);
        found.findings.extend(job::check(&planner));
        found.findings.extend(limits::check(&DeviceRoot::from_env()));

        let (host, status) = (planner.node.hostname(), found.status());
        let (text, status) = match (supervisor, self.json) {
            (Some(supervisor), json) => whole_job::compare(supervisor, &planner, &found, json)?,
            (None, true) => {
                let report = ReportJson {
                    version: 1,
                    host,
                    status,
                    devices: &found.checkup.devices,
                    measurements: found
                        .checkup
                        .gpus
                        .iter()
                        .map(|result| result.as_ref().ok())
                        .collect(),
                    health: found.health.iter().map(GpuJson::from).collect(),
                    findings: &found.findings,
                };
                (pretty_json(&report)?, status)
            }
            (None, false) => {
                (table::render(&host, &found.checkup, &found.findings, status), status)
            }
        };
        print(&text)?;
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
    let Examination { findings, .. } = examine_devices(planner);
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
fn examine_devices(planner: &mut Planner) -> Examination {
    if planner.choices.devices.assumed().is_some() {
        let finding = Finding::ok("devices", "not looked for, as --devices none asks");
        return Examination {
            checkup: Checkup::default(),
            health: Vec::new(),
            driver: None,
            findings: vec![finding],
        };
    }
    let node_with = |devices: &Devices| Rc::new(Live::new(Some(devices.clone())));
    let mut selected = Vec::new();
    let checked = devices::check_selected(|gpus| {
        planner.node = node_with(gpus);
        selected = job::devices_in_use(planner).unwrap_or_else(|| (0..gpus.count).collect());
        selected.clone()
    });
    let mut findings = match &checked {
        Ok(checkup) => gpus::findings(checkup, &selected, &DeviceRoot::from_env()),
        Err(error) => vec![gpus::driver_failure(error)],
    };
    let checkup = checked.unwrap_or_default();
    planner.node = node_with(&checkup.devices);
    // AMD's GPUs are not tested, so none has been selected.
    let watched = (0..checkup.devices.count)
        .filter(|index| checkup.gpus.is_empty() || selected.contains(index));
    let targets = checkup.devices.watch_targets(watched);
    let watch = (!targets.is_empty()).then(|| GpuWatch::look(targets));
    let health = watch.as_ref().map(|watch| watch.statuses(Instant::now())).unwrap_or_default();
    findings.extend(gpus::health_findings(&health));
    Examination {
        checkup,
        health,
        driver: watch.and_then(|it| it.driver_version().map(String::from)),
        findings,
    }
}
