//! For each law, a plugin that breaks it. No case is given: the suite must find the input itself.

use crate::rig::{Rig, fixture, flawed};

const SAME_ANSWER: &str = "the same input gives the same answer";
const WITHIN_MANIFEST: &str = "it stays within its manifest";
const NO_TRAPS: &str = "damaged input gives a refusal, not a trap";
const NODES_AGREE: &str = "all nodes agree, and their ranks are 0 to N-1";
const WORKERS_AGREE: &str = "all nodes agree, and no two workers are alike";
const TOPOLOGIES: &str = "it accepts each topology, or gives a reason";

#[track_caller]
fn assert_breaks(kind: &str, flaw: &str, law: &str, evidence: &str) {
    let rig = Rig::new(&flawed(kind, flaw));
    let report = rig.finish(&["plugin", "test", "plugin.wasm"]).exited(1).stdout;
    let failure = report.split_once(&format!("FAIL  {law}\n")).map(|(_, rest)| rest.lines());
    let mut lines = failure.into_iter().flatten().take_while(|line| line.starts_with("    "));
    assert!(lines.any(|line| line.contains(evidence)), "{flaw}:\n{report}");
}

#[test]
fn without_a_flaw_no_law_fails_or_is_skipped() {
    for (kind, laws) in [("platform", 8), ("framework", 9)] {
        let rig = Rig::new(&fixture(kind));
        let report = rig.finish(&["plugin", "test", "plugin.wasm"]).exited(0).stdout;
        assert!(report.contains(&format!("{laws} passed, 0 failed, 0 skipped")), "{report}");
        assert!(report.contains("of 5000 million") && report.contains("of 256 MiB"), "{report}");
    }
}

#[test]
fn an_answer_that_depends_on_the_order_of_options() {
    assert_breaks("platform", "heeds-order", SAME_ANSWER, "another order");
    assert_breaks("framework", "heeds-order", SAME_ANSWER, "another order");
}

#[test]
fn a_platform_that_claims_an_empty_node() {
    assert_breaks(
        "platform",
        "claims-all",
        "empty surroundings give \"not here\"",
        "claims the node",
    );
}

#[test]
fn a_plugin_that_oversteps() {
    assert_breaks("platform", "pries", WITHIN_MANIFEST, "read the variable HOME");
    assert_breaks("framework", "oversteps", WITHIN_MANIFEST, "set the variable PYTHONPATH");
}

#[test]
fn a_plugin_that_traps_on_damaged_input() {
    assert_breaks("platform", "traps", NO_TRAPS, "it crashed");
    assert_breaks("framework", "traps", NO_TRAPS, "it crashed");
}

#[test]
fn nodes_that_disagree() {
    assert_breaks("platform", "own-coordinator", NODES_AGREE, "disagree on the coordinator");
    assert_breaks("platform", "own-port", NODES_AGREE, "disagree on the coordinator");
    assert_breaks("platform", "own-job", NODES_AGREE, "disagree on the job's id");
    assert_breaks("framework", "miscounts", WORKERS_AGREE, "they count");
}

#[test]
fn ranks_that_repeat() {
    assert_breaks("platform", "always-first", NODES_AGREE, "any member but 0");
    assert_breaks("platform", "halves-ranks", NODES_AGREE, "no number there makes it member 2");
    assert_breaks("framework", "local-ranks", WORKERS_AGREE, "none of RANK, WORLD_SIZE differs");
}

#[test]
fn an_answer_that_no_framework_can_use() {
    let law = "each framework accepts it, or gives a reason";
    assert_breaks("platform", "unplannable", law, "no job can start at all");
}

#[test]
fn a_framework_that_neither_plans_nor_explains() {
    assert_breaks("framework", "refuses-mutely", TOPOLOGIES, "no plan and no reason");
    assert_breaks("framework", "loses-a-worker", TOPOLOGIES, "0 workers for 1 slots");
    assert_breaks("framework", "refuses-all", TOPOLOGIES, "no job can start at all");
}
