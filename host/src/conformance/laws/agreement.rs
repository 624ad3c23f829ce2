//! The members of one job must see one job, and each a place of its own in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::siblings::Family;
use super::{Response, Trial, broken};
use crate::conformance::expectation::Worker;
use crate::conformance::{Suite, Verdict};
use crate::contract::{Endpoint, Node, Place, Topology};
use crate::wildcard;

/// For a platform. Made-up nodes are judged only if no case shows a job of several.
pub fn of_members(suite: &Suite, cases: &[Trial], made_up: &[Trial]) -> Verdict {
    let has_family = cases.iter().any(|trial| Family::of(suite, trial).is_some());
    let trials = if has_family { cases } else { made_up };
    let (mut compared, mut indices, mut example) = (0, BTreeSet::new(), None);
    for job in jobs(cases).values() {
        if let Err(verdict) = agree(job).and_then(|()| differ(job)) {
            return verdict;
        }
        compared += 1;
    }
    for trial in trials {
        let Some(family) = Family::of(suite, trial) else { continue };
        let mut others = family.by_hostname();
        if let Err(verdict) = agree(&with(trial, &others)) {
            return verdict;
        }
        if others.iter().all(|other| index(other) == index(trial)) {
            others.clear();
            if let Some(word) = family.identity(&trial.inputs) {
                if let Some(member) = family.left_out(&word) {
                    let input = word.input;
                    let fault = format!(
                        "{input} says who it is, but no number there makes it member {member}"
                    );
                    return broken(&trial.sample, fault);
                }
                others = family.by_word(&word);
            }
        }
        let members = with(trial, &others);
        if let Err(verdict) = agree(&members).and_then(|()| differ(&members)) {
            return verdict;
        }
        compared += usize::from(!others.is_empty());
        indices.extend(members.into_iter().filter_map(index));
        // The options may be what tells the members apart.
        example =
            example.or(Some(trial).filter(|trial| trial.sample.choices.job.node_rank.is_none()));
    }
    match (example, Vec::from_iter(indices).as_slice()) {
        (Some(trial), [only]) => broken(
            &trial.sample,
            format!("no change makes it any member but {only}. If one should, add it as a case"),
        ),
        _ => Verdict::after(
            compared,
            "job",
            "no input gave two members of a job; add cases that share a `job`",
        ),
    }
}

fn with<'a>(first: &'a Trial, others: &'a [Trial]) -> Vec<&'a Trial> {
    [first].into_iter().chain(others).collect()
}

/// The trials that name a job, by that name, if they are several.
fn jobs<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> BTreeMap<&'a str, Vec<&'a Trial>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for trial in trials {
        if let Some(job) = &trial.sample.job {
            jobs.entry(job.as_str()).or_default().push(trial);
        }
    }
    jobs.retain(|_, members| members.len() > 1);
    jobs
}

fn index(trial: &Trial) -> Option<u32> {
    match &trial.answer()?.topology.place {
        Place::Member(position) => Some(position.index),
        Place::Unranked | Place::Outsider(_) => None,
    }
}

fn clash(first: &Trial, second: &Trial, fault: String) -> Verdict {
    let [first, second] = [first, second].map(|trial| &trial.sample.label);
    Verdict::Failed(vec![format!("given {first}"), format!("and {second}"), fault])
}

fn agree(members: &[&Trial]) -> Result<(), Verdict> {
    let mut group = Vec::new();
    for trial in members {
        let answer = trial.answer().ok_or_else(|| broken(&trial.sample, "it finds no job"))?;
        group.extend(answer.topology.role().is_none().then_some((trial, &answer.topology)));
    }
    let Some(((first, ours), rest)) = group.split_first() else { return Ok(()) };
    rest.iter().try_for_each(|(other, theirs)| {
        disagreement(ours, theirs).map_or(Ok(()), |fault| Err(clash(first, other, fault)))
    })
}

/// Each index is below the member count, so N different ones are exactly 0 to N-1.
fn differ(members: &[&Trial]) -> Result<(), Verdict> {
    let mut seats = HashMap::new();
    for (index, trial) in members.iter().filter_map(|trial| Some((index(trial)?, trial))) {
        if let Some(earlier) = seats.insert(index, trial) {
            return Err(clash(earlier, trial, format!("both are member {index}")));
        }
    }
    Ok(())
}

fn disagreement(ours: &Topology, theirs: &Topology) -> Option<String> {
    let facts = |topology: &Topology| {
        [
            ("the number of members", Some(topology.member_count.to_string())),
            ("the number of nodes", topology.node_count.map(|count| count.to_string())),
            ("the coordinator", topology.coordinator.as_ref().map(Endpoint::to_string)),
            ("the job's id", topology.job_id.clone()),
        ]
    };
    let fact = facts(ours).into_iter().zip(facts(theirs)).find(|(a, b)| a != b);
    let (what, values) = match (fact, conflicting_node(ours, theirs)) {
        (Some(((what, a), (_, b))), _) => {
            (what.into(), [a, b].map(|it| it.unwrap_or("none".into())))
        }
        (None, Some(nodes)) => (
            format!("node {}", nodes[0].rank),
            nodes.map(|node| format!("{} with {} of the members", node.address, node.member_count)),
        ),
        (None, None) => return None,
    };
    Some(format!("they disagree on {what}: {} and {}", values[0], values[1]))
}

/// Members may know different nodes, but not differently.
pub fn conflicting_node<'a>(ours: &'a Topology, theirs: &'a Topology) -> Option<[&'a Node; 2]> {
    let mut pairs = ours.nodes.iter().filter_map(|node| Some([node, theirs.node(node.rank)?]));
    pairs.find(|[a, b]| a.address != b.address || a.member_count != b.member_count)
}

/// For a framework: one count of ranks, and a rank variable that tells all the workers apart.
pub fn of_workers(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let patterns = &suite.subject.manifest.sets.rank_variables;
    let mut compared = 0;
    for members in jobs(trials.iter().copied()).values() {
        let plans = members.iter().map(|trial| match &trial.response {
            Response::Framework(Ok(plan)) => Some(plan),
            _ => None,
        });
        let Some(plans) = plans.collect::<Option<Vec<_>>>() else { continue };
        let size = |at: usize| &plans[at]["topology"]["world_size"];
        if let Some(at) = (1..plans.len()).find(|at| size(*at) != size(0)) {
            let fault = format!("they count {} and {} ranks", size(0), size(at));
            return clash(members[0], members[at], fault);
        }
        let workers: Vec<_> = plans.iter().flat_map(|plan| Worker::all_of(plan)).collect();
        let tells_apart = |name: &String| {
            let values: BTreeSet<_> = workers.iter().map(|worker| worker.env.get(name)).collect();
            wildcard::matches_any(patterns, name) && values.len() == workers.len()
        };
        let mut names = workers.iter().take(1).flat_map(|worker| worker.env.keys());
        if !patterns.is_empty() && !names.any(tells_apart) {
            let fault =
                format!("none of {} differs among all the job's workers", patterns.join(", "));
            return broken(&members[0].sample, fault);
        }
        compared += 1;
    }
    Verdict::after(compared, "job", "it accepted no job of several members")
}
