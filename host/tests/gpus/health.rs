//! Watching the GPUs while a job runs, against a double of NVML.

use std::fs;

use serde_json::{Value, json};

use crate::node::{Node, together};
use crate::support::{Finished, MUSTER, finish, wait_until};

fn node() -> Node {
    Node::new("gpus=2").with_nvml()
}

/// Rank 1 does `fault` in the first attempt, and rank 0 waits to be stopped.
fn script(fault: &str) -> String {
    format!(
        "echo started $MUSTER_ATTEMPT; case $MUSTER_ATTEMPT.$MUSTER_RANK in 0.0) sleep 999;; 0.1) {fault};; esac"
    )
}

fn run(node: &Node, fault: &str) -> Finished {
    node.muster(&["run", "--max-restarts=1", "--report=report.json", "sh", "-c", &script(fault)])
}

fn report(node: &Node) -> Value {
    serde_json::from_slice(&fs::read(node.path("report.json")).unwrap()).unwrap()
}

#[test]
fn a_bad_gpu_is_the_cause_and_is_not_restarted_on() {
    for (fault, words) in [
        ("echo 79 > nvml/1.xid", "has fallen off the bus (Xid 79)"),
        ("echo 74 > nvml/1.xid", "had an NVLink error (Xid 74)"),
        ("echo 1 > nvml/1.ecc", "had an uncorrectable memory error"),
        ("echo 1 > nvml/1.field145", "has bad memory that it could not retire"),
        ("echo 2 > nvml/1.field230", "needs its node rebooted"),
    ] {
        let node = node();
        let job = run(&node, &format!("{fault}; exit 3")).exited(3);
        assert!(
            job.stderr.contains("no restart, since GPU 1 on ") && !job.stdout.contains("started 1"),
            "{job:?}"
        );
        let cause = report(&node)["cause"].as_str().unwrap().lines().next().unwrap().to_owned();
        assert!(cause.starts_with("GPU 1 on ") && cause.contains(words), "{cause}");
    }
}

#[test]
fn a_bad_program_is_restarted_in_place_and_its_xid_is_named() {
    for xid in [31, 94, 7_777] {
        let job = run(&node(), &format!("echo {xid} > nvml/1.xid; exit 3")).exited(0);
        assert!(job.stderr.contains(&format!("(Xid {xid})")), "{job:?}");
    }
}

#[test]
fn gpus_are_matched_by_uuid_and_others_are_ignored() {
    let node = || Node::new("gpus=4").with_nvml().with_variable("CUDA_VISIBLE_DEVICES", "3,0");
    assert!(run(&node(), "echo 79 > nvml/3.xid; exit 3").exited(3).stderr.contains("GPU 0 on "));
    run(&node(), "echo 79 > nvml/1.xid; exit 3").exited(0);
}

#[test]
fn workers_that_hang_on_a_lost_gpu_are_stopped() {
    for fault in ["echo 79 > nvml/1.xid", "echo 15 > nvml/nvmlDeviceGetTemperature"] {
        let job = run(&node(), &format!("{fault}; sleep 999")).exited(125);
        assert!(job.stderr.contains("has fallen off the bus"), "{job:?}");
    }
}

#[test]
fn a_spare_takes_the_place_of_a_node_with_a_bad_gpu() {
    let nodes = [(); 3].map(|()| Node::new("gpus=1").with_nvml());
    let script = script("echo 48 > nvml/0.xid; exit 3");
    let [first, bad, spare] =
        together(&nodes, 3, "run", &["--spare-nodes=1", "sh", "-c", &script]).try_into().unwrap();
    assert!(first.exited(0).stderr.contains("had an uncorrectable memory error (Xid 48)"));
    assert!(bad.exited(125).stderr.contains("(Xid 48)"));
    assert_eq!(spare.exited(0).stdout, "[1] started 1\n");
}

#[test]
fn a_spare_with_a_bad_gpu_leaves_before_it_is_needed() {
    let nodes = [node(), node().with_file("nvml/0.field230", "1")];
    let [first, spare] =
        together(&nodes, 2, "run", &["--spare-nodes=1", "sleep", "2"]).try_into().unwrap();
    assert!(first.exited(0).stderr.contains("needs a reset"));
    spare.exited(125);
}

#[test]
fn a_first_attempt_on_a_gpu_that_wants_a_reset_gets_a_warning() {
    let job = node().with_file("nvml/0.field230", "1").muster(&["run", "true"]).exited(0);
    assert!(
        job.stderr.contains("needs a reset, its driver says; if this attempt fails"),
        "{job:?}"
    );
}

#[test]
fn a_restart_waits_until_the_old_workers_memory_is_free() {
    let node = node();
    let (taken, mut command) =
        (node.path("nvml/1.used"), node.command(&["run", "--max-restarts=1", "sh", "-c"]));
    command.arg("if [ $MUSTER_ATTEMPT = 0 ]; then echo 60000 > nvml/1.used; exit 3; fi; [ ! -e nvml/1.used ]");
    let job = std::thread::spawn(move || finish(&mut command));
    wait_until("the memory is taken", || taken.exists());
    std::thread::sleep(std::time::Duration::from_secs(2));
    fs::remove_file(taken).unwrap();
    job.join().unwrap().exited(0);
}

#[test]
fn a_library_that_is_missing_or_sick_costs_only_the_knowledge() {
    let sick = |(function, how): (&str, &str)| node().with_file(&format!("nvml/{function}"), how);
    let faults = [
        ("nvmlInit_v2", "hang"),
        ("nvmlInit_v2", "18"),
        ("nvmlDeviceGetFieldValues", "crash"),
        ("nvmlDeviceGetHandleByUUID", "4242"),
    ];
    for node in faults.map(sick).into_iter().chain([Node::new("gpus=2")]) {
        run(&node, "exit 3").exited(0);
    }
    run(&node(), "echo hang > nvml/nvmlDeviceGetTemperature; exit 3").exited(0);
    run(&sick(("nvmlDeviceRegisterEvents", "3")), "echo 1 > nvml/1.field230; exit 3").exited(3);
}

#[test]
fn status_and_doctor_show_health_use_memory_and_temperature() {
    let node = node()
        .with_file("nvml/1.throttle", "64")
        .with_file("nvml/1.used", "20480")
        .with_file("nvml/0.field144", "1");
    let ask = format!(
        "[ $MUSTER_RANK = 1 ] || {{ {MUSTER} status --pid $PPID --json > json; {MUSTER} status --pid $PPID; }}"
    );
    let screen = node.muster(&["run", "sh", "-c", &ask]).exited(0).stdout;
    assert!(screen.contains("ok, 97% busy, 20/80 GiB, 61 °C, throttled by heat"), "{screen}");
    assert!(screen.contains("has bad memory to retire at its next reset"), "{screen}");
    let status: Value = serde_json::from_slice(&fs::read(node.path("json")).unwrap()).unwrap();
    let doctor = node.muster(&["doctor", "--json"]).json();
    assert_eq!(status["nodes"][0]["gpus"], doctor["health"]);
    assert_eq!(
        (&doctor["health"][0]["health"], &doctor["health"][1]["used_bytes"]),
        (&json!("warning"), &json!(20_u64 << 30))
    );
    let bad = node.with_file("nvml/1.field230", "1");
    assert!(bad.muster(&["doctor"]).exited(125).stdout.contains("it needs a reset"));
    bad.muster(&["run", "--check-devices", "true"]).exited(125);
}
