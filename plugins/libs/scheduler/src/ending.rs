//! How a platform stops a job: which processes it signals, and when it kills them.

use muster_sdk::{Surroundings, Topology};

use crate::Variable;
use crate::allocation::Scheduler;

/// A key of a topology's `extra`: the workers get each of the platform's signals directly.
const SIGNALS_EVERY_PROCESS: &str = "signals-every-process";
/// A key of a topology's `extra`: when the scheduler kills the job, in Unix seconds or `unknown`.
const DEADLINE: &str = "deadline";

/// What signals, and finally kills, the processes of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    /// A batch scheduler, which also enforces a time limit.
    Scheduler(Scheduler),
    /// systemd, for a service or a scope.
    Systemd,
}

impl Manager {
    /// The manager of this process. A scheduler comes first, since its daemons are often services.
    pub fn around(node: &dyn Surroundings) -> Option<Self> {
        let systemd = || Variable::read(node, "INVOCATION_ID").map(|_| Self::Systemd);
        Scheduler::around(node).map(Self::Scheduler).or_else(systemd)
    }

    /// Tells muster, through the topology, how this manager will end the job.
    pub fn describe(self, node: &dyn Surroundings, topology: &mut Topology) {
        topology.extra.push((SIGNALS_EVERY_PROCESS.into(), "true".into()));
        if let Self::Scheduler(scheduler) = self {
            let end = end_time(node, scheduler).map_or("unknown".into(), |end| end.to_string());
            topology.extra.push((DEADLINE.into(), end));
        }
    }
}

/// Describes how the job ends if this process is in a scheduler's job, whoever started it there.
pub fn describe_enclosing_job(node: &dyn Surroundings, topology: &mut Topology) {
    if let Some(scheduler) = Scheduler::around(node) {
        Manager::Scheduler(scheduler).describe(node, topology);
    }
}

fn end_time(node: &dyn Surroundings, scheduler: Scheduler) -> Option<u64> {
    match scheduler {
        Scheduler::Slurm => {
            Variable::read(node, "SLURM_JOB_END_TIME")?.value.parse().ok().filter(|&end| end > 0)
        }
        Scheduler::Lsf | Scheduler::Pbs => None,
    }
}

#[cfg(test)]
mod tests {
    use muster_sdk::lookup;
    use muster_sdk::testing::Snapshot;

    use super::*;

    #[test]
    fn every_manager_signals_all_processes_and_only_a_scheduler_has_a_deadline() {
        let slurm = |end| vec![("SLURM_JOB_ID", "7"), ("SLURM_JOB_END_TIME", end)];
        for (variables, signals, deadline) in [
            (vec![], None, None),
            (vec![("INVOCATION_ID", "5f2c")], Some("true"), None),
            (slurm("1790000000"), Some("true"), Some("1790000000")),
            (slurm(""), Some("true"), Some("unknown")),
            (slurm("0"), Some("true"), Some("unknown")),
            (slurm("tomorrow"), Some("true"), Some("unknown")),
            (vec![("LSB_JOBID", "7"), ("INVOCATION_ID", "5f2c")], Some("true"), Some("unknown")),
            (vec![("PBS_JOBID", "7"), ("SLURM_JOB_END_TIME", "9")], Some("true"), Some("unknown")),
        ] {
            let add = |node: Snapshot, &(name, value)| node.with_variable(name, value);
            let node = variables.iter().fold(Snapshot::new("n"), add);
            let mut topology = Topology::alone("test", "n");
            if let Some(manager) = Manager::around(&node) {
                manager.describe(&node, &mut topology);
            }
            let told = [SIGNALS_EVERY_PROCESS, DEADLINE].map(|key| lookup(&topology.extra, key));
            assert_eq!(told, [signals, deadline], "{variables:?}");
        }
    }
}
