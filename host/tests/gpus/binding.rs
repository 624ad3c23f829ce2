//! Which GPUs and CPUs each worker gets.

use muster_engine::devices::CpuList;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::{Value, json};

use crate::node::Node;
use crate::support::{Finished, plan, snapshot};

/// What each worker makes of a shell expression, in the order of their ranks.
fn workers_see(node: &Node, options: &[&str], expression: &str) -> (Vec<String>, Finished) {
    let script = format!("echo \"seen $MUSTER_RANK {expression}\"");
    let run = node.muster(&[&["run"], options, &["sh", "-c", &script]].concat()).exited(0);
    let mut lines: Vec<_> =
        run.stdout.lines().filter_map(|line| line.split_once("seen ")?.1.split_once(' ')).collect();
    lines.sort_unstable();
    (lines.iter().map(|(_, seen)| (*seen).to_owned()).collect(), run)
}

fn gpus_seen(node: &Node, options: &[&str]) -> Vec<String> {
    workers_see(node, options, "$LOCAL_RANK of ${CUDA_VISIBLE_DEVICES-all}").0
}

fn cpus_seen(node: &Node, options: &[&str]) -> (Vec<String>, Finished) {
    workers_see(node, options, "$(grep Cpus_allowed_list /proc/self/status | cut -f2)")
}

fn own_cpus() -> CpuList {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

#[test]
fn by_default_every_worker_sees_every_gpu() {
    let node = Node::new("gpus=2");
    assert_eq!(gpus_seen(&node, &[]), ["0 of all", "1 of all"]);
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "1,0");
    assert_eq!(gpus_seen(&node, &[]), ["0 of 1,0", "1 of 1,0"]);
}

#[test]
fn a_virtual_local_rank_picks_from_the_inherited_list() {
    let flag = ["--virtual-local-rank"];
    assert_eq!(gpus_seen(&Node::new("gpus=2"), &flag), ["0 of 0", "0 of 1"]);
    let node = Node::new("gpus=8").with_variable("CUDA_VISIBLE_DEVICES", "6,GPU-03,junk,1");
    assert_eq!(gpus_seen(&node, &flag), ["0 of 6", "0 of GPU-03"]);
    let crowded = ["--virtual_local_rank", "-n", "3"];
    assert_eq!(gpus_seen(&node, &crowded), ["0 of 6", "0 of GPU-03", "0 of 6"]);
    assert_eq!(gpus_seen(&Node::new("gpus=1"), &crowded), ["0 of all"; 3]);
}

#[test]
fn without_gpus_a_virtual_local_rank_goes_by_the_list_alone() {
    let (node, flags) = (Node::new("gpus=0"), ["--virtual-local-rank", "-n", "2"]);
    assert_eq!(gpus_seen(&node, &flags), ["0 of 0", "0 of 1"]);
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "-1,0");
    assert_eq!(gpus_seen(&node, &flags), ["0 of -1,0"; 2]);
}

#[test]
fn a_virtual_local_rank_is_refused_where_workers_would_share_one_device() {
    let mut node = snapshot(json!({}), 4);
    let overridden = ["--virtual-local-rank", "--env", "CUDA_VISIBLE_DEVICES=2,3", "true"];
    plan(&node, &overridden).exited(125).said(&["--env CUDA_VISIBLE_DEVICES", "same GPU"]);
    node["devices"]["kind"] = json!("neuron");
    plan(&node, &["--virtual-local-rank", "true"]).exited(125).said(&["neuron"]);
}

/// Each worker's list, on a node whose driver shows one of three MIG instances, and the warnings.
fn mig_lists(mut variables: Value, options: &[&str]) -> (Vec<Value>, String) {
    variables["CUDA_VISIBLE_DEVICES"] = json!("MIG-a,MIG-b,MIG-c");
    let plan = plan(&snapshot(variables, 1), &[options, &["--json", "true"]].concat()).json();
    let workers = plan["workers"].as_array().unwrap().iter();
    let lists = workers.map(|worker| worker["env"]["CUDA_VISIBLE_DEVICES"].clone()).collect();
    (lists, plan["warnings"].to_string())
}

