//! The count of nodes, on generated text.

use muster_sdk::MAX_MEMBERS;
use proptest::prelude::*;

use crate::given::Value;

fn node_count(text: String) -> Option<u32> {
    Value { source: "PET_NNODES".into(), text }.node_count().ok()
}

proptest! {
    #[test]
    fn a_range_is_taken_only_if_it_is_one_possible_number(least in 0..2 * MAX_MEMBERS, more in 0..2_u32) {
        let possible = Some(least).filter(|count| (1..=MAX_MEMBERS).contains(count));
        prop_assert_eq!(node_count(least.to_string()), possible);
        prop_assert_eq!(node_count(format!("{least}:{}", least + more)), possible.filter(|_| more == 0));
    }

    #[test]
    fn any_text_is_refused_or_gives_a_possible_number(text in "[0129: é-]{0,12}") {
        prop_assert!(node_count(text).is_none_or(|count| (1..=MAX_MEMBERS).contains(&count)));
    }
}
