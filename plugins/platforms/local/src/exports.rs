//! A group that only conventional variables describe, as under a scheduler that has no plugin.
//!
//! The same variables linger in shells, and `WORLD_SIZE` may count nodes or GPUs. So the node joins
//! only a group that has one reading, and otherwise runs alone with a warning.

use muster_sdk::{Answer, Endpoint, Node, Refusal, Surroundings, Topology};
use scheduler::allocation::Scheduler;
use scheduler::signs::{NODE_COUNTS, Signs};
use scheduler::{Variable, coordinator, hosts, processes};

use crate::given::Given;

pub enum Exports {
    /// They describe no more than this node.
    OneNode,
    Group(Box<Answer>),
    /// A warning that says why the node cannot join the group that they suggest.
    Unclear(String),
}

/// Why the node cannot join, as a clause.
struct Obstacle(String);

impl From<Refusal> for Obstacle {
    fn from(Refusal { location, cause, .. }: Refusal) -> Self {
        Self(format!("in {location}, {cause}"))
    }
}

fn obstacle<T>(clause: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle(clause.into()))
}

pub fn read(given: &Given) -> Exports {
    let Some(signs) = Signs::read(given.node) else { return Exports::OneNode };
    // A scheduler's own plugin has warned already if the job has nodes that go unused.
    if !signs.are_plain && (Scheduler::around(given.node).is_some() || fit_this_node(given)) {
        return Exports::OneNode;
    }
    match group(given) {
        Ok(topology) => Exports::Group(Box::new(join(topology))),
        Err(Obstacle(clause)) => Exports::Unclear(signs.warning(&clause)),
    }
}

/// Whether the variables describe just the workers that this node will start anyway.
fn fit_this_node(given: &Given) -> bool {
    let number = |name| Variable::read(given.node, name)?.value.parse::<u32>().ok();
    let address = coordinator::given_address(given.node, given.request);
    address.is_none_or(|address| hosts::names_loopback(&address))
        && number("RANK").is_none_or(|rank| rank == 0)
        && number("WORLD_SIZE") == Some(workers(given))
}

fn join(mut topology: Topology) -> Answer {
    let source = topology.source.clone();
    let hint = format!(
        "muster took this group from {source} and the variables beside it. \
         If they are left over from another job, unset them or pass --nnodes 1."
    );
    topology.extra.push((coordinator::MISSING_HINT.into(), hint));
    let mut answer = Answer::new(topology);
    answer.effects.notes.push(format!("This node joins the group that {source} describes."));
    answer
}

fn group(given: &Given) -> Result<Topology, Obstacle> {
    let node = given.node;
    if let Some(mark) = Variable::first(node, &["MUSTER_RANK", "TORCHELASTIC_RUN_ID"]) {
        return obstacle(format!("{} shows that they are another launcher's", mark.name));
    }
    if Scheduler::around(node).is_some() {
        return obstacle("the scheduler's launcher did not start muster on the other nodes");
    }
    let first = first_node(given)?;
    let [size, rank, node_rank, local_rank] =
        ["WORLD_SIZE", "RANK", "NODE_RANK", "LOCAL_RANK"].map(|name| Variable::read(node, name));
    let nodes = exported_node_count(node)?;

    // Only a launcher that starts each process gives it a LOCAL_RANK.
    if let (Some(size), Some(_), Some(_)) = (&size, &rank, &local_rank) {
        let by_share = || {
            let share = Variable::read(node, "LOCAL_WORLD_SIZE")?;
            Some(share.count().and_then(|share| Ok(size.count()?.div_ceil(share))))
        };
        match nodes.as_ref().map(Variable::count).or_else(by_share).transpose()? {
            Some(1) => return obstacle("they place every process on one node"),
            Some(count) => return Ok(processes::topology(node, size, count, first)?),
            None => {}
        }
    }
    if local_rank.is_some_and(|local_rank| local_rank.value != "0") {
        return obstacle("LOCAL_RANK shows a shared node, but nothing counts its processes");
    }
    let (size, rank) = match (nodes, size) {
        (Some(nodes), size) => by_node_count(nodes, size, node_rank, rank)?,
        (None, Some(size)) => by_world_size(given, &first, size, node_rank, rank)?,
        (None, None) => by_pmi(node)?,
    };
    let count = size.count()?;
    let rank = rank.index_below(count, &size.name)?;
    if count == 1 {
        return obstacle(format!("{} is 1", size.name));
    }
    let nodes = vec![Node::new(0, Endpoint::host(&first.host))];
    Ok(Topology { nodes, ..Topology::of_count(size.name, first, count, rank) })
}