#[test]
fn workers_with_lists_of_their_own_each_get_a_mig_instance() {
    let all = ["MIG-a", "MIG-b", "MIG-c"];
    for (options, expected) in [
        (&["--virtual-local-rank", "-n", "2"][..], &all[..2]),
        (&["--virtual-local-rank", "-n", "gpu"], &all),
        (&["--virtual-local-rank"], &all),
        (&["--framework", "none", "-n", "3"], &all),
    ] {
        let (lists, warnings) = mig_lists(json!({}), options);
        assert_eq!(lists, expected, "{options:?}");
        assert_eq!(warnings, "[]");
    }
    let task = json!({
        "OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3",
        "OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "3",
    });
    assert_eq!(mig_lists(task, &["--virtual-local-rank"]).0, ["MIG-c"]);
}

#[test]
fn mig_instances_that_no_worker_can_reach_get_a_warning() {
    for options in [&[][..], &["--framework", "none"]] {
        let (lists, warnings) = mig_lists(json!({}), options);
        assert_eq!(lists, [Value::Null]);
        assert!(warnings.contains("-n 3 --virtual-local-rank"), "{warnings}");
    }
}

#[test]
fn workers_that_are_pinned_to_the_same_cpu_get_a_warning() {
    let cpu = own_cpus().iter().next().unwrap().to_string();
    let node = Node::new("gpus=2").with_gpu_near(0, 0, &cpu).with_gpu_near(1, 0, &cpu);
    let run = node.muster(&["plan", "--numa-binding", "node", "true"]);
    run.exited(0).said(&["confined to one core"]);
}

#[test]
fn surprising_counts_get_a_warning() {
    let node = Node::new("gpus=2");
    node.muster(&["run", "-n", "3", "true"]).exited(0).said(&["3 workers", "2 GPUs"]);
    let overridden = ["plan", "--env", "CUDA_VISIBLE_DEVICES=0", "true"];
    node.muster(&overridden).exited(0).said(&["reaches only the workers", "2 GPUs"]);
    let node = node.with_variable("CUDA_VISIBLE_DEVICES", "0,7,1");
    node.muster(&["plan", "true"]).exited(0).said(&["no GPU for `7`", "1 GPU"]);
}

#[test]
fn ordinary_counts_get_none() {
    for (list, workers) in [("0,1", "2"), ("0,1", "1"), ("1,-1,0", "1"), ("", "4")] {
        let node = Node::new("gpus=2").with_variable("CUDA_VISIBLE_DEVICES", list);
        assert_eq!(node.muster(&["plan", "-n", workers, "true"]).exited(0).stderr, "");
    }
}

#[test]
fn numa_binding_pins_each_worker_near_its_gpu_within_the_inherited_mask() {
    let own = own_cpus();
    let (first, last) = (own.iter().next().unwrap(), own.iter().last().unwrap());
    let node = Node::new("gpus=2")
        .with_gpu_near(0, 0, &format!("{first},8000"))
        .with_gpu_near(1, 1, &format!("{last},8001"))
        .with_variable("CUDA_VISIBLE_DEVICES", "1,0");
    let pinned = [last, first].map(|cpu| cpu.to_string());
    for mode in ["node", "exclusive", "core-complex"] {
        assert_eq!(cpus_seen(&node, &["--numa-binding", mode]).0, pinned, "{mode}");
    }
    assert_eq!(cpus_seen(&node, &[]).0, [own.to_string(), own.to_string()]);

    let both: CpuList = [first, last].into_iter().collect();
    let one_worker = ["--numa-binding", "node", "--framework", "jax"];
    assert_eq!(cpus_seen(&node, &one_worker).0, [both.to_string()]);
}

#[test]
fn a_worker_that_cannot_be_pinned_runs_with_a_warning() {
    for (node, reason) in [
        (Node::new("gpus=1").with_gpu_near(0, 1, "8000-8003"), "8000-8003"),
        (Node::new("gpus=1"), "does not say"),
        (Node::new("gpus=0"), "no GPU"),
    ] {
        let (cpus, run) = cpus_seen(&node, &["--numa_binding", "node"]);
        assert_eq!(cpus, [own_cpus().to_string()]);
        run.said(&["--numa-binding", reason]);
    }
}

#[test]
fn an_unknown_numa_mode_is_wrong_usage() {
    let run = Node::new("gpus=1").muster(&["run", "--numa-binding", "near", "true"]);
    run.exited(2).said(&["node, socket, exclusive, core-complex"]);
}
