//! From a plan to what the supervisor takes.

use muster_engine::output::{Logs, Stream};
use muster_engine::process::Process;
use muster_engine::supervisor;
use muster_engine::workers::Worker;
use muster_engine::workers::standby::StandbyOptions;

use super::chief;
use crate::options::{Choices, Standby};
use crate::planning::{Plan, PlannedService, PlannedWorker, Variable};
use crate::text;

pub fn supervision(choices: &Choices, host: String) -> supervisor::Options {
    let (policy, metrics) = (choices.supervision.policy(), choices.output.metric.clone());
    supervisor::Options { host, policy, metrics, ..supervisor::Options::default() }
}

/// What the job's workers are supervised by, beyond what a set-up step is.
pub fn job_supervision(plan: &Plan, is_spare: bool, logs: Option<Logs>) -> supervisor::Options {
    let (job, options) = (plan.job, &plan.job.choices.supervision);
    let standby = (options.standby == Standby::Auto).then(|| StandbyOptions {
        python: text::to_os(&job.request.python),
        preload: job.choices.job.preload.clone(),
        expected: if is_spare { workers(plan) } else { Vec::new() },
    });
    supervisor::Options {
        logs,
        has_other_nodes: !job.stands_alone(),
        chief_role: chief::role(job),
        hang_rules: options.hang_rules(),
        progress: options.progress.clone(),
        has_probes: !options.no_probe,
        standby,
        gpus: job
            .devices
            .watch_targets(plan.workers.iter().flat_map(|it| it.binding.devices.clone())),
        ..supervision(&job.choices, job.planner.node.hostname())
    }
}

pub fn process<'a>(
    argv: &[String],
    variables: impl IntoIterator<Item = (&'a str, &'a Variable)>,
    directory: Option<&String>,
) -> Process {
    let mut process = Process {
        argv: argv.iter().map(|word| text::to_os(word)).collect(),
        directory: directory.map(|path| text::to_path(path)),
        ..Process::default()
    };
    for (name, variable) in variables {
        process.set.extend(variable.to_set().map(|value| (text::to_os(name), text::to_os(value))));
        process.unset.extend(variable.to_unset().then(|| text::to_os(name)));
    }
    process
}

/// The workers of one round, and the services beside them.
pub fn processes(plan: &Plan) -> Vec<Worker> {
    let mut all = workers(plan);
    let (rank, local_rank) = all.first().map_or((0, 0), |first| (first.rank, first.local_rank));
    for PlannedService { name, argv, working_directory, env } in &plan.services {
        let variables = env.iter().map(|(name, variable)| (name.as_str(), variable));
        let directory = working_directory.as_ref().or(plan.job.working_directory.as_ref());
        let mut service = Worker::new(rank, local_rank, process(argv, variables, directory));
        (service.service, service.tag) = (Some(name.clone()), format!("[{name}] "));
        all.push(service);
    }
    all
}

pub fn workers(plan: &Plan) -> Vec<Worker> {
    plan.workers.iter().map(|planned| worker(plan, planned)).collect()
}

fn worker(plan: &Plan, planned: &PlannedWorker) -> Worker {
    let (job, binding) = (plan.job, &planned.binding);
    let process = process(&planned.argv, plan.variables(planned), job.working_directory.as_ref());
    let mut worker = Worker::new(binding.slot.rank, binding.slot.local_rank, process);
    let devices: Vec<_> = binding.devices.clone().map(|index| index.to_string()).collect();
    worker.device =
        (!devices.is_empty()).then(|| format!("{} {}", job.devices.kind, devices.join(",")));
    worker.gpus = binding.devices.clone().filter(|_| job.devices.kind.is_gpu()).collect();
    worker.cpus = binding.cpus.clone();
    worker.error_file = planned.error_file.as_deref().map(text::to_path);
    worker.stack_signal = planned.stack_signal.as_ref().and_then(|name| name.parse().ok());
    if job.choices.supervision.hang_limits().iter().any(|(_, limit)| limit.is_some()) {
        worker.process.set.insert(0, ("PYTHONFAULTHANDLER".into(), "1".into()));
    }
    worker.tag = tag(plan, &worker);
    worker.shown.retain(|&stream| {
        is_shown(&job.choices, binding.slot.rank, binding.slot.local_rank, stream)
    });
    worker
}

fn tag(plan: &Plan, worker: &Worker) -> String {
    let choices = &plan.job.choices;
    match &choices.torchrun.log_line_prefix_template {
        _ if worker.rank == 0 && choices.supervision.untag_rank_0 => String::new(),
        Some(template) => {
            let fields = [
                ("role_name", choices.torchrun.role.clone()),
                ("local_rank", worker.local_rank.to_string()),
                ("rank", worker.rank.to_string()),
                ("hostname", plan.job.planner.node.hostname()),
            ];
            fields.iter().fold(template.clone(), |tag, (name, value)| {
                tag.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            })
        }
        None if plan.assignment.world_size == 1 => String::new(),
        None => worker.tag.clone(),
    }
}

fn is_shown(choices: &Choices, rank: u32, local_rank: u32, stream: Stream) -> bool {
    choices.output.shows(rank, local_rank) && !choices.torchrun.diverts(local_rank, stream)
}
