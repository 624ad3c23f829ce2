//! What version 1.1 of the contract adds: addresses, services, and frameworks that extend others.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Rig, fixture};
use crate::support::{self, Finished, finish};

fn rig() -> Rig {
    Rig::new(
        &fs::read(support::repository().join("plugins/dist/extending-framework.fixture")).unwrap(),
    )
}

/// Runs `worker` beside `service`, both as shell scripts.
fn run(rig: &Rig, service: &str, options: &[&str], worker: &str) -> Finished {
    let grant = rig.grant("extends,reads.addresses,sets.services,sets.variables");
    let mut run = rig.muster(&[
        "run",
        "--plugin=plugin.wasm",
        "--framework=sidecar",
        &grant,
        "--report=report.json",
    ]);
    finish(run.args(options).args(["sh", "-c", worker]).env("SERVICE", service))
}

fn report(rig: &Rig) -> Value {
    serde_json::from_slice(&fs::read(rig.path("report.json")).unwrap()).unwrap()
}

#[test]
fn each_addition_needs_its_permission() {
    let (rig, all) = (rig(), ["extends", "reads.addresses", "sets.services", "sets.variables"]);
    for missing in &all[..3] {
        let grant =
            rig.grant(&Vec::from_iter(all.into_iter().filter(|it| it != missing)).join(","));
        let mut plan = rig.plan(&["--framework=sidecar", &grant]);
        finish(plan.env("SERVICE", "true")).exited(125).said(&[&format!("--grant {missing}@")]);
    }
}

#[test]
fn a_plan_has_the_base_the_differences_and_the_recorded_addresses() {
    let rig = rig();
    let mut node = support::snapshot(json!({"SERVICE": "true"}), 2);
    node["addresses"] = json!(["192.0.2.7"]);
    rig.write("node.json", node.to_string());
    let grant = rig.grant("extends,reads.addresses,sets.services,sets.variables");
    let options = ["--framework=sidecar", &grant, "--snapshot=node.json"];
    let plan = finish(&mut rig.plan(&options)).json();
    let env = &plan["workers"][1]["env"];
    assert_eq!(
        [&env["RANK"], &env["ROLE_NAME"], &env["ADDRESSES"]],
        ["1", "extended", "192.0.2.7"]
    );
    let names = Vec::from_iter(plan["plugins"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(names, ["local", "sidecar", "torch"]);
    assert_eq!(
        [&plan["services"][0]["env"]["ROUND"], &plan["services"][0]["env"]["RANK"]],
        [&json!("0"), &Value::Null]
    );
    finish(rig.plan(&options).arg("--env=RANK=0")).exited(125).said(&["cannot be overridden"]);
}

#[test]
fn a_service_runs_until_the_workers_are_done_and_leaves_nothing() {
    let rig = rig();
    let service = "trap '' TERM; echo $$ > pid; echo up in $ROUND; touch ready; exec sleep 600";
    let finished =
        run(&rig, service, &["-n2"], "until [ -e ready ]; do sleep .01; done; echo done");
    assert_eq!(
        finished.exited(0).said(&["[helper] up in 0"]).sorted_lines(),
        ["[0] done", "[1] done"]
    );
    assert!(
        !fs::exists(format!("/proc/{}", fs::read_to_string(rig.path("pid")).unwrap().trim()))
            .unwrap()
    );
    run(&rig, "true", &[], "sleep .2").exited(0);
}

#[test]
fn a_service_that_fails_is_named_and_starts_again_with_the_workers() {
    let rig = rig();
    let service = "if [ $ROUND = 0 ]; then echo 'error: no disk' >&2; exit 7; fi; exec sleep 600";
    let worker = "[ $MUSTER_ATTEMPT = 1 ] || exec sleep 600";
    run(&rig, service, &[], worker).exited(7).said(&[
        "the service helper on",
        "status 7",
        "no disk",
    ]);
    assert_eq!(report(&rig)["attempts"][0]["failure"]["service"], "helper");
    run(&rig, service, &["--max-restarts=1"], worker).exited(0);
    assert_eq!(report(&rig)["attempts"].as_array().unwrap().len(), 2);
}

#[test]
fn a_worker_that_saves_still_has_its_service() {
    let rig = rig();
    let worker = "trap 'sleep .3; kill -0 $(cat pid) && echo saved; exit' TERM
        until [ -s pid ]; do sleep .01; done
        if [ $RANK = 0 ]; then touch ready; while :; do sleep .01; done; fi
        until [ -e ready ]; do sleep .01; done; exit 3";
    let finished = run(&rig, "echo $$ > pid; exec sleep 600", &["-n2"], worker).exited(3);
    assert_eq!(finished.sorted_lines(), ["[0] saved"]);
}

#[test]
fn a_manifest_says_which_contract_it_needs() {
    let rig = Rig::new(&fixture("platform"));
    rig.write("bare.wasm", wat::parse_str("(component)").unwrap());
    for (lines, phrase) in [
        ("needs-contract = '1.2'\nnew-key = 1", "needs version 1.2 of the plugin contract"),
        ("sets.services = true", "needs the line `needs-contract"),
        ("needs-contract = '1.1'\nextends = 'torch'", "only a framework"),
        ("conformance.waive.absent = ' '", "gives no reason"),
        ("", "does not export `detect`"),
    ] {
        rig.write(
            "plugin.toml",
            format!("name = 'a'\nversion = '1'\nkind = 'platform'\ndescription = ''\n{lines}"),
        );
        rig.finish(&["plugin", "pack", "bare.wasm", "plugin.toml", "-o", "out.wasm"])
            .exited(125)
            .said(&[phrase]);
    }
    assert!(!rig.path("out.wasm").exists());
}
