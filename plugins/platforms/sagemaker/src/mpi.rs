//! The options and variables of the toolkit's two runners that start `mpirun`.

use muster_sdk::{EnvChange, Refusal};
use python_values::Value;

use crate::distribution::{Distribution, Runner};
use crate::hyperparameters::PROCESSES_PER_HOST;
use crate::job::Job;

const PROCESSES: &str = "sagemaker_mpi_num_processes";
const MPI_OPTIONS: &str = "sagemaker_mpi_custom_mpi_options";
const DATA_PARALLEL_OPTIONS: &str = "sagemaker_distributed_dataparallel_custom_mpi_options";
/// The one custom option that is the toolkit's own, and not mpirun's.
const NCCL_DEBUG: &str = "--NCCL_DEBUG";
const DATA_PARALLEL_PORT: u16 = 7592;

pub fn is_data_parallel(distribution: &Distribution) -> bool {
    matches!(distribution.runner, Some(Runner::PytorchDdp | Runner::DataParallel))
}

/// The native description that the framework `mpirun` reads.
pub fn description(job: &Job, distribution: &Distribution) -> Result<(String, String), Refusal> {
    let interface = job.resources.interface.as_str();
    let mut options = vec!["--tag-output"];
    for (name, value) in [
        ("btl_tcp_if_include", interface),
        ("oob_tcp_if_include", interface),
        ("pml", "ob1"),
        ("btl", "^openib"),
        ("orte_abort_on_non_zero_status", "1"),
        ("btl_vader_single_copy_mechanism", "none"),
    ] {
        options.extend(["--mca", name, value]);
    }
    let devices = if job.gpus() > 0 { job.gpus() } else { job.neuron_cores().max(1) };
    let per_host = job.hyperparameters.count(PROCESSES_PER_HOST)?.unwrap_or(devices);
    let mut fields = vec![("ranks_per_node", Value::from(per_host))];
    if is_data_parallel(distribution) {
        options.push("--oversubscribe");
        fields.push(("wrapper", "smddprun".into()));
    } else {
        options.extend(["--display-map", "--bind-to", "none", "--map-by", "slot"]);
        fields.extend(job.hyperparameters.count(PROCESSES)?.map(|count| ("ranks", count.into())));
    }
    let custom = CustomOptions::read(job, distribution).options;
    fields.push((
        "options",
        Value::list(options.into_iter().chain(custom.iter().map(String::as_str))),
    ));
    Ok(("mpirun".into(), Value::dict(fields).json().to_string()))
}

/// Those beside the ones for EFA.
pub fn variables(job: &Job, distribution: &Distribution) -> Vec<EnvChange> {
    let set = |name, value: &str| EnvChange::set(name, value, "as the toolkit's mpirun sets it");
    let mut env = vec![set("NCCL_DEBUG", &CustomOptions::read(job, distribution).nccl_debug)];
    if !is_data_parallel(distribution) {
        env.push(set("NCCL_MIN_NRINGS", "4"));
        return env;
    }
    env.extend([set("FI_PROVIDER", "efa"), set("RDMAV_FORK_SAFE", "1")]);
    if distribution.hosts.len() == 1 {
        env.push(set("SMDATAPARALLEL_USE_SINGLENODE", "1"));
        return env;
    }
    env.extend([
        set("SMDATAPARALLEL_USE_HOMOGENEOUS", "1"),
        set("SMDATAPARALLEL_SERVER_ADDR", distribution.master()),
        set("SMDATAPARALLEL_SERVER_PORT", &DATA_PARALLEL_PORT.to_string()),
        set("SAGEMAKER_INSTANCE_TYPE", &instance_type(job, distribution)),
    ]);
    env
}

/// The SDK passes the type as a hyperparameter too, which the data-parallel runner prefers.
pub fn instance_type(job: &Job, distribution: &Distribution) -> String {
    let given = job.hyperparameters.text("sagemaker_instance_type");
    let given = given.filter(|name| !name.is_empty() && is_data_parallel(distribution));
    given.unwrap_or_else(|| job.resources.instance_type.clone())
}

struct CustomOptions {
    nccl_debug: String,
    options: Vec<String>,
}

impl CustomOptions {
    fn read(job: &Job, distribution: &Distribution) -> Self {
        let key = if is_data_parallel(distribution) { DATA_PARALLEL_OPTIONS } else { MPI_OPTIONS };
        let text = job.hyperparameters.text(key).filter(|_| job.hyperparameters.is_on(key));
        let mut custom = Self { nccl_debug: "INFO".into(), options: Vec::new() };
        let mut words = text.iter().flat_map(|text| text.split_whitespace());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((NCCL_DEBUG, level)) => custom.nccl_debug = level.into(),
                None if word == NCCL_DEBUG => {
                    custom.nccl_debug = words.next().unwrap_or_default().into()
                }
                _ => custom.options.push(word.into()),
            }
        }
        custom
    }
}
