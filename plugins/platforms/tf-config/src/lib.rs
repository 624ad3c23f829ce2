//! A cluster described by `TF_CONFIG`, or by Vertex AI's `CLUSTER_SPEC`.

mod dialect;
mod document;
mod group;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod vertex;

use muster_sdk::{
    Answer, Detection, DeviceKind, FIXED_SIZE, Platform, Refusal, Request, Surroundings, Topology,
};
use scheduler::ending;

use crate::dialect::Dialect;
use crate::document::Document;

struct TfConfig;

muster_sdk::platform!(TfConfig);

impl Platform for TfConfig {
    fn detect(node: &dyn Surroundings, _: &Request) -> Result<Detection, Refusal> {
        let mut reason = String::from("neither TF_CONFIG nor CLUSTER_SPEC is set");
        for dialect in [Dialect::TfConfig, Dialect::ClusterSpec] {
            let Some(text) = node.variable(dialect.variable()) else { continue };
            let text = text.trim_start_matches('\u{feff}').trim();
            match Document::parse(dialect, text)? {
                Some(document) => return answer(node, document, text).map(Detection::from),
                None => reason = format!("{} describes no cluster", dialect.variable()),
            }
        }
        Ok(Detection::absent(reason))
    }
}

fn answer(node: &dyn Surroundings, document: Document, text: &str) -> Result<Answer, Refusal> {
    let mut topology = group::topology(&document)?;
    let native = match document.dialect {
        Dialect::TfConfig => text.into(),
        Dialect::ClusterSpec => vertex::as_tf_config(&document),
    };
    topology.native.push(("tf-config".into(), native));
    let reason = format!("{} lists every task and its address", document.dialect.variable());
    topology.extra.push((FIXED_SIZE.into(), reason));
    ending::describe_enclosing_job(node, &mut topology);

    let shared_gpus = shared_gpus_warning(node, &topology)?;
    let mut answer = Answer::new(topology);
    answer.effects.warnings.extend(document.task.warning.into_iter().chain(shared_gpus));
    Ok(answer)
}

/// Each task counts as a node of its own, so nothing divides one host's GPUs among its tasks.
fn shared_gpus_warning(
    node: &dyn Surroundings,
    topology: &Topology,
) -> Result<Option<String>, Refusal> {
    let Some(own) = topology.position().and_then(|at| topology.nodes.get(at.index as usize)) else {
        return Ok(None);
    };
    let host = &own.address.host;
    let tasks = topology.nodes.iter().filter(|other| other.address.host == *host).count();
    if tasks == 1 || node.devices()?.count_of(DeviceKind::Cuda) == 0 {
        return Ok(None);
    }
    Ok(Some(format!(
        "{} puts {tasks} tasks on {host}, and each uses all the GPUs that it sees. \
         Make sure that each has its own CUDA_VISIBLE_DEVICES.",
        topology.source
    )))
}
