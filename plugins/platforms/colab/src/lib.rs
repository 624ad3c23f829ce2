//! Colab and Kaggle: one node with a CPU, GPUs, TPU chips of its own, or a TPU node nearby.

use muster_sdk::{
    Accelerator, Answer, Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology,
    excerpt,
};
use scheduler::ending;
use tpu::{Source, value};

struct Colab;

muster_sdk::platform!(Colab);

/// Kaggle's come first, because its image is built on Colab's and sets those too.
const SIGNS: [(&str, &str); 7] = [
    ("KAGGLE_KERNEL_RUN_TYPE", "Kaggle"),
    ("KAGGLE_URL_BASE", "Kaggle"),
    ("COLAB_RELEASE_TAG", "Colab"),
    ("COLAB_BACKEND_VERSION", "Colab"),
    ("COLAB_GPU", "Colab"),
    ("COLAB_TPU_1VM", "Colab"),
    ("COLAB_TPU_ADDR", "Colab"),
];

/// A key of a topology's `extra`: a later platform that finds a group takes this one's place.
const YIELDS_TO_GROUP: &str = "yields-to-group";

/// Every TPU node that a notebook could have was a v2-8 or a v3-8.
const NODE_CHIPS: u32 = 4;
const NODE_CORES: u32 = 8;
const NODE_PORT: u16 = 8470;

impl Platform for Colab {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let Some((_, service)) = SIGNS.iter().find(|(name, _)| node.variable(name).is_some())
        else {
            return Ok(Detection::absent("none of Colab's or Kaggle's variables is set"));
        };
        let mut answer = match tpu::local_devices(node)? {
            0 => without_chips(node, request, service)?,
            _ => tpu::detect(node, request, slice_source(node))?,
        };
        // A spawned process cannot see the functions that a notebook's cells define. A job of
        // several hosts is no notebook, whatever its image says.
        if answer.topology.member_count == 1 {
            answer.suggest("start-method", "fork");
        }
        ending::describe_enclosing_job(node, &mut answer.topology);
        Ok(answer.into())
    }
}

/// A hosted TPU runtime has no metadata to ask. Its image, run on a TPU VM of one's own, has.
fn slice_source(node: &dyn Surroundings) -> Source {
    if is_tpu_runtime(node) { Source::Variables } else { Source::of(node) }
}

fn is_tpu_runtime(node: &dyn Surroundings) -> bool {
    ["COLAB_TPU_1VM", "ISTPUVM"].iter().any(|name| value(node, name).is_some_and(|on| on != "0"))
}

fn without_chips(
    node: &dyn Surroundings,
    request: &Request,
    service: &str,
) -> Result<Answer, Refusal> {
    let mut answer = Answer::new(Topology::alone(service, &node.hostname()));
    // The signs are part of the images, which also run in pods and on clusters.
    answer.topology.extra.push((YIELDS_TO_GROUP.into(), "true".into()));
    let Some(address) = tpu_node_address(node)? else {
        tpu::chosen_chip(request, 0)?;
        if is_tpu_runtime(node) {
            let warning = format!("{service} calls this a TPU runtime, but it shows no TPU chips.");
            answer.effects.warnings.push(warning);
        }
        return Ok(answer);
    };
    answer.topology.accelerator = Some(Accelerator {
        generation: String::new(),
        chips: NODE_CHIPS,
        cores: NODE_CORES,
        host_bounds: Vec::new(),
        chip_bounds: Vec::new(),
        slice_hosts: vec![address.host.clone()],
        host_index: 0,
        slice_index: 0,
        slice_count: 1,
        remote: Some(address),
        extra: Vec::new(),
    });
    answer.suggest("framework", "xrt");
    Ok(answer)
}

fn tpu_node_address(node: &dyn Surroundings) -> Result<Option<Endpoint>, Refusal> {
    // TPU_NAME may also be a plain name, which is no address.
    let named = value(node, "TPU_NAME").filter(|name| name.starts_with("grpc://"));
    let (location, text) = match (value(node, "COLAB_TPU_ADDR"), named) {
        (Some(text), _) => ("COLAB_TPU_ADDR", text),
        (None, Some(text)) => ("TPU_NAME", text),
        (None, None) => return Ok(None),
    };
    let address: Endpoint = text.trim_start_matches("grpc://").parse().map_err(|why| {
        let cause = format!("{} is not the address of a TPU node: {why}", excerpt(&text));
        Refusal::new(location, cause, "Give it as HOST:PORT, or restart the runtime.")
    })?;
    Ok(Some(Endpoint::new(address.host, address.port.unwrap_or(NODE_PORT))))
}
