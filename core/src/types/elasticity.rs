//! The rules of a job whose members may change.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How a job's members may change. A job without these rules keeps its first members to its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Elasticity {
    /// The least of `--nnodes`. In a job of fixed size it equals `max_nodes`.
    pub min_nodes: u32,
    /// The most of `--nnodes`, with the spares.
    pub max_nodes: u32,
    /// How many of `max_nodes` are kept as spares.
    pub spare_nodes: u32,
    /// A round has a multiple of this many nodes. It is at least 1.
    pub node_multiple: u32,
    /// How long to wait for more nodes, once there are enough for a round or for a larger one.
    pub last_call: Duration,
    /// How long a job with too few nodes waits for more. If it is `None`, a range waits for as long
    /// as the rendezvous would, and a job of fixed size does not wait.
    pub replace_timeout: Option<Duration>,
}

impl Elasticity {
    /// How long to wait for more nodes, unless the operator says otherwise. It is torchrun's value.
    pub const DEFAULT_LAST_CALL: Duration = Duration::from_secs(30);

    /// The rules under which a job of `nodes` nodes behaves like one without rules.
    pub fn fixed(nodes: u32) -> Self {
        Self {
            min_nodes: nodes,
            max_nodes: nodes,
            spare_nodes: 0,
            node_multiple: 1,
            last_call: Self::DEFAULT_LAST_CALL,
            replace_timeout: None,
        }
    }

    /// Whether `--nnodes` is a range.
    pub fn is_range(&self) -> bool {
        self.min_nodes < self.max_nodes
    }

    /// The most nodes in a round.
    pub fn largest_size(&self) -> u32 {
        self.round_down(self.max_nodes.saturating_sub(self.spare_nodes))
    }

    /// The fewest nodes in a round.
    pub fn smallest_size(&self) -> u32 {
        match self.is_range() {
            true => self.min_nodes.next_multiple_of(self.node_multiple),
            false => self.largest_size(),
        }
    }

    /// Whether any round can satisfy these rules.
    pub fn is_possible(&self) -> bool {
        self.node_multiple > 0 && (1..=self.largest_size()).contains(&self.smallest_size())
    }

    /// The size of the largest round that `available` nodes allow, if they allow any.
    pub fn size_for(&self, available: u32) -> Option<u32> {
        let size = self.round_down(available).min(self.largest_size());
        (size >= self.smallest_size()).then_some(size)
    }

    /// How long a job with too few nodes waits for more, if its rendezvous waits `join_timeout`.
    pub fn replace_wait(&self, join_timeout: Duration) -> Duration {
        self.replace_timeout.or(self.is_range().then_some(join_timeout)).unwrap_or_default()
    }

    /// Each option by its name, with its value as the operator would write it.
    pub(crate) fn options(&self) -> [(&'static str, String); 5] {
        let nodes = match self.is_range() {
            true => format!("{}:{}", self.min_nodes, self.max_nodes),
            false => self.max_nodes.to_string(),
        };
        let replace_timeout = self.replace_timeout.map_or("none".into(), |it| format!("{it:?}"));
        [
            ("--nnodes", nodes),
            ("--spare-nodes", self.spare_nodes.to_string()),
            ("--node-multiple", self.node_multiple.to_string()),
            ("--replace-timeout", replace_timeout),
            ("--last-call", format!("{:?}", self.last_call)),
        ]
    }

    fn round_down(&self, nodes: u32) -> u32 {
        nodes - nodes % self.node_multiple
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(min_nodes: u32, max_nodes: u32, spare_nodes: u32, node_multiple: u32) -> Elasticity {
        Elasticity { min_nodes, spare_nodes, node_multiple, ..Elasticity::fixed(max_nodes) }
    }

    fn sizes(rules: &Elasticity) -> Vec<u32> {
        (1..=7).map(|available| rules.size_for(available).unwrap_or(0)).collect()
    }

    #[test]
    fn a_round_is_as_large_as_the_rules_and_the_nodes_allow() {
        assert_eq!(sizes(&rules(2, 4, 0, 1)), [0, 2, 3, 4, 4, 4, 4]);
        assert_eq!(sizes(&rules(4, 4, 1, 1)), [0, 0, 3, 3, 3, 3, 3]);
        assert_eq!(sizes(&rules(2, 5, 1, 1)), [0, 2, 3, 4, 4, 4, 4]);
        assert_eq!(sizes(&rules(1, 7, 0, 3)), [0, 0, 3, 3, 3, 6, 6]);
        assert_eq!(sizes(&rules(5, 5, 0, 2)), [0, 0, 0, 4, 4, 4, 4]);
    }

    #[test]
    fn rules_that_leave_no_size_are_impossible() {
        for rules in [rules(2, 2, 2, 1), rules(3, 4, 2, 1), rules(5, 7, 0, 4), rules(1, 2, 0, 0)] {
            assert!(!rules.is_possible(), "{rules:?}");
        }
        assert!(rules(3, 4, 1, 1).is_possible());
    }
}
