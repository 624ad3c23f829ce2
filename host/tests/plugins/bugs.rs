//! Plugins with one realistic bug each, tested as the manual says: record a job, then run the suite.
//! The sources are in `plugins/fixtures/buggy-*`.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Rig, patched};
use crate::support;

/// Each is a choice that a correct plugin could make for another platform or framework.
const UNKNOWABLE: [&str; 2] = ["ignores-the-port", "overrides-the-users-threads"];

fn node(hostname: &str, env: Value) -> Value {
    json!({"version": 1, "hostname": hostname, "cpus": 4, "env": env})
}

/// The nodes of one job on the plugin's platform.
fn job(plugin: &str) -> Vec<Value> {
    match plugin {
        "roster" => [("n1", "n1,n2,n3"), ("n2", "n3,n1,n2"), ("n3", "n2,n1,n3")]
            .map(|(name, hosts)| {
                node(name, json!({"ROSTER_HOSTS": hosts, "ROSTER_JOB": "7", "ROSTER_PORT": "2222"}))
            })
            .into(),
        "queue" => Vec::from_iter((0..3).map(|index| {
            let mut env = json!({
                "QUEUE_SIZE": "3", "QUEUE_LEADER_INDEX": "2",
                "QUEUE_INDEX": index.to_string(), "QUEUE_JOB": format!("7#{index}"),
            });
            if index != 2 {
                env["QUEUE_LEADER_ADDRESS"] = "10.0.0.2".into();
            }
            node(&format!("ip-10-0-0-{index}"), env)
        })),
        "slots" => Vec::from_iter((1..).zip(["west", "west", "east", "east", "east"]).map(
            |(task, name)| {
                let mut node =
                    node(name, json!({"SLOTS_FILE": "/job/slots", "SLOTS_TASK": task.to_string()}));
                node["files"] = json!({"/job/slots": "west 2\neast 3\n"});
                node
            },
        )),
        _ => Vec::new(),
    }
}

/// Whether `muster plugin test` passes the plugin, and what it says.
fn judge(plugin: &str, bug: &str) -> (bool, String) {
    let file = fs::read(support::repository().join(format!("plugins/dist/buggy-{plugin}.fixture")))
        .unwrap();
    let rig = Rig::new(&patched(file, &format!("bug:{:.<32}", ""), &format!("bug:{bug}")));
    let names = Vec::from_iter(job(plugin).iter().enumerate().map(|(index, node)| {
        rig.write(&format!("{index}.json"), node.to_string());
        format!("{index}.json")
    }));
    let mut test = vec!["plugin", "test", "plugin.wasm"];
    if !names.is_empty() {
        let mut record = rig.muster(&test);
        let recorded = support::finish(
            record.arg("--record").args(&names).args(["-o", "cases", "--", "train.py"]),
        );
        if recorded.status != Some(0) {
            return (false, recorded.said(&[&format!("platform {plugin}")]).stderr);
        }
        test.push("cases");
    }
    let tested = rig.finish(&test);
    assert!(matches!(tested.status, Some(0 | 1)), "{bug}: {}", tested.stderr);
    (tested.status == Some(0), tested.stdout)
}

fn bugs_of(plugin: &str) -> Vec<String> {
    let path = support::repository().join(format!("plugins/fixtures/buggy-{plugin}/src/lib.rs"));
    let source = fs::read_to_string(path).unwrap();
    source.split("bug(\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

fn assert_caught(plugin: &str) {
    let (passes, report) = judge(plugin, "");
    assert!(passes && report.contains(" 0 skipped"), "without a bug:\n{report}");
    let is_misjudged = |bug: &String| judge(plugin, bug).0 != UNKNOWABLE.contains(&bug.as_str());
    assert_eq!(Vec::from_iter(bugs_of(plugin).into_iter().filter(is_misjudged)), [""; 0]);
}

#[test]
fn those_of_a_platform_with_a_list_of_hosts() {
    assert_caught("roster");
}

#[test]
fn those_of_a_platform_with_numbered_nodes_and_a_leader() {
    assert_caught("queue");
}

#[test]
fn those_of_a_platform_with_a_file_of_slots() {
    assert_caught("slots");
}

#[test]
fn those_of_a_framework() {
    assert_caught("trainer");
}

#[test]
fn the_manual_has_the_count() {
    let total: usize =
        ["roster", "queue", "slots", "trainer"].map(|it| bugs_of(it).len()).iter().sum();
    let manual = fs::read_to_string(support::repository().join("docs/conformance.md")).unwrap();
    assert!(manual.contains(&format!("{} of {total}", total - UNKNOWABLE.len())), "of {total}");
}

#[test]
fn every_fault_is_told_with_no_more_input_than_it_needs() {
    let (_, report) = judge("roster", "sorts-too-late");
    assert!(
        report.contains("both are member 2") && report.contains("but it is itself n2"),
        "{report}"
    );
    let (_, report) = judge("roster", "rank-plus-one");
    assert!(report.contains("only the host n1 with ROSTER_HOSTS=\"n1,n2,n3\"\n"), "{report}");
}
