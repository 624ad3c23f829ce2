//! `muster plan`, as a person and as a program read it.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{finish, muster, plan, snapshot};

fn cluster(nodes: usize, index: usize, gpus: u32) -> Value {
    let workers: Vec<_> = (0..nodes).map(|node| format!("w{node}:2222")).collect();
    let config =
        json!({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}});
    snapshot(json!({"TF_CONFIG": config.to_string()}), gpus)
}

#[test]
fn a_thousand_nodes_fit_one_screen() {
    for framework in ["torch", "tensorflow", "dtensor", "jax"] {
        let shown =
            plan(&cluster(1000, 500, 8), &["--framework", framework, "train.py"]).exited(0).stdout;
        assert!(
            shown.lines().count() <= 30 && shown.lines().all(|line| line.chars().count() <= 100),
            "{shown}"
        );
        let marked: Vec<_> = shown.lines().filter(|line| line.contains("this node")).collect();
        assert!(
            matches!(marked[..], [line] if line.contains("w500") && line.contains("8 × cuda")),
            "{shown}"
        );
        assert!(shown.contains("498 more nodes") && shown.contains("w999"), "{shown}");
    }
}

#[test]
fn dtensor_shows_its_mesh() {
    let shown = plan(&cluster(3, 0, 4), &["--framework", "dtensor"]).exited(0).stdout;
    assert!(shown.contains("batch=12 (3 clients × 4 devices)"), "{shown}");
}

#[test]
fn explain_tells_who_set_what_and_what_lost() {
    let node = snapshot(json!({"TF_CONFIG": "{}", "WORLD_SIZE": "9", "OMP_NUM_THREADS": "4"}), 2);
    let arguments = ["--explain", "--env", "ROLE_NAME=mine", "train.py"];
    let shown = plan(&node, &arguments).exited(0).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        "tf-config passed over TF_CONFIG describes no cluster",
        "local chosen",
        " WORLD_SIZE=2 framework torch: the workers of the whole job in place of `9` (inherited)",
        "OMP_NUM_THREADS=4 inherited: a default gives way to it in place of `1` (framework torch)",
        "ROLE_NAME=mine --env: the user asked for it in place of `default` (framework torch)",
    ] {
        assert!(shown.contains(phrase), "no `{phrase}` in:\n{shown}");
    }

    let json = plan(&node, &[&["--json"][..], &arguments].concat()).json();
    let story = &json["workers"][0]["explanations"]["WORLD_SIZE"];
    assert_eq!(story["replaced"], json!([{"origin": "inherited", "value": "9"}]));
    assert_eq!(json["workers"][0]["env"].get("OMP_NUM_THREADS"), None);
}

#[test]
fn the_first_word_decides_how_a_command_runs() {
    let commands: [(&[&str], &[&str]); 5] = [
        (&["train.py", "-m"], &["python3", "-u", "train.py", "-m"]),
        (&["-m", "a.b", "--lr", "1"], &["python3", "-u", "-m", "a.b", "--lr", "1"]),
        (&["--", "-m", "a.b"], &["python3", "-u", "-m", "a.b"]),
        (&["--python", "/v/py", "train.py"], &["/v/py", "-u", "train.py"]),
        (&["./train", "x.py"], &["./train", "x.py"]),
    ];
    for (words, argv) in commands {
        let json = plan(&snapshot(json!({}), 0), &[&["--json"], words].concat()).json();
        assert_eq!(json["workers"][0]["argv"], json!(argv));
    }
}

#[test]
fn a_mistyped_name_lists_the_right_ones() {
    let node = snapshot(json!({}), 0);
    plan(&node, &["--platform", "tfconfig"]).exited(125).said(&[
        "`tfconfig`",
        "local",
        "tf-config",
    ]);
    plan(&node, &["--framework", "pytorch"]).exited(125).said(&[
        "`pytorch`",
        "dtensor",
        "jax",
        "torch",
    ]);
    plan(&node, &["--set", "master=1"])
        .exited(125)
        .said(&["`master`", "tensorflow.master-as-chief"]);
    plan(&node, &["--set", "tensorflow.master-as-chief=1"])
        .exited(0)
        .said(&["warning", "no effect"]);
}

