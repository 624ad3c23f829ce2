//! Writing cases and starting a project. `tests/test_tutorial.py` does the builds.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Rig, flawed};
use crate::support::{self, Finished, finish};

fn case(rank: u32, expect: Value) -> Value {
    let variables = json!({"UNRULY_HOSTS": "a,b", "UNRULY_RANK": rank.to_string()});
    json!({"snapshot": support::snapshot(variables, 2), "args": ["train.py"], "expect": expect})
}

fn test(rig: &Rig, arguments: &[&str]) -> Finished {
    rig.finish(&[&["plugin", "test", "plugin.wasm"], arguments].concat())
}

#[test]
fn each_kind_of_expectation_can_fail_and_says_how() {
    let rig = Rig::platform();
    let wrong = [
        (json!({"platform": "slurm"}), r#"platform: expected "slurm", got "unruly""#),
        (json!({"framework": "jax"}), r#"framework: expected "jax", got "torch""#),
        (json!({"start_method": "fork"}), r#"start_method: expected "fork", got "spawn""#),
        (json!({"hosts": ["b", "a"]}), r#"hosts: expected ["b","a"], got ["a","b"]"#),
        (json!({"node_rank": null}), "node_rank: expected nothing, got 1"),
        (json!({"world_size": 2}), "world_size: expected 2, got 4"),
        (json!({"workers": 1}), "workers: expected 1, got 2"),
        (json!({"argv_tail": ["x"]}), r#"expected ["x"], got ["train.py"]"#),
        (json!({"env": {"RANK": "2"}}), r#"RANK of worker 1: expected "2", got "3""#),
        (json!({"env_json": {"WORLD_SIZE": 5}}), "WORLD_SIZE of worker 0: expected 5, got 4"),
        (
            json!({"absent": ["UNRULY_RANK"]}),
            r#"UNRULY_RANK of worker 0: expected nothing, got "1""#,
        ),
        (json!({"worker_env": {"0": {"RANK": null}}}), r#"expected nothing, got "2""#),
        (json!({"worker_env": {"2": {}}}), "there is no worker 2"),
        (json!({"error": ["rank"]}), "expected a refusal, got a plan"),
        (json!({}), "it expects nothing"),
    ];
    for (number, (expect, _)) in wrong.iter().enumerate() {
        rig.write(&format!("cases/{number}.json"), case(1, expect.clone()).to_string());
    }
    rig.write("cases/a.json", case(2, json!({"error": ["too low"]})).to_string());
    rig.write("cases/b.json", case(2, json!({"workers": 2})).to_string());
    let report = test(&rig, &["cases"]).exited(1).stdout;
    let refusals = [r#"expected "too low" in the refusal"#, "expected a plan, got: UNRULY_RANK"];
    for difference in wrong.iter().map(|(_, difference)| *difference).chain(refusals) {
        assert!(report.contains(difference), "no `{difference}` in\n{report}");
    }
    assert!(report.contains("8 passed, 17 failed"), "{report}");
}

#[test]
fn a_captured_node_becomes_a_case_that_says_what_plan_says() {
    let rig = Rig::platform();
    let job = [("UNRULY_HOSTS", "a,b"), ("UNRULY_RANK", "1")];
    finish(rig.muster(&["capture", "--plugin=plugin.wasm", "-o", "node.json"]).envs(job)).exited(0);
    let case = test(&rig, &["--record", "node.json", "--", "-n2", "train.py"]).json();
    assert_eq!(case["expect"]["worker_env"]["1"]["RANK"], "3");

    let plan = finish(&mut rig.plan(&["--snapshot=node.json", "-n2", "train.py"])).json();
    let mut expected = case["expect"]["env"].as_object().unwrap().clone();
    expected.extend(case["expect"]["worker_env"]["1"].as_object().unwrap().clone());
    assert_eq!(plan["workers"][1]["env"], Value::Object(expected));

    rig.write("case.json", case.to_string());
    test(&rig, &["case.json"]).exited(0);
}

#[test]
fn update_rewrites_only_the_cases_that_fail_and_never_blesses_a_crash() {
    let rig = Rig::platform();
    let right = case(0, json!({"node_rank": 0})).to_string();
    rig.write("cases/right.json", &right);
    rig.write("cases/wrong.json", case(2, json!({"node_rank": 0})).to_string());
    rig.write("traps.wasm", flawed("platform", "traps"));
    let crashed = rig.finish(&["plugin", "test", "traps.wasm", "cases", "--update"]);
    crashed.exited(125).said(&["it crashed"]);

    test(&rig, &["cases", "--update"]).exited(0).said(&["updated cases/wrong.json"]);
    assert_eq!(fs::read_to_string(rig.path("cases/right.json")).unwrap(), right);
    assert!(fs::read_to_string(rig.path("cases/wrong.json")).unwrap().contains("it is too high"));
}

#[test]
fn update_leaves_the_cases_of_other_plugins_alone() {
    let rig = Rig::platform();
    let theirs =
        json!({"snapshot": support::snapshot(json!({}), 0), "expect": {"workers": 9}}).to_string();
    rig.write("cases/theirs.json", &theirs);
    test(&rig, &["cases", "--update"]).exited(1);
    assert_eq!(fs::read_to_string(rig.path("cases/theirs.json")).unwrap(), theirs);
}

#[test]
fn a_node_is_not_recorded_where_the_plugin_is_not_chosen_or_was_denied_a_read() {
    let rig = Rig::platform();
    let capture = || rig.muster(&["capture", "--plugin=plugin.wasm", "-o", "node.json"]);
    finish(capture().env_remove("UNRULY_HOSTS")).exited(0);
    test(&rig, &["--record", "node.json"])
        .exited(125)
        .said(&["is not chosen there: no UNRULY_HOSTS"]);
    finish(capture().env("DEED", "read-file").env("OBJECT", rig.path("open/file"))).exited(0);
    test(&rig, &["--record", "node.json"])
        .exited(125)
        .said(&["open/file", "Capture the node again"]);
}

#[test]
fn plan_warns_of_a_node_that_is_listed_as_another() {
    let rig = Rig::platform();
    let mut node = support::snapshot(json!({"UNRULY_HOSTS": "a,b", "UNRULY_RANK": "1"}), 0);
    for (hostname, warnings) in [("a.example", 1), ("b.example", 0), ("c", 0)] {
        node["hostname"] = hostname.into();
        rig.write("node.json", node.to_string());
        let plan = finish(&mut rig.plan(&["--snapshot=node.json"])).json();
        assert_eq!(plan["warnings"].as_array().unwrap().len(), warnings, "{plan}");
    }
}

#[test]
fn update_sdk_renews_the_sdk_and_nothing_else() {
    let rig = Rig::platform();
    rig.finish(&["plugin", "new", "a", "--language=python"]).exited(0);
    let sdk = fs::read(rig.path("a/muster_sdk.py")).unwrap();
    rig.write("a/muster_sdk.py", "old");
    rig.write("a/plugin.py", "mine");
    rig.finish(&["plugin", "update-sdk", "a"]).exited(0).said(&["updated muster_sdk.py."]);
    assert_eq!(
        ["muster_sdk.py", "plugin.py"].map(|it| fs::read(rig.path("a").join(it)).unwrap()),
        [sdk, b"mine".into()]
    );
    rig.finish(&["plugin", "update-sdk", "open"]).exited(125).said(&["neither Cargo.toml"]);
}

#[test]
fn cases_of_one_job_must_agree() {
    let rig = Rig::platform();
    for name in ["first", "second"] {
        let mut case = case(0, json!({"node_rank": 0}));
        case["job"] = "pair".into();
        rig.write(&format!("cases/{name}.json"), case.to_string());
    }
    assert!(test(&rig, &["cases"]).exited(1).stdout.contains("both are member 0"));
}

#[test]
fn junit_counts_and_escapes() {
    let rig = Rig::platform();
    rig.write("cases/<a&b>.json", case(0, json!({"platform": "\u{1b}<"})).to_string());
    test(&rig, &["cases", "--junit", "results.xml"]).exited(1);
    let xml = fs::read_to_string(rig.path("results.xml")).unwrap();
    assert!(xml.contains(r#"tests="9" failures="1" errors="0" skipped="0""#), "{xml}");
    assert!(
        xml.contains(r#"name="cases/&lt;a&amp;b&gt;.json"><failure message="platform: "#),
        "{xml}"
    );
}

#[test]
fn a_mistyped_case_or_an_empty_directory_is_no_pass() {
    let rig = Rig::platform();
    test(&rig, &["open"]).exited(125).said(&["it holds no .json files"]);
    rig.write("case.json", case(0, json!({"wrokers": 2})).to_string());
    test(&rig, &["case.json"]).exited(125).said(&["case.json", "unknown field `wrokers`"]);
}

#[test]
fn a_new_project_takes_its_directorys_name_and_overwrites_nothing() {
    let rig = Rig::platform();
    rig.finish(&["plugin", "new", "teams/My_Queue"]).exited(0).said(&["platform my-queue"]);
    let source = fs::read_to_string(rig.path("teams/My_Queue/src/lib.rs")).unwrap();
    assert!(source.contains(r#""MY_QUEUE_HOSTS""#));
    rig.finish(&["plugin", "new", "teams/My_Queue"]).exited(125).said(&["it already holds"]);
    rig.finish(&["plugin", "new", "slurm"]).exited(125).said(&["is built in", "--name"]);
    rig.finish(&["plugin", "new", "3d"]).exited(125).said(&["starting with a letter", "--name"]);
}

#[test]
fn a_missing_toolchain_gets_the_command_that_installs_it() {
    let rig = Rig::platform();
    let build = |name| finish(rig.muster(&["plugin", "build", name]).env("PATH", rig.path("bin")));
    rig.finish(&["plugin", "new", "a", "--language=python"]).exited(0);
    let pinned =
        fs::read_to_string(support::repository().join("tests/requirements/componentize.txt"));
    let install = format!("python3 -m pip install {}", pinned.unwrap().lines().last().unwrap());
    build("a").exited(125).said(&[&install]);

    rig.finish(&["plugin", "new", "b"]).exited(0);
    build("b").exited(125).said(&["rustc: it is not on PATH", "sh.rustup.rs"]);
    // This rustc names a directory for the target that does not exist.
    fs::create_dir(rig.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", rig.path("bin/rustc")).unwrap();
    build("b").exited(125).said(&["rustup target add wasm32-unknown-unknown"]);
    build("open").exited(125).said(&["plugin.toml", "muster plugin new"]);
}
