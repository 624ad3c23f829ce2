//! A scheduler that lists a job's nodes in `EXAMPLE_HOSTS`, as `HOST` or `HOST:PORT` with commas
//! between them, and gives each node its place in `EXAMPLE_RANK`.

use muster_sdk::{
    Answer, Detection, Endpoint, MAX_MEMBERS, Platform, Refusal, Request, Surroundings, Topology,
    excerpt, parse_number,
};

const HOSTS: &str = "EXAMPLE_HOSTS";
const RANK: &str = "EXAMPLE_RANK";

struct Scheduler;

muster_sdk::platform!(Scheduler);

impl Platform for Scheduler {
    fn detect(node: &dyn Surroundings, _: &Request) -> Result<Detection, Refusal> {
        let Some(hosts) = node.variable(HOSTS) else {
            return Ok(Detection::absent(format!("{HOSTS} is not set")));
        };
        // From here on, bad input is a refusal. "Not here" would make each node train alone.
        let hosts = parse_hosts(&hosts)?;
        let rank = parse_number(RANK, &node.variable(RANK).unwrap_or_default())?;
        if rank as usize >= hosts.len() {
            let cause = format!("it is {rank}, but {HOSTS} lists {} nodes", hosts.len());
            return Err(Refusal::new(RANK, cause, "Count the nodes from 0."));
        }
        let answer = Answer::new(Topology::of_hosts(HOSTS, hosts, rank));
        Ok(answer.into())
    }
}

fn parse_hosts(text: &str) -> Result<Vec<Endpoint>, Refusal> {
    if text.split(',').count() > MAX_MEMBERS as usize {
        return Err(Refusal::new(HOSTS, "it lists too many nodes", "Use fewer."));
    }
    let parse = |host: &str| {
        host.trim().parse().map_err(|fault| {
            let cause = format!("{} is not an address: {fault}", excerpt(host));
            Refusal::new(HOSTS, cause, "Give HOST or HOST:PORT.")
        })
    };
    text.split(',').map(parse).collect()
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    #[test]
    fn the_first_node_coordinates() {
        let node = Snapshot::new("b").with_variable(HOSTS, "a:1,b").with_variable(RANK, "1");
        let answer = Scheduler::detect(&node, &Request::default()).unwrap().into_answer().unwrap();
        assert_eq!(answer.topology.coordinator, Some(Endpoint::new("a", 1)));
    }
}
