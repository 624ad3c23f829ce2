//! What a stranger's plugin may do before and after the operator's grant.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{EVERYTHING, Rig, fixture, flawed, note, patched};
use crate::support::{self, Finished};

/// The flag that a message tells the operator to pass.
fn suggested_grant(said: &str) -> String {
    let grant = said.split("--grant ").nth(1).unwrap().split_whitespace().next().unwrap();
    format!("--grant={grant}")
}

#[test]
fn ungranted_it_may_describe_the_job_and_set_what_is_inert() {
    let rig = Rig::platform();
    let mut run = rig.muster(&["run", "--plugin=plugin.wasm", "-n2", "--"]);
    run.args(["sh", "-c", "echo $RANK $NCCL_DEBUG"]).env("DEED", "set-debug").env("OBJECT", "WARN");
    let finished = support::finish(&mut run).exited(0).said(&["unruly"]);
    assert!(
        matches!(finished.sorted_lines()[..], [a, b] if a.ends_with("0 WARN") && b.ends_with("1 WARN"))
    );
}

#[test]
fn a_denial_names_the_request_and_the_very_grant_that_allows_it() {
    let rig = Rig::platform();
    let file = &rig.text_path("open/file");
    for (deed, object, request, permissions) in [
        ("read-file", &**file, &*format!("read {file}"), "reads.paths"),
        ("read-variable", "API_TOKEN", "read the variable API_TOKEN", "reads.variables"),
        ("read-variable", "WIDE_1", "read the variable WIDE_1", "reads.variables"),
        ("read-variables", "WIDE_*", "read the variable WIDE_*", "reads.variables"),
        ("set", "PATH", "set the variable PATH", "sets.variables"),
        ("set", "LD_PRELOAD", "set the variable LD_PRELOAD", "sets.variables"),
        ("set-debug", "x[$(true)]", "set the variable NCCL_DEBUG", "sets.variables"),
        ("command", "true", "change the command", "sets.command"),
        ("add-argument", "x", "change the command", "sets.command"),
        ("write", file, &format!("write {file}"), "sets.files"),
        ("step", "true", "run a set-up step", "sets.steps"),
        ("native", "{}", "give a native description", "sets.native"),
        ("suggest", "max-restarts", "give --max-restarts a default", "sets.options"),
        ("suggest", "python", "give --python a default", "sets.options,sets.command"),
    ] {
        let denied = rig.attempt(deed, object, &[]).exited(125).said(&["platform unruly", request]);
        let grant = suggested_grant(&denied.stderr);
        assert_eq!(grant, rig.grant(permissions), "{deed} {object}");
        rig.attempt(deed, object, &[&grant]).exited(0);

        let others = EVERYTHING.split(',').filter(|name| !permissions.ends_with(name));
        let others = rig.grant(&others.collect::<Vec<_>>().join(","));
        rig.attempt(deed, object, &[&others]).exited(125).said(&[request]);
    }
}

