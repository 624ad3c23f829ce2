//! `muster doctor --job`.

use crate::node::{Node, together};

#[test]
fn the_nodes_that_differ_come_first_and_those_that_are_alike_share_a_row() {
    let node = |settings| Node::new(settings).with_nvml();
    let nodes = [
        node("gpus=2"),
        node("gpus=2"),
        node("gpus=2").with_file("nvml/version", "535.54"),
        node("gpus=1 slow=0"),
    ];
    let mut doctors =
        together(&nodes, 4, "doctor", &["--job"]).into_iter().map(|it| it.exited(0).stdout);
    let table = doctors.next().unwrap();
    assert!(doctors.all(|other| other.is_empty()));
    let rows = Vec::from_iter(table.lines().skip(1).take_while(|line| !line.is_empty()));
    let [one, other, usual] = rows[..] else { panic!("{table}") };
    assert!(
        [one, other].iter().any(|row| row.contains("1 x Test GPU") && row.contains("6 GB/s, SLOW")),
        "{table}"
    );
    assert!([one, other].iter().any(|row| row.contains("535.54")), "{table}");
    assert!(
        ["2 x Test GPU", "570.86", "about 24 GB/s", "torch "].iter().all(|it| usual.contains(it)),
        "{table}"
    );
}

#[test]
fn a_node_that_does_not_come_and_a_bad_gpu_both_fail_the_job() {
    let nodes = [Node::new("gpus=1"), Node::new("gpus=1 miscompute=0")];
    let first = together(&nodes, 3, "doctor", &["--job", "--json", "--join-timeout=5"])
        .remove(0)
        .exited(125);
    let report: serde_json::Value = serde_json::from_str(&first.stdout).unwrap();
    let nodes = report["nodes"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|it| it["reaches_coordinator"] == true)),
        [true, true, false]
    );
    assert!(nodes[1]["problem"].as_str().unwrap().contains("GPU 0: a test kernel"), "{report}");
    assert_eq!(nodes[2]["index"], 2);
}

#[test]
fn one_node_is_a_job_too() {
    let table = Node::new("gpus=1").muster(&["doctor", "--job"]).exited(0).stdout;
    assert!(table.contains("The job's 1 node can train"), "{table}");
}
