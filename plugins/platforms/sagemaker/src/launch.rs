//! Which framework starts the job's processes, and how many.

use muster_sdk::{Refusal, Request, Surroundings, Topology};

use crate::distribution::{Distribution, Runner};
use crate::hyperparameters::PROCESSES_PER_HOST;
use crate::job::Job;
use crate::{mpi, tf_config};

const NEURON_PRECOMPILE: &str = "RUN_NEURON_PARALLEL_COMPILE";

pub struct Launch<'a> {
    /// The user's, else the one that stands in for the job's runner.
    pub framework: &'a str,
    /// None leaves it to the framework.
    pub workers: Option<u32>,
    /// Whether muster stands in for a distributed runner, as opposed to just running the script.
    pub is_distributed: bool,
}

impl<'a> Launch<'a> {
    pub fn choose(
        node: &dyn Surroundings,
        request: &'a Request,
        job: &Job,
        distribution: &Distribution,
    ) -> Result<Self, Refusal> {
        let suggested = distribution.runner.map(Runner::framework);
        if distribution.runner == Some(Runner::Torch) {
            reject_neuron_precompilation(node)?;
        }
        let chosen = request.option("framework").or(suggested);
        let wants_ranks = request.command.is_some()
            || request.option("nproc-per-node").is_some_and(|count| count != "1");
        let fallback = if wants_ranks || !manages_devices(job) { "torch" } else { "none" };
        let framework = chosen.unwrap_or(fallback);
        let is_distributed = (chosen.is_some() || wants_ranks) && distribution.node_rank.is_some();
        let workers = match framework {
            _ if !is_distributed => Some(1),
            "torch" => torch_workers(job)?,
            _ => None,
        };
        Ok(Self { framework, workers, is_distributed })
    }

    pub fn uses_xrt(&self) -> bool {
        matches!(self.framework, "xla-spawn" | "xrt")
    }

    pub fn topology(
        &self,
        request: &Request,
        job: &Job,
        distribution: &Distribution,
    ) -> Result<Topology, Refusal> {
        let mut topology = distribution.topology(job, None);
        match self.framework {
            _ if !self.is_distributed => {}
            "tensorflow" => topology = tf_config::topology(request, job, distribution),
            "mpirun" => topology.native.push(mpi::description(job, distribution)?),
            _ => {}
        }
        Ok(topology)
    }
}

/// Whether the script may be one that picks its own devices and strategy, which libraries stop
/// doing when they see LOCAL_RANK. All hosts must agree, and other groups' devices are unknown.
fn manages_devices(job: &Job) -> bool {
    job.devices.count > 0 || job.resources.groups.len() > 1
}

fn torch_workers(job: &Job) -> Result<Option<u32>, Refusal> {
    let neuron_cores = Some(job.neuron_cores()).filter(|&cores| cores > 0);
    Ok(job.hyperparameters.count(PROCESSES_PER_HOST)?.or(neuron_cores))
}

/// Ignoring the request would train for hours where the user meant only to compile.
fn reject_neuron_precompilation(node: &dyn Surroundings) -> Result<(), Refusal> {
    match node.variable(NEURON_PRECOMPILE).as_deref() {
        Some("1") => Err(Refusal::new(
            NEURON_PRECOMPILE,
            "it is 1, but muster cannot put neuron_parallel_compile above itself",
            "Unset it, and make the entry point `neuron_parallel_compile muster`.",
        )),
        _ => Ok(()),
    }
}
