//! How many CPUs muster counts, and what it says of workers that have too few.

mod support;

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::json;
use support::{finish, muster, plan, snapshot};

const CONFINED: &str = "confined to one core";

/// Confines the test's thread, and so the processes that it starts, to at most this many CPUs.
fn keep_cpus(count: usize) -> Vec<usize> {
    let (allowed, mut kept) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    let cpus: Vec<_> =
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(count).collect();
    cpus.iter().for_each(|&cpu| kept.set(cpu));
    sched_setaffinity(None, &kept).unwrap();
    cpus
}

#[test]
fn several_workers_on_one_cpu_get_a_warning_from_every_command() {
    keep_cpus(1);
    for action in ["run", "plan"] {
        finish(&mut muster(&[action, "-n", "2", "true"])).exited(0).said(&["2 workers", CONFINED]);
    }
    let doctor = finish(&mut muster(&["doctor", "-n", "2", "--framework", "none"])).exited(0);
    assert!(doctor.stdout.lines().any(|row| row.starts_with("warning") && row.contains(CONFINED)));
    assert_eq!(finish(&mut muster(&["plan", "-n", "1", "true"])).exited(0).stderr, "");
}

#[test]
fn the_threads_of_one_core_are_one_core_in_a_snapshot_too() {
    let threads: Vec<_> = keep_cpus(2).iter().map(usize::to_string).collect();
    let root = tempfile::tempdir().unwrap();
    let cpus = root.path().join("sys/devices/system/cpu");
    let topology = cpus.join(format!("cpu{}/topology", threads[0]));
    fs::create_dir_all(&topology).unwrap();
    fs::write(cpus.join("online"), "0-4095").unwrap();
    fs::write(topology.join("thread_siblings_list"), threads.join(",")).unwrap();

    let on_node = |words: &[&str]| finish(muster(words).env("MUSTER_DEVICE_ROOT", root.path()));
    on_node(&["plan", "-n", "2", "true"]).exited(0).said(&[CONFINED]);
    plan(&on_node(&["capture"]).json(), &["-n", "2", "true"]).exited(0).said(&[CONFINED]);
}

#[test]
fn workers_with_several_cores_or_a_muster_each_get_no_warning() {
    let mut node = snapshot(json!({}), 0);
    node["cpus"] = json!(2);
    assert_eq!(plan(&node, &["-n", "8", "true"]).exited(0).stderr, "");

    let variables = json!({
        "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    });
    let mut task = snapshot(variables, 0);
    task["cpus"] = json!(1);
    assert!(!plan(&task, &["true"]).exited(0).stderr.contains(CONFINED));
}
