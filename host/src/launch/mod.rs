//! Carries a plan out: the roll call, the platform's set-up, the framework's, the workers, and the
//! files at the end.

mod files;
mod forking;
mod logs;
mod node_paths;
mod ports;
mod report;
mod roll_call;
mod scheduler;
mod workers;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::thread;

use muster_engine::NEWS;
use muster_engine::link::Meeting;
use muster_engine::supervisor::{self, Ending, Outcome, Policy, Supervisor};

use crate::contract::{Answer, Effects, File, Moment, Place};
use crate::options::Choices;
use crate::planning::{Environment, Finding, Job, Plan, Planner, Roster, Site};
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use crate::{log, present, text};
use files::Failure;
use node_paths::NodeName;
use ports::Ports;
use report::Report;
pub use report::ReportJson;

/// How often a platform may ask for set-up before it has to answer.
const MOST_PREPARATIONS: usize = 3;

/// Why a run did not succeed.
enum Stop {
    Refused(Refusal),
    /// The user has been told already.
    Failed {
        cause: String,
        status: u8,
    },
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

struct Run<'a> {
    planner: &'a Planner,
    supervisor: &'a mut Supervisor,
    report: &'a mut Report,
    secrets: Secrets,
    /// What the plugins want written at the end, as far as is known.
    files: Vec<File>,
    /// Where other members wait for this one, until it goes there.
    missed_meeting: Option<Meeting>,
}

/// Runs the job to its end, and gives muster's exit status. The report is written even if there
/// is no planner.
pub fn launch(
    mut supervisor: Supervisor,
    choices: &Choices,
    planner: impl FnOnce() -> Result<Planner, Refusal>,
) -> u8 {
    let hostname = text::from_os(OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()));
    let node = NodeName { hostname, node_rank: None, index: None };
    let mut report = Report::new(choices.supervision.report.clone(), node);
    let policy = choices.supervision.policy();
    let held = if report.is_wanted() { supervisor.hold_signals() } else { Ok(()) };
    let held = held.map_err(|error| Refusal::new("signals", error, ""));
    let planner = held.and_then(|()| watch(&mut supervisor, &policy, &mut report, |_| planner()));
    let mut secrets = planner.as_ref().map(Planner::secrets).unwrap_or_default();
    supervisor.censor_with(log::mask);
    let (mut files, mut missed_meeting) = (Vec::new(), None);
    let result = planner.map_err(Stop::from).and_then(|planner| {
        let (supervisor, report) = (&mut supervisor, &mut report);
        let mut run = Run {
            planner: &planner,
            supervisor,
            report,
            secrets: secrets.clone(),
            files: Vec::new(),
            missed_meeting: None,
        };
        let result = run.run().map_err(|stop| run.withdraw(stop));
        let result = result.and_then(|()| {
            let files = run.files.clone();
            Ok(run.watch(|_| files::write(&files, Moment::Success, None))?)
        });
        (secrets, files, missed_meeting) = (run.secrets, run.files, run.missed_meeting);
        result
    });
    let (cause, status) = match result {
        Ok(()) => (None, 0),
        Err(Stop::Failed { cause, status }) => (Some(cause), status),
        Err(Stop::Refused(mut refusal)) => {
            tracing::error!("{refusal}");
            files.append(&mut refusal.files);
            report.note_refusal();
            (Some(refusal.to_string()), Refusal::EXIT_STATUS)
        }
    };
    let cause = cause.map(|cause| log::mask(&cause));
    let failure = cause.as_deref().map(|cause| Failure { cause, status });
    let give_up = |_| {
        tracing::error!("the report or another file about the job is blocked; leaving without it");
        status
    };
    supervisor.watch(&policy, give_up, || {
        let failure_files = failure.map(|_| files::write(&files, Moment::Failure, failure));
        let report = report.write(status, cause.clone(), &secrets);
        // The job's own status matters more than a file about it.
        for refusal in failure_files.into_iter().chain([report]).filter_map(Result::err) {
            tracing::error!("{refusal}");
        }
    });
    if let (Some(meeting), Some(cause)) = (missed_meeting, cause) {
        roll_call::excuse(&mut supervisor, meeting, &cause);
    }
    status
}

