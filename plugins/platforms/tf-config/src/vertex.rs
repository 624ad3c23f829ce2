//! `CLUSTER_SPEC` in the terms that TensorFlow understands.

use serde_json::{Map, Value, json};

use crate::dialect::{Dialect, Duty};
use crate::document::{Document, Job};

/// The `TF_CONFIG` that Vertex AI would write, which never lists evaluators.
pub fn as_tf_config(document: &Document) -> String {
    let name = |duty| Dialect::TfConfig.job_name(duty);
    let listed = document.jobs.iter().filter(|job| job.duty != Duty::Evaluator);
    let cluster: Map<_, _> = listed.map(|job| (name(job.duty).into(), addresses(job))).collect();
    let task = json!({"type": name(document.task.duty), "index": document.task.index});
    json!({"cluster": cluster, "task": task, "environment": "cloud"}).to_string()
}

fn addresses(job: &Job) -> Value {
    if job.addresses.keys().copied().eq(0..job.addresses.len() as u32) {
        job.addresses.values().map(ToString::to_string).collect()
    } else {
        job.addresses
            .iter()
            .map(|(index, address)| (index.to_string(), address.to_string()))
            .collect()
    }
}
