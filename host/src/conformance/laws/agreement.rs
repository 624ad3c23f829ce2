//! The members of one job must see one job, and each a place of its own in it.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use super::faults::Faults;
use super::siblings::Family;
use super::{Trial, jobs};
use crate::conformance::{Suite, Verdict};
use crate::contract::{Answer, Endpoint, Node, Place, Topology};
use crate::planning::is_loopback;

/// Checks that the members of each job agree. Made-up nodes are judged only if no case shows a job
/// of several.
pub fn of_members(suite: &Suite, cases: &[Trial], made_up: &[Trial]) -> Verdict {
    let has_family = cases.iter().any(|trial| Family::of(suite, trial).is_some());
    let trials = if has_family { cases } else { made_up };
    let (mut faults, mut compared) = (Faults::default(), 0);
    let (mut indices, mut example) = (BTreeSet::new(), None);
    for job in jobs(cases).values() {
        agree(job, &mut faults);
        differ(job, &mut faults);
        reach_the_coordinator(job, &mut faults);
        compared += 1;
    }
    for trial in trials {
        let Some(family) = Family::of(suite, trial) else { continue };
        let mut others = family.by_hostname();
        agree(&with(trial, &others), &mut faults);
        if others.iter().all(|other| index(other) == index(trial)) {
            others.clear();
            if let Some(word) = family.identity(&trial.inputs) {
                if let Some(member) = family.left_out(&word) {
                    let input = word.input;
                    let fault = format!(
                        "{input} says who it is, but no number there makes it member {member}"
                    );
                    faults.add("left out", trial, fault);
                }
                others = family.by_word(&word);
            }
        }
        let members = with(trial, &others);
        agree(&members, &mut faults);
        differ(&members, &mut faults);
        compared += usize::from(!others.is_empty());
        indices.extend(members.into_iter().filter_map(index));
        // The options may be what tells the members apart.
        example =
            example.or(Some(trial).filter(|trial| trial.sample.choices.job.node_rank.is_none()));
    }
    if let (Some(trial), [only]) = (example, Vec::from_iter(indices).as_slice()) {
        let fault =
            format!("no change makes it any member but {only}. If one should, add it as a case");
        faults.add("one member", trial, fault);
    }
    faults.verdict(
        compared,
        "job",
        "no input gave two members of a job; record several nodes together",
    )
}

fn with<'a>(first: &'a Trial, others: &'a [Trial]) -> Vec<&'a Trial> {
    [first].into_iter().chain(others).collect()
}

fn index(trial: &Trial) -> Option<u32> {
    match &trial.answer()?.topology.place {
        Place::Member(position) => Some(position.index),
        Place::Unranked | Place::Outsider(_) => None,
    }
}

fn agree(members: &[&Trial], faults: &mut Faults) {
    let mut group = Vec::new();
    for &trial in members {
        match trial.answer() {
            Some(answer) => {
                group.extend(answer.topology.role().is_none().then_some((trial, answer)))
            }
            None => faults.add("no job", trial, "it finds no job"),
        }
    }
    let Some((first, rest)) = group.split_first() else { return };
    for other in rest {
        for (what, [ours, theirs]) in disagreements([*first, *other]) {
            let kind = what.trim_end_matches(|letter: char| letter.is_ascii_digit());
            faults.add_pair(
                kind,
                [first.0, other.0],
                format!("they disagree on {what}: {ours} and {theirs}"),
            );
        }
    }
}

/// Checks that the members' indices differ. Each is below the member count, so N different ones are
/// exactly 0 to N-1.
fn differ(members: &[&Trial], faults: &mut Faults) {
    let mut taken = HashMap::new();
    for (index, trial) in members.iter().filter_map(|&trial| Some((index(trial)?, trial))) {
        if let Some(earlier) = taken.insert(index, trial) {
            faults.add_pair("one index", [earlier, trial], format!("both are member {index}"));
        }
    }
}

