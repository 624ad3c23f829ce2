//! What muster says when evidence of a group is incomplete or overruled. The cases in
//! `tests/cases` hold the plans themselves, but cannot speak of warnings.

mod support;

use serde_json::{Map, Value, json};
use support::{plan, snapshot};

const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURMD_NODENAME=node SLURM_LOCALID=0";
const POD: &str = "KUBERNETES_SERVICE_HOST=10.96.0.1";

/// The plan for a host called `node` with four GPUs. Words that hold `=` are its variables.
fn planned(line: &str) -> Value {
    let (variables, flags): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|w| w.contains('='));
    let variables = variables.iter().filter_map(|word| word.split_once('='));
    let variables: Map<_, _> = variables.map(|(name, value)| (name.into(), json!(value))).collect();
    let arguments = [&["--json", "--explain"], &flags[..], &["train.py"]].concat();
    plan(&snapshot(variables.into(), 4), &arguments).json()
}

#[track_caller]
fn assert_one_warning(plan: &Value, phrases: &[&str]) {
    let [warning] = &plan["warnings"].as_array().unwrap()[..] else {
        panic!("expected one warning with {phrases:?}: {}", plan["warnings"]);
    };
    for phrase in phrases {
        assert!(warning.as_str().unwrap().contains(phrase), "no `{phrase}` in {warning}");
    }
}

#[test]
fn a_group_that_cannot_be_joined_is_named_with_the_reason_and_the_cure() {
    let lone_task = format!("{STEP} SLURM_STEP_NODELIST=node SLURM_STEP_TASKS_PER_NODE=1");
    for (line, reason) in [
        ("WORLD_SIZE=2 RANK=1", "MASTER_ADDR does not say"),
        ("WORLD_SIZE=2 MASTER_ADDR=head", "neither NODE_RANK nor RANK"),
        ("NODE_RANK=0 MASTER_ADDR=head", "neither NNODES nor WORLD_SIZE"),
        ("WORLD_SIZE=8 NODE_RANK=1 MASTER_ADDR=head", "nodes or workers"),
        ("WORLD_SIZE=8 NODE_RANK=1 RANK=4 MASTER_ADDR=head", "nodes or workers"),
        ("WORLD_SIZE=4 RANK=0 MASTER_ADDR=node", "nodes or workers"),
        ("WORLD_SIZE=8 RANK=5 LOCAL_RANK=1 MASTER_ADDR=head", "shared node"),
        ("WORLD_SIZE=2 RANK=2 MASTER_ADDR=head", "not below 2"),
        ("WORLD_SIZE=2 RANK=1 MASTER_ADDR=127.0.0.1", "no other node can reach"),
        ("WORLD_SIZE=2 RANK=1 MASTER_ADDR=head MUSTER_RANK=1", "another launcher"),
        ("NNODES=2 NUM_NODES=3 NODE_RANK=1 MASTER_ADDR=head", "disagree"),
        ("NNODES=1 WORLD_SIZE=2 NODE_RANK=0 MASTER_ADDR=head", "NNODES is 1"),
        ("PMI_SIZE=8 PMI_RANK=5 MASTER_ADDR=head", "share this node"),
        ("NHOSTS=2", "MASTER_ADDR"),
        ("ACME_JOB_NUM_NODES=4 ACME_JOB_NODE_INDEX=2", "MASTER_ADDR"),
        ("ACME_NODE_RANK=1", "MASTER_ADDR"),
        ("FLUX_JOB_NNODES=2", "MASTER_ADDR"),
        ("_CONDOR_NPROCS=2", "MASTER_ADDR"),
        ("AZUREML_NODE_COUNT=2 AZUREML_RUN_ID=run", "MASTER_ADDR"),
        ("WORLD_SIZE=2 RANK=1 COLAB_RELEASE_TAG=release", "MASTER_ADDR"),
        (&format!("RANK=1 MASTER_ADDR=head {POD}"), "neither NNODES nor WORLD_SIZE"),
        (&format!("WORLD_SIZE=2 RANK=0 MASTER_ADDR=localhost {POD}"), "no other node can reach"),
        (&format!("NODE_RANK=1 {lone_task}"), "srun started only this task"),
    ] {
        let plan = planned(line);
        assert_eq!(plan["topology"]["world_size"], 4, "{line}");
        let first_variable = line.split('=').next().unwrap();
        assert_one_warning(&plan, &["runs alone", first_variable, reason, "--nnodes N"]);
        assert_eq!(planned(&format!("{line} --nnodes 1"))["warnings"], json!([]), "{line}");
    }
}

#[test]
fn variables_that_describe_this_node_alone_draw_no_warning() {
    for line in [
        "RANK=5",
        "MASTER_ADDR=head MASTER_PORT=29500",
        "WORLD_SIZE=1 RANK=0 MASTER_ADDR=head",
        "WORLD_SIZE=4 RANK=0 LOCAL_RANK=0 MASTER_ADDR=localhost",
        "WORLD_SIZE=2 -n 2",
        "NNODES=1 NODE_RANK=0 WORLD_SIZE=4 MASTER_ADDR=node",
        "CI_NODE_INDEX=2",
        "NHOSTS=1 PMI_SIZE=1 PMI_RANK=0",
        "SLURM_JOB_ID=7 SLURMD_NODENAME=node WORLD_SIZE=4 RANK=0 MASTER_ADDR=node",
    ] {
        let plan = planned(line);
        assert_eq!(
            (&plan["topology"]["node_count"], &plan["warnings"]),
            (&json!(1), &json!([])),
            "{line}"
        );
    }
}

