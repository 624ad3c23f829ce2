//! AWS's build of PyTorch/XLA: one process a node runs `xla_spawn`, which starts a rank for each
//! GPU and derives that rank's XRT variables from the node's.

#[cfg(test)]
mod tests;

use muster_sdk::{
    Command, CommandKind, DeviceKind, Effects, Endpoint, EnvChange, Framework, Launch, Layout,
    Preferences, Refusal, Request, Step, Surroundings, Topology, Worker, excerpt,
};

struct XlaSpawn;

muster_sdk::framework!(XlaSpawn);

const SPAWNER: &str = "torch_xla.distributed.xla_spawn";
const WORKER_PORT: u16 = 43857;
const MESH_PORT: u16 = 53957;
const LOCATION: &str = "framework xla-spawn";

impl Framework for XlaSpawn {
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("xla-spawn")?;
        gpu_count(node)?;
        request.command.as_ref().map_or(Ok(()), require_script)?;
        let needs_peers = topology.nodes.len() != topology.member_count as usize;
        Ok(Preferences { needs_peers, ..Preferences::worker_per_node() })
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        require_like_nodes(layout)?;
        let gpus = gpu_count(node)?;
        let argv =
            request.command.as_ref().map(|script| spawner(script, gpus).argv(&request.python));
        let effects = Effects {
            env: variables(layout, gpus),
            steps: installation_checks(&request.python),
            notes: vec!["Starting distributed training through PT-XLA Runtime.".into()],
            ..Effects::default()
        };
        let launch =
            Launch::new(layout, effects, |_| Worker { argv: argv.clone(), ..Worker::new([]) });
        Ok(Launch { world_size: Some(layout.node_count.saturating_mul(gpus)), ..launch })
    }
}

fn gpu_count(node: &dyn Surroundings) -> Result<u32, Refusal> {
    match node.devices()?.count_of(DeviceKind::Cuda) {
        0 => Err(Refusal::new(
            LOCATION,
            "it trains on GPUs only, and this node has no GPU",
            "Use a GPU instance, or another framework.",
        )),
        gpus => Ok(gpus),
    }
}

/// The spawner imports the script's file and calls its `_mp_fn`.
fn require_script(command: &Command) -> Result<(), Refusal> {
    // An interpreter's name says little without its script's.
    let target = match command.arguments.first().filter(|word| !word.starts_with('-')) {
        Some(script) => excerpt(&format!("{} {script}", command.target)),
        None => excerpt(&command.target),
    };
    let (cause, remedy) = match command.kind {
        CommandKind::Script => return Ok(()),
        CommandKind::Module => (
            format!(
                "the entry point {target} runs as a Python package, which xla_spawn cannot start"
            ),
            "Name a .py script that defines _mp_fn, with no setup.py beside it.",
        ),
        CommandKind::Program => (
            format!("the entry point {target} is not a Python script"),
            "Name a .py script that defines _mp_fn, with no interpreter or wrapper before it.",
        ),
    };
    Err(Refusal::new(LOCATION, cause, remedy))
}

/// Each node works out every rank's address on the assumption that all nodes are like itself.
fn require_like_nodes(layout: &Layout) -> Result<(), Refusal> {
    if layout.world_size != layout.node_count {
        let cause = format!(
            "{} processes on {} node(s) would each start a rank for every GPU",
            layout.world_size, layout.node_count
        );
        let remedy = "Start one muster a node, without --nproc-per-node, or use --framework xrt.";
        return Err(Refusal::new(LOCATION, cause, remedy));
    }
    match &layout.imbalance {
        Some(imbalance) => Err(Refusal::new(
            LOCATION,
            format!("every node must have the same number of GPUs, but {imbalance}"),
            "Use nodes of one kind.",
        )),
        None => Ok(()),
    }
}

fn spawner(script: &Command, gpus: u32) -> Command {
    let mut arguments = vec!["--num_gpus".into(), gpus.to_string(), script.target.clone()];
    arguments.extend_from_slice(&script.arguments);
    Command::new(CommandKind::Module, SPAWNER, arguments)
}

fn variables(layout: &Layout, gpus: u32) -> Vec<EnvChange> {
    let addresses: Vec<_> = match layout.peers.as_slice() {
        [] => layout.topology.nodes.iter().map(|node| &node.address).collect(),
        peers => peers.iter().collect(),
    };
    let worker = |(rank, address): (usize, &&Endpoint)| {
        format!("localservice:{rank};{}", Endpoint::new(&address.host, WORKER_PORT))
    };
    let workers: Vec<_> = addresses.iter().enumerate().map(worker).collect();
    let mesh = match layout.node_count {
        1 => EnvChange::unset("XRT_MESH_SERVICE_ADDRESS", "a lone node picks its own"),
        _ => EnvChange::set(
            "XRT_MESH_SERVICE_ADDRESS",
            Endpoint::new(&layout.coordinator_host, MESH_PORT),
            "where the nodes meet",
        ),
    };
    vec![
        EnvChange::set("XRT_HOST_ORDINAL", layout.node_rank, "this node's rank"),
        EnvChange::set("XRT_SHARD_WORLD_SIZE", layout.node_count, "the number of nodes"),
        EnvChange::set("XRT_WORKERS", workers.join("|"), "each node's first worker port"),
        EnvChange::set("GPU_NUM_DEVICES", gpus, "this node's GPUs"),
        mesh,
    ]
}

fn installation_checks(python: &str) -> Vec<Step> {
    let check = |module, failure: String| {
        let argv = [python, "-c", include_str!("find_module.py"), module];
        Step::new(format!("Looking for {module}"), argv, failure)
    };
    vec![
        check(
            "torch_xla",
            format!(
                "torch_xla is not installed for {python}. Use an image with AWS's build of PyTorch/XLA."
            ),
        ),
        check(
            SPAWNER,
            format!(
                "the installed torch_xla has no {SPAWNER}, which only AWS's build provides. \
                 Use a Training Compiler image, or --framework xla with an open-source build."
            ),
        ),
    ]
}
