//! One run, from finding the platform to the workers' end.

use muster_core::types::{Ending, Paragraph, Round};
use muster_engine::observe::{NEWS, Outcome};
use muster_engine::supervisor::{self, Supervisor};
use muster_engine::workers::Worker;

use super::ports::Ports;
use super::report::Report;
use super::{Stop, files, forking, logs, node_paths, scheduler, serve_while, workers};
use crate::contract::{Answer, Effects, File, Moment, Place};
use crate::options::Choices;
use crate::planning::{Assignment, Environment, Finding, Job, Plan, Planner, RunContext};
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use crate::{log, present, text};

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

    fn serve_while<T>(&mut self, work: impl FnOnce(&mut Report) -> T) -> T {
        serve_while(self.supervisor, &self.planner.choices.supervision.policy(), self.report, work)
    }

    fn run(&mut self) -> Result<(), Stop> {
        let planner = self.planner;
        let (platform, answer) = self.find_platform()?;
        self.progress.files = answer.effects.files.clone();
        let mut job = self.serve_while(|_| planner.job(platform, answer))?;
        check_runnable(&job)?;
        self.supervisor.set_scheduler(scheduler::of(
            &job.topology,
            &job.choices,
            self.supervisor.clock(),
        ));
        self.claim_report(&job, None)?;

        let mut ports = Ports::default();
        let assignment = self.join(&mut job, &mut ports)?;
        self.claim_report(&job, Some(&assignment))?;
        let context = self.make_context()?;
        let plan = self.serve_while(|_| job.plan(&assignment, &context, 0))?;
        self.progress.secrets = plan.secrets();
        log::add_secrets(self.progress.secrets.clone());
        self.progress.files.extend_from_slice(&plan.effects.files);
        self.report.note_plan(&plan, &self.progress.secrets);
        self.announce(&plan);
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
        let options = workers::supervision(&job.choices, self.planner.node.hostname());
        let options =
            supervisor::Options { logs, has_other_nodes: !job.topology.stands_alone(), ..options };
        let mut outcome = self.supervisor.run(&options, |round| match round {
            Round(0) => Ok(workers::workers(&plan)),
            _ => plan_restart(&job, &assignment, &context, round)
                .map_err(|it| Paragraph::new(&log::mask(&it.to_string()))),
        });
        // `muster.spawn` raises the last failure with its traceback, so muster leaves that out for it.
        match job.choices.output.caller_errors {
            Some(_) => outcome.announce_briefly(),
            None => outcome.announce(),
        }
        apply_stopped_status(&mut outcome, job.choices.supervision.stopped_status);
        let stop = outcome.cause().map(|_| Stop::of(&outcome));
        self.report.note_outcome(outcome);
        stop.map_or(Ok(()), Err)
    }

    /// Claims the report's file. Only with an assignment is this node's rank certain.
    fn claim_report(&mut self, job: &Job, assignment: Option<&Assignment>) -> Result<(), Refusal> {
        let (supervision, position) = (&job.choices.supervision, job.topology.position());
        let is_ranked = job.topology.place != Place::Unranked;
        self.report.set_path(supervision.report.clone());
        self.report.node.index = is_ranked.then_some(position.index);
        self.report.node.node_rank = assignment
            .map(|assignment| assignment.node_rank)
            .or(position.node_rank.filter(|_| is_ranked));
        let may_be_shared =
            supervision.report.as_deref().is_some_and(|it| !node_paths::differs_by_node(it));
        // Without a roll call, a node that starts late cannot tell another's report from an old one.
        if may_be_shared
            && supervision.no_roll_call
            && !job.topology.stands_alone()
            && assignment.is_some()
        {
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

    fn announce(&self, plan: &Plan) {
        let job = plan.job;
        tracing::info!(
            "{} on {}: {}",
            job.framework.name(),
            job.platform.name(),
            present::headline(plan)
        );
        if let Some(worker) = plan.workers.first() {
            tracing::info!(
                "running {}",
                text::quoted(&self.progress.secrets.mask_words(&worker.argv))
            );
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

fn plan_restart(
    job: &Job,
    assignment: &Assignment,
    context: &RunContext,
    round: Round,
) -> Result<Vec<Worker>, Refusal> {
    let plan = job.plan(assignment, context, round.0)?;
    log::add_secrets(plan.secrets());
    files::write(&plan.effects.files, Moment::Start, None)?;
    Ok(workers::workers(&plan))
}

/// A scheduler takes status 0 for a finished job, and runs whatever depends on it.
fn apply_stopped_status(outcome: &mut Outcome, stopped_status: Option<u8>) {
    match (outcome.result.ending(), outcome.result.status, stopped_status) {
        (Ending::Stopped(_), 0, Some(status)) => outcome.result.status = status,
        (Ending::Stopped(_), 0, None) => tracing::warn!(
            target: NEWS,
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
    if job.topology.place == Place::Unranked && job.choices.supervision.no_roll_call {
        return Err(Refusal::new(
            &job.topology.source,
            "it gives this node no rank, and --no-roll-call leaves no way to find one",
            "Pass --node-rank.",
        ));
    }
    Ok(())
}
