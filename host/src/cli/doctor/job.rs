//! Checks the job that `muster run` would join with the same options.

use muster_engine::store::StoreConfig;

use super::finding::Finding;
use super::{framework, network};
use crate::contract::Place;
use crate::planning::{self, Assignment, Job, Planner, RunContext};
use crate::present;
use crate::refusal::Refusal;

const CHECK: &str = "platform";
const EXPLAIN: &str = "Run `muster plan --explain` to see how the job is worked out.";

pub fn check(planner: &Planner) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(Refusal { location, cause, remedy, .. }) = examine(planner, &mut findings) {
        let remedy = if remedy.is_empty() { EXPLAIN } else { &remedy };
        findings.push(Finding::failure(CHECK, format!("{location}: {cause}"), remedy));
    }
    let secrets = planner.secrets();
    for finding in &mut findings {
        finding.message = secrets.mask(&finding.message).to_string();
    }
    findings
}

/// The devices that the job would use, if it can be worked out without running any set-up.
pub fn devices_in_use(planner: &Planner) -> Option<Vec<u32>> {
    let (platform, planning::Finding::Answer(answer)) = planner.search().outcome.ok()? else {
        return None;
    };
    Some(planner.job(platform, *answer).ok()?.devices_in_use())
}

fn examine(planner: &Planner, findings: &mut Vec<Finding>) -> Result<(), Refusal> {
    let warning = |message: &String| Finding::warning(CHECK, message, EXPLAIN);
    let search = planner.search();
    findings.extend(search.warnings.iter().map(warning));
    let (platform, planning::Finding::Answer(answer)) = search.outcome? else {
        let message = "it has set-up to run before it can describe the job, which is not checked";
        findings.push(Finding::warning(CHECK, message, EXPLAIN));
        return Ok(());
    };
    let job = planner.job(platform, *answer)?;
    let assignment = Assignment::assume_alike(&job, Assignment::example_ports())?;
    let plan = job.plan(&assignment, &RunContext::example(), 0)?;

    findings.push(Finding::ok(CHECK, format!("{}: {}", platform.name(), present::headline(&plan))));
    let secrets = plan.secrets();
    let warnings = plan.all_effects().into_iter().flat_map(|effects| &effects.warnings);
    findings.extend(warnings.map(|message| warning(&secrets.mask(message).to_string())));
    findings.extend(framework::check(&job));
    findings.extend([peers(&job, &assignment), coordinator(&job, &assignment)]);
    findings.extend((!job.stands_alone()).then(|| roll_call(&job)));
    Ok(())
}

fn peers(job: &Job, assignment: &Assignment) -> Finding {
    // A node that is alone never uses its own name.
    let nodes = job.topology.nodes.iter().filter(|_| assignment.node_count > 1);
    let hosts = nodes.map(|node| node.address.host.as_str());
    let meeting = match store_of(job) {
        Some(store) => planning::describe_store(store).1.into_iter().map(|at| at.host).collect(),
        None => vec![assignment.coordinator_host.clone()],
    };
    network::peers(&hosts.chain(meeting.iter().map(String::as_str)).collect::<Vec<_>>())
}

fn store_of<'a>(job: &'a Job) -> Option<&'a StoreConfig> {
    job.membership.as_ref()?.store.as_ref()
}

/// Checks the roll call's settings without calling the other members, since a call would count as
/// this node's arrival.
fn roll_call(job: &Job) -> Finding {
    const CHECK: &str = "roll-call";
    match (job.choices.supervision.no_roll_call, &job.topology.place, job.planner.token()) {
        (true, Place::Unranked, _) => {
            Finding::failure(CHECK, "without one, this node has no rank", "Pass --node-rank.")
        }
        (true, ..) => Finding::ok(CHECK, "there is none, so all nodes must be like this one"),
        (false, _, token) => {
            let proof = if token.is_some() { "with" } else { "without" };
            let message = format!(
                "`run` will meet the other nodes, {proof} MUSTER_TOKEN; sizes here assume they are like this one"
            );
            Finding::ok(CHECK, message)
        }
    }
}

fn coordinator(job: &Job, assignment: &Assignment) -> Finding {
    let (host, port) = (&assignment.coordinator_host, assignment.coordinator_port);
    let is_given = job.topology.coordinator.as_ref().is_some_and(|given| given.port.is_some());
    let message = match job.topology.place {
        Place::Outsider(_) => "this member is outside the group, and has none".to_owned(),
        _ if store_of(job).is_some() => "the store will say which node it is".to_owned(),
        _ if job.topology.stands_alone() && !is_given => {
            "a free port is chosen at the start".to_owned()
        }
        Place::Member(_) if assignment.node_rank == 0 && !job.is_assumed_spare() => {
            return network::own_port(port);
        }
        _ => format!("port {port} of {host}, which only that node can check"),
    };
    Finding::ok("coordinator", message)
}
