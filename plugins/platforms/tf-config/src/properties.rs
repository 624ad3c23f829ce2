//! The grammar, on generated clusters.

use muster_sdk::testing::Snapshot;
use muster_sdk::{Platform, Refusal, Request, Topology, is_host_name};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::TfConfig;

fn document([chiefs, workers, servers]: [u32; 3], job: &str, index: u32) -> String {
    let tasks = |job, count| Vec::from_iter((0..count).map(|task| format!("{job}-{task}:2222")));
    let cluster = json!({"chief": tasks("c", chiefs), "worker": tasks("w", workers), "ps": tasks("p", servers)});
    json!({"cluster": cluster, "task": {"type": job, "index": index}}).to_string()
}

fn topology(text: &str) -> Result<Option<Topology>, Refusal> {
    let node = Snapshot::new("n").with_variable("TF_CONFIG", text);
    Ok(TfConfig::detect(&node, &Request::default())?.into_answer().map(|answer| answer.topology))
}

proptest! {
    #[test]
    fn the_chief_and_then_the_workers_take_each_rank_once(shape in [0..2_u32, 1..6, 0..3]) {
        let jobs = ["chief", "worker", "ps"].into_iter().zip(shape);
        let tasks = jobs.flat_map(|(job, count)| (0..count).map(move |index| (job, index)));
        let ranks = tasks.filter_map(|(job, index)| {
            Some(topology(&document(shape, job, index)).unwrap().unwrap().position()?.index)
        });
        prop_assert_eq!(Vec::from_iter(ranks), Vec::from_iter(0..shape[0] + shape[1]));
    }

    #[test]
    fn a_damaged_document_is_refused_or_gives_a_possible_job_and_is_never_absent(
        at: Index, removed in 0..3_usize, damage in r#"[0-9\[\]{}",: é-]{0,2}"#,
    ) {
        let mut text = document([1, 2, 1], "worker", 1);
        let at = at.index(text.len() - removed);
        text.replace_range(at..at + removed, &damage);
        match topology(&text) {
            Err(refusal) => prop_assert_eq!(refusal.location, "TF_CONFIG"),
            Ok(topology) => {
                let topology = topology.unwrap();
                prop_assert!(topology.position().is_none_or(|own| own.index < topology.member_count));
                prop_assert!(topology.nodes.iter().all(|node| is_host_name(&node.address.host)));
            }
        }
    }
}
