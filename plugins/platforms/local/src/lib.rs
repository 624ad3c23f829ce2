//! This node alone, or the nodes that torchrun's options or conventional variables describe.

mod exports;
mod given;
#[cfg(test)]
mod properties;

use muster_sdk::{
    Answer, Detection, Endpoint, Node, Place, Platform, Position, Refusal, Request, Surroundings,
    Topology,
};
use scheduler::ending::Manager;
use scheduler::{coordinator, hosts, membership, torchrun};

use crate::exports::Exports;
use crate::given::Given;

struct Local;

muster_sdk::platform!(Local);

impl Platform for Local {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        let request = &torchrun::adopt_store(node, request);
        let given = Given { node, request };
        let (nodes, standalone) = (given.value("nnodes"), given.standalone()?);
        let count = nodes.as_ref().map_or(Ok(1), given::node_count)?;
        let is_standalone = standalone.is_some();
        let mut answer = match (standalone, nodes) {
            (Some(standalone), Some(nodes)) if count > 1 => {
                let cause = format!("it asks for one node, but {} asks for {count}", nodes.name);
                return Err(Refusal::new(standalone, cause, "Leave one of them out."));
            }
            (Some(_), _) => Answer::new(on_free_port(&given)?),
            (None, Some(nodes)) => named(&given, Answer::new(counted(&given, nodes.name, count)?)),
            (None, None) => named(&given, uncounted(&given)?),
        };
        if let Some(manager) = Manager::around(node) {
            manager.describe(node, &mut answer.topology);
        }
        if !is_standalone {
            torchrun::pass_on(node, request, &mut answer);
        }
        Ok(answer.into())
    }
}

fn named(given: &Given, mut answer: Answer) -> Answer {
    answer.topology.job_id = given.value("rdzv-id").map(|id| id.value);
    answer
}

/// The job of the `count` nodes that `source` asks for.
fn counted(given: &Given, source: String, count: u32) -> Result<Topology, Refusal> {
    let rank = node_rank(given, &source, count)?;
    if membership::has_store(given.request) {
        return Ok(ranked(Topology::of_count(source, None, count, 0), rank));
    }
    match count == 1 && !awaits_others(given)? {
        true => one_node(given),
        false => many_nodes(given, source, count, rank),
    }
}

/// Whether a job of one node has an address at which spares and replacements look for it.
fn awaits_others(given: &Given) -> Result<bool, Refusal> {
    let may_have_others = given.is_elastic() && !has_left_the_job(given) && !given.wants_any_port();
    Ok(may_have_others && given.first_node()?.is_some())
}

fn ranked(topology: Topology, rank: Option<u32>) -> Topology {
    let place = rank.map_or(Place::Unranked, |rank| Place::Member(Position::of_node(rank)));
    Topology { place, ..topology }
}

/// Without a count the job is one node, unless other variables describe a group.
fn uncounted(given: &Given) -> Result<Answer, Refusal> {
    let warning = match exports::read(given) {
        Exports::Group(answer) => return Ok(*answer),
        Exports::Unclear(warning) => Some(warning),
        Exports::OneNode => None,
    };
    let mut answer = Answer::new(counted(given, "--nnodes".into(), 1)?);
    answer.effects.warnings.extend(warning);
    Ok(answer)
}

fn node_rank(given: &Given, count_source: &str, count: u32) -> Result<Option<u32>, Refusal> {
    let Some(value) = given.value("node-rank").filter(|_| !has_left_the_job(given)) else {
        return Ok(None);
    };
    let rank = value.number()?;
    if let Some(endpoint) = torchrun::c10d_endpoint(given.node, given.request) {
        // Node 0 is the endpoint's host, so any node may say 0 and that host may say anything.
        let is_host = endpoint.endpoint().is_ok_and(|at| hosts::is_own(given.node, &at.host));
        return Ok(Some(rank).filter(|rank| (1..count).contains(rank) && !is_host));
    }
    if rank >= count {
        if given.takes_extra_nodes() {
            return Ok(None);
        }
        return Err(Refusal::new(
            value.name,
            format!("{rank} is not below {count_source}, which is {count}"),
            "Set --nnodes to the number of nodes, and count their ranks from 0.",
        ));
    }
    Ok(Some(rank))
}

