//! The count of nodes and the conventional variables, on generated text.

use muster_sdk::testing::Snapshot;
use muster_sdk::{MAX_MEMBERS, Platform, Request};
use proptest::collection::btree_map;
use proptest::prelude::*;
use scheduler::Variable;

use crate::{Local, given};

const EXPORT: &str = "(LOCAL_)?WORLD_SIZE|(NODE_|LOCAL_|PMI_)?RANK|NNODES|NUM_NODES|PMI_SIZE";

fn node_count(text: String) -> Option<u32> {
    given::node_count(&Variable::new("PET_NNODES", &text)?).ok()
}

proptest! {
    #[test]
    fn exports_give_a_possible_place_or_a_lone_node_and_never_a_refusal(
        exports in btree_map(EXPORT, "[0-48]|-1|x|4294967296", 0..6),
        address in "head|localhost|head:0",
    ) {
        let add = |node: Snapshot, (name, value): (&String, &String)| node.with_variable(name, value);
        let node = exports.iter().fold(Snapshot::new("n").with_variable("MASTER_ADDR", &address), add);
        let answer = Local::detect(&node, &Request::default()).unwrap().into_answer().unwrap();
        let (size, position) = (answer.topology.member_count, answer.topology.position().unwrap());
        prop_assert!(position.index < size && position.local_index < position.local_count);
        prop_assert!(size == 1 || address == "head");
        if exports.get("NODE_RANK").is_some_and(|rank| rank == "1") {
            prop_assert!(size > 1 || !answer.effects.warnings.is_empty());
        }
    }

    #[test]
    fn a_possible_range_gives_its_maximum(least in 0..2 * MAX_MEMBERS, more in 0..2_u32) {
        let possible = Some(least).filter(|count| (1..=MAX_MEMBERS).contains(count));
        prop_assert_eq!(node_count(least.to_string()), possible);
        let most = possible.map(|least| least + more).filter(|&most| most <= MAX_MEMBERS);
        prop_assert_eq!(node_count(format!("{least}:{}", least + more)), most);
    }

    #[test]
    fn any_text_is_refused_or_gives_a_possible_number(text in "[0129: é-]{0,12}") {
        prop_assert!(node_count(text).is_none_or(|count| (1..=MAX_MEMBERS).contains(&count)));
    }
}
