//! Passing on the platform's own `TF_CONFIG`, which may hold more than a topology can.

use muster_sdk::{Effects, EnvChange, Launch, Layout, Refusal, Request, Worker};
use serde_json::Value;

use crate::SERVICES_FORMAT;

pub const MASTER_AS_CHIEF: &str = "tensorflow.master-as-chief";

pub fn pass_on(text: &str, layout: &Layout, master_as_chief: bool) -> Result<Launch, Refusal> {
    let source = &layout.topology.source;
    if layout.slots.len() > 1 {
        return Err(Refusal::new(
            "--nproc-per-node",
            format!(
                "{} workers were asked for, but {source} has an address for one",
                layout.slots.len()
            ),
            "Leave it out: one TensorFlow process drives all the GPUs that it sees.",
        ));
    }
    let mut config: Value = serde_json::from_str(text).map_err(|error| {
        let cause = format!("the platform's TF_CONFIG is not JSON ({error})");
        Refusal::new(source, cause, "Report this to the platform plugin's authors.")
    })?;
    let change = if master_as_chief && rename_master(&mut config) {
        EnvChange::set("TF_CONFIG", &config, format!("from {source}, with master renamed to chief"))
    } else {
        EnvChange::set("TF_CONFIG", text, format!("from {source}, passed on whole"))
    };
    // A platform that has parameter servers started was asked for that strategy.
    let may_be_mirrored =
        layout.topology.position().is_some() && layout.topology.native(SERVICES_FORMAT).is_none();
    let warnings = if may_be_mirrored { hazards(&config) } else { Vec::new() };
    let effects = Effects { env: vec![change], warnings, ..Effects::default() };
    Ok(Launch::new(layout, effects, |_| Worker::new([])))
}

/// Whether this task trains in, or serves, a parameter-server job that a chief directs. Such
/// servers and workers wait for work for ever. An evaluator ends by itself, after the chief.
pub fn serves_chief(text: &str) -> bool {
    let config: Value = serde_json::from_str(text).unwrap_or_default();
    let has = |job| config["cluster"].get(job).is_some_and(|tasks| !is_empty(tasks));
    has("ps") && (has("chief") || has("master")) && config["task"]["type"] != "evaluator"
}

/// Runs the task that `text` describes as a service, which uses no GPU.
pub fn add_parameter_server(
    request: &Request,
    text: &str,
    master_as_chief: bool,
    launch: &mut Launch,
) {
    let mut config: Value = serde_json::from_str(text).unwrap_or_default();
    if master_as_chief {
        rename_master(&mut config);
    }
    let argv =
        [&request.python, "-u", "-c", include_str!("parameter_server.py"), &config.to_string()];
    launch.effects.add_service("ps", argv, &[]);
}

/// Gives whether there was a master.
fn rename_master(config: &mut Value) -> bool {
    let Some(cluster) = config.get_mut("cluster").and_then(Value::as_object_mut) else {
        return false;
    };
    let Some(master) = cluster.remove("master") else { return false };
    if !is_empty(&master) {
        cluster.insert("chief".into(), master);
    }
    if let Some(job) = config.pointer_mut("/task/type").filter(|job| **job == "master") {
        *job = "chief".into();
    }
    true
}

fn is_empty(job: &Value) -> bool {
    job.as_array().is_some_and(Vec::is_empty) || job.as_object().is_some_and(|map| map.is_empty())
}

/// Clusters that suit other strategies, but that `MultiWorkerMirroredStrategy` cannot run.
fn hazards(config: &Value) -> Vec<String> {
    let jobs = config.get("cluster").and_then(Value::as_object).into_iter().flatten();
    jobs.filter_map(|(name, tasks)| match name.as_str() {
        _ if is_empty(tasks) => Some(format!(
            "TF_CONFIG lists the empty job `{name}`, which can crash MultiWorkerMirroredStrategy. Remove it."
        )),
        "master" => Some(format!(
            "TF_CONFIG has a `master`, which MultiWorkerMirroredStrategy rejects. \
             To rename it, pass --set {MASTER_AS_CHIEF}=true."
        )),
        "ps" => Some(
            "TF_CONFIG lists parameter servers. MultiWorkerMirroredStrategy hangs with them; \
             if that is your strategy, remove the `ps` job."
                .into(),
        ),
        _ => None,
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_master_does_not_displace_the_chief() {
        let mut config =
            json!({"cluster": {"master": [], "chief": ["a:1"]}, "task": {"type": "chief"}});
        assert!(rename_master(&mut config));
        assert_eq!(config["cluster"], json!({"chief": ["a:1"]}));
    }

    #[test]
    fn each_hazard_has_its_warning() {
        let warnings = hazards(
            &json!({"cluster": {"chief": [], "master": ["a:1"], "ps": ["b:1"], "worker": ["c:1"]}}),
        );
        assert_eq!(warnings.len(), 3);
        for (warning, word) in warnings.iter().zip(["`chief`", MASTER_AS_CHIEF, "`ps`"]) {
            assert!(warning.contains(word), "{warning}");
        }
    }
}
