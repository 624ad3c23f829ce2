//! SageMaker jobs that need no Python: the instance matrix, shell entry points and endings.

mod support;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use support::{Finished, finish, muster, wait_until};
use tempfile::TempDir;

/// The plan of one host of a homogeneous job with this runner switched on.
fn plan(instance_type: &str, gpus: u32, hosts: &[&str], current: &str, switch: &str) -> Value {
    let resources =
        json!({"current_host": current, "hosts": hosts, "current_instance_type": instance_type});
    let hyperparameters = json!({"sagemaker_program": "train.py", switch: "true"});
    let mut snapshot = support::snapshot(json!({}), gpus);
    snapshot["files"] = json!({
        "/opt/ml/input/config/resourceconfig.json": resources.to_string(),
        "/opt/ml/input/config/hyperparameters.json": hyperparameters.to_string(),
        "/opt/ml/input/config/inputdataconfig.json": "{}",
        "/opt/ml/code/train.py": "",
    });
    support::plan(&snapshot, &["--json"]).json()
}

#[test]
fn ranks_equal_hosts_times_gpus() {
    let instances = [
        ("ml.p3.2xlarge", 1),
        ("ml.p3.16xlarge", 8),
        ("ml.p4d.24xlarge", 8),
        ("ml.g4dn.12xlarge", 4),
        ("ml.g5.12xlarge", 4),
    ];
    for (instance_type, gpus) in instances {
        for hosts in [&["algo-1"][..], &["algo-1", "algo-2", "algo-3"]] {
            let total = hosts.len() as u32 * gpus;
            let mut torch_ranks = Vec::new();
            for (ordinal, host) in hosts.iter().enumerate() {
                let plan = |switch| plan(instance_type, gpus, hosts, host, switch);

                let torch = plan("sagemaker_torch_distributed_enabled");
                assert_eq!(torch["topology"]["world_size"], total);
                let workers = torch["workers"].as_array().unwrap();
                torch_ranks.extend(workers.iter().map(|worker| worker["env"]["RANK"].clone()));

                let xla = plan("sagemaker_pytorch_xla_multi_worker_enabled");
                assert_eq!(xla["topology"]["world_size"], total);
                let [worker] = xla["workers"].as_array().unwrap().as_slice() else {
                    panic!("{instance_type} did not get one process");
                };
                assert_eq!(worker["env"]["XRT_HOST_ORDINAL"], ordinal.to_string());
                assert_eq!(worker["env"]["XRT_SHARD_WORLD_SIZE"], hosts.len().to_string());
                assert_eq!(worker["env"]["GPU_NUM_DEVICES"], gpus.to_string());
            }
            assert_eq!(torch_ranks, (0..total).map(|rank| rank.to_string()).collect::<Vec<_>>());
        }
    }
}

/// The base directory of a one-host job whose entry point is a shell script.
struct Job(TempDir);

impl Job {
    /// The script is not executable, as is usual for one that came in an archive.
    fn new(script: &str, mut hyperparameters: Value) -> Self {
        hyperparameters["sagemaker_program"] = "train.sh".into();
        let job = Self(tempfile::tempdir().unwrap());
        job.write("input/config/resourceconfig.json", r#"{"current_host": "a", "hosts": ["a"]}"#);
        job.write("input/config/hyperparameters.json", &hyperparameters.to_string());
        job.write("input/config/inputdataconfig.json", "{}");
        job.write("code/train.sh", script);
        job
    }

    fn of(script: &str) -> Self {
        Self::new(&format!("#!/bin/sh\n{script}"), json!({}))
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, content: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn output_file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path("output").join(name)).ok()
    }

    fn command(&self) -> Command {
        let mut command = muster(&["train"]);
        command.env("SAGEMAKER_BASE_DIR", self.0.path());
        command
    }

    fn train(&self) -> Finished {
        finish(&mut self.command())
    }
}

#[test]
fn hyperparameters_reach_the_script_as_text() {
    let hyperparameters = json!({"a": "\"$(touch x) * 'y'\"", "empty": "\"\"", "lr": "1e-5"});
    let job = Job::new("#!/bin/sh\nprintf '<%s>' \"$@\"; echo; ls", hyperparameters);
    let output = job.train().exited(0);
    assert_eq!(output.stdout, "<-a><$(touch x) * 'y'><--empty><><--lr><1e-05>\ntrain.sh\n");
    assert_eq!(job.output_file("success").as_deref(), Some(""));
    assert_eq!(job.output_file("failure"), None);
}

