//! Plans, for people and for programs. Secrets are masked in both.

mod explain;
mod gpu;
mod json;
mod nodes;
mod table;
mod variables;

use std::fmt::{self, Write};

pub use explain::{explain_platforms, explain_variables};
pub use gpu::{GpuJson, describe_gpu};
pub use json::PlanJson;
pub use table::Table;

use crate::contract::{Effects, Endpoint, File, Moment};
use crate::planning::{Job, Plan, describe_store};
use crate::plugin::Plugin;
use crate::secrets::Secrets;
use crate::text::{self, counted};

/// The columns that a plan keeps within, where it can.
const WIDTH: usize = 100;

/// The job in a few lines, and a picture of its nodes.
pub fn overview(out: &mut String, plan: &Plan, secrets: &Secrets) -> fmt::Result {
    let job = plan.job;
    let mut facts = Table::default();
    facts.row(["platform", &format!("{} ({})", job.platform.name(), job.topology.source)]);
    facts.row(["framework", job.framework.name()]);
    facts.row(["job", &headline(plan)]);
    if let Some(worker) = plan.workers.first().filter(|worker| !worker.argv.is_empty()) {
        facts.row([
            "command",
            &text::shorten(&text::quoted(&secrets.mask_words(&worker.argv)), 3 * WIDTH),
        ]);
    }
    if let Some(directory) = &job.working_directory {
        facts.row(["directory", directory]);
    }
    plan.all_effects().into_iter().for_each(|effects| add_effects(&mut facts, effects, secrets));
    plan.services.iter().for_each(|service| facts.row(["service", &service.name]));
    job.assumptions.iter().for_each(|note| facts.row(["note", note]));
    writeln!(out, "{facts}")?;
    write!(out, "{}", nodes::picture(plan))
}

pub use variables::list_variables;

/// What a platform must do before it can answer.
pub fn preparation(
    out: &mut String,
    platform: &Plugin,
    effects: &Effects,
    secrets: &Secrets,
) -> fmt::Result {
    let mut facts = Table::default();
    facts.row(["platform", platform.name()]);
    add_effects(&mut facts, effects, secrets);
    writeln!(
        out,
        "{facts}\nThe rest of the plan depends on this set-up, which `plan` does not run."
    )
}

/// The size of the job and where it meets.
pub fn headline(plan: &Plan) -> String {
    let Job { topology, .. } = plan.job;
    if let Some(role) = topology.role() {
        return format!("{} {}, outside the group: {}", role.name, role.index, role.reason);
    }
    let assignment = plan.assignment;
    let size = format!(
        "{} on {}",
        counted(plan.world_size, "rank"),
        counted(assignment.node_count, "node")
    );
    let store = plan.job.membership.as_ref().and_then(|membership| membership.store.as_ref());
    if let Some((kind, addresses)) = store.map(describe_store) {
        let addresses: Vec<_> = addresses.iter().map(Endpoint::to_string).collect();
        return format!("{size}, meeting through {kind} at {}", addresses.join(","));
    }
    match topology.coordinator.as_ref().and_then(|given| given.port) {
        None if topology.stands_alone() => {
            format!("{size}, meeting on a free port of {}", assignment.coordinator_host)
        }
        _ => format!(
            "{size}, meeting at {}",
            Endpoint::new(&assignment.coordinator_host, assignment.coordinator_port)
        ),
    }
}

fn add_effects(facts: &mut Table, effects: &Effects, secrets: &Secrets) {
    for step in &effects.steps {
        facts.row(["set-up", &secrets.mask(&step.description)]);
    }
    for File { path, when, .. } in &effects.files {
        match when {
            Moment::Start => {}
            Moment::Success => facts.row(["on success", &format!("write {path}")]),
            Moment::Failure => facts.row(["on failure", &format!("write {path}")]),
        }
    }
    for note in &effects.notes {
        facts.row(["note", &text::shorten(&secrets.mask(note), 3 * WIDTH)]);
    }
}
