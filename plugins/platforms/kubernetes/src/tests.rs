//! What a plan does not show. Whole situations are conformance cases.

use muster_sdk::testing::Snapshot;

use super::*;

fn detect(hostname: &str, variables: &[(&str, &str)]) -> Detection {
    let add = |node: Snapshot, &(name, value)| node.with_variable(name, value);
    let node = variables.iter().fold(Snapshot::new(hostname), add);
    Kubernetes::detect(&node, &Request::default()).unwrap()
}

#[test]
fn the_pods_of_an_older_pytorchjob_agree_although_the_master_is_told_localhost() {
    let pods = [("bert-master-0", "localhost", "0"), ("bert-worker-0", "bert-master-0", "1")];
    let [master, worker] = pods.map(|(name, address, rank)| {
        let variables = [("MASTER_ADDR", address), ("WORLD_SIZE", "2"), ("RANK", rank)];
        detect(name, &variables).into_answer().unwrap().topology
    });
    assert_eq!((master.job_id, master.coordinator), (worker.job_id, worker.coordinator));
}

#[test]
fn each_group_of_a_leaderworkerset_is_a_job_of_its_own() {
    let job_id = |leader, index| {
        let variables =
            [("LWS_LEADER_ADDRESS", leader), ("LWS_GROUP_SIZE", "2"), ("LWS_WORKER_INDEX", index)];
        detect("pod", &variables).into_answer().unwrap().topology.job_id.unwrap()
    };
    assert_eq!(job_id("set-0.set", "0"), job_id("set-0.set", "1"));
    assert_ne!(job_id("set-0.set", "0"), job_id("set-1.set", "0"));
}

#[test]
fn an_index_without_a_count_is_warned_about_only_beside_an_address() {
    for (address, warnings) in [("", 0), ("train-0.train", 1)] {
        let variables = [("JOB_COMPLETION_INDEX", "1"), ("MASTER_ADDR", address)];
        let Detection::Absent(absence) = detect("train-1", &variables) else {
            panic!("the pod is on its own");
        };
        assert_eq!(absence.warnings.len(), warnings);
    }
}
