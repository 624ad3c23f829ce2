//! From a plan to what the supervisor takes.

use muster_runtime::output::Logs;
use muster_runtime::process::Process;
use muster_runtime::supervisor::{self, Policy, Worker};

use crate::options::Choices;
use crate::planning::{Plan, PlannedWorker, Variable};
use crate::text;

pub fn supervision(choices: &Choices, host: String) -> supervisor::Options {
    let options = &choices.supervision;
    supervisor::Options {
        host,
        policy: Policy { grace: options.shutdown_timeout, ..Policy::default() },
        logs: options.log_dir.clone().map(|directory| Logs { directory, ..Logs::default() }),
        ..supervisor::Options::default()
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
    worker.cpus = binding.cpus.clone();
    worker.error_file = planned.error_file.as_deref().map(text::to_path);
    worker.stack_signal = planned.stack_signal.as_ref().and_then(|name| name.parse().ok());
    if plan.roster.world_size == 1 || (worker.rank == 0 && job.choices.supervision.untag_rank_0) {
        worker.tag.clear();
    }
    worker
}
