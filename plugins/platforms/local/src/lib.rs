//! This node alone, or static nodes described by `--nnodes`, `--node-rank` and `--master-addr`.

use muster_sdk::{
    Answer, Detection, Endpoint, Node, Platform, Refusal, Request, Surroundings, Topology,
};

struct Local;

muster_sdk::platform!(Local);

impl Platform for Local {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let node_count = request.number("nnodes")?.unwrap_or(1);
        let node_rank = request.number("node-rank")?;
        if let Some(rank) = node_rank.filter(|rank| *rank >= node_count) {
            return Err(Refusal::new(
                "--node-rank",
                format!("{rank} is not below --nnodes, which is {node_count}"),
                "Set --nnodes to the number of nodes, and count their ranks from 0.",
            ));
        }
        let topology = match node_count {
            1 => Topology::alone("this node", &node.hostname()),
            _ => static_nodes(request, node_count, node_rank)?,
        };
        Ok(Answer::new(topology).into())
    }
}

/// Neither the rank nor the address has a default: a forgotten one would hang every node.
fn static_nodes(request: &Request, count: u32, rank: Option<u32>) -> Result<Topology, Refusal> {
    let missing = |what: &str, remedy: String| {
        Refusal::new("--nnodes", format!("{count} nodes were asked for, but {what}"), remedy)
    };
    let Some(rank) = rank else {
        let remedy = format!("Give each node its own --node-rank, from 0 to {}.", count - 1);
        return Err(missing("nothing says which one this is", remedy));
    };
    let Some(address) = request.option("master-addr") else {
        let remedy = "Give every node the address of node 0, in --master-addr.".into();
        return Err(missing("nothing says where they meet", remedy));
    };
    let first: Endpoint = address.parse().map_err(|fault: &str| {
        Refusal::new("--master-addr", fault, "Give the host name or address of node 0.")
    })?;
    let nodes = vec![Node::new(0, first.clone())];
    Ok(Topology { nodes, ..Topology::of_count("--nnodes", first, count, rank) })
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    fn detect(hostname: &str, options: &[(&str, &str)]) -> Result<Topology, Refusal> {
        let options = options.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let request = Request { options, ..Request::default() };
        Ok(Local::detect(&Snapshot::new(hostname), &request)?.into_answer().unwrap().topology)
    }

    #[test]
    fn a_lone_node_runs_whatever_it_is_called() {
        let topology = detect("(none)", &[]).unwrap();
        assert_eq!(topology.nodes[0].address.host, "localhost");
        assert_eq!(topology.coordinator, None);
    }

    #[test]
    fn static_nodes_meet_at_the_given_address() {
        let flags = [("nnodes", "3"), ("node-rank", "2"), ("master-addr", "[fd00::1]")];
        let topology = detect("c", &flags).unwrap();
        assert_eq!((topology.member_count, topology.position().unwrap().index), (3, 2));
        assert_eq!(topology.coordinator, Some(Endpoint::host("fd00::1")));
    }
}
