//! One run, from finding the platform to the workers' end.

use muster_core::types::{Ending, Paragraph};
use muster_engine::observe::{JOB_TARGET, Outcome};
use muster_engine::supervisor::Supervisor;

use super::ports::Ports;
use super::report::Report;
use super::rounds::{self, Rounds};
use super::{
    Stop, chief, files, forking, logs, monitoring, node_paths, scheduler, serve_while, workers,
};
use crate::contract::{Answer, Effects, File, Moment, Place};
use crate::options::Choices;
use crate::planning::{Assignment, Environment, Finding, Job, Planner, RunContext};
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use crate::{log, text};

/// How often a platform may ask for set-up before it has to answer.
const MOST_PREPARATIONS: usize = 3;

pub(super) struct Run<'a> {
    pub(super) planner: &'a Planner,
    pub(super) supervisor: &'a mut Supervisor,
    pub(super) report: &'a mut Report,
    pub(super) progress: &'a mut Progress,
}

/// What a run has learnt that matters however it ends.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) secrets: Secrets,
    /// What the plugins want written at the end.
    pub(super) files: Vec<File>,
    /// Whether this node has been to the rendezvous, or has found that it needs none.
    pub(super) is_past_rendezvous: bool,
}

impl<'a> Run<'a> {
    /// Runs the job to its end. The other nodes hear of whatever ends it early.
    pub(super) fn execute(mut self) -> Result<(), Stop> {
        self.progress.secrets = self.planner.secrets();
        self.run().map_err(|stop| self.leave(stop))?;
        let files = self.progress.files.clone();
        Ok(self.serve_while(|_| files::write(&files, Moment::Success, None))?)
    }

    pub(super) fn serve_while<T>(&mut self, work: impl FnOnce(&mut Report) -> T) -> T {
        serve_while(self.supervisor, &self.planner.choices.supervision.policy(), self.report, work)
    }

    fn run(&mut self) -> Result<(), Stop> {
        let planner = self.planner;
        let (platform, answer) = self.find_platform()?;
        self.progress.files = answer.effects.files.clone();
        let job = self.serve_while(|_| planner.job(platform, answer))?;
        check_runnable(&job)?;
        self.supervisor.set_scheduler(scheduler::of(
            &job.topology,
            &job.choices,
            self.supervisor.clock(),
        ));
        self.name_report(&job);
        self.serve_while(Report::claim)?;
        self.open_to_observers(&job);

        let mut ports = Ports::default();
        let joined = if job.needs_rendezvous() { self.join(&job, &mut ports)? } else { None };
        self.progress.is_past_rendezvous = true;
        let is_spare = job.needs_rendezvous() && joined.is_none();
        let (first_job, assignment) = match &joined {
            Some(assigned) => job.accept(assigned)?,
            // A spare needs some plan to set itself up by, though it starts no worker from it.
            None if is_spare => {
                (job.clone(), Assignment::assume_alike(&job, Assignment::example_ports())?)
            }
            None => (job.clone(), Assignment::assume_alike(&job, || ports.claim())?),
        };
        self.settle_report(&first_job, (!is_spare).then_some(&assignment))?;
        monitoring::record_events(self.supervisor, &job.choices, &self.report.node);
        let context = self.make_context()?;
        let round = rounds::first_round(joined.as_ref());
        let plan = self.serve_while(|_| first_job.plan(&assignment, &context, round.0))?;
        let mut rounds = Rounds::new(&job, &context, &plan, joined.as_ref());
        rounds.begin(is_spare, self.report, self.progress);
        let template = forking::choose(&plan, self.supervisor)?;
        let logs = self.serve_while(|report| logs::make_directory(&job, &report.node))?;

        let directory = job.working_directory.as_ref();
        let steps_here = job.topology.position().local_index == 0;
        let environments = [&self.planner.environment(platform, &job.effects), &plan.shared];
        for (effects, environment) in plan.all_effects().into_iter().zip(environments) {
            self.serve_while(|_| files::write(&effects.files, Moment::Start, None))?;
            if steps_here {
                self.set_up(effects, environment, directory, &job.choices)?;
            }
        }

        if let Some(template) = template {
            self.preload(template, &job.choices)?;
        }
        let options = workers::job_supervision(&plan, is_spare, logs);
        chief::watch(&first_job, self.supervisor);
        let mut outcome = self.supervisor.run(&options, |round, assigned| {
            (rounds.plan(round, assigned, self.report, self.progress))
                .map_err(|refusal| Paragraph::new(&log::mask(&refusal.to_string())))
        });
        // `muster.spawn` raises the last failure with its traceback, so muster leaves that out for it.
        match job.choices.output.caller_errors {
            Some(_) => outcome.announce_briefly(),
            None => outcome.announce(),
        }
        apply_stopped_status(&mut outcome, job.choices.supervision.stopped_status);
        let stop = outcome.cause().map(|_| Stop::of(&outcome));
        self.report.note_outcome(outcome);
        if stop.is_none() {
            chief::announce(&first_job);
        }
        stop.map_or(Ok(()), Err)
    }

