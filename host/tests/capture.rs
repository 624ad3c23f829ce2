//! `muster capture`, and replaying what it saves.

mod support;

use std::fs;

use serde_json::json;
use support::{finish, muster, plan};

const TF_CONFIG: &str = r#"{"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}, "job": {"hf_token": "hf_abc"}}"#;

const VARIABLES: [(&str, &str); 7] = [
    ("TF_CONFIG", TF_CONFIG),
    ("PYTHONPATH", "/mine"),
    ("RANK", "7"),
    ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"),
    ("https_proxy", "http://me:hunter2@proxy:3128"),
    ("TEAM_NAME", "vision"),
    ("TEAM_TOKEN", "t-123"),
];

#[test]
fn a_snapshot_replays_to_the_same_plan_under_every_framework() {
    let snapshot = finish(muster(&["capture"]).envs(VARIABLES)).json();
    for framework in ["torch", "tensorflow", "dtensor", "jax"] {
        let arguments = ["--json", "--explain", "--framework", framework, "train.py"];
        let live = finish(muster(&["plan"]).args(arguments).envs(VARIABLES)).json();
        assert_eq!(live["platform"], "tf-config");
        assert_eq!(plan(&snapshot, &arguments).json(), live, "{framework}");
    }
}

#[test]
fn only_what_plugins_read_is_saved_and_never_a_secret() {
    let env = &finish(muster(&["capture"]).envs(VARIABLES)).json()["env"];
    assert_eq!(env.get("TEAM_NAME"), None);
    assert_eq!(env["https_proxy"], "http://me:***@proxy:3128");
    assert_eq!(env["TF_CONFIG"], TF_CONFIG.replace("hf_abc", "***"));
}

#[test]
fn more_is_saved_on_request() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    fs::create_dir(root.join("etc")).unwrap();
    fs::write(root.join("etc/hosts"), "a b\n").unwrap();
    fs::write(root.join("etc/token"), "t-456\n").unwrap();

    let mut command =
        muster(&["capture", "-o", "out.json", "--include-env", "TEAM_*", "--include-path", "etc"]);
    assert_eq!(finish(command.envs(VARIABLES).current_dir(&root)).exited(0).stdout, "");
    let saved: serde_json::Value =
        serde_json::from_slice(&fs::read(root.join("out.json")).unwrap()).unwrap();
    assert_eq!([&saved["env"]["TEAM_NAME"], &saved["env"]["TEAM_TOKEN"]], ["vision", "***"]);
    let file = |name| &saved["files"][root.join(name).to_str().unwrap()];
    assert_eq!([file("etc/hosts"), file("etc/token")], [&json!("a b\n"), &json!("***\n")]);

    finish(&mut muster(&["capture", "--include-path", "/no/such"])).exited(125).said(&["/no/such"]);
}

#[test]
fn a_node_that_is_refused_replays_its_refusal() {
    let broken = [(
        "TF_CONFIG",
        r#"{"cluster": {"worker": ["a"]}, "task": {"type": "worker", "index": 0}}"#,
    )];
    let snapshot = finish(muster(&["capture"]).envs(broken)).said(&["refuses"]).json();
    let live = finish(muster(&["plan"]).envs(broken)).exited(125);
    assert_eq!(plan(&snapshot, &[]).exited(125).stderr, live.stderr);
}