/// Does work that may block on a file or a lock, without going deaf to signals and `--timeout`.
fn watch<T>(
    supervisor: &mut Supervisor,
    policy: &Policy,
    report: &mut Report,
    work: impl FnOnce(&mut Report) -> T,
) -> T {
    let fallback = report.fallback(Ending::Aborted);
    let give_up = move |ending: Ending| {
        let status = ending.status_before_start();
        let cause = format!("{ending}, while muster was waiting for a file, a lock or a plugin");
        tracing::error!(target: NEWS, "{cause}");
        // The report may be what is blocked, so nothing waits for it.
        let write =
            move || fallback.fallback(ending).write(status, Some(cause), &Secrets::default());
        drop(thread::Builder::new().spawn(write));
        status
    };
    supervisor.watch(policy, give_up, || work(report))
}

impl<'a> Run<'a> {
    fn watch<T>(&mut self, work: impl FnOnce(&mut Report) -> T) -> T {
        watch(self.supervisor, &self.planner.choices.supervision.policy(), self.report, work)
    }

    fn run(&mut self) -> Result<(), Stop> {
        let planner = self.planner;
        let (platform, answer) = self.find_platform()?;
        self.files = answer.effects.files.clone();
        self.missed_meeting = planner.bare_meeting(platform, &answer);
        let mut job = self.watch(|_| planner.job(platform, answer))?;
        check_runnable(&job)?;
        self.supervisor.set_scheduler(scheduler::of(&job.topology, &job.choices));
        self.claim_report(&job, None)?;

        let mut ports = Ports::default();
        let roster = self.call_roll(&mut job, &mut ports)?;
        self.claim_report(&job, Some(&roster))?;
        let site = self.make_site()?;
        let plan = self.watch(|_| job.plan(&roster, &site, 0))?;
        self.secrets = plan.secrets();
        log::conceal(self.secrets.clone());
        self.files.extend_from_slice(&plan.effects.files);
        self.report.note_plan(&plan, &self.secrets);
        self.announce(&plan);
        let template = forking::choose(&plan, self.supervisor)?;
        let logs = self.watch(|report| logs::make_directory(&job, &report.node))?;

        let directory = job.working_directory.as_ref();
        let steps_here = job.topology.position().local_index == 0;
        let environments = [&self.planner.environment(platform, &job.effects), &plan.shared];
        for (effects, environment) in plan.all_effects().into_iter().zip(environments) {
            self.watch(|_| files::write(&effects.files, Moment::Start, None))?;
            if steps_here {
                self.set_up(effects, environment, directory, &job.choices)?;
            }
        }

        if let Some(template) = template {
            self.preload(template, &job.choices)?;
        }
        let options = workers::supervision(&job.choices, self.planner.node.hostname());
        let options = supervisor::Options {
            logs,
            has_other_members: !job.topology.stands_alone(),
            ..options
        };
        let mut outcome = self.supervisor.run(&options, |attempt| {
            if attempt == 0 {
                return Ok(workers::workers(&plan));
            }
            let again = job.plan(&roster, &site, attempt).map_err(|refusal| refusal.to_string())?;
            log::conceal(again.secrets());
            files::write(&again.effects.files, Moment::Start, None)
                .map_err(|refusal| refusal.to_string())?;
            Ok(workers::workers(&again))
        });
        announce_outcome(&outcome, &job.choices);
        apply_stopped_status(&mut outcome, job.choices.supervision.stopped_status);
        let stop = outcome.cause().map(|cause| Stop::Failed { cause, status: outcome.status });
        self.report.note_outcome(outcome);
        stop.map_or(Ok(()), Err)
    }

    /// Claims the report's file. Only with a `roster` is this node's rank certain.
    fn claim_report(&mut self, job: &Job, roster: Option<&Roster>) -> Result<(), Refusal> {
        let (supervision, position) = (&job.choices.supervision, job.topology.position());
        let is_ranked = job.topology.place != Place::Unranked;
        self.report.set_path(supervision.report.clone());
        self.report.node.index = is_ranked.then_some(position.index);
        self.report.node.node_rank =
            roster.map(|roster| roster.node_rank).or(position.node_rank.filter(|_| is_ranked));
        let may_be_shared =
            supervision.report.as_deref().is_some_and(|it| !node_paths::differs_by_node(it));
        // Without a roll call, a node that starts late cannot tell another's report from an old one.
        if may_be_shared
            && supervision.no_roll_call
            && !job.topology.stands_alone()
            && roster.is_some()
        {
            tracing::warn!(
                "on a shared disk, another node's report may replace this one's\n\
                 Put ${{node_rank}} or ${{hostname}} in --report, in single quotes."
            );
        }
        self.watch(Report::claim)
    }

