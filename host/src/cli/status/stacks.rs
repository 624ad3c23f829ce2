//! What `muster stacks` prints.

use muster_engine::observe::{describe_ranks, describe_stack};
use muster_engine::status::Status;

use super::{screen, view};

pub(super) fn render(status: &Status) -> String {
    let overview = &status.overview;
    let mut sections = vec![screen::alerts(status)];
    sections.extend(overview.stacks.iter().map(|group| describe_stack(group, overview)));
    let silent = view::without_stack(overview);
    if !silent.is_empty() {
        sections.push(vec![
            format!("no stack from {}", describe_ranks(&silent, overview)),
            "A worker gives one if it is a running Python, without -E, -I, -S or --no-probe."
                .into(),
        ]);
    } else if overview.stacks.is_empty() {
        sections.push(vec!["the job has no workers at the moment".into()]);
    }
    sections.retain(|lines| !lines.is_empty());
    Vec::from_iter(sections.iter().map(|lines| lines.join("\n") + "\n")).join("\n")
}
