//! The `SM_` variables, by which scripts know the job.

use muster_sdk::{EnvChange, Request, Surroundings};
use python_values::Value;

use crate::distribution::Distribution;
use crate::hyperparameters::{JOB_NAME, LOG_LEVEL};
use crate::job::{Job, Parent};
use crate::launch::Launch;
use crate::{model_trainer, torch_version};

/// Python's `logging.INFO`.
const DEFAULT_LOG_LEVEL: u32 = 20;

const REASON: &str = "as SageMaker's training toolkit sets it";

pub fn all(node: &dyn Surroundings, job: &Job, distribution: &Distribution) -> Vec<EnvChange> {
    let mut variables: Vec<_> = toolkit_variables(node, job, distribution);
    variables.extend([
        ("CURRENT_HOST".into(), job.resources.current_host.clone()),
        ("SAGEMAKER_JOB_NAME".into(), job.hyperparameters.text(JOB_NAME).unwrap_or_default()),
        ("SAGEMAKER_REGION".into(), job.region.clone()),
    ]);
    let variables = variables.into_iter();
    if job.parent != Parent::ModelTrainer {
        return variables.map(|(name, text)| EnvChange::set(name, text, REASON)).collect();
    }
    // ModelTrainer's values have shapes of their own, on which its scripts may rely.
    let gaps = variables.map(|(name, text)| EnvChange::default(name, text, REASON));
    gaps.chain(model_trainer_identity(job, distribution)).collect()
}

/// AWS's PyTorch images give this under the toolkit, and ModelTrainer never does.
pub fn torch_version(
    node: &dyn Surroundings,
    request: &Request,
    job: &Job,
    launch: &Launch,
) -> Option<EnvChange> {
    if job.parent != Parent::Service || launch.framework == "tensorflow" {
        return None;
    }
    let version = torch_version::find(node, &request.python)?;
    Some(EnvChange::default("SM_DLC_TORCH_VERSION", version.text, "the image's torch"))
}

fn model_trainer_identity(job: &Job, distribution: &Distribution) -> [EnvChange; 4] {
    let set = |name, value| EnvChange::set(name, text(&value), "as ModelTrainer sets it");
    [
        set("SM_CURRENT_HOST", Value::from(&job.resources.current_host)),
        set("SM_CURRENT_HOST_RANK", distribution.node_rank.into()),
        set("SM_HOSTS", Value::list(&distribution.hosts)),
        set("SM_HOST_COUNT", (distribution.hosts.len() as u32).into()),
    ]
}

fn toolkit_variables(
    node: &dyn Surroundings,
    job: &Job,
    distribution: &Distribution,
) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    let mut export = |name: &str, value: &Value| {
        variables.push((format!("SM_{}", name.to_uppercase()), text(value)));
    };
    let facts: Vec<_> = host_facts(node, job).into_iter().chain(script_facts(job)).collect();
    for (name, value) in &facts {
        export(name, value);
    }

    let (user, framework) = (job.hyperparameters.user(), job.hyperparameters.framework());
    for (key, value) in user.iter() {
        export(&format!("hp_{key}"), value);
    }
    let (user, framework) = (Value::from(user), Value::from(framework));
    export("hps", &user);
    export("framework_params", &framework);
    let arguments = match job.parent {
        Parent::ModelTrainer => Value::list(model_trainer::arguments(job).flatten()),
        Parent::Service | Parent::Toolkit => Value::list(job.hyperparameters.arguments()),
    };
    export("user_args", &arguments);

    let directory = |(name, _)| (name, Value::from(job.base.join(&format!("input/data/{name}"))));
    let channels: Vec<_> = job.channels.sorted().map(directory).collect();
    for (name, directory) in &channels {
        export(&format!("channel_{name}"), directory);
    }
    export("channels", &Value::list(channels.iter().map(|(name, _)| *name)));
    export("distribution_instance_groups", &distribution.groups);

    let topology = job.resources.file.content.iter().find(|(key, _)| *key == "topology");
    let topology = topology.map_or(Value::List(Vec::new()), |(_, value)| value.clone());
    if topology.is_truthy() {
        export("topology", &topology);
    }

    let summary = facts.into_iter().chain(summary_facts(job, distribution)).chain([
        ("hyperparameters", user),
        ("additional_framework_parameters", framework),
        ("channel_input_dirs", Value::dict(channels)),
        ("topology", topology),
    ]);
    export("training_env", &Value::dict(summary));
    variables
}

/// Each of these is both a variable and a key of `SM_TRAINING_ENV`.
fn host_facts(node: &dyn Surroundings, job: &Job) -> [(&'static str, Value); 13] {
    let resources = &job.resources;
    let groups = resources.groups.iter();
    [
        ("current_host", Value::from(&resources.current_host)),
        ("current_instance_type", Value::from(&resources.instance_type)),
        ("current_instance_group", Value::from(&resources.current_group)),
        ("current_instance_group_hosts", Value::list(resources.current_group_hosts())),
        ("hosts", Value::list(&resources.hosts)),
        ("instance_groups", Value::list(groups.clone().map(|group| &group.name))),
        (
            "instance_groups_dict",
            Value::dict(groups.map(|group| (&group.name, group.entry.clone()))),
        ),
        ("is_hetero", (resources.groups.len() > 1).into()),
        ("network_interface_name", Value::from(&resources.interface)),
        ("resource_config", resources.file.content.clone().into()),
        ("num_cpus", node.cpu_count().into()),
        ("num_gpus", job.gpus().into()),
        ("num_neurons", job.neuron_cores().into()),
    ]
}

/// So is each of these.
fn script_facts(job: &Job) -> [(&'static str, Value); 12] {
    let path = |relative| Value::from(job.base.join(relative));
    let program = job.program.as_deref();
    let module = program.map_or("None", |program| program.strip_suffix(".py").unwrap_or(program));
    let log_level = job.hyperparameters.get(LOG_LEVEL).cloned();
    [
        ("user_entry_point", program.into()),
        ("module_name", module.into()),
        ("module_dir", job.submit_directory().into()),
        ("framework_module", job.training_module.as_ref().into()),
        ("log_level", log_level.unwrap_or(DEFAULT_LOG_LEVEL.into())),
        ("input_data_config", job.channels.clone().into()),
        ("input_dir", path("input")),
        ("input_config_dir", path("input/config")),
        ("model_dir", path("model")),
        ("output_dir", path("output")),
        ("output_data_dir", path("output/data")),
        ("output_intermediate_dir", path("output/intermediate")),
    ]
}

fn summary_facts(job: &Job, distribution: &Distribution) -> [(&'static str, Value); 8] {
    [
        ("job_name", job.name.as_ref().into()),
        ("distribution_instance_groups", distribution.groups.clone()),
        ("distribution_hosts", Value::list(&distribution.group_hosts)),
        ("master_hostname", distribution.master().into()),
        ("is_master", (distribution.node_rank == Some(0)).into()),
        // These describe smdistributed's launchers, which muster never uses.
        ("is_modelparallel_enabled", Value::None),
        ("is_smddprun_installed", false.into()),
        ("is_smddpmprun_installed", false.into()),
    ]
}

fn text(value: &Value) -> String {
    match value {
        Value::None => String::new(),
        Value::Str(text) => text.clone(),
        _ => value.json().to_string(),
    }
}