    fn make_site(&mut self) -> Result<Site, Refusal> {
        let scratch = self.supervisor.make_scratch_directory().map_err(|error| {
            let cause = format!("muster cannot make its scratch directory: {error}");
            Refusal::new("TMPDIR", cause, "Point it at a directory that this user may write.")
        })?;
        let nonce = text::from_os(scratch.file_name().unwrap_or_default());
        Ok(Site { scratch_directory: text::from_os(scratch), nonce })
    }

    fn find_platform(&mut self) -> Result<(&'a Plugin, Answer), Stop> {
        let mut preparations = 0;
        loop {
            let planner = self.planner;
            let search = self.watch(|_| planner.search());
            if preparations == 0 {
                search.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            }
            match search.outcome? {
                (platform, Finding::Answer(answer)) => return Ok((platform, *answer)),
                (platform, Finding::Prepare(_)) if preparations == MOST_PREPARATIONS => {
                    return Err(platform
                        .blame(format!(
                            "it still has no answer after preparing {MOST_PREPARATIONS} times"
                        ))
                        .into());
                }
                (platform, Finding::Prepare(effects)) => {
                    self.files = effects.files.clone();
                    self.tell(&effects);
                    files::write(&effects.files, Moment::Start, None)?;
                    self.set_up(
                        &effects,
                        &self.planner.environment(platform, &effects),
                        None,
                        &self.planner.choices,
                    )?;
                }
            }
            preparations += 1;
        }
    }

    fn announce(&self, plan: &Plan) {
        let job = plan.job;
        tracing::info!(
            "{} on {}: {}",
            job.framework.name(),
            job.platform.name(),
            present::headline(plan)
        );
        if let Some(worker) = plan.workers.first() {
            tracing::info!("running {}", text::quoted(&self.secrets.mask_words(&worker.argv)));
        }
        plan.all_effects().into_iter().for_each(|effects| self.tell(effects));
    }

    fn tell(&self, effects: &Effects) {
        effects.notes.iter().for_each(|note| tracing::info!("{note}"));
        effects.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    fn set_up(
        &mut self,
        effects: &Effects,
        environment: &Environment,
        directory: Option<&String>,
        choices: &Choices,
    ) -> Result<(), Stop> {
        let options = workers::supervision(choices, self.planner.node.hostname());
        for step in &effects.steps {
            tracing::info!("{}", step.description);
            let variables = environment.iter().map(|(name, variable)| (name.as_str(), variable));
            let process = workers::process(
                &step.argv,
                variables,
                step.working_directory.as_ref().or(directory),
            );
            let outcome = self.supervisor.set_up(process, &options);
            self.report.note_ending(outcome.ending);
            check_step(&step.failure, &outcome)?;
        }
        Ok(())
    }
}

/// `muster.spawn` raises the last failure with its traceback, so muster leaves that out for it.
fn announce_outcome(outcome: &Outcome, choices: &Choices) {
    let mut shown = outcome.clone();
    if let Some(failure) = shown.attempts.last_mut().and_then(|last| last.failure.as_mut())
        && choices.output.caller_errors.is_some()
        && outcome.ending == Ending::Failed
    {
        (failure.message, failure.lines) = (None, Vec::new());
    }
    shown.announce();
}

/// A scheduler takes status 0 for a finished job, and runs whatever depends on it.
fn apply_stopped_status(outcome: &mut Outcome, stopped_status: Option<u8>) {
    match (outcome.ending, outcome.status, stopped_status) {
        (Ending::Stopped(_), 0, Some(status)) => outcome.status = status,
        (Ending::Stopped(_), 0, None) => tracing::warn!(
            target: NEWS,
            "a stopped job exits 0, as a finished one does; to tell them apart, pass --stopped-status"
        ),
        _ => {}
    }
}

fn check_step(failure: &str, outcome: &Outcome) -> Result<(), Stop> {
    let cause = outcome.cause().unwrap_or_default();
    match outcome.ending {
        Ending::Succeeded => Ok(()),
        Ending::Stopped(_) | Ending::TimedOut => {
            Err(Stop::Failed { cause, status: outcome.status })
        }
        _ => Err(Refusal::new("set-up failed", failure, cause).into()),
    }
}

fn check_runnable(job: &Job) -> Result<(), Refusal> {
    if job.request.command.is_none() {
        let cause = format!("{} has no command of its own", job.platform);
        return Err(Refusal::new("train", cause, "Name the command: muster run train.py"));
    }
    if job.topology.place == Place::Unranked && job.choices.supervision.no_roll_call {
        return Err(Refusal::new(
            &job.topology.source,
            "it gives this node no rank, and --no-roll-call leaves no way to find one",
            "Pass --node-rank.",
        ));
    }
    Ok(())
}