    fn open_to_observers(&mut self, job: &Job) {
        monitoring::record_events(self.supervisor, &job.choices, &self.report.node);
        // Of several musters on one node, the first has the port.
        let address = job
            .choices
            .output
            .metrics_listen
            .as_ref()
            .filter(|_| job.topology.position().local_index == 0);
        match (self.supervisor.open_status_socket(&self.planner.node.hostname()), address) {
            (Ok(own), Some(address)) => monitoring::serve_metrics(own, address.clone()),
            (Ok(_), None) => {}
            (Err(error), Some(_)) => tracing::warn!("going on without --metrics-listen: {error}"),
            (Err(error), None) => {
                tracing::debug!("`muster status` will not find this job: {error}")
            }
        }
    }

    /// Names this node as far as the platform does, for the report's file.
    fn name_report(&mut self, job: &Job) {
        let topology = job.membership.as_ref().map_or(&job.topology, |it| &it.expected);
        let position = (topology.place != Place::Unranked).then(|| topology.position());
        self.report.set_path(job.choices.supervision.report.clone());
        self.report.may_be_late = job.membership.is_some();
        self.report.node.index = position.as_ref().map(|position| position.index);
        self.report.node.node_rank = position.and_then(|position| position.node_rank);
    }

    /// Gives this node the name that it keeps, and claims the report's file if that had to wait.
    /// Where ranks move, the platform's rank is the one that no other node has.
    fn settle_report(&mut self, job: &Job, assignment: Option<&Assignment>) -> Result<(), Refusal> {
        let (supervision, node) = (&job.choices.supervision, &mut self.report.node);
        let kept = node.index.filter(|_| job.membership.is_some());
        node.node_rank = kept.or(assignment.map(|assignment| assignment.node_rank));
        node.index = kept.or(assignment.map(|_| job.topology.position().index));
        node.is_settled = true;
        let may_be_shared =
            supervision.report.as_deref().is_some_and(|it| !node_paths::differs_by_node(it));
        // Without a roll call, a node that starts late cannot tell another's report from an old one.
        if may_be_shared && supervision.no_roll_call && !job.stands_alone() {
            tracing::warn!(
                "on a shared disk, another node's report may replace this one's\n\
                 Put ${{node_rank}} or ${{hostname}} in --report, in single quotes."
            );
        }
        self.serve_while(Report::claim)
    }

    fn make_context(&mut self) -> Result<RunContext, Refusal> {
        let scratch = self.supervisor.make_scratch_directory().map_err(|error| {
            let cause = format!("muster cannot make its scratch directory: {error}");
            Refusal::new("TMPDIR", cause, "Point it at a directory that this user may write.")
        })?;
        let nonce = text::from_os(scratch.file_name().unwrap_or_default());
        Ok(RunContext { scratch_directory: text::from_os(scratch), nonce })
    }

    fn find_platform(&mut self) -> Result<(&'a Plugin, Answer), Stop> {
        let mut preparations = 0;
        loop {
            let planner = self.planner;
            let search = self.serve_while(|_| planner.search());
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
                    self.progress.files = effects.files.clone();
                    self.tell(&effects);
                    self.serve_while(|_| files::write(&effects.files, Moment::Start, None))?;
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
            self.check_step(&step.failure, &outcome)?;
        }
        Ok(())
    }

    pub(super) fn check_step(&mut self, failure: &str, outcome: &Outcome) -> Result<(), Stop> {
        self.report.note_ending(outcome.result.ending());
        match outcome.result.ending() {
            Ending::Succeeded => Ok(()),
            Ending::Failed | Ending::Hung | Ending::Aborted if outcome.is_step => {
                Err(Refusal::new("set-up failed", failure, outcome.cause().unwrap_or_default())
                    .into())
            }
            _ => Err(Stop::of(outcome)),
        }
    }
}

/// Replaces status 0 with `--stopped-status` after a stop signal. A scheduler would take 0 for a
/// finished job, and run whatever depends on it.
fn apply_stopped_status(outcome: &mut Outcome, stopped_status: Option<u8>) {
    match (outcome.result.ending(), outcome.result.status, stopped_status) {
        (Ending::Stopped(_), 0, Some(status)) => outcome.result.status = status,
        (Ending::Stopped(_), 0, None) => tracing::warn!(
            target: JOB_TARGET,
            event = "stopped_exits_0",
            "a stopped job exits 0, as a finished one does; to tell them apart, pass --stopped-status"
        ),
        _ => {}
    }
}

fn check_runnable(job: &Job) -> Result<(), Refusal> {
    if job.request.command.is_none() {
        let cause = format!("{} has no command of its own", job.platform);
        return Err(Refusal::new("train", cause, "Name the command: muster run train.py"));
    }
    let supervision = &job.choices.supervision;
    if supervision.no_probe && supervision.hang_rules().stall_timeout.is_some() {
        let cause = "only the probe sees collectives, and --no-probe leaves it out";
        return Err(Refusal::new(
            "--stall-timeout",
            cause,
            "Use --hang-timeout, or drop --no-probe.",
        ));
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
