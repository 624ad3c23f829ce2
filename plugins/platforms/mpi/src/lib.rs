//! Ranks started by mpirun, which numbers them well and does not say where any of them is.

mod grace;
mod launcher;

use muster_sdk::{Detection, Endpoint, Node, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::allocation::Scheduler;
use scheduler::ending::Manager;
use scheduler::{Ranks, azure, coordinator, flags, hosts, membership};

use crate::launcher::Launcher;

struct Mpi;

muster_sdk::platform!(Mpi);

impl Platform for Mpi {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        Ok(flags::heed(request, detect_rank(node, request)?))
    }
}

fn detect_rank(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some((launcher, rank)) = Launcher::find(node) else {
        return Ok(Detection::absent("no MPI launcher gave this process a rank"));
    };
    let ranks = launcher.ranks(node, &rank)?;
    let mut topology = ranks.topology(launcher.name, None, launcher.node_count(node, &ranks)?);
    if ranks.on_one_node() {
        let only = Topology::alone(launcher.name, &node.hostname()).nodes.into_iter();
        topology.nodes = only.map(|only| Node { member_count: ranks.size, ..only }).collect();
    } else if !membership::has_store(request) && needs_first_host(node, request)? {
        topology.coordinator = Some(first_host_of_job(node, &launcher, &ranks)?);
    }
    if let Some(scheduler) = Scheduler::around(node) {
        Manager::Scheduler(scheduler).describe(node, &mut topology);
    }
    let mut answer = coordinator::answer(node, request, topology, launcher.job_id(node), &[])?;
    if launcher.kills_early {
        answer.effects.warnings.extend(grace::warning(node, request));
    }
    Ok(answer.into())
}

/// Whether the user gave no address, or gave loopback in a job that knows a better one.
fn needs_first_host(node: &dyn Surroundings, request: &Request) -> Result<bool, Refusal> {
    let Some(given) = coordinator::given_address(node, request) else { return Ok(true) };
    Ok(hosts::names_loopback(&given)
        && (Scheduler::around(node).is_some() || azure::first_host(node)?.is_some()))
}

/// Unless it is told otherwise, mpirun puts rank 0 on the first host of the job that it runs in.
fn first_host_of_job(
    node: &dyn Surroundings,
    launcher: &Launcher,
    ranks: &Ranks,
) -> Result<Endpoint, Refusal> {
    if let Some(first) = azure::first_host(node)? {
        return Ok(first);
    }
    let refuse = |cause: &str| {
        let remedy =
            format!("Name the host of rank 0: `{} MASTER_ADDR=HOST ...`.", launcher.export);
        Refusal::new("MASTER_ADDR", format!("it is not set, or is loopback, and {cause}"), remedy)
    };
    let listed = Scheduler::ALL.iter().find_map(|scheduler| scheduler.hosts(node).transpose());
    let Some(hosts) = listed.transpose()? else {
        return Err(refuse(&format!("{} does not say where rank 0 runs", launcher.name)));
    };
    // Only rank 0 can see that the guess is wrong, and its refusal explains the others' wait.
    match hosts::find(&hosts, &node.hostname()) {
        Some(place @ 1..) if ranks.rank == 0 => Err(refuse(&format!(
            "rank 0 runs on {}, while the others would look for it on the job's first host, {}",
            hosts[place], hosts[0]
        ))),
        _ => Ok(Endpoint::host(&hosts[0])),
    }
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    fn open_mpi(rank: u32, size: u32, local_size: u32, nodes: &str) -> Topology {
        let node = Snapshot::new("n")
            .with_variable("OMPI_COMM_WORLD_RANK", &rank.to_string())
            .with_variable("OMPI_COMM_WORLD_SIZE", &size.to_string())
            .with_variable("OMPI_COMM_WORLD_LOCAL_RANK", "0")
            .with_variable("OMPI_COMM_WORLD_LOCAL_SIZE", &local_size.to_string())
            .with_variable("OMPI_MCA_orte_num_nodes", nodes)
            .with_variable("PMIX_NAMESPACE", "prterun-head-492@1")
            .with_variable("MASTER_ADDR", "first");
        Mpi::detect(&node, &Request::default()).unwrap().into_answer().unwrap().topology
    }

    #[test]
    fn nodes_are_counted_and_ranked_only_where_that_is_certain() {
        for (topology, node_count, node_rank) in [
            (open_mpi(0, 4, 4, ""), Some(1), Some(0)),
            (open_mpi(2, 4, 1, "4"), Some(4), Some(2)),
            (open_mpi(2, 4, 2, "2"), Some(2), None),
            (open_mpi(3, 4, 1, "2"), Some(2), None),
            (open_mpi(2, 4, 1, ""), None, None),
            (open_mpi(2, 4, 2, "4"), None, None),
        ] {
            assert_eq!(topology.node_count, node_count, "{topology:?}");
            assert_eq!(topology.position().unwrap().node_rank, node_rank, "{topology:?}");
        }
    }

    #[test]
    fn the_ranks_of_a_run_agree_on_its_identity_and_port() {
        let (first, second) = (open_mpi(0, 2, 1, ""), open_mpi(1, 2, 1, ""));
        assert_eq!(first.job_id.as_deref(), Some("mpi-prterun-head-492@1"));
        assert!(first.coordinator.as_ref().unwrap().port.is_some());
        assert_eq!((first.job_id, first.coordinator), (second.job_id, second.coordinator));
    }
}