#[test]
fn a_snapshot_hides_the_real_machine() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, snapshot(json!({}), 2).to_string()).unwrap();
    let mut command = muster(&["plan", "--json", "-n", "2", "--snapshot"]);
    let json =
        finish(command.arg(file.path()).env("TF_CONFIG", "broken").env("OMP_NUM_THREADS", "8"))
            .json();
    assert_eq!(json["topology"]["hosts"], json!(["node"]));
    assert_eq!(json["workers"][1]["env"]["OMP_NUM_THREADS"], "1");
}

#[test]
fn a_bad_snapshot_is_refused_with_its_fault() {
    let faults = [
        (json!({"version": 2, "new": 1}), "version is 2"),
        (json!({"version": 1, "hostname": "n", "cpus": 1, "envs": {}}), "`envs`"),
        (json!({"version": 1, "hostname": "n", "cpus": 1, "files": {"a": ""}}), "not absolute"),
        (json!("text"), "a JSON object"),
    ];
    for (text, fault) in faults {
        plan(&text, &[]).exited(125).said(&[fault, "muster capture"]);
    }
    finish(&mut muster(&["plan", "--snapshot", "/dev/zero"])).exited(125).said(&["16 MiB"]);
}

#[test]
fn limits_are_refused_by_name() {
    plan(&snapshot(json!({}), 0), &["-n", "1025"]).exited(125).said(&["1025", "1024"]);
    plan(&snapshot(json!({}), u32::MAX), &[]).exited(125).said(&["1024"]);
    plan(&cluster(65_537, 0, 0), &[]).exited(125).said(&["65536"]);
    plan(&cluster(16_384, 0, 0), &["--framework", "dtensor"])
        .exited(125)
        .said(&["DTENSOR_JOBS", "128 KiB"]);
}

#[test]
fn secrets_are_masked_in_every_form_of_the_plan() {
    let config = json!({"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}, "job": {"password": "hunter2"}});
    let node = snapshot(json!({"TF_CONFIG": config.to_string()}), 0);
    let job = [
        "--framework",
        "tensorflow",
        "--env",
        "WANDB_API_KEY=hunter3",
        "train.py",
        "--token=hunter4",
    ];
    for form in [&[][..], &["--json"], &["--explain"], &["--json", "--explain"]] {
        let shown = plan(&node, &[form, &job].concat()).exited(0).stdout;
        assert!(shown.contains("--token=***") && !shown.contains("hunter"), "{shown}");
    }
}

#[test]
fn a_filter_that_matches_no_rank_is_warned_of() {
    let start = |action, filters: &[&str]| {
        let mut command = support::muster(&[action, "-n", "2"]);
        support::finish(command.args(filters).arg("true")).exited(0)
    };
    for action in ["plan", "run"] {
        start(action, &["--ranks-filter=2,8-15"])
            .said(&["warning: --ranks-filter matches no rank", "the job's highest is 1"]);
        start(action, &["--local-ranks-filter=2"]).said(&["warning: --local-ranks-filter matches"]);
        start(action, &["--ranks-filter=0", "--local-ranks-filter=1"]).said(&["no rank in common"]);
        for filter in ["--ranks-filter=1-9", "--ranks-filter=", "--local-ranks-filter=9,0"] {
            assert!(!start(action, &[filter]).stderr.contains("warning"), "{filter}");
        }
    }
    let elsewhere = ["--nnodes=2", "--node-rank=0", "--master-addr=a", "--ranks-filter=3"];
    assert_eq!(start("plan", &elsewhere).stderr, "");
}
