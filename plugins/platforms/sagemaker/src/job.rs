//! Everything that SageMaker says about the job, read and checked.

use muster_sdk::{DeviceKind, Devices, Refusal, Request, Surroundings};
use python_values::Dict;

use crate::base::Base;
use crate::config::{ConfigFile, fits_variable_name};
use crate::hyperparameters::{self, Hyperparameters};
use crate::resources::Resources;
use crate::{model_trainer, non_empty};

/// Who started muster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    /// The service: muster is the container's entry point, or nearly so.
    Service,
    /// The training toolkit, which has staged the code and passed the hyperparameters.
    Toolkit,
    /// ModelTrainer's drivers, which have rules of their own.
    ModelTrainer,
}

pub struct Job<'a> {
    pub base: &'a Base,
    pub parent: Parent,
    pub name: Option<String>,
    pub program: Option<String>,
    pub region: String,
    /// The toolkit's `module:function` for this image's framework.
    pub training_module: Option<String>,
    pub resources: Resources,
    pub hyperparameters: Hyperparameters,
    pub channels: Dict,
    pub devices: Devices,
    pub warnings: Vec<String>,
}

impl<'a> Job<'a> {
    pub fn read(
        node: &dyn Surroundings,
        request: &Request,
        base: &'a Base,
        resources: ConfigFile,
    ) -> Result<Self, Refusal> {
        let resources = Resources::parse(resources)?;
        let mut warnings = Vec::new();
        let mut read = |name| ConfigFile::read_or_warn(node, base.config_file(name), &mut warnings);
        let hyperparameters = Hyperparameters::parse(read("hyperparameters.json")?)?;
        let channels = channels(read("inputdataconfig.json")?)?;
        let setting = |key| hyperparameters.text(key);
        let mut job = Self {
            base,
            parent: parent(node, request, &channels),
            name: node.variable("TRAINING_JOB_NAME"),
            program: non_empty(node, "SAGEMAKER_PROGRAM").or(setting(hyperparameters::PROGRAM)),
            region: setting(hyperparameters::REGION)
                .or(node.variable("AWS_DEFAULT_REGION"))
                .unwrap_or_default(),
            training_module: node.variable("SAGEMAKER_TRAINING_MODULE"),
            devices: node.devices()?,
            resources,
            hyperparameters,
            channels,
            warnings,
        };
        job.separate_tuning_trials();
        Ok(job)
    }

    /// As the TensorFlow image's toolkit does.
    fn separate_tuning_trials(&mut self) {
        let module = self.training_module.as_deref().unwrap_or_default();
        if let Some(name) = &self.name
            && module.starts_with("sagemaker_tensorflow_container")
            && self.hyperparameters.get(hyperparameters::TUNING_METRIC).is_some()
        {
            self.hyperparameters.separate_model_directory(name);
        }
    }

    pub fn code_directory(&self) -> String {
        self.base.join("code")
    }

    /// Where the code comes from.
    pub fn submit_directory(&self) -> String {
        let given = self.hyperparameters.text(hyperparameters::SUBMIT_DIRECTORY);
        given.unwrap_or_else(|| self.code_directory())
    }

    pub fn gpus(&self) -> u32 {
        self.devices.count_of(DeviceKind::Cuda)
    }

    /// Trainium 2 pairs its physical cores into logical ones.
    pub fn neuron_cores(&self) -> u32 {
        match self.resources.instance_type.contains("trn2.48xlarge") {
            true => 64,
            false => self.devices.count_of(DeviceKind::Neuron),
        }
    }
}

fn channels(file: ConfigFile) -> Result<Dict, Refusal> {
    if let Some((name, _)) = file.content.iter().find(|(name, _)| !fits_variable_name(name)) {
        return Err(file.refuse(name, "is no name for a channel, since it holds `=` or NUL"));
    }
    Ok(file.content)
}

/// The service itself sets no `SM_` variable.
fn parent(node: &dyn Surroundings, request: &Request, channels: &Dict) -> Parent {
    let is_set = |name| node.variable(name).is_some();
    if request.command.is_none() {
        Parent::Service
    } else if channels.get(model_trainer::CHANNEL).is_some() || model_trainer::has_run(node) {
        Parent::ModelTrainer
    } else if ["SM_USER_ARGS", "SM_TRAINING_ENV"].into_iter().any(is_set) {
        Parent::Toolkit
    } else {
        Parent::Service
    }
}
