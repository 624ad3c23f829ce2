//! ModelTrainer, whose drivers take the toolkit's place in version 3 of the SageMaker SDK.

use muster_sdk::{Refusal, Request, Surroundings};
use python_values::Value;

use crate::config::ConfigFile;
use crate::job::Job;

/// The channel that brings the drivers, and the file in it that says what they run.
pub const CHANNEL: &str = "sm_drivers";
const SOURCE_CODE: &str = "input/data/sm_drivers/sourcecode.json";

/// Whether the drivers have run.
pub fn has_run(node: &dyn Surroundings) -> bool {
    let names = ["SM_CURRENT_HOST_RANK", "SM_HOST_COUNT", "SM_MASTER_ADDR"];
    names.into_iter().any(|name| node.variable(name).is_some())
}

/// Each hyperparameter's flag and value, as the drivers pass them to an entry script: in the
/// file's order, decoded a second time, and as JSON unless they are text.
pub fn arguments(job: &Job) -> impl Iterator<Item = [String; 2]> {
    job.hyperparameters.all().map(|(key, value)| {
        let again = value.as_str().and_then(|text| text.parse::<Value>().ok());
        // No argument can hold a NUL.
        let again = again.filter(|value| !value.as_str().is_some_and(|text| text.contains('\0')));
        let text = match again.as_ref().unwrap_or(value) {
            Value::Str(text) => text.clone(),
            other => other.dumps().to_string(),
        };
        [format!("--{key}"), text]
    })
}

/// The hyperparameters that muster must add. The drivers pass none to a `command`, but its author
/// may have written some out.
pub fn missing_arguments(
    node: &dyn Surroundings,
    request: &Request,
    job: &Job,
) -> Result<Vec<String>, Refusal> {
    if !runs_command(node, job)? {
        return Ok(Vec::new());
    }
    let given = request.command.iter().flat_map(|command| &command.arguments);
    let given: Vec<_> = given.filter_map(|word| word.split('=').next()).collect();
    Ok(arguments(job).filter(|[flag, _]| !given.contains(&flag.as_str())).flatten().collect())
}

/// A command outranks an entry script, and only the file shows a job that has both.
fn runs_command(node: &dyn Surroundings, job: &Job) -> Result<bool, Refusal> {
    Ok(match ConfigFile::read(node, &job.base.join(SOURCE_CODE))? {
        Some(file) => file.content.get("command").is_some_and(Value::is_truthy),
        None => matches!(node.variable("SM_ENTRY_SCRIPT").as_deref(), Some("" | "null")),
    })
}
