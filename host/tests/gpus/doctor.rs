//! `muster doctor` and `--check-devices`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::node::Node;

/// The JSON report, of a doctor that must exit with this status.
#[track_caller]
pub fn report(node: &Node, options: &[&str], status: i32) -> Value {
    let run = node.muster(&[&["doctor", "--json"], options].concat()).exited(status);
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(report["status"] == "failure", status != 0);
    for finding in findings(&report) {
        assert_eq!(finding["status"] != "ok", finding["remedy"].is_string(), "{finding}");
    }
    report
}

pub fn findings(report: &Value) -> impl Iterator<Item = &Value> {
    report["findings"].as_array().unwrap().iter()
}

#[track_caller]
pub fn assert_finding(report: &Value, check: &str, status: &str, phrase: &str) {
    let fits = |finding: &Value| {
        let says = finding["message"].as_str().unwrap().contains(phrase);
        finding["check"] == check && finding["status"] == status && says
    };
    assert!(findings(report).any(fits), "no {status} of {check} with `{phrase}` in {report:#}");
}

/// Each GPU that is not simply fine, with the check that says so.
fn suspects(report: &Value) -> Vec<(u64, &str)> {
    let bad = findings(report).filter(|finding| finding["status"] != "ok");
    bad.filter_map(|finding| Some((finding["gpu"].as_u64()?, finding["check"].as_str()?))).collect()
}

#[test]
fn a_node_without_gpus_is_healthy() {
    let report = report(&Node::new("gpus=0"), &[], 0);
    let checks: Vec<_> =
        findings(&report).map(|finding| finding["check"].as_str().unwrap()).collect();
    let all = [
        "devices",
        "platform",
        "framework",
        "peers",
        "coordinator",
        "shared-memory",
        "open-files",
        "locked-memory",
    ];
    assert_eq!(checks, all);
    assert_finding(&report, "platform", "ok", "local");
}

#[test]
fn a_gpu_that_is_there_but_not_visible_is_pointed_out() {
    let node = Node::new("gpus=0").with_gpu_near(0, 0, "0").with_kernel_module();
    assert_finding(&report(&node, &[], 0), "devices", "warning", "none is visible");
}

#[test]
fn eight_healthy_gpus_are_each_tested_and_measured() {
    let node = Node::new("gpus=8");
    let report = report(&node, &[], 0);
    assert_eq!(suspects(&report), []);
    for gpu in 0..8 {
        let measured = &report["measurements"][gpu];
        let speed =
            |route| (measured[format!("{route}_bytes_per_second")].as_f64().unwrap() / 1e9).round();
        assert_eq!(["to_gpu", "to_host", "within_gpu"].map(speed), [24.0, 20.0, 800.0]);
        assert_eq!(measured["tested_bytes"], 16 << 20);
    }
    let calls =
        ["cuInit", "cuLaunchKernel", "cuMemcpyPeer"].map(|name| node.callers_of(name).len());
    assert_eq!(calls, [1, 8, 8 * 3]);
}

#[test]
fn the_table_shows_the_gpus_and_their_peers() {
    let node = Node::new("gpus=8 miscompute=4").with_gpu_near(0, 1, "0");
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "0,1,4");
    let table = node.muster(&["doctor"]).exited(125).stdout;
    let start = "\
GPU  Name      Memory   In use  PCI address   NUMA  To GPU     To host    Within GPU
0    Test GPU  512 MiB  0 KiB   0000:a0:00.0  1     24.0 GB/s  20.0 GB/s  800.0 GB/s
1    Test GPU  512 MiB  0 KiB   0000:a1:00.0  -     24.0 GB/s  20.0 GB/s  800.0 GB/s
2    Test GPU  512 MiB  -       0000:a4:00.0  -     -          -          -

Peers  0    1    2
0      -    yes  no
1      yes  -    no
2      no   no   -

";
    let heading = format!("Checking {}\n\n", rustix::system::uname().nodename().to_string_lossy());
    assert!(table.starts_with(&(heading + start)), "{table}");
    assert!(
        table.contains("failure  GPU 2") && table.contains("Do not train on this GPU"),
        "{table}"
    );
    assert!(table.ends_with("\nThis node is not fit to train.\n"), "{table}");
}