#[test]
fn a_script_needs_no_interpreter_line() {
    assert_eq!(Job::new("echo \"$2\"", json!({"n": "3"})).train().exited(0).stdout, "3\n");
}

#[test]
fn the_code_directory_may_be_a_link() {
    let job = Job::of("echo ran");
    fs::rename(job.path("code"), job.path("workspace")).unwrap();
    symlink("workspace", job.path("code")).unwrap();
    assert_eq!(job.train().exited(0).stdout, "ran\n");
}

#[test]
fn only_rank_0_is_untagged() {
    let job = Job::of("echo loss=$RANK; echo accuracy=$RANK >&2");
    let output = finish(job.command().args(["-n", "2"])).exited(0);
    for (stream, metric) in [(&output.stdout, "loss="), (&output.stderr, "accuracy=")] {
        let anchored: Vec<_> =
            stream.lines().filter_map(|line| line.strip_prefix(metric)).collect();
        assert_eq!(anchored, ["0"]);
        assert!(stream.contains(&format!("{metric}1")));
    }
}

#[test]
fn the_start_up_log_gives_the_command_and_no_secret() {
    let output =
        Job::new("#!/bin/sh", json!({"epochs": "3", "hf_token": "\"hf_abcdefgh\""})).train();
    let log = output.said(&["./train.sh --epochs 3 --hf_token", "1 rank"]).stderr;
    assert!(!log.contains("hf_abcdefgh"), "{log}");
}

#[test]
fn the_failure_file_leads_with_the_cause_however_much_was_printed() {
    let job = Job::of("seq 5000 >&2; printf 'ValueError: bad %02000d\\n' 0 >&2; exit 42");
    job.train().exited(42);
    let reason = job.output_file("failure").unwrap();
    assert!(reason.lines().next().unwrap().contains("ValueError: bad"), "{reason}");
    assert!(reason.chars().count() <= 1024);
    assert_eq!(job.output_file("success"), None);
}

#[test]
fn a_failure_file_that_the_script_wrote_is_kept() {
    let job = Job::of("printf mine >\"$SM_OUTPUT_DIR/failure\"; exit 1");
    job.train().exited(1);
    assert_eq!(job.output_file("failure").as_deref(), Some("mine"));
}

#[test]
fn a_job_fails_even_if_it_cannot_say_why() {
    let job = Job::of("rm -r \"$SM_OUTPUT_DIR\"; touch \"$SM_OUTPUT_DIR\"; exit 42");
    job.train().exited(42);
}

#[test]
fn musters_own_refusals_reach_the_failure_file() {
    let truncated = Job::of("");
    truncated.write("input/config/resourceconfig.json", r#"{"current_host": "a", "ho"#);
    let nameless = Job::of("");
    nameless.write("input/config/hyperparameters.json", "{}");
    let uncounted = json!({"sagemaker_mpi_enabled": "true", "sagemaker_mpi_num_processes": "0"});
    let switched = |switch: &str| Job::new("", json!({switch: "true"}));
    for (job, words) in [
        (truncated, "resourceconfig.json: its JSON is cut off"),
        (nameless, "`sagemaker_program` is missing"),
        (Job::new("", uncounted), "sagemaker_mpi_num_processes"),
        (switched("sagemaker_pytorch_xla_multi_worker_enabled"), "framework xla-spawn"),
    ] {
        job.train().exited(125);
        let reason = job.output_file("failure").unwrap();
        assert!(reason.lines().next().unwrap().contains(words), "{reason}");
    }
}

#[test]
fn sigterm_lets_the_script_save_its_work() {
    let job = Job::of(
        "trap 'echo saved >\"$SM_MODEL_DIR/checkpoint\"; exit' TERM; touch ready; sleep 600 & wait",
    );
    let mut child = job.command().stderr(Stdio::null()).spawn().unwrap();
    wait_until("the script is ready", || job.path("code/ready").exists());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_to_string(job.path("model/checkpoint")).unwrap(), "saved\n");
}