/// `--nnodes 1` runs alone, even where the variables place this node in a larger job.
fn has_left_the_job(given: &Given) -> bool {
    given.request.option("nnodes") == Some("1")
        && given.request.option("node-rank").is_none()
        && given.node.variable("PET_NNODES").is_some_and(|count| !matches!(&*count, "1" | "1:1"))
}

fn one_node(given: &Given) -> Result<Topology, Refusal> {
    // Under c10d the endpoint only serves to find other nodes.
    if has_left_the_job(given) || given.wants_any_port() || given.is_c10d()? {
        return on_free_port(given);
    }
    let on_loopback = given.master_port()?.map(|port| Endpoint::new("127.0.0.1", port));
    match given.first_node()?.or(on_loopback) {
        None => on_free_port(given),
        coordinator => Ok(Topology { coordinator, ..alone(given) }),
    }
}

fn on_free_port(given: &Given) -> Result<Topology, Refusal> {
    let coordinator = given.value("local-addr").map(|address| address.endpoint()).transpose()?;
    Ok(Topology { coordinator, ..alone(given) })
}

fn alone(given: &Given) -> Topology {
    Topology::alone("this node", &given.node.hostname())
}

/// Neither the rank nor the address has a default: a forgotten one would hang every node.
fn many_nodes(
    given: &Given,
    source: String,
    count: u32,
    rank: Option<u32>,
) -> Result<Topology, Refusal> {
    let missing = |what: &str, remedy: String| {
        let up_to = if given.takes_extra_nodes() { "up to " } else { "" };
        let cause = format!("{up_to}{count} nodes were asked for, but {what}");
        Err(Refusal::new(&source, cause, remedy))
    };
    given.is_c10d()?;
    if rank.is_none() && given.endpoint().is_none() && !given.is_elastic() {
        let remedy = format!("Give each node its own --node-rank, from 0 to {}.", count - 1);
        return missing("nothing says which one this is", remedy);
    }
    let Some(first) = given.first_node()? else {
        let remedy = "Give every node the address of node 0, in --master-addr.".into();
        return missing("nothing says where they meet", remedy);
    };
    let nodes = vec![Node::new(0, first.clone())];
    let mut topology =
        ranked(Topology { nodes, ..Topology::of_count(source, first, count, 0) }, rank);
    if given.endpoint_decides() {
        coordinator::settle(&mut topology);
    }
    Ok(topology)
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
    fn an_endpoint_needs_no_rank() {
        let topology = detect("c", &[("nnodes", "3"), ("rdzv-endpoint", "a:7")]).unwrap();
        assert_eq!(topology.place, Place::Unranked);
        assert_eq!(topology.coordinator, Some(Endpoint::new("a", 7)));
    }

    #[test]
    fn nnodes_1_leaves_the_job_that_the_variables_describe() {
        let node = [("PET_NNODES", "4"), ("PET_NODE_RANK", "3"), ("PET_MASTER_ADDR", "a")]
            .into_iter()
            .fold(Snapshot::new("d"), |node, (name, value)| node.with_variable(name, value));
        let request =
            Request { options: vec![("nnodes".into(), "1".into())], ..Request::default() };
        let topology = Local::detect(&node, &request).unwrap().into_answer().unwrap().topology;
        assert_eq!((topology.member_count, topology.coordinator), (1, None));
    }

    #[test]
    fn static_nodes_meet_at_the_given_address() {
        let flags = [("nnodes", "3"), ("node-rank", "2"), ("master-addr", "[fd00::1]")];
        let topology = detect("c", &flags).unwrap();
        assert_eq!((topology.member_count, topology.position().unwrap().index), (3, 2));
        assert_eq!(topology.coordinator, Some(Endpoint::host("fd00::1")));
    }
}
