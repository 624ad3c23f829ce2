//! What dashboards read: `--events` and `--metrics-listen`.

mod exposition;
mod http;

use muster_engine::supervisor::Supervisor;

pub(super) use http::serve_metrics;

use super::node_paths::NodeName;
use crate::options::Choices;

/// Keeps the events if they are wanted, and writes them once enough is known to name their file.
pub(super) fn record_events(supervisor: &mut Supervisor, choices: &Choices, node: &NodeName) {
    let Some(path) = &choices.output.events else { return };
    supervisor.keep_events(&node.hostname);
    if node.can_expand(path) {
        supervisor.write_events_to(node.expand(path));
    }
}