fn first_node(given: &Given) -> Result<Endpoint, Obstacle> {
    if given.wants_any_port() {
        return obstacle("the endpoint's port 0 asks for one node");
    }
    let Some(address) = coordinator::given_address(given.node, given.request) else {
        return obstacle("MASTER_ADDR does not say where its nodes meet");
    };
    if hosts::names_loopback(&address) {
        return obstacle(format!("no other node can reach the address in {}", address.name));
    }
    let address = address.endpoint()?;
    Ok(Endpoint { port: coordinator::port(given.node, given.request, address.port)?, ..address })
}

/// The variable that counts the nodes. If several do, they must agree.
fn exported_node_count(node: &dyn Surroundings) -> Result<Option<Variable>, Obstacle> {
    let mut counts = NODE_COUNTS.iter().filter_map(|name| Variable::read(node, name));
    let Some(first) = counts.next() else { return Ok(None) };
    match counts.find(|other| other.value != first.value) {
        Some(other) => obstacle(format!("{} and {} disagree", first.name, other.name)),
        None => Ok(Some(first)),
    }
}

/// The count of nodes and this node's rank, where a variable plainly counts nodes.
fn by_node_count(
    nodes: Variable,
    size: Option<Variable>,
    node_rank: Option<Variable>,
    rank: Option<Variable>,
) -> Result<(Variable, Variable), Obstacle> {
    let rank_counts_nodes = size.is_none_or(|size| size.value == nodes.value);
    match node_rank.or(rank.filter(|_| rank_counts_nodes)) {
        Some(rank) => Ok((nodes, rank)),
        None => obstacle("NODE_RANK does not say which node this is"),
    }
}

/// The same where only `WORLD_SIZE` counts, which must then be shown to count nodes.
fn by_world_size(
    given: &Given,
    first: &Endpoint,
    size: Variable,
    node_rank: Option<Variable>,
    rank: Option<Variable>,
) -> Result<(Variable, Variable), Obstacle> {
    const EITHER: &str = "WORLD_SIZE may count nodes or workers, and NNODES does not say which";
    let (count, workers) = (size.count()?, workers(given));
    match (node_rank, rank) {
        (None, None) => obstacle("neither NODE_RANK nor RANK says which node this is"),
        (Some(node_rank), Some(rank)) if node_rank.value != rank.value => obstacle(EITHER),
        (Some(_), None) if workers > 1 && count.is_multiple_of(workers) => obstacle(EITHER),
        // This is what a shell holds after `export MASTER_ADDR=$(hostname) WORLD_SIZE=$GPUS RANK=0`.
        (None, Some(rank))
            if rank.value == "0" && count == workers && hosts::is_own(given.node, &first.host) =>
        {
            obstacle(EITHER)
        }
        (Some(rank), _) | (None, Some(rank)) => Ok((size, rank)),
    }
}

/// PMI numbers processes and is silent on nodes, which matters only if devices must be shared out.
fn by_pmi(node: &dyn Surroundings) -> Result<(Variable, Variable), Obstacle> {
    match ["PMI_SIZE", "PMI_RANK"].map(|name| Variable::read(node, name)) {
        [Some(_), Some(_)] if node.devices()?.count > 1 => {
            obstacle("PMI_SIZE does not say how many of its processes share this node")
        }
        [Some(size), Some(rank)] => Ok((size, rank)),
        _ => obstacle("neither NNODES nor WORLD_SIZE counts its nodes"),
    }
}

/// How many workers this node is likely to start.
fn workers(given: &Given) -> u32 {
    let asked = given.value("nproc-per-node").and_then(|count| count.value.parse().ok());
    // muster reports a failing driver itself.
    asked.unwrap_or_else(|| given.node.devices().map_or(1, |devices| devices.count)).max(1)
}
