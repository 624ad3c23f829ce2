//! What muster makes of each kind of driver.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::node::Node;
use crate::support::{finish, muster, wait_until};

/// The double's numbers for the visible GPUs, in muster's order.
fn visible(node: &Node) -> Vec<u32> {
    let devices = node.devices();
    let gpus = devices["details"].as_array().into_iter().flatten();
    let numbers: Vec<_> =
        gpus.map(|gpu| gpu["uuid"].as_str().unwrap()[4..6].parse().unwrap()).collect();
    assert_eq!(devices["count"], numbers.len());
    numbers
}

/// A zombie has gone, as far as the GPUs are concerned.
fn is_running(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_gpu_is_described_in_full() {
    let node = Node::new("gpus=8 mib=81920")
        .with_gpu_near(5, 1, "24-47,72-95")
        .with_gpu_near(6, -1, "0-3");
    let devices = node.devices();
    assert_eq!(
        [&devices["kind"], &devices["count"], &devices["driver_version"]],
        [&json!("cuda"), &json!(8), &json!("12.4")]
    );
    let expected = json!({
        "name": "Test GPU",
        "memory_bytes": 80u64 << 30,
        "uuid": "GPU-05ababab-abab-abab-abab-abababababab",
        "pci_address": "0000:a5:00.0",
        "compute_capability": "8.6",
        "numa_node": 1,
        "near_cpus": "24-47,72-95",
        "peers": [4, 6, 7],
    });
    assert_eq!(devices["details"][5], expected);
    assert_eq!(devices["details"][6].get("numa_node"), None);
}

#[test]
fn there_is_one_worker_a_gpu() {
    for (gpus, workers) in [(0, 1), (1, 1), (8, 8)] {
        let plan = Node::new(&format!("gpus={gpus}")).muster(&["plan", "--json", "true"]).json();
        assert_eq!(plan["workers"].as_array().unwrap().len(), workers);
    }
}

#[test]
fn no_driver_is_no_gpus() {
    let snapshot = finish(muster(&["capture"]).env_remove("CUDA_VISIBLE_DEVICES")).json();
    let has_real_gpus = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|file| Path::new(file).exists());
    assert!(has_real_gpus || snapshot["devices"] == json!({"kind": "none", "count": 0}));
}

#[test]
fn every_form_of_the_visibility_list_is_respected() {
    let lists: [(&str, &[u32]); 9] = [
        ("6,1,3", &[6, 1, 3]),
        ("GPU-04ababab-abab-abab-abab-abababababab,GPU-02", &[4, 2]),
        ("MIG-07eeeeee-eeee-eeee-eeee-eeeeeeeeeeee", &[7]),
        ("0,2,-1,1", &[0, 2]),
        ("3,8,1", &[3]),
        ("5,junk,1", &[5]),
        ("junk,1", &[]),
        ("-1", &[]),
        ("", &[]),
    ];
    for (list, expected) in lists {
        let node = Node::new("gpus=8 mig=7").with_gpu_near(0, 0, "0").with_kernel_module();
        assert_eq!(visible(&node.with_variable("CUDA_VISIBLE_DEVICES", list)), expected, "{list}");
    }
}

#[test]
fn a_mig_instance_has_its_own_uuid() {
    let devices = Node::new("gpus=1 mig=0").devices();
    assert_eq!(devices["details"][0]["uuid"], "MIG-00eeeeee-eeee-eeee-eeee-eeeeeeeeeeee");
}

