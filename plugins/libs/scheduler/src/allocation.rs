//! The job that a batch scheduler granted, whichever launcher then starts tasks inside it.

use muster_sdk::{Detection, MAX_MEMBERS, Refusal, Surroundings};

use crate::coordinator::JobId;
use crate::{Variable, hosts, near_miss};

/// A batch scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// Slurm.
    Slurm,
    /// IBM Spectrum LSF.
    Lsf,
    /// OpenPBS and PBS Professional.
    Pbs,
}

impl Scheduler {
    /// Of several schedulers, the earlier is taken to be nearer to muster.
    pub const ALL: [Self; 3] = [Self::Slurm, Self::Lsf, Self::Pbs];

    /// The scheduler whose job this process is in.
    pub fn around(node: &dyn Surroundings) -> Option<Self> {
        Self::ALL.into_iter().find(|scheduler| scheduler.job_id(node).is_some())
    }

    /// The job's identity, if this is a job of the scheduler's.
    pub fn job_id(self, node: &dyn Surroundings) -> Option<JobId> {
        let value = |name| Variable::read(node, name).map(|id| id.value);
        let text = match self {
            Self::Slurm => format!("slurm-{}", value("SLURM_JOB_ID")?),
            Self::Pbs => format!("pbs-{}", value("PBS_JOBID")?),
            // The elements of an array share LSB_JOBID.
            Self::Lsf => match value("LSB_JOBINDEX").filter(|index| index != "0") {
                Some(index) => format!("lsf-{}-{index}", value("LSB_JOBID")?),
                None => format!("lsf-{}", value("LSB_JOBID")?),
            },
        };
        Some(JobId::new(text))
    }

    /// The hosts that may run the job's tasks, in the scheduler's order, if it lists them.
    pub fn hosts(self, node: &dyn Surroundings) -> Result<Option<Vec<String>>, Refusal> {
        match self {
            Self::Slurm => {
                Variable::read(node, "SLURM_JOB_NODELIST").as_ref().map(slurm_hosts).transpose()
            }
            Self::Lsf => lsf_hosts(node),
            Self::Pbs => host_file(node, "PBS_NODEFILE", 0),
        }
    }

    /// The verdict on a job script that started muster itself instead of through `launcher`.
    pub fn job_script(self, node: &dyn Surroundings, launcher: &str) -> Detection {
        // The list serves only the warning here, so a damaged one stops nothing.
        let count = self.hosts(node).ok().flatten().map_or(0, |hosts| hosts.len());
        let warning = (count > 1).then(|| {
            format!(
                "This job has {count} hosts, but muster was started on this node alone. \
                 To use them all, start it on each with {launcher}."
            )
        });
        near_miss(format!("{launcher} did not start muster"), warning)
    }
}

/// Expands a variable that holds one of Slurm's hostlists.
pub fn slurm_hosts(list: &Variable) -> Result<Vec<String>, Refusal> {
    let hosts = hostlist::expand(&list.value, MAX_MEMBERS as usize)
        .map_err(|error| list.damaged(&format!("is not a usable hostlist: {error}")))?;
    hosts::check(list, &hosts)?;
    Ok(hosts)
}

fn lsf_hosts(node: &dyn Surroundings) -> Result<Option<Vec<String>>, Refusal> {
    // Under jsrun, every list begins with a launch host that runs no rank.
    let skip = usize::from(Variable::read(node, "JSM_NAMESPACE_RANK").is_some());
    // A large job's lists may not fit in variables, while files may be missing from a container.
    if let Some(pairs) = Variable::read(node, "LSB_MCPU_HOSTS") {
        let words: Vec<_> = pairs.value.split_ascii_whitespace().collect();
        let (slots, rest) = words.as_chunks();
        if !rest.is_empty() || slots.iter().any(|[_, count]| count.parse::<u32>().is_err()) {
            return Err(pairs.damaged("is not a list of hosts, each followed by its slots"));
        }
        return hosts::distinct(&pairs, slots.iter().skip(skip).map(|[host, _]| *host)).map(Some);
    }
    for name in ["LSB_DJOB_RANKFILE", "LSB_DJOB_HOSTFILE"] {
        if let Some(hosts) = host_file(node, name, skip)? {
            return Ok(Some(hosts));
        }
    }
    Variable::read(node, "LSB_HOSTS")
        .map(|list| hosts::distinct(&list, list.value.split_ascii_whitespace().skip(skip)))
        .transpose()
}

/// The hosts in the file that the variable `name` points to, which has a line for each slot.
fn host_file(
    node: &dyn Surroundings,
    name: &str,
    skip: usize,
) -> Result<Option<Vec<String>>, Refusal> {
    let Some(path) = Variable::read(node, name) else { return Ok(None) };
    if !path.value.starts_with('/') {
        return Err(path.damaged("is not an absolute path"));
    }
    let Some(text) = node.read_file(&path.value)? else { return Ok(None) };
    let names = text.lines().map(str::trim).filter(|line| !line.is_empty());
    hosts::distinct(&path, names.skip(skip)).map(Some)
}
