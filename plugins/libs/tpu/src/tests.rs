use muster_sdk::testing::{Snapshot, value_of};
use muster_sdk::{Answer, DeviceKind, Refusal, Request};

use crate::{Source, detect};

/// A GKE host with these variables, each written `NAME=value`.
fn gke(devices: u32, variables: &str) -> Snapshot {
    let node = Snapshot::new("n").with_devices(DeviceKind::Tpu, devices);
    let pairs = variables.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.fold(node.with_variable("TPU_SKIP_MDS_QUERY", "0"), |node, (name, value)| {
        node.with_variable(name, value)
    })
}

/// Host 1 of a v4-16 on Compute Engine, with some of its metadata replaced.
fn pod(changes: &[(&str, &str)]) -> Snapshot {
    let usual = [
        ("tpu-env", "ACCELERATOR_TYPE: 'v4-16'\nHOST_BOUNDS: '1,1,2'\nWORKER_ID: '1'\n"),
        ("worker-network-endpoints", "w0:0:10.0.0.9,w1:1:10.0.0.2\n"),
        ("agent-worker-number", "1"),
    ];
    usual
        .iter()
        .chain(changes)
        .fold(Snapshot::new("n").with_devices(DeviceKind::Tpu, 4), |node, (key, value)| {
            node.with_metadata(&format!("instance/attributes/{key}"), value)
        })
}

fn ask(node: &Snapshot, options: &[(&str, &str)]) -> Result<Answer, Refusal> {
    let options = options.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    detect(node, &Request { options: options.collect(), ..Request::default() }, Source::of(node))
}

fn hosts(node: &Snapshot) -> Vec<String> {
    ask(node, &[]).unwrap().topology.nodes.into_iter().map(|node| node.address.host).collect()
}

fn host_bounds(node: &Snapshot) -> Vec<u32> {
    ask(node, &[]).unwrap().topology.accelerator.unwrap().host_bounds
}

