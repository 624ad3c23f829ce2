//! A SageMaker training job, in place of the training toolkit or underneath it.

mod base;
mod code;
mod compiler;
mod config;
mod distribution;
mod hyperparameters;
mod job;
mod launch;
mod model_trainer;
mod mpi;
mod network;
#[cfg(test)]
mod properties;
mod resources;
#[cfg(test)]
mod tests;
mod tf_config;
mod torch_version;
mod variables;

use muster_sdk::{
    Absence, Answer, Detection, Effects, EnvChange, FIXED_MEMBERS, Platform, Refusal, Request,
    Surroundings,
};

use crate::base::{BASE_VARIABLE, Base};
use crate::code::Code;
use crate::config::ConfigFile;
use crate::distribution::{Distribution, Runner};
use crate::job::{Job, Parent};
use crate::launch::Launch;

struct SageMaker;

muster_sdk::platform!(SageMaker);

/// SageMaker kills a container 120 s after SIGTERM. The rest is for muster to end in order.
const GRACE: &str = "100s";

const ARGUMENTS_SETTING: &str = "sagemaker.arguments";

impl Platform for SageMaker {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let base = Base::find(node)?;
        detect(node, request, &base)
            .map_err(|refusal| Refusal { files: vec![base.failure_file()], ..refusal })
    }
}

fn detect(node: &dyn Surroundings, request: &Request, base: &Base) -> Result<Detection, Refusal> {
    let path = base.config_file("resourceconfig.json");
    let Some(resources) = ConfigFile::read(node, &path)? else {
        let reason = format!("{path} does not exist");
        let warning = base.is_relocated.then(|| format!("{BASE_VARIABLE} is set, but {reason}."));
        let warnings = warning.into_iter().collect();
        return Ok(Detection::Absent(Absence { reason, warnings, extra: Vec::new() }));
    };
    let job = Job::read(node, request, base, resources)?;
    let mut answer = answer(node, request, &job)?;

    if request.command.is_some() || (job.program.is_none() && !request.needs_command) {
        return Ok(answer.into());
    }
    Ok(match Code::find(node, &request.python, &job)? {
        Code::Elsewhere(step) => Detection::Prepare(Effects {
            steps: vec![step],
            files: vec![base.failure_file()],
            ..Effects::default()
        }),
        Code::Present { command, set_up } => {
            answer.command = Some(command);
            answer.working_directory = Some(job.code_directory());
            answer.effects.env.push(EnvChange::set(
                "PWD",
                job.code_directory(),
                "the working directory",
            ));
            answer.effects.steps.extend(set_up);
            answer.into()
        }
    })
}

/// All but the command.
fn answer(node: &dyn Surroundings, request: &Request, job: &Job) -> Result<Answer, Refusal> {
    let distribution = Distribution::of(job)?;
    let launch = Launch::choose(node, request, job, &distribution)?;

    let mut answer = Answer::new(launch.topology(request, job, &distribution)?);
    let reason = "SageMaker ends a job that loses a host, and SM_HOSTS lists them all";
    answer.topology.extra.push((FIXED_MEMBERS.into(), reason.into()));
    answer.suggest("framework", launch.framework);
    if let Some(workers) = launch.workers {
        answer.suggest("nproc-per-node", workers);
    }
    answer.suggest("shutdown-timeout", GRACE);
    // The service matches metric definitions against whole lines.
    answer.suggest("untag-rank-0", true);

    let effects = &mut answer.effects;
    effects.env = variables::all(node, job, &distribution);
    effects.env.extend(variables::torch_version(node, request, job, &launch));
    effects.env.extend(network::variables(node, request, job, &distribution, &launch));
    effects.files.push(job.base.failure_file());
    effects.warnings = warnings(node, job, &distribution);
    compiler::configure(job, effects);
    if launch.framework == "xla-spawn" {
        effects.notes.push("Invoking PT-XLA Runner.".into());
    }
    if distribution.node_rank.is_none() {
        let host = &job.resources.current_host;
        effects.notes.push(format!("{host} is in no distributing group, so it runs alone."));
    }

    if job.parent == Parent::Service {
        let reason = "the job's code";
        effects.env.push(EnvChange::prepend("PYTHONPATH", job.code_directory(), ':', reason));
        effects.files.extend(job.base.output_directories());
        effects.files.push(job.base.success_file());
    } else {
        effects.notes.push(
            "muster is not the container's entry point, so SageMaker's SIGTERM will not reach the \
             workers. Save checkpoints as the job runs."
                .into(),
        );
    }
    answer.arguments = arguments(node, request, job)?;
    Ok(answer)
}

/// The hyperparameters that nothing above muster has put on the command line.
fn arguments(
    node: &dyn Surroundings,
    request: &Request,
    job: &Job,
) -> Result<Vec<String>, Refusal> {
    let wanted =
        request.setting(ARGUMENTS_SETTING).is_none() || request.switch(ARGUMENTS_SETTING)?;
    match job.parent {
        Parent::Service if wanted => Ok(job.hyperparameters.arguments()),
        Parent::ModelTrainer if wanted => model_trainer::missing_arguments(node, request, job),
        _ => Ok(Vec::new()),
    }
}

fn warnings(node: &dyn Surroundings, job: &Job, distribution: &Distribution) -> Vec<String> {
    let mut warnings = job.warnings.clone();
    warnings.extend(job.hyperparameters.misleading_switches());
    if job.parent == Parent::Service && job.hyperparameters.is_on(hyperparameters::S3_OUTPUT) {
        warnings.push(format!(
            "{} is set, but muster does not copy output/intermediate to S3 during the job. \
             Use checkpoint_s3_uri for files that must leave early.",
            hyperparameters::S3_OUTPUT
        ));
    }
    let outer_switch = match job.parent {
        Parent::Service => None,
        Parent::Toolkit => distribution.runner.map(Runner::switch),
        Parent::ModelTrainer => Some("ModelTrainer's `distributed`"),
    };
    if let Some(switch) = outer_switch.filter(|_| node.variable("LOCAL_RANK").is_some()) {
        warnings.push(format!(
            "LOCAL_RANK is set, so another launcher seems to have started muster once for each \
             GPU. Turn off {switch}."
        ));
    }
    warnings
}

fn non_empty(node: &dyn Surroundings, variable: &str) -> Option<String> {
    node.variable(variable).filter(|value| !value.is_empty())
}