#[test]
fn metadata_needs_a_grant_and_stays_among_the_attributes() {
    let rig = Rig::platform();
    let ask = |key: &str, options: &[&str]| {
        let variables = json!({"UNRULY_HOSTS": "a", "DEED": "read-metadata", "OBJECT": key});
        let mut snapshot = support::snapshot(variables, 0);
        snapshot["metadata"] = json!({key: "value"});
        rig.write("node.json", snapshot.to_string());
        support::finish(rig.plan(options).arg("--snapshot=node.json"))
    };
    let (key, grant) = ("instance/attributes/unruly", rig.grant("reads.metadata"));
    assert_eq!(suggested_grant(&ask(key, &[]).exited(125).stderr), grant);
    assert_eq!(note(ask(key, &[&grant])), r#"Some("value")"#);
    ask("instance/id", &[&grant]).exited(125).said(&["no plugin may"]);
}

#[test]
fn a_file_is_written_only_with_the_grant_even_on_a_refusal() {
    let rig = Rig::platform();
    for (deed, status) in [("write", 0), ("write-refusing", 125)] {
        let file = rig.path(&format!("open/{deed}"));
        let run = |options: &[&str]| {
            let mut run =
                rig.muster(&[&["run", "--plugin=plugin.wasm"], options, &["true"]].concat());
            support::finish(run.env("DEED", deed).env("OBJECT", &file))
        };
        run(&[]).exited(125).said(&["has not been granted"]);
        assert!(!file.exists());
        run(&[&rig.grant("sets.files")]).exited(status);
        assert_eq!(fs::read_to_string(&file).unwrap(), "written");
    }
}

#[test]
fn a_framework_needs_the_grant_for_a_workers_command() {
    let rig = Rig::new(&flawed("framework", "swaps-command"));
    let plan = |options| support::finish(rig.plan(options).args(["--framework=unruly", "true"]));
    plan(&[]).exited(125).said(&["framework unruly", "change the command"]);
    assert_eq!(plan(&[&rig.grant("sets.command")]).json()["workers"][0]["argv"], json!(["other"]));
}

#[test]
fn a_framework_needs_the_grant_for_doctor_to_run_its_code() {
    let rig = Rig::new(&fixture("framework"));
    rig.write("open/unruly.py", "open('ran', 'w')");
    let doctor = |options: &[&str]| {
        let mut doctor = rig.muster(&["doctor", "--plugin=plugin.wasm", "--framework=unruly"]);
        support::finish(doctor.args(options).env("PYTHONPATH", rig.path("open"))).exited(0).stdout
    };
    assert!(doctor(&[]).contains("--grant sets.steps@"));
    assert!(!rig.path("ran").exists());
    assert!(doctor(&[&rig.grant("sets.steps")]).contains("unruly imports"));
    assert!(rig.path("ran").exists());
}

#[test]
fn it_sees_its_own_settings_and_no_secrets_of_the_command_line() {
    let rig = Rig::platform();
    let line = ["--set=unruly.word=mine", "--env=A=private", "true", "--token", "hunter2"];
    let seen = note(rig.attempt("read-request", "", &line));
    assert!(seen.contains("mine") && !seen.contains("private") && !seen.contains("plugin.wasm"));
    let denied = rig.attempt("read-request", "", &["--set=tpu.chip=1"]).exited(125);
    assert_eq!(
        suggested_grant(&denied.said(&["see --set tpu.chip"]).stderr),
        rig.grant("settings")
    );

    let lengths =
        |options: &[&str]| note(rig.attempt("measure-arguments", "", &[options, &line].concat()));
    assert_eq!(lengths(&[]), "[7, 3]");
    assert_eq!(lengths(&[&rig.grant("sets.command")]), "[7, 7]");
}

#[test]
fn a_snapshot_holds_only_what_the_plugin_may_read() {
    let rig = Rig::platform();
    let captured = |options: &[&str]| -> Value {
        let mut capture = rig.muster(&[&["capture", "--plugin=plugin.wasm"], options].concat());
        support::finish(capture.env("WIDE_1", "x")).json()["env"].take()
    };
    assert_eq!(captured(&[])["UNRULY_HOSTS"], "localhost");
    assert_eq!(captured(&[])["WIDE_1"], Value::Null);
    assert_eq!(captured(&[&rig.grant("reads.variables")])["WIDE_1"], "x");
}

#[test]
fn a_grant_is_for_one_file() {
    let rig = Rig::platform();
    let grant = rig.grant(EVERYTHING);
    rig.write("plugin.wasm", flawed("platform", "changed"));
    rig.attempt("set", "PATH", &[&grant]).exited(125).said(&["no loaded plugin has the digest"]);
    rig.attempt("", "", &["--grant=sets.variables"]).exited(2).said(&["muster plugin inspect"]);
    rig.attempt("", "", &[&rig.grant("all")]).exited(2).said(&["unknown permission `all`"]);
}

#[test]
fn a_built_in_is_replaced_only_when_the_operator_says_so() {
    let rig = Rig::new(&patched(fixture("platform"), r#""unruly""#, r#""slurm" "#));
    let denied =
        rig.attempt("", "", &[]).exited(125).said(&["platform slurm", "a built-in plugin"]);
    assert_eq!(suggested_grant(&denied.stderr), rig.grant("replace"));
    let plan = rig.attempt("", "", &[&rig.grant("replace")]).json();
    assert_eq!(
        (&plan["platform"], &plan["topology"]["source"]),
        (&json!("slurm"), &json!("UNRULY_HOSTS"))
    );
}

#[test]
fn a_plugin_keeps_working_when_a_later_muster_has_a_built_in_of_its_name() {
    let rig = Rig::new(&patched(fixture("platform"), r#""unruly""#, r#""runpod""#));
    let plan = rig.attempt("", "", &[]).json();
    assert_eq!(
        (&plan["platform"], &plan["topology"]["source"]),
        (&json!("runpod"), &json!("UNRULY_HOSTS"))
    );
}

#[test]
fn it_is_asked_before_a_built_in_only_when_the_operator_says_so() {
    let rig = Rig::new(&patched(fixture("platform"), "priority = 100", "priority = 999"));
    let cluster = r#"{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}}"#;
    let plan = |options: &[&str]| support::finish(rig.plan(options).env("TF_CONFIG", cluster));
    let demoted = plan(&[]).said(&["is asked after the built-in platforms"]);
    let grant = suggested_grant(&demoted.stderr);
    assert_eq!(demoted.json()["platform"], "tf-config");
    assert_eq!(plan(&[&grant]).json()["platform"], "unruly");
    assert_eq!(plan(&["--platform=unruly"]).json()["platform"], "unruly");
}

#[test]
fn inspect_says_what_it_may_do_and_prints_both_forms_of_the_grant() {
    let rig = Rig::platform();
    let Finished { stdout, .. } = rig.finish(&["plugin", "inspect", "plugin.wasm"]).exited(0);
    let (free, granted) = stdout.split_once("With a grant").unwrap();
    for phrase in [&rig.digest, "contract  1.1.0", "UNRULY_HOSTS", "variables NCCL_DEBUG\n"] {
        assert!(free.contains(phrase), "no {phrase} in {free}");
    }
    for phrase in ["API_TOKEN", "LD_PRELOAD", "run any program", "${UNRULY_DIR}"] {
        assert!(granted.contains(phrase) && !free.contains(phrase), "{phrase} in {stdout}");
    }
    assert_eq!(suggested_grant(granted), rig.grant(EVERYTHING));

    rig.write("pasted.toml", &granted[granted.find("[[plugin]]").unwrap()..]);
    let list = rig.finish(&["plugin", "list", "--json", "--config=pasted.toml"]).json();
    let listed =
        list["plugins"].as_array().unwrap().iter().find(|it| it["name"] == "unruly").unwrap();
    assert_eq!((&listed["sha256"], &listed["missing_grant"]), (&json!(rig.digest), &Value::Null));
}
