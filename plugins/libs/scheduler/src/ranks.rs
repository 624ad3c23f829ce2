//! Launchers that number processes and say little about nodes, such as mpirun and jsrun.

use muster_sdk::{Endpoint, Place, Position, Refusal, Topology};

use crate::Variable;

/// One process's place in its job and on its node.
#[derive(Clone, Copy, Debug)]
pub struct Ranks {
    /// In the job.
    pub rank: u32,
    /// The processes of the job.
    pub size: u32,
    /// On this node.
    pub local_rank: u32,
    /// The processes of this node.
    pub local_size: u32,
}

impl Ranks {
    /// Reads four variables, and checks that they fit together.
    pub fn read(
        rank: &Variable,
        size: &Variable,
        local_rank: &Variable,
        local_size: &Variable,
    ) -> Result<Self, Refusal> {
        let (count, local_count) = (size.count()?, local_size.count()?);
        if local_count > count {
            return Err(local_size.damaged(&format!("exceeds {}, which is {count}", size.name)));
        }
        let ranks = Self {
            rank: rank.index_below(count, &size.name)?,
            size: count,
            local_rank: local_rank.index_below(local_count, &local_size.name)?,
            local_size: local_count,
        };
        if ranks.on_one_node() && ranks.local_rank != ranks.rank {
            let fault = format!("differs from {}, though all ranks are on this node", rank.name);
            return Err(local_rank.damaged(&fault));
        }
        Ok(ranks)
    }

    /// Whether every process is on this node.
    pub fn on_one_node(&self) -> bool {
        self.local_size == self.size
    }

    /// The job that these ranks belong to. Ranks may be dealt to nodes in any order, so a node's
    /// rank is known only if there is one node, or one process on each.
    pub fn topology(
        &self,
        source: &str,
        coordinator: Option<Endpoint>,
        node_count: Option<u32>,
    ) -> Topology {
        let node_count = if self.on_one_node() { Some(1) } else { node_count };
        let node_rank = match node_count {
            Some(1) => Some(0),
            Some(count) if count == self.size => Some(self.rank),
            _ => None,
        };
        let position = Position {
            node_rank,
            local_index: self.local_rank,
            local_count: self.local_size,
            ..Position::of_node(self.rank)
        };
        let place = Place::Member(position);
        Topology { node_count, place, ..Topology::of_count(source, coordinator, self.size, 0) }
    }
}
