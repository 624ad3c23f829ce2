//! The nodes side by side. Those that are alike share a row, and the rarest rows come first.

use std::collections::BTreeMap;

use muster_engine::observe::list_hosts;

use super::{NodeSummary, Status};
use crate::present::Table;
use crate::text::counted;

/// A node is slow below this share of the median.
const SLOW_SHARE: f64 = 0.8;

pub(super) fn render(nodes: &[NodeSummary], status: Status) -> String {
    let to_gpu = speeds(nodes, |node| node.to_gpu_gigabytes_per_second);
    let within = speeds(nodes, |node| node.within_gpu_gigabytes_per_second);
    let (mut rows, mut problems) =
        (BTreeMap::<_, Vec<&str>>::new(), BTreeMap::<_, Vec<&str>>::new());
    for ((node, to_gpu), within) in nodes.iter().zip(&to_gpu).zip(&within) {
        let cells = match node.status {
            Some(status) => vec![
                status.name(),
                "reached",
                &node.devices,
                node.driver.as_deref().unwrap_or("-"),
                to_gpu,
                within,
                &node.muster_version,
                &node.plugins,
            ],
            None => vec!["unknown", "NOT REACHED"],
        };
        rows.entry(cells).or_default().push(&node.host);
        node.problem
            .iter()
            .for_each(|problem| problems.entry(problem).or_default().push(&node.host));
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(cells, hosts)| (cells[0] == Status::Ok.name(), hosts.len()));
    let mut table = Table::default();
    table.row([
        "Nodes",
        "Status",
        "Coordinator",
        "Devices",
        "Driver",
        "To GPU",
        "Within GPU",
        "muster",
        "Plugins",
    ]);
    for (cells, hosts) in rows {
        table.row([list_hosts(hosts.into_iter()).as_str()].into_iter().chain(cells));
    }
    let mut notes = Table::default();
    for (problem, hosts) in problems {
        notes.row([list_hosts(hosts.into_iter()).as_str(), problem]);
    }
    let count = counted(nodes.len() as u64, "node");
    let verdict = match status {
        Status::Ok => format!("The job's {count} can train.\n"),
        Status::Warning => format!("The job's {count} can train, with warnings.\n"),
        Status::Failure => format!(
            "The job's {count} cannot all train. A node that has not reached the coordinator says why in its own output.\n"
        ),
    };
    let sections = [table.to_string(), notes.to_string(), verdict];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n")
}

/// A cell for each node. No two measure quite the same, so all but the slow ones show the median.
fn speeds(nodes: &[NodeSummary], speed: fn(&NodeSummary) -> Option<f64>) -> Vec<String> {
    let mut sorted = Vec::from_iter(nodes.iter().filter_map(speed));
    sorted.sort_by(f64::total_cmp);
    let cell = |node| match speed(node).zip(sorted.get(sorted.len() / 2)) {
        Some((own, usual)) if own < usual * SLOW_SHARE => format!("{own:.0} GB/s, SLOW"),
        Some((_, usual)) => format!("about {usual:.0} GB/s"),
        None => "-".into(),
    };
    nodes.iter().map(cell).collect()
}
