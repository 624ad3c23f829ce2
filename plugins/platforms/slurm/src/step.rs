//! A step's nodes and tasks, and which of them this is.
//!
//! Slurm's own task numbers need not put task 0 on the first host, which is the only host that
//! every task can name. So ranks follow the step's list instead, a node at a time.

use std::collections::HashSet;

use muster_sdk::{Endpoint, Place, Position, Refusal, Surroundings, Topology, excerpt};
use scheduler::{Variable, hosts};

use crate::task_counts;

pub struct Step<'a> {
    hosts: &'a [String],
    /// The tasks on each host.
    counts: Vec<u32>,
    pub node_rank: usize,
    local_index: u32,
}

impl<'a> Step<'a> {
    /// `hosts` is the expansion of `list`.
    pub fn read(
        node: &dyn Surroundings,
        list: &Variable,
        hosts: &'a [String],
    ) -> Result<Self, Refusal> {
        if hosts.iter().collect::<HashSet<_>>().len() < hosts.len() {
            return Err(list.damaged("names a host twice"));
        }
        let per_node = list.companion(node, "SLURM_STEP_TASKS_PER_NODE")?;
        let node_count = hosts.len() as u32;
        check_total(node, "SLURM_STEP_NUM_NODES", "SLURM_NODEID", node_count, list)?;
        let counts =
            task_counts::expand(&per_node.value, hosts.len()).map_err(|f| per_node.damaged(&f))?;
        check_total(node, "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", counts.iter().sum(), &per_node)?;

        let name = Variable::read(node, "SLURMD_NODENAME");
        let name = name.map_or_else(|| node.hostname(), |name| name.value);
        let node_rank = hosts::find(hosts, &name).ok_or_else(|| {
            list.damaged(&format!("lacks this node, whose SLURMD_NODENAME is {}", excerpt(&name)))
        })?;
        let local_index = list
            .companion(node, "SLURM_LOCALID")?
            .index_below(counts[node_rank], &per_node.name)?;
        Ok(Self { hosts, counts, node_rank, local_index })
    }

    pub fn topology(&self) -> Topology {
        let node_rank = self.node_rank as u32;
        let hosts = self.hosts.iter().map(Endpoint::host);
        let mut topology = Topology::of_hosts("the Slurm step", hosts, node_rank);
        for (node, &count) in topology.nodes.iter_mut().zip(&self.counts) {
            node.member_count = count;
        }
        topology.member_count = self.counts.iter().sum();
        topology.place = Place::Member(Position {
            index: self.counts[..self.node_rank].iter().sum::<u32>() + self.local_index,
            local_index: self.local_index,
            local_count: self.counts[self.node_rank],
            ..Position::of_node(node_rank)
        });
        topology
    }
}

/// Checks Slurm's own total and id, which decide nothing, against what `source` adds up to.
fn check_total(
    node: &dyn Surroundings,
    total: &str,
    id: &str,
    count: u32,
    source: &Variable,
) -> Result<(), Refusal> {
    if let Some(total) = Variable::read(node, total)
        && total.count()? != count
    {
        return Err(total.damaged(&format!("disagrees with {}, which gives {count}", source.name)));
    }
    if let Some(id) = Variable::read(node, id) {
        id.index_below(count, &source.name)?;
    }
    Ok(())
}