#[track_caller]
fn assert_refused(node: &Snapshot, words: &[&str]) {
    let Refusal { location, cause, remedy, .. } = ask(node, &[]).unwrap_err();
    let message = format!("{location}: {cause}. {remedy}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

const PAIR: &str = "TPU_WORKER_HOSTNAMES=a,b TPU_WORKER_ID=1";

#[test]
fn endpoints_come_in_two_forms_and_keep_their_order() {
    assert_eq!(hosts(&pod(&[])), ["10.0.0.9", "10.0.0.2"]);
    assert_eq!(hosts(&pod(&[("worker-network-endpoints", "z, a")])), ["z", "a"]);
    assert_eq!(
        hosts(&pod(&[("worker-network-endpoints", "a:0:fd00::2,b:1:fd00::1")])),
        ["fd00::2", "fd00::1"]
    );
}

#[test]
fn variables_count_only_when_the_metadata_is_skipped_or_silent() {
    let with_variables = |node: Snapshot| {
        node.with_variable("TPU_WORKER_HOSTNAMES", "a,b").with_variable("TPU_WORKER_ID", "0")
    };
    assert_eq!(
        hosts(&with_variables(pod(&[])).with_variable("TPU_SKIP_MDS_QUERY", ""))[0],
        "10.0.0.9"
    );
    assert_eq!(hosts(&with_variables(pod(&[])).with_variable("TPU_SKIP_MDS_QUERY", "0"))[0], "a");
    assert_eq!(hosts(&with_variables(pod(&[("worker-network-endpoints", "")])))[0], "a");
}

#[test]
fn process_addresses_stand_in_for_host_names() {
    let list = "TPU_PROCESS_ADDRESSES=a:8476,a:8477,b:8476,b:8477 CLOUD_TPU_TASK_ID=1";
    assert_eq!(hosts(&gke(4, list)), ["a", "b"]);
    assert_eq!(hosts(&gke(4, "TPU_PROCESS_ADDRESSES=local")), ["localhost"]);
}

#[test]
fn missing_host_bounds_come_from_the_topology_or_the_type() {
    assert_eq!(host_bounds(&gke(4, &format!("{PAIR} TPU_TOPOLOGY=2x4"))), [1, 2, 1]);
    assert_eq!(host_bounds(&gke(4, &format!("{PAIR} TPU_ACCELERATOR_TYPE=v4-16"))), [1, 1, 2]);
    assert_eq!(host_bounds(&gke(4, "TPU_ACCELERATOR_TYPE=v6e-8 TPU_TOPOLOGY=2x4")), [1, 1, 1]);
    assert!(host_bounds(&gke(4, &format!("{PAIR} TPU_ACCELERATOR_TYPE=v5p-16"))).is_empty());
}

#[test]
fn nonsense_in_the_metadata_is_refused() {
    let endpoints = "worker-network-endpoints";
    assert_refused(&pod(&[(endpoints, "")]), &[endpoints, "TPU_SKIP_MDS_QUERY"]);
    for list in ["<html>", "a:0,b:1", "a,b,", "a:0:$(x),b:1:c"] {
        assert_refused(&pod(&[(endpoints, list)]), &[endpoints, "NAME:ID:ADDRESS"]);
    }
    assert_refused(&pod(&[("tpu-env", "<p>Error: 42</p>")]), &["tpu-env"]);
    assert_refused(&pod(&[("tpu-env", "ACCELERATOR_TYPE: 'big'")]), &["ACCELERATOR_TYPE", "big"]);
    assert_refused(&pod(&[("agent-worker-number", "-1")]), &["agent-worker-number", "0 to 1"]);
    assert_refused(&pod(&[("agent-worker-number", "0")]), &["WORKER_ID", "agent-worker-number"]);
}

#[test]
fn a_host_of_a_pod_is_never_taken_for_the_whole() {
    for shape in ["TPU_HOST_BOUNDS=2,2,1", "TPU_TOPOLOGY=4x4", "TPU_ACCELERATOR_TYPE=v5e-16"] {
        assert_refused(&gke(4, shape), &["TPU_WORKER_HOSTNAMES", "needs 4"]);
    }
    assert_refused(&gke(4, "TPU_WORKER_HOSTNAMES=a,b"), &["TPU_WORKER_ID", "0 to 1"]);
}

#[test]
fn impossible_hardware_is_refused() {
    assert_refused(&gke(3, ""), &["3 TPU devices", "1, 2, 4 or 8"]);
    assert_refused(&gke(1, "TPU_ACCELERATOR_TYPE=tpu7x-8"), &["2, 4, 8 or 16"]);
    assert_refused(
        &gke(2, &format!("{PAIR} TPU_CHIPS_PER_HOST_BOUNDS=2,2,1")),
        &["has 2", "1,2,1"],
    );
    for bounds in ["2", "1,0,2", "1,1,2,1", "4294967295,4294967295,4294967295", "x"] {
        assert_refused(&gke(4, &format!("{PAIR} TPU_HOST_BOUNDS={bounds}")), &["TPU_HOST_BOUNDS"]);
    }
    assert_refused(&gke(4, &format!("{PAIR} TPU_TOPOLOGY=3x3")), &["TPU_TOPOLOGY"]);
    for count in ["0", "40000", "two"] {
        assert_refused(&gke(4, &format!("{PAIR} MEGASCALE_NUM_SLICES={count}")), &["1 to 32768"]);
    }
}

#[test]
fn slices_need_a_coordinator_from_somewhere() {
    let node = gke(4, &format!("{PAIR} MEGASCALE_NUM_SLICES=3 MEGASCALE_SLICE_ID=2"));
    assert_refused(&node, &["MEGASCALE_COORDINATOR_ADDRESS"]);
    let topology = ask(&node, &[("master-addr", "first")]).unwrap().topology;
    assert_eq!((topology.member_count, topology.position().unwrap().index), (6, 5));
    assert_eq!(topology.nodes[0].rank, 4);
}

#[test]
fn only_jax_gets_its_own_port_and_overrides() {
    let coordinator = |variables: &str, framework| {
        let answer = ask(&gke(4, variables), &[("framework", framework)]).unwrap();
        answer.topology.coordinator.map(|address| address.to_string()).unwrap_or_default()
    };
    assert_eq!(coordinator(PAIR, "jax"), "a:8482");
    assert_eq!(coordinator(&format!("{PAIR} JAX_COORDINATOR_PORT=9"), "jax"), "a:9");
    assert_eq!(
        coordinator(&format!("{PAIR} JAX_COORDINATOR_ADDRESS=c:7 JAX_COORDINATOR_PORT=9"), "jax"),
        "c:7"
    );
    assert_eq!(coordinator(&format!("{PAIR} JAX_COORDINATOR_ADDRESS=c:7"), "xla"), "a");
    assert_eq!(coordinator("JAX_COORDINATOR_PORT=9", "jax"), "127.0.0.1:9");
    assert_eq!(coordinator("", "jax"), "");
}

#[test]
fn one_node_on_request_needs_no_description() {
    let answer = ask(&pod(&[("worker-network-endpoints", "")]), &[("nnodes", "1")]).unwrap();
    assert_eq!(answer.topology.member_count, 1);
    assert_eq!(value_of(&answer.effects.env, "TPU_CHIPS_PER_HOST_BOUNDS"), Some("2,2,1"));
    assert!(answer.effects.warnings[0].contains("worker-network-endpoints"));
}

#[test]
fn a_host_listed_twice_is_pointed_out() {
    let answer = ask(&gke(4, "TPU_WORKER_HOSTNAMES=a,a TPU_WORKER_ID=0"), &[]).unwrap();
    assert!(answer.effects.warnings[0].contains("a twice"));
}

#[test]
fn a_lone_host_runs_on_the_chips_that_it_has_and_says_if_they_are_few() {
    let warnings = |variables| ask(&gke(1, variables), &[]).unwrap().effects.warnings;
    assert!(warnings("TPU_ACCELERATOR_TYPE=v5e-1 TPU_CHIPS_PER_HOST_BOUNDS=2,2,1").is_empty());
    assert_eq!(
        warnings("TPU_ACCELERATOR_TYPE=v4-8"),
        ["A v4-8 has 4 chips, but this job found 1."]
    );
}

#[test]
fn containers_that_share_a_host_are_workers_whichever_chips_they_see() {
    let containers = "TPU_ACCELERATOR_TYPE=tpu7x-16 TPU_TOPOLOGY=2x2x2 TPU_WORKER_ID=3 \
                      TPU_PROCESS_ADDRESSES=a:8476,a:8477,b:8476,b:8477 TPU_PROCESS_PORT=8477";
    for (devices, names) in [(8, "a,a,b,b"), (4, "a,a,b,b"), (8, "a,b"), (4, "")] {
        let node = gke(devices, &format!("{containers} TPU_WORKER_HOSTNAMES={names}"));
        assert_eq!(hosts(&node), ["a", "a", "b", "b"]);
        let answer = ask(&node, &[]).unwrap();
        assert_eq!(answer.topology.position().unwrap().index, 3);
        assert_eq!(answer.effects.warnings, [""; 0]);
    }
}

#[test]
fn the_addresses_that_an_earlier_worker_left_are_no_containers() {
    let left = "TPU_PROCESS_ADDRESSES=a:8476,a:8477,b:8476,b:8477 TPU_PROCESS_PORT=8477 \
                CLOUD_TPU_TASK_ID=3";
    assert_eq!(hosts(&gke(2, &format!("{PAIR} {left}"))), ["a", "b"]);
}

#[test]
fn a_host_that_variables_cut_off_from_its_pod_says_so() {
    let confined = pod(&[]).with_variable("TPU_VISIBLE_CHIPS", "2");
    assert_eq!(hosts(&confined).len(), 2);

    let cut_off = confined.with_variable("TPU_PROCESS_BOUNDS", "1,1,1");
    let answer = ask(&cut_off, &[]).unwrap();
    assert_eq!(answer.topology.member_count, 1);
    assert!(answer.effects.warnings[0].contains("TPU_VISIBLE_CHIPS and TPU_PROCESS_BOUNDS"));
    assert_eq!(ask(&cut_off, &[("nnodes", "1")]).unwrap().effects.warnings, [""; 0]);
}
