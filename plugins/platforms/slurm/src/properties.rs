//! The counts of tasks, on generated text.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::task_counts::expand;

proptest! {
    #[test]
    fn counts_are_read_for_exactly_their_nodes(counts in vec(1..4_u32, 1..20)) {
        let runs = counts.chunk_by(PartialEq::eq).map(|run| match run.len() {
            1 => run[0].to_string(),
            repeats => format!("{}(x{repeats})", run[0]),
        });
        let text = runs.collect::<Vec<_>>().join(",");
        prop_assert!(expand(&text, counts.len() - 1).is_err() && expand(&text, counts.len() + 1).is_err());
        prop_assert_eq!(expand(&text, counts.len()), Ok(counts));
    }

    #[test]
    fn any_text_is_refused_or_gives_each_node_a_task(
        text in r"([012]|\(x|\)|,|4294967295){0,6}", nodes in 1..4_usize,
    ) {
        if let Ok(counts) = expand(&text, nodes) {
            prop_assert!(counts.len() == nodes && !counts.contains(&0));
        }
    }
}
