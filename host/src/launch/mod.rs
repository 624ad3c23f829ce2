//! Carries a plan out: the rendezvous, the platform's set-up, the framework's, the workers, and the
//! files at the end.

mod chief;
mod files;
mod forking;
mod logs;
mod monitoring;
mod node_paths;
mod ports;
mod rendezvous;
mod report;
mod rounds;
mod run;
mod scheduler;
mod workers;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::thread;

use muster_core::types::{Cause, Policy};
use muster_engine::observe::{self, Outcome};
use muster_engine::supervisor::Supervisor;

use crate::contract::Moment;
use crate::options::Choices;
use crate::planning::Planner;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use crate::{log, text};
use files::Failure;
use node_paths::NodeName;
pub use ports::Ports;
use report::Report;
pub use report::{ReportJson, TimeSpentJson};
use run::{Progress, Run};

/// Why a run did not succeed.
enum Stop {
    Refused(Refusal),
    /// The user has been told already.
    Ended {
        cause: Option<Cause>,
        account: String,
        status: u8,
    },
}

impl Stop {
    fn of(outcome: &Outcome) -> Self {
        let (cause, status) = (outcome.result.cause().cloned(), outcome.result.status);
        Self::Ended { cause, account: outcome.cause().unwrap_or_default(), status }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Runs the job to its end, and gives muster's exit status. The report is written even if there
/// is no planner.
pub fn launch(
    mut supervisor: Supervisor,
    choices: &Choices,
    planner: impl FnOnce() -> Result<Planner, Refusal>,
) -> u8 {
    let hostname = text::from_os(OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()));
    let node = NodeName { hostname, node_rank: None, index: None, is_settled: false };
    let mut report = Report::new(choices.supervision.report.clone(), node);
    let (policy, mut progress) = (choices.supervision.policy(), Progress::default());
    supervisor.set_redactor(log::mask);
    let held = if report.is_wanted() { supervisor.hold_signals() } else { Ok(()) };
    let result = (held.map_err(|error| Refusal::new("signals", error, "")))
        .and_then(|()| serve_while(&mut supervisor, &policy, &mut report, |_| planner()))
        .map_err(Stop::from)
        .and_then(|planner| {
            let (supervisor, report, progress) = (&mut supervisor, &mut report, &mut progress);
            Run { planner: &planner, supervisor, report, progress }.execute()
        });

    let has_missed_rendezvous =
        matches!(result, Err(Stop::Refused(_))) && !progress.is_past_rendezvous;
    let (cause, status) = match result {
        Ok(()) => (None, 0),
        Err(Stop::Ended { account, status, .. }) => (Some(account), status),
        Err(Stop::Refused(mut refusal)) => {
            tracing::error!("{refusal}");
            progress.files.append(&mut refusal.files);
            report.note_refusal();
            (Some(refusal.to_string()), Refusal::EXIT_STATUS)
        }
    };
    let cause = cause.map(|cause| log::mask(&cause));
    let node = NodeName { is_settled: true, ..report.node.clone() };
    monitoring::record_events(&mut supervisor, choices, &node);
    supervisor.record_end(status, cause.clone());
    let give_up = |_: &Cause| {
        tracing::error!("the report or another file about the job is blocked; leaving without it");
        status
    };
    let others = supervisor.serve_while(&policy, give_up, || {
        write_last_files(report, &progress, status, cause.as_deref());
        has_missed_rendezvous.then(|| rendezvous::find_others(choices)).flatten()
    });
    if let (Some(config), Some(cause)) = (others, cause) {
        rendezvous::report_startup_error(&mut supervisor, config, &cause);
    }
    status
}

/// The job's own status matters more than a file about it, so errors here are only logged.
fn write_last_files(report: Report, progress: &Progress, status: u8, cause: Option<&str>) {
    let failure = cause.map(|cause| Failure { cause, status });
    let failure_files = failure.map(|_| files::write(&progress.files, Moment::Failure, failure));
    let report = report.write(status, cause.map(str::to_owned), &progress.secrets);
    for refusal in failure_files.into_iter().chain([report]).filter_map(Result::err) {
        tracing::error!("{refusal}");
    }
}

/// Does work that may block on a file or a lock, while signals and `--timeout` are still served.
fn serve_while<T>(
    supervisor: &mut Supervisor,
    policy: &Policy,
    report: &mut Report,
    work: impl FnOnce(&mut Report) -> T,
) -> T {
    let mut fallback = report.fallback();
    let give_up = move |cause: &Cause| {
        let (account, status) = (observe::announce_blocked(cause), cause.status());
        fallback.note_ending(cause.ending());
        // The report may be what is blocked, so nothing waits for it.
        let write = move || fallback.write(status, Some(account), &Secrets::default());
        drop(thread::Builder::new().spawn(write));
        status
    };
    supervisor.serve_while(policy, give_up, || work(report))
}
