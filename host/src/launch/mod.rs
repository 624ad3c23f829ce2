//! Carries a plan out: the platform's set-up, the framework's, the workers, and the files at the end.

mod files;
mod ports;
mod workers;

use muster_runtime::supervisor::{Ending, Outcome, Supervisor};
use tempfile::TempDir;

use crate::contract::{Answer, Effects, File, Moment, Place};
use crate::options::{Choices, StartMethod};
use crate::planning::{Environment, Finding, Job, Plan, Planner, Roster, Site};
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::secrets::Secrets;
use crate::{present, text};
use files::Failure;
use ports::Ports;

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
    supervisor: Supervisor,
    secrets: Secrets,
    /// What the plugins want written at the end, as far as is known.
    files: Vec<File>,
}

/// Runs the job to its end, and gives muster's exit status.
pub fn launch(supervisor: Supervisor, planner: &Planner) -> u8 {
    let mut run = Run { planner, supervisor, secrets: planner.secrets(), files: Vec::new() };
    let result = run.run().and_then(|()| Ok(files::write(&run.files, Moment::Success, None)?));
    let (cause, status) = match result {
        Ok(()) => return 0,
        Err(Stop::Failed { cause, status }) => (cause, status),
        Err(Stop::Refused(mut refusal)) => {
            tracing::error!("{}", run.secrets.mask(&refusal.to_string()));
            run.files.append(&mut refusal.files);
            (refusal.to_string(), Refusal::EXIT_STATUS)
        }
    };
    let failure = Failure { cause: &run.secrets.mask(&cause), status };
    if let Err(refusal) = files::write(&run.files, Moment::Failure, Some(failure)) {
        tracing::error!("{refusal}");
    }
    status
}

impl<'a> Run<'a> {
    fn run(&mut self) -> Result<(), Stop> {
        let (platform, answer) = self.find_platform()?;
        self.files = answer.effects.files.clone();
        let job = self.planner.job(platform, answer)?;
        check_runnable(&job)?;

        let mut ports = Ports::default();
        let roster = Roster::assume_alike(&job, || ports.claim())?;
        let (_scratch, site) = make_site()?;
        let plan = job.plan(&roster, &site, 0)?;
        self.secrets = plan.secrets();
        self.files.extend_from_slice(&plan.effects.files);
        self.announce(&plan);

        let directory = job.working_directory.as_ref();
        let steps_here = job.topology.position().local_index == 0;
        let environments = [&self.planner.environment(platform, &job.effects), &plan.shared];
        for (effects, environment) in plan.all_effects().into_iter().zip(environments) {
            files::write(&effects.files, Moment::Start, None)?;
            if steps_here {
                self.set_up(effects, environment, directory, &job.choices)?;
            }
        }

        let options = workers::supervision(&job.choices, self.planner.node.hostname());
        let outcome = self.supervisor.run(&options, |attempt| {
            if attempt == 0 {
                return Ok(workers::workers(&plan));
            }
            let again = job.plan(&roster, &site, attempt).map_err(|refusal| refusal.to_string())?;
            files::write(&again.effects.files, Moment::Start, None)
                .map_err(|refusal| refusal.to_string())?;
            Ok(workers::workers(&again))
        });
        self.supervisor.say(&self.secrets.mask(&outcome.summary()));
        match outcome.status {
            0 => Ok(()),
            status => Err(Stop::Failed { cause: outcome.cause().unwrap_or_default(), status }),
        }
    }

    fn find_platform(&mut self) -> Result<(&'a Plugin, Answer), Stop> {
        let mut preparations = 0;
        loop {
            let search = self.planner.search();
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
        effects.notes.iter().for_each(|note| tracing::info!("{}", self.secrets.mask(note)));
        effects
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{}", self.secrets.mask(warning)));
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
            tracing::info!("{}", self.secrets.mask(&step.description));
            let variables = environment.iter().map(|(name, variable)| (name.as_str(), variable));
            let process = workers::process(
                &step.argv,
                variables,
                step.working_directory.as_ref().or(directory),
            );
            check_step(&step.failure, &self.supervisor.set_up(process, &options))?;
        }
        Ok(())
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
    if job.topology.place == Place::Unranked {
        return Err(Refusal::new(
            &job.topology.source,
            "it gives this node no rank",
            "Pass --node-rank.",
        ));
    }
    if job.choices.job.start_method == StartMethod::Fork && job.choices.is_flag("start-method") {
        return Err(Refusal::new(
            "--start-method",
            "`muster run` cannot fork workers",
            "Use spawn.",
        ));
    }
    Ok(())
}

/// The directory is removed when the first value is dropped.
fn make_site() -> Result<(TempDir, Site), Refusal> {
    let scratch = tempfile::Builder::new().prefix("muster-").tempdir().map_err(|error| {
        let cause = format!("muster cannot make its scratch directory: {error}");
        Refusal::new("TMPDIR", cause, "Point it at a directory that this user may write.")
    })?;
    let nonce = text::from_os(scratch.path().file_name().unwrap_or_default());
    let site = Site { scratch_directory: text::from_os(scratch.path()), nonce };
    Ok((scratch, site))
}
