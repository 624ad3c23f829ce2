//! The picture of nodes, ranks and devices.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Table;
use crate::planning::Plan;
use crate::text::{self, counted};

/// A larger job shows its ends, and this node with its neighbours.
const MOST_ROWS: u32 = 8;

pub fn picture(plan: &Plan) -> Table {
    let topology = &plan.job.topology;
    let (is_member, is_spare) = (topology.role().is_none(), plan.job.is_assumed_spare());
    let own = (is_member && !is_spare).then_some(plan.assignment.node_rank);
    let mut table = Table::default();
    table.row([" ", "node", "host", "ranks", "devices"]);

    let mut next = 0;
    for rank in shown_nodes(topology.likely_node_count(), own) {
        if rank > next {
            table.row([" ", "…", &counted(rank - next, "more node")]);
        }
        next = rank + 1;
        let host = match topology.node(rank) {
            Some(node) => node.address.host.clone(),
            None if own == Some(rank) => plan.job.planner.node.hostname(),
            None if rank == 0 && is_member => plan.assignment.coordinator_host.clone(),
            None => "?".into(),
        };
        let host = text::shorten(&host, 48);
        let ranks = if is_member { span(ranks_of(plan, rank)) } else { String::new() };
        match own == Some(rank) {
            true => table.row([
                "▸",
                &rank.to_string(),
                &host,
                &ranks,
                &own_devices(plan),
                "← this node",
            ]),
            false => table.row([" ", &rank.to_string(), &host, &ranks, ""]),
        }
    }
    if let Some(role) = topology.role() {
        let (name, host) =
            (format!("{} {}", role.name, role.index), plan.job.planner.node.hostname());
        table.row(["▸", &name, &host, "none", &own_devices(plan), "← this node"]);
    }
    if is_spare {
        table.row(["▸", "spare", &plan.job.planner.node.hostname(), "none", "", "← this node"]);
    }
    table
}

fn shown_nodes(count: u32, own: Option<u32>) -> BTreeSet<u32> {
    if count <= MOST_ROWS {
        return (0..count).collect();
    }
    let around = own.into_iter().flat_map(|own| own.saturating_sub(1)..=own + 1);
    around.chain([0, count - 1]).filter(|rank| *rank < count).collect()
}

/// The framework's ranks on a node, if all members are like this one.
fn ranks_of(plan: &Plan, node_rank: u32) -> Range<u32> {
    let topology = &plan.job.topology;
    let members = if topology.knows_all_nodes() {
        let (earlier, rest) = topology.nodes.split_at(node_rank as usize);
        let first = earlier.iter().map(|node| node.member_count).sum();
        first..first + rest[0].member_count
    } else {
        let each = topology.position().local_count;
        let clamp = |member: u32| member.min(topology.member_count);
        clamp(node_rank * each)..clamp((node_rank + 1) * each)
    };
    let each = plan.world_size / topology.member_count;
    members.start * each..members.end * each
}

/// Such as `4 × cuda (rank 4: 0-1, rank 5: 2-3)`.
fn own_devices(plan: &Plan) -> String {
    let devices = &plan.job.devices;
    if devices.count == 0 {
        return "CPU".into();
    }
    let share = |at: usize| {
        let binding = &plan.workers[at].binding;
        format!("rank {}: {}", binding.slot.rank, span(binding.devices.clone()))
    };
    let shares = match plan.workers.len() {
        1 => share(0),
        2 => format!("{}, {}", share(0), share(1)),
        count => format!("{} … {}", share(0), share(count - 1)),
    };
    format!("{} × {} ({shares})", devices.count, devices.kind)
}

fn span(range: Range<u32>) -> String {
    match range.len() {
        0 => "none".into(),
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    }
}
