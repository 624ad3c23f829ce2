//! `hyperparameters.json`: the script's arguments, mixed with settings for the launcher.

use std::num::NonZeroU32;

use muster_sdk::{Refusal, excerpt};
use python_values::{Dict, Problem, Value};

use crate::config::{ConfigFile, fits_variable_name};

const RESERVED_PREFIX: &str = "sagemaker_";
pub const PROGRAM: &str = "sagemaker_program";
pub const SUBMIT_DIRECTORY: &str = "sagemaker_submit_directory";
pub const REGION: &str = "sagemaker_region";
pub const JOB_NAME: &str = "sagemaker_job_name";
pub const LOG_LEVEL: &str = "sagemaker_container_log_level";
pub const S3_OUTPUT: &str = "sagemaker_s3_output";
pub const PROCESSES_PER_HOST: &str = "sagemaker_mpi_num_of_processes_per_host";
pub const TUNING_METRIC: &str = "_tuning_objective_metric";

/// The keys that reach neither the script nor `SM_FRAMEWORK_PARAMS`.
const WITHHELD: [&str; 9] = [
    PROGRAM,
    SUBMIT_DIRECTORY,
    REGION,
    JOB_NAME,
    LOG_LEVEL,
    S3_OUTPUT,
    TUNING_METRIC,
    "sagemaker_enable_cloudwatch_metrics",
    "default_user_module_name",
];

pub struct Hyperparameters {
    path: String,
    decoded: Dict,
}

impl Hyperparameters {
    pub fn parse(file: ConfigFile) -> Result<Self, Refusal> {
        let entries = file.content.iter().map(|(key, value)| match decode(key, value) {
            Ok(value) => Ok((key.to_owned(), value)),
            Err(problem) => {
                let cause = format!("{} {problem}", excerpt(key));
                Err(Refusal::new(&file.path, cause, "Change or remove this hyperparameter."))
            }
        });
        Ok(Self { decoded: entries.collect::<Result<_, _>>()?, path: file.path })
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.decoded.get(key)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(Value::to_string)
    }

    /// A number of processes.
    pub fn count(&self, key: &str) -> Result<Option<u32>, Refusal> {
        let Some(text) = self.text(key) else { return Ok(None) };
        let count: NonZeroU32 = text.parse().map_err(|_| {
            let problem = format!("is {}, not a whole number above 0", excerpt(&text));
            self.refuse(key, &problem, "Leave it out for one process a GPU.")
        })?;
        Ok(Some(count.get()))
    }

    /// Switches go by Python's idea of truth.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(Value::is_truthy)
    }

    /// Says that `key` is wrong in the way that `problem` goes on to describe.
    pub fn refuse(&self, key: &str, problem: &str, remedy: &str) -> Refusal {
        Refusal::new(&self.path, format!("`{key}` {problem}"), remedy)
    }

    /// In the file's order, the launcher's included.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.decoded.iter()
    }

    /// Those for the script.
    pub fn user(&self) -> Dict {
        self.select(is_for_script)
    }

    /// Those for the launcher and the framework.
    pub fn framework(&self) -> Dict {
        self.select(|key| key.starts_with(RESERVED_PREFIX) && !WITHHELD.contains(&key))
    }

    fn select(&self, wanted: impl Fn(&str) -> bool) -> Dict {
        let entries = self.decoded.iter().filter(|(key, _)| wanted(key));
        entries.map(|(key, value)| (key.into(), value.clone())).collect()
    }

    /// Two arguments for each of the script's hyperparameters.
    pub fn arguments(&self) -> Vec<String> {
        self.user().sorted().flat_map(|(key, value)| [flag(key), argument(value)]).collect()
    }

    /// Keeps the trials of a tuning job from sharing one remote `model_dir`.
    pub fn separate_model_directory(&mut self, job_name: &str) {
        let shared = self.get("model_dir").and_then(Value::as_str);
        let Some(shared) = shared.filter(|path| !path.starts_with("/opt/ml")) else { return };
        let own = ("model_dir".into(), format!("{shared}/{job_name}/model").into());
        let entries = self.decoded.iter().map(|(key, value)| (key.into(), value.clone()));
        self.decoded = entries.chain([own]).collect();
    }

    /// For switches whose text says off, though Python counts any text as on.
    pub fn misleading_switches(&self) -> impl Iterator<Item = String> {
        self.decoded.iter().filter_map(|(key, value)| {
            let is_switch = key.ends_with("_enabled") || key.ends_with("_debug_mode");
            let text = value.as_str().filter(|text| text.eq_ignore_ascii_case("false"))?;
            (is_switch && key.starts_with(RESERVED_PREFIX) && !WITHHELD.contains(&key)).then(|| {
                format!("{key} is the text `{text}`, which turns it on. To turn it off, send JSON's false.")
            })
        })
    }
}

fn is_for_script(key: &str) -> bool {
    !key.starts_with(RESERVED_PREFIX) && !WITHHELD.contains(&key)
}

/// The SDK encodes each value as JSON, while direct callers of the API send plain text.
fn decode(key: &str, value: &Value) -> Result<Value, String> {
    let value = match value.as_str().map(str::parse::<Value>) {
        Some(Ok(decoded)) => decoded,
        Some(Err(error)) if matches!(error.problem, Problem::LoneSurrogate | Problem::TooDeep) => {
            return Err(format!("cannot be passed on: {error}"));
        }
        Some(Err(_)) | None => value.clone(),
    };
    if is_for_script(key) && !fits_variable_name(key) {
        return Err("cannot be part of a variable's name, since it holds `=` or NUL".into());
    }
    if argument(&value).contains('\0') {
        return Err("holds a NUL character, which fits in no argument or variable".into());
    }
    Ok(value)
}

fn flag(key: &str) -> String {
    let dashes = key.chars().take(2).count();
    "-".repeat(dashes) + key
}

fn argument(value: &Value) -> String {
    match value {
        Value::None => String::new(),
        Value::Dict(dict) => {
            let pairs: Vec<_> =
                dict.sorted().map(|(key, value)| format!("{key}={value}")).collect();
            pairs.join(",")
        }
        _ => value.to_string(),
    }
}