#[test]
fn each_fault_is_blamed_on_its_own_gpu() {
    for (fault, phrase) in [
        ("miscompute=1", "computed 1 of 65536 values wrongly"),
        ("stuck-bit=1", "memory did not keep"),
        ("aliased=1", "memory did not keep"),
        ("lossy-link=1", "to GPU 0 arrived damaged"),
        ("on=1 fail=cuLaunchKernel code=0", "computed 65531 of 65536"),
        ("on=1 fail=cuMemAlloc_v2 code=2", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("on=1 fail=cuCtxSynchronize code=700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ] {
        let report = report(&Node::new(&format!("gpus=3 {fault}")), &[], 125);
        assert_eq!(suspects(&report), [(1, "gpu")], "{fault}");
        assert_finding(&report, "gpu", "failure", phrase);
        assert_eq!(report["measurements"][1], json!(null));
    }
}

#[test]
fn a_driver_that_dies_on_one_gpu_leaves_the_later_ones_untested() {
    for (fault, timeout, phrase) in [
        ("crash", "60", "crashed in cuLaunchKernel"),
        ("hang", "8", "cuLaunchKernel did not return"),
    ] {
        let node = Node::new(&format!("gpus=3 on=1 {fault}=cuLaunchKernel"));
        let report = report(&node.with_variable("MUSTER_DRIVER_TIMEOUT", timeout), &[], 125);
        assert_eq!(suspects(&report), [(1, "gpu"), (2, "gpu")]);
        assert_finding(&report, "gpu", "failure", phrase);
        assert_finding(&report, "gpu", "failure", "not tested");
    }
}

#[test]
fn slow_and_occupied_gpus_are_flagged() {
    let report = report(&Node::new("gpus=2 mib=2048 slow=0 busy=1"), &[], 0);
    assert_eq!(suspects(&report), [(0, "gpu-speed"), (0, "gpu-speed"), (1, "gpu-memory")]);
    assert_finding(&report, "gpu-speed", "warning", "6.0 GB/s, and its siblings at 24.0 GB/s");
    assert_finding(&report, "gpu-memory", "warning", "1.5 GiB");
}

#[test]
fn a_broken_driver_does_not_stop_the_other_checks() {
    let node = Node::new("gpus=1 fail=cuInit code=803");
    let broken = report(&node, &[], 125);
    assert_finding(&broken, "devices", "failure", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    assert_finding(&broken, "platform", "ok", "local");
    report(&node, &["--devices", "none"], 0);
}

#[test]
fn a_malformed_platform_is_a_failure() {
    let node = Node::new("gpus=0").with_variable("TF_CONFIG", "{");
    assert_finding(&report(&node, &[], 125), "platform", "failure", "TF_CONFIG");
}

#[test]
fn a_taken_port_is_a_failure_on_the_coordinator_alone() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port().to_string();
    let node = Node::new("gpus=0");
    let job =
        ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", &port, "--node-rank"];
    let first = report(&node, &[&job[..], &["0"]].concat(), 125);
    assert_finding(&first, "coordinator", "failure", &format!("port {port} is in use"));
    let second = report(&node, &[&job[..], &["1"]].concat(), 0);
    assert_finding(&second, "peers", "ok", "127.0.0.1");
}

#[test]
fn low_limits_are_flagged() {
    let node = Node::new("gpus=0").with_file("dev/infiniband/uverbs0", "");
    let script = "ulimit -n 512 && ulimit -l 32 && exec \"$0\" doctor --json --devices none";
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .args(["-c", script, crate::support::MUSTER])
        .env_clear()
        .env("MUSTER_DEVICE_ROOT", node.path(""));
    let report = crate::support::finish(&mut shell).json();
    assert_finding(&report, "open-files", "warning", "512");
    assert_finding(&report, "locked-memory", "warning", "32 KiB");
}

#[test]
fn check_devices_refuses_a_bad_node() {
    let node = Node::new("gpus=2 miscompute=1");
    let run = node.muster(&["run", "--check-devices", "touch", "ran"]);
    run.exited(125).said(&["GPU 1", "wrongly", "CUDA_VISIBLE_DEVICES"]);
    assert!(!node.path("ran").exists());
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "0");
    node.muster(&["run", "--check-devices", "touch", "ran"]).exited(0);
    assert!(node.path("ran").exists());
}

#[test]
fn check_devices_passes_warnings_on_and_initialises_the_driver_once() {
    let node = Node::new("gpus=2 slow=1");
    let run = node
        .muster(&["run", "--check-devices", "echo", "ran"])
        .exited(0)
        .said(&["GPU 1", "siblings"]);
    assert_eq!(run.sorted_lines().len(), 2);
    assert_eq!(node.callers_of("cuInit").len(), 1);
}

#[test]
fn a_task_tests_only_its_own_gpu() {
    let run = ["run", "--check-devices", "--no-roll-call", "true"];
    let node = Node::new("gpus=3 exclusive=0").with_task(1, 3);
    node.muster(&run).exited(0);
    assert_eq!(["cuInit", "cuLaunchKernel"].map(|name| node.callers_of(name).len()), [1, 1]);

    let report = report(&node, &[], 0);
    let tested = [0, 1, 2].map(|gpu| report["measurements"][gpu].is_object());
    assert_eq!(tested, [false, true, false]);
    assert_finding(&report, "devices", "ok", "2 GPUs left untested");
    assert_finding(&report, "framework", "ok", "sees 1 GPU");

    for fault in ["exclusive=1", "crash=cuDevicePrimaryCtxRetain"] {
        let node = Node::new(&format!("gpus=3 {fault}")).with_task(1, 3);
        node.muster(&run).exited(125).said(&["GPU 1: ", "cuDevicePrimaryCtxRetain"]);
    }
}