/// Among real nodes, the coordinator is on node 0's host, where the others can come.
fn reach_the_coordinator(members: &[&Trial], faults: &mut Faults) {
    let hostnames = BTreeSet::from_iter(members.iter().map(|trial| &trial.sample.node.hostname));
    let Some(first) = members.iter().find(|trial| index(trial) == Some(0)) else { return };
    for trial in members.iter().filter(|_| hostnames.len() > 1) {
        let Some(host) =
            trial.answer().and_then(|it| Some(&it.topology.coordinator.as_ref()?.host))
        else {
            continue;
        };
        let elsewhere =
            members.iter().find(|other| other.is_own_host(host) && !first.is_own_host(host));
        if is_loopback(host) {
            faults.add(
                "loopback",
                trial,
                format!("its coordinator is {host}, which no other host can reach"),
            );
        } else if let Some(other) = elsewhere {
            let fault =
                format!("the first is member 0, but the coordinator, {host}, is the second");
            faults.add_pair("not member 0", [first, other], fault);
        }
    }
}

/// What they disagree on, and what each says.
fn disagreements(pair: [(&Trial, &Answer); 2]) -> Vec<(String, [String; 2])> {
    let facts = |Answer { topology, options, .. }: &Answer| {
        [
            ("the number of members", Some(topology.member_count.to_string())),
            ("the number of nodes", topology.node_count.map(|count| count.to_string())),
            ("the job's id", topology.job_id.clone()),
            (
                "the range of sizes",
                options.iter().rfind(|it| it.0 == "nnodes").map(|it| it.1.clone()),
            ),
        ]
    };
    let shown = |fact: Option<String>| fact.unwrap_or("none".into());
    let [ours, theirs] = pair.map(|(_, answer)| &answer.topology);
    let differing = facts(pair[0].1).into_iter().zip(facts(pair[1].1)).filter(|(a, b)| a != b);
    let mut found: Vec<_> =
        differing.map(|((what, a), (_, b))| (what.to_owned(), [a, b].map(shown))).collect();

    let coordinators = [ours, theirs].map(|it| it.coordinator.as_ref());
    let is_one_coordinator = match coordinators {
        [Some(a), Some(b)] => is_same(pair[0].0, a, b) || is_same(pair[1].0, b, a),
        [a, b] => a == b,
    };
    if !is_one_coordinator {
        found.push((
            "the coordinator".into(),
            coordinators.map(|it| shown(it.map(Endpoint::to_string))),
        ));
    }
    let is_spelling = |[a, b]: &[&Node; 2]| {
        a.rank == 0
            && a.member_count == b.member_count
            && (is_same(pair[0].0, &a.address, &b.address)
                || is_same(pair[1].0, &b.address, &a.address))
    };
    found.extend(conflicting_nodes(ours, theirs).find(|nodes| !is_spelling(nodes)).map(|nodes| {
        let describe =
            |node: &Node| format!("{} with {} of the members", node.address, node.member_count);
        (format!("node {}", nodes[0].rank), nodes.map(describe))
    }));
    found
}

/// Member 0 may know itself by its name where the others are told its address. Unless its snapshot
/// has its addresses, any address may be that one.
fn is_same(trial: &Trial, own: &Endpoint, other: &Endpoint) -> bool {
    let may_be_own = trial.is_own_host(&other.host)
        || trial.sample.node.addresses.is_empty() && other.host.parse::<IpAddr>().is_ok();
    own == other
        || own.port == other.port
            && index(trial) == Some(0)
            && trial.is_own_host(&own.host)
            && may_be_own
}

/// Finds nodes that two members describe differently. One member may know of nodes that another
/// does not.
pub fn conflicting_nodes<'a>(
    ours: &'a Topology,
    theirs: &'a Topology,
) -> impl Iterator<Item = [&'a Node; 2]> {
    let pairs = ours.nodes.iter().filter_map(|node| Some([node, theirs.node(node.rank)?]));
    pairs.filter(|[a, b]| a.address != b.address || a.member_count != b.member_count)
}
