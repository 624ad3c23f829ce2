//! Which framework starts the job's processes, and how many.

use std::num::NonZeroU32;

use muster_sdk::{Endpoint, Refusal, Request, Surroundings, Topology, excerpt};
use python_values::Value;

use crate::distribution::{Distribution, Runner};
use crate::job::Job;

const PROCESSES_PER_HOST: &str = "sagemaker_mpi_num_of_processes_per_host";
const NEURON_PRECOMPILE: &str = "RUN_NEURON_PARALLEL_COMPILE";

/// The toolkit's port for TensorFlow's mirrored strategy.
const MIRRORED_PORT: u16 = 8890;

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
        let suggested = distribution.runner.map(|runner| runner.framework(job)).transpose()?;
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

    pub fn topology(&self, request: &Request, job: &Job, distribution: &Distribution) -> Topology {
        if self.framework != "tensorflow" || !self.is_distributed {
            return distribution.topology(job, None);
        }
        let mut topology = distribution.topology(job, Some(MIRRORED_PORT));
        // The toolkit's TF_CONFIG has room for one worker a host.
        if request.option("nproc-per-node").is_none_or(|count| count == "1") {
            topology.native.push(("tf-config".into(), tf_config(distribution).json().to_string()));
        }
        topology
    }
}

/// Whether the script may be one that picks its own devices and strategy, which libraries stop
/// doing when they see LOCAL_RANK. All hosts must agree, and other groups' devices are unknown.
fn manages_devices(job: &Job) -> bool {
    job.devices.count > 0 || job.resources.groups.len() > 1
}

fn torch_workers(job: &Job) -> Result<Option<u32>, Refusal> {
    let Some(text) = job.hyperparameters.text(PROCESSES_PER_HOST) else {
        return Ok(Some(job.neuron_cores()).filter(|&cores| cores > 0));
    };
    let count: NonZeroU32 = text.parse().map_err(|_| {
        let problem = format!("is {}, not a whole number above 0", excerpt(&text));
        job.hyperparameters.refuse(
            PROCESSES_PER_HOST,
            &problem,
            "Leave it out for one process a GPU.",
        )
    })?;
    Ok(Some(count.get()))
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

fn tf_config(distribution: &Distribution) -> Value {
    let address = |host| Endpoint::new(host, MIRRORED_PORT).to_string();
    let workers = Value::list(distribution.hosts.iter().map(address));
    let task = [("type", Value::from("worker")), ("index", distribution.node_rank.into())];
    Value::dict([
        ("cluster", Value::dict([("worker", workers)])),
        ("environment", "cloud".into()),
        ("task", Value::dict(task)),
    ])
}
