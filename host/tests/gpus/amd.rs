//! AMD's GPUs, from a made-up tree with the files of the kernel's `amdkfd` and `amdgpu`.

use std::fs;

use serde_json::{Value, json};

use crate::node::Node;

const NODES: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";

fn pci(gpu: u32, file: &str) -> String {
    format!("sys/bus/pci/devices/0000:c{gpu:x}:00.0/{file}")
}

/// Two CPU nodes and then the GPUs, so that the topology's numbers pass 9.
fn node(gpus: u32) -> Node {
    let mut node = Node::new("gpus=0").with_file("dev/kfd", "");
    for cpu in 0..2 {
        node = node.with_file(
            &format!("{NODES}/{cpu}/properties"),
            "cpu_cores_count 48\nsimd_count 0\ndrm_render_minor 0\n",
        );
    }
    for gpu in 0..gpus {
        let (location, minor, id) = ((0xc0 + gpu) << 8, 128 + gpu, 0xabc0 + gpu);
        let properties = format!(
            "cpu_cores_count 0\nsimd_count 1216\ngfx_target_version 90010\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\nunique_id {id}\n"
        );
        node = node
            .with_file(&format!("{NODES}/{}/properties", gpu + 2), properties)
            .with_file(
                &format!("{NODES}/{}/mem_banks/0/properties", gpu + 2),
                "heap_type 1\nsize_in_bytes 68702699520\n",
            )
            .with_file(&format!("dev/dri/renderD{minor}"), "")
            .with_file(&pci(gpu, "vendor"), "0x1002\n")
            .with_file(&pci(gpu, "class"), "0x038000\n")
            .with_file(&pci(gpu, "numa_node"), "0\n")
            .with_file(&pci(gpu, "local_cpulist"), "0-4095\n")
            .with_file(&pci(gpu, "ras/umc_err_count"), "ue: 0\nce: 2\n");
    }
    node
}

fn buses(node: &Node) -> String {
    let devices = node.devices();
    let details = devices["details"].as_array().into_iter().flatten();
    details.map(|gpu| &gpu["pci_address"].as_str().unwrap()[6..7]).collect()
}

fn plan(node: &Node, flags: &[&str]) -> Value {
    node.muster(&[&["plan", "--json"], flags, &["train.py"]].concat()).json()
}

fn of_workers(plan: &Value, name: &str) -> Vec<Value> {
    plan["workers"].as_array().unwrap().iter().map(|worker| worker["env"][name].clone()).collect()
}

#[test]
fn they_are_counted_in_the_kernels_order_and_auto_starts_a_worker_for_each() {
    let node = node(10).with_file(&pci(1, "product_name"), "AMD Instinct MI210\n");
    let devices = node.devices();
    assert_eq!((&devices["kind"], buses(&node).as_str()), (&json!("rocm"), "0123456789"));
    let [first, second] = [0, 1].map(|gpu| &devices["details"][gpu]);
    assert_eq!((&first["name"], &second["name"]), (&json!("gfx90a"), &json!("AMD Instinct MI210")));
    assert_eq!(
        (&first["uuid"], &first["memory_bytes"]),
        (&json!("GPU-000000000000abc0"), &json!(68_702_699_520_u64))
    );
    for flags in [&[][..], &["-n", "auto"], &["-n", "gpu", "--numa-binding", "node"]] {
        let plan = plan(&node, flags);
        assert_eq!(plan["workers"].as_array().unwrap().len(), 10);
        assert!(!plan["warnings"].to_string().contains("unpinned"), "{plan}");
    }
}

#[test]
fn rocr_chooses_first_and_then_hip_or_else_cuda() {
    const LISTS: [&str; 3] =
        ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    for (lists, seen) in [
        ([Some("3,1"), None, None], "31"),
        ([Some("3,1"), Some("1"), Some("0")], "1"),
        ([Some("3,1"), None, Some("0")], "3"),
        ([Some("GPU-000000000000ABC2, 0"), None, None], "20"),
        ([None, Some("2,9,1"), None], "2"),
        ([Some("2,3"), None, Some("2,3")], ""),
        ([Some(""), None, None], ""),
        ([None, Some(""), Some("0")], ""),
    ] {
        let set = LISTS.into_iter().zip(lists).filter_map(|(name, list)| Some((name, list?)));
        assert_eq!(
            buses(&set.fold(node(4), |node, (name, list)| node.with_variable(name, list))),
            seen,
            "{lists:?}"
        );
    }
}

#[test]
fn a_container_has_only_the_gpus_whose_files_it_has() {
    let node = node(3);
    fs::remove_file(node.path("dev/dri/renderD129")).unwrap();
    assert_eq!(buses(&node), "02");
}

#[test]
fn a_virtual_local_rank_narrows_the_list_that_counts() {
    let node = node(4)
        .with_variable("ROCR_VISIBLE_DEVICES", "1,2,3")
        .with_variable("HIP_VISIBLE_DEVICES", "2,0");
    let plan = plan(&node, &["--virtual-local-rank"]);
    for list in ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"] {
        assert_eq!(of_workers(&plan, list), ["2", "0"]);
    }
    assert_eq!(of_workers(&plan, "LOCAL_RANK"), ["0", "0"]);
}

#[test]
fn a_task_that_is_confined_to_one_gpu_has_local_rank_0() {
    let slurm = [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_STEP_ID", "0"),
        ("SLURM_PROCID", "2"),
        ("SLURM_LOCALID", "2"),
        ("SLURM_NODEID", "0"),
        ("SLURM_NTASKS", "4"),
        ("SLURMD_NODENAME", "n1"),
        ("SLURM_STEP_NUM_TASKS", "4"),
        ("SLURM_STEP_NUM_NODES", "1"),
        ("SLURM_STEP_NODELIST", "n1"),
        ("SLURM_STEP_TASKS_PER_NODE", "4"),
        ("SLURM_GPUS_ON_NODE", "4"),
        ("ROCR_VISIBLE_DEVICES", "2"),
    ];
    let plan = plan(
        &slurm.into_iter().fold(node(4), |node, (name, value)| node.with_variable(name, value)),
        &[],
    );
    assert_eq!(
        (of_workers(&plan, "RANK"), of_workers(&plan, "LOCAL_RANK")),
        (vec![json!("2")], vec![json!("0")])
    );
}

#[test]
fn accelerators_that_cannot_be_counted_get_a_warning_under_auto() {
    let node = node(2);
    fs::remove_file(node.path("dev/kfd")).unwrap();
    assert!(
        plan(&node, &["-n", "auto"])["warnings"]
            .to_string()
            .contains("accelerators (AMD) that muster cannot count")
    );
    assert_eq!(plan(&node, &["-n", "1"])["warnings"], json!([]));
}

#[test]
fn a_new_uncorrected_error_rules_out_a_restart() {
    let script = format!("printf 'ue: 1\\nce: 2\\n' > {}; exit 3", pci(0, "ras/umc_err_count"));
    let job = node(1).muster(&["run", "--max-restarts=1", "sh", "-c", &script]).exited(3);
    assert!(
        job.stderr.contains("no restart, since GPU 0 on ") && job.stderr.contains("uncorrectable"),
        "{job:?}"
    );
}
