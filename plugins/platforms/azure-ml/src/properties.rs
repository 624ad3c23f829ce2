//! Jobs of every shape, and Azure Batch's lists of hosts on generated text.

use muster_sdk::testing::Snapshot;
use muster_sdk::{MAX_MEMBERS, Platform, Request};
use proptest::prelude::*;

use crate::{AzureMl, node_count};

proptest! {
    #[test]
    fn each_process_gets_the_place_that_azure_gave_it(
        nodes in 1..5_u32, each in 1..5_u32, separator in "[,;]",
    ) {
        let hosts: Vec<_> = (0..nodes).map(|node| format!("10.0.0.{node}")).collect();
        for rank in 0..nodes * each {
            let node = Snapshot::new("n")
                .with_variable("AZUREML_RUN_ID", "run")
                .with_variable("AZ_BATCH_HOST_LIST", &hosts.join(&separator))
                .with_variable("MASTER_ADDR", &hosts[0])
                .with_variable("WORLD_SIZE", &(nodes * each).to_string())
                .with_variable("RANK", &rank.to_string())
                .with_variable("NODE_RANK", &(rank / each).to_string())
                .with_variable("LOCAL_RANK", &(rank % each).to_string());
            let answer = AzureMl::detect(&node, &Request::default()).unwrap().into_answer().unwrap();
            let at = answer.topology.position().unwrap();
            prop_assert_eq!(answer.topology.node_count, Some(nodes));
            prop_assert_eq!((at.index, at.node_rank, at.local_count), (rank, Some(rank / each), each));
        }
    }

    #[test]
    fn any_list_is_refused_or_counts_some_nodes(text in "[a1.,; $é]{0,10}") {
        let node = Snapshot::new("n").with_variable("AZ_BATCH_NODE_LIST", &text);
        if let Ok(Some(count)) = node_count(&node) {
            prop_assert!((1..=MAX_MEMBERS).contains(&count));
        }
    }
}
