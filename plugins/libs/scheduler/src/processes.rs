//! Launchers that start a muster for each process, and number it in torch.distributed's variables.

use muster_sdk::{Endpoint, Node, Place, Position, Refusal, Surroundings, Topology};

use crate::Variable;

const ONE_JOB: &str = "Leave these variables as the platform sets them, \
                       or pass --nnodes N --node-rank RANK --master-addr HOST.";

/// The job of `size` processes, dealt out in order to `node_count` nodes in equal shares.
///
/// `RANK` says which process this is, and `NODE_RANK` and `LOCAL_RANK` must agree if they are set.
pub fn topology(
    node: &dyn Surroundings,
    size: &Variable,
    node_count: u32,
    coordinator: Endpoint,
) -> Result<Topology, Refusal> {
    let count = size.count()?;
    if !count.is_multiple_of(node_count) {
        let fault = format!("processes cannot be shared equally by {node_count} nodes");
        return Err(size.refuse(&fault, ONE_JOB));
    }
    let each = count / node_count;
    let index = size.companion(node, "RANK")?.index_below(count, &size.name)?;
    let (node_rank, local_index) = (index / each, index % each);
    for (name, expected) in [("NODE_RANK", node_rank), ("LOCAL_RANK", local_index)] {
        if let Some(given) = Variable::read(node, name)
            && given.number::<u32>()? != expected
        {
            let fault = format!(
                "does not fit RANK {index}, if {} counts {count} processes on {node_count} nodes",
                size.name
            );
            return Err(given.refuse(&fault, ONE_JOB));
        }
    }
    let position =
        Position { index, local_index, local_count: each, ..Position::of_node(node_rank) };
    let first = Node { member_count: each, ..Node::new(0, Endpoint::host(&coordinator.host)) };
    Ok(Topology {
        node_count: Some(node_count),
        nodes: vec![first],
        place: Place::Member(position),
        ..Topology::of_count(&size.name, coordinator, count, 0)
    })
}