#[test]
fn a_loopback_address_that_gives_way_is_warned_about_once() {
    let step = format!("{STEP} SLURM_STEP_NODELIST=head,node SLURM_STEP_TASKS_PER_NODE=1(x2)");
    let pod = format!("{POD} PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=head");
    let tasks =
        r#"TF_CONFIG={"cluster":{"worker":["head:1","b:1"]},"task":{"type":"worker","index":1}}"#;
    for (job, address, name) in [
        (&*step, "--rdzv-endpoint 127.0.0.1:29500", "--rdzv-endpoint"),
        (&step, "--master-addr ::1", "--master-addr"),
        (&step, "MASTER_ADDR=localhost", "MASTER_ADDR"),
        (&pod, "--master-addr 0.0.0.0", "--master-addr"),
        (tasks, "--master-addr localhost", "--master-addr"),
    ] {
        assert_one_warning(&planned(&format!("{job} {address}")), &[name, "loopback", "at head"]);
    }
}

#[test]
fn a_loopback_address_that_nothing_can_replace_is_kept_with_a_warning() {
    let pod = format!("{POD} PET_NNODES=2 PET_NODE_RANK=1");
    for job in [&pod, "PMI_SIZE=2 PMI_RANK=1 MPI_LOCALNRANKS=1 MPI_LOCALRANKID=0"] {
        let plan = planned(&format!("{job} MASTER_ADDR=localhost"));
        assert_eq!(plan["topology"]["world_size"], 8, "{job}");
        assert_one_warning(&plan, &["localhost", "one machine", "--master-addr"]);
    }
}

#[test]
fn under_c10d_the_roll_call_ranks_a_node_whose_own_rank_may_be_inert() {
    let job = "--nnodes 3 --rdzv-backend c10d --rdzv-endpoint";
    let elastic = format!("{POD} PET_NNODES=2:2 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=head:7");
    for (line, is_unranked) in [
        (format!("{job} head --node-rank 0"), true),
        (format!("{job} head --node-rank 3"), true),
        (format!("{job} node --node-rank 1"), true),
        (format!("{job} head --node-rank 1"), false),
        (format!("{job} head --node-rank 0 --no-roll-call"), false),
        ("--nnodes 3 --rdzv-endpoint head --node-rank 0".into(), false),
        (elastic.clone(), true),
        (format!("{elastic} PET_NODE_RANK=0 RANK=0"), true),
        (format!("{elastic} PET_NODE_RANK=0 PET_MASTER_ADDR=head"), false),
    ] {
        let notes = planned(&line)["notes"].to_string();
        assert_eq!(notes.contains("will give this node its rank"), is_unranked, "{line}");
    }
}

#[test]
fn explain_says_why_an_images_tag_lost() {
    let plan = planned("COLAB_RELEASE_TAG=release --nnodes 2 --node-rank 1 --master-addr head");
    let verdicts = plan["platforms"].as_array().unwrap();
    let chosen: Vec<_> = verdicts.iter().filter(|it| it["chosen"] == true).collect();
    assert!(matches!(chosen[..], [only] if only["name"] == "local"), "{verdicts:?}");
    assert!(plan["platforms"].to_string().contains("is set, but local has stronger evidence"));
}

#[test]
fn a_task_that_must_guess_its_shared_gpu_says_so() {
    let task = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURMD_NODENAME=node SLURM_STEP_NODELIST=node \
        SLURM_STEP_TASKS_PER_NODE=8 SLURM_GPUS_ON_NODE=8 CUDA_VISIBLE_DEVICES=4,5,6,7";
    assert_one_warning(&planned(&format!("{task} SLURM_LOCALID=5")), &["--distribution"]);
    assert_eq!(planned(&format!("{task} SLURM_LOCALID=6"))["warnings"], json!([]));
}

#[test]
fn a_launch_of_one_task_names_the_group_that_it_overrules() {
    let lone_step = format!("{STEP} SLURM_STEP_NODELIST=node SLURM_STEP_TASKS_PER_NODE=1");
    let tf_config =
        r#"TF_CONFIG={"cluster":{"worker":["a:1","b:1"]},"task":{"type":"worker","index":1}}"#;
    let lone_rank = "PMI_SIZE=1 PMI_RANK=0 MPI_LOCALNRANKS=1 MPI_LOCALRANKID=0";
    let pods = format!("{POD} PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=head");
    for (line, cure) in [
        (format!("{lone_step} {tf_config}"), "--platform tf-config"),
        (format!("{lone_rank} {pods}"), "--platform kubernetes"),
    ] {
        assert_one_warning(&planned(&line), &["runs alone", "a group of 2", cure]);
        assert_eq!(planned(&format!("{line} --nnodes 1"))["warnings"], json!([]));
    }
}

#[test]
fn only_the_platform_that_wins_gives_advice() {
    let case = |name: &str| {
        let path = support::repository().join(format!("tests/cases/{name}.json"));
        let case: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        plan(&case["snapshot"], &["--json", "train.py"]).json()
    };
    for name in ["skypilot/skypilot-on-slurm", "flux/flux-under-slurm"] {
        assert_eq!(case(name)["warnings"], json!([]), "{name}");
    }
    let job_script = case("grid-engine/grid-engine-job-script");
    assert_one_warning(&job_script, &["3 hosts", "qrsh -inherit -V"]);
}

#[test]
fn flux_is_asked_for_the_hosts_only_if_no_address_is_given() {
    let task = "FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2 FLUX_TASK_RANK=1 FLUX_TASK_LOCAL_ID=0 \
                FLUX_JOB_TMPDIR=/tmp/job";
    let asks = |line: &str| planned(line).to_string().contains("flux hostlist local");
    assert!(asks(task));
    assert!(!asks(&format!("{task} --master-addr head")));
}