#[test]
fn the_device_order_is_the_drivers() {
    let node = Node::new("gpus=3 mixed=1");
    assert_eq!(visible(&node), [2, 0, 1]);
    assert_eq!(visible(&node.with_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID")), [0, 1, 2]);
}

#[test]
fn the_driver_is_initialised_once_in_a_child_that_is_gone_before_the_workers_start() {
    let node = Node::new("gpus=2");
    let script =
        "read child _ < calls; test ! -e /proc/$child && ! grep -q libcuda /proc/$PPID/maps";
    node.muster(&["run", "sh", "-c", script]).exited(0);
    assert_eq!(node.callers_of("cuInit").len(), 1);
    assert_eq!(node.callers_of("cuDevicePrimaryCtxRetain"), [0; 0]);
}

#[test]
fn the_driver_is_left_alone_when_its_answer_is_not_needed() {
    let node = Node::new("gpus=2")
        .with_file("snapshot", crate::support::snapshot(json!({}), 4).to_string());
    node.muster(&["run", "--devices", "none", "true"]).exited(0);
    node.muster(&["plan", "--snapshot", "snapshot", "true"]).exited(0);
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "");
    node.muster(&["run", "true"]).exited(0);
    assert!(!node.path("calls").exists());
}

#[test]
fn a_broken_driver_is_an_error_that_names_the_cause() {
    let repeated = Node::new("gpus=2").with_variable("CUDA_VISIBLE_DEVICES", "0,0");
    let cases: [(Node, &[&str]); 11] = [
        (
            Node::new("gpus=1 fail=cuInit code=803"),
            &["cuInit", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "reboot"],
        ),
        (
            Node::new("gpus=1 fail=cuDeviceGetName code=12345"),
            &["cuDeviceGetName", "unknown error (12345)"],
        ),
        (Node::new("gpus=1 version=10020"), &["too old", "10.2", "11.4"]),
        (
            Node::new("gpus=1").without_function("cuDeviceGetUuid_v2"),
            &["no function cuDeviceGetUuid_v2"],
        ),
        (Node::new("gpus=1 fail=cuInit").without_function("cuGetErrorName"), &["cuInit", "(999)"]),
        (Node::new("gpus=1 crash=cuDeviceGetCount"), &["crashed in cuDeviceGetCount", "SIGABRT"]),
        (Node::new("gpus=1").with_library(b"truncated"), &["does not load", "libcuda.so.1"]),
        (Node::new("gpus=0").with_gpu_near(0, 0, "0"), &["kernel module", "modprobe"]),
        (Node::new("fail=cuInit code=34").with_device_files(), &["stub"]),
        (repeated, &["CUDA_ERROR_INVALID_DEVICE", "repeated entry"]),
        (
            Node::new("gpus=1").with_variable("MUSTER_DRIVER_TIMEOUT", "soon"),
            &["MUSTER_DRIVER_TIMEOUT", "soon"],
        ),
    ];
    for (node, phrases) in cases {
        node.muster(&["run", "touch", "ran"]).exited(125).said(phrases).said(&["--devices none"]);
        assert!(!node.path("ran").exists());
        node.muster(&["run", "--devices", "none", "touch", "ran"]).exited(0);
        assert!(node.path("ran").exists());
    }
}

#[test]
fn a_hung_driver_is_an_error_and_is_killed() {
    let node = Node::new("gpus=1 hang=cuInit").with_variable("MUSTER_DRIVER_TIMEOUT", "5");
    node.muster(&["run", "true"]).exited(125).said(&["hung", "cuInit", "5s"]);
    assert!(!is_running(node.callers_of("cuInit")[0]));
}

#[test]
fn a_hung_driver_does_not_outlive_muster() {
    for action in ["plan", "run"] {
        let node = Node::new("gpus=1 hang=cuInit");
        let mut launcher = node.command(&[action, "true"]).spawn().unwrap();
        wait_until("the driver hangs", || !node.callers_of("cuInit").is_empty());
        launcher.kill().unwrap();
        launcher.wait().unwrap();
        wait_until("the child is gone", || !is_running(node.callers_of("cuInit")[0]));
    }
}

#[test]
fn a_hung_driver_does_not_delay_a_request_to_stop() {
    use rustix::process::{Pid, Signal, kill_process};

    let node = Node::new("gpus=1 hang=cuInit").with_variable("MUSTER_DRIVER_TIMEOUT", "600");
    let mut launcher = node.command(&["run", "true"]).spawn().unwrap();
    wait_until("the driver hangs", || !node.callers_of("cuInit").is_empty());
    kill_process(Pid::from_child(&launcher), Signal::TERM).unwrap();
    wait_until("muster exits", || launcher.try_wait().unwrap().is_some());
    assert!(!launcher.wait().unwrap().success());
    wait_until("the child is gone", || !is_running(node.callers_of("cuInit")[0]));
}

#[test]
fn a_library_with_no_gpu_to_drive_is_no_fault() {
    let withheld = Node::new("gpus=0").with_gpu_near(0, 0, "0").with_kernel_module();
    for node in [Node::new("gpus=0 version=10020"), Node::new("fail=cuInit code=34"), withheld] {
        assert_eq!(node.devices(), json!({"kind": "none", "count": 0}));
    }
}

#[test]
fn a_stub_is_no_fault_in_a_container_that_was_given_no_gpu() {
    let node = Node::new("fail=cuInit code=34").with_gpu_near(0, 0, "0").with_kernel_module();
    node.muster(&["run", "true"]).exited(0);
    node.with_device_files().muster(&["run", "true"]).exited(125).said(&["stub"]);
}

#[test]
fn the_toolkits_stub_does_not_hide_the_driver() {
    // Any library that lacks the driver's functions will do for the stub.
    let stub = fs::read(Node::new("").without_function("cuInit").path("lib/libcuda.so.1")).unwrap();
    for directory in ["stubs", "stubs/lib64", "toolkit", "lib"] {
        let node = Node::new("gpus=2").with_file(&format!("{directory}/libcuda.so"), &stub);
        let node = node.with_variable("LD_LIBRARY_PATH", &format!("{directory}:lib"));
        assert_eq!(visible(&node), [0, 1], "{directory}");
    }
}

#[test]
fn a_status_from_a_later_driver_keeps_its_number() {
    for code in [36, 917, u32::MAX] {
        let node = Node::new(&format!("gpus=1 fail=cuDeviceGetCount code={code}"));
        node.muster(&["plan", "true"]).exited(125).said(&[&format!("unknown error ({code})")]);
    }
}

#[test]
fn what_the_driver_prints_goes_nowhere() {
    let run = Node::new("gpus=1 chatter=cuDeviceGetPCIBusId")
        .muster(&["run", "-q", "echo", "hello"])
        .exited(0);
    assert_eq!((&*run.stdout, &*run.stderr), ("hello\n", ""));
}

#[test]
fn tpus_and_neuron_cores_are_counted_without_the_driver() {
    let neuron =
        Node::new("crash=cuInit").with_file("dev/neuron0", "").with_file("dev/neuron1", "");
    assert_eq!(neuron.devices(), json!({"kind": "neuron", "count": 4}));
    let tpu = Node::new("crash=cuInit")
        .with_file("sys/bus/pci/devices/0000:00:04.0/vendor", "0x1ae0\n")
        .with_file("sys/bus/pci/devices/0000:00:04.0/device", "0x006f\n")
        .with_variable("TPU_SKIP_MDS_QUERY", "1");
    let report = tpu.muster(&["doctor", "--json", "--platform", "local"]).json();
    assert_eq!(
        report["devices"]["details"],
        json!([{"name": "v6e", "pci_address": "0000:00:04.0"}])
    );
}
