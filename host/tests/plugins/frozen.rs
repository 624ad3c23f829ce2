//! Plugins that were compiled against version 1.0.0 of the contract. Every later muster must run
//! them, so they are never rebuilt: if a test here fails, the contract has been broken.

use serde_json::json;

use crate::rig::{EVERYTHING, Rig, note};
use crate::support;

const PLATFORM: &[u8] = include_bytes!("frozen/platform-1.0.0.wasm");
const FRAMEWORK: &[u8] = include_bytes!("frozen/framework-1.0.0.wasm");

#[test]
fn they_are_the_files_that_were_frozen_and_still_obey_the_laws() {
    for (file, digest) in [
        (PLATFORM, "fda2c00a1e4a6e45443ca2ac479d5ca2b04fe736c702920166fdad13fbe1c0f3"),
        (FRAMEWORK, "dea13749070a872112fe669e86754e2e987bafc0c8dd1911af62d773e7ce0b85"),
    ] {
        let rig = Rig::new(file);
        assert_eq!(rig.digest, digest);
        rig.finish(&["plugin", "test", "plugin.wasm"]).exited(0);
    }
}

#[test]
fn together_they_plan_a_job() {
    let rig = Rig::new(PLATFORM);
    rig.write("framework.wasm", FRAMEWORK);
    let mut plan = rig.plan(&["--plugin=framework.wasm", "--framework=unruly", "-n2"]);
    let plan = support::finish(plan.env("UNRULY_HOSTS", "a,b,c").env("UNRULY_RANK", "1")).json();
    assert_eq!(plan["topology"]["hosts"], json!(["a", "b", "c"]));
    let env = &plan["workers"][1]["env"];
    assert_eq!([&env["RANK"], &env["WORLD_SIZE"], &env["MASTER_ADDR"]], ["3", "6", "a"]);
}

#[test]
fn each_question_is_still_answered() {
    let rig = Rig::new(PLATFORM);
    for (deed, object, answer) in [
        ("read-variable", "WIDE_1", r#"Some("v")"#),
        ("read-variables", "WIDE_*", r#"[("WIDE_1", "v")]"#),
        ("read-file", "/job/file", r#"Some("f")"#),
        ("list", "/job", r#"Some(["file"])"#),
        ("read-metadata", "instance/attributes/unruly", r#"Some("m")"#),
        ("read-machine", "", r#"("node", 8, 2)"#),
    ] {
        let variables = json!({
            "UNRULY_HOSTS": "a", "UNRULY_DIR": "/job", "WIDE_1": "v", "DEED": deed, "OBJECT": object,
        });
        let mut snapshot = support::snapshot(variables, 2);
        snapshot["files"] = json!({"/job/file": "f"});
        snapshot["metadata"] = json!({"instance/attributes/unruly": "m"});
        rig.write("node.json", snapshot.to_string());
        let mut plan = rig.plan(&["--snapshot=node.json", &rig.grant(EVERYTHING)]);
        assert_eq!(note(support::finish(&mut plan)), answer);
    }
}
