//! A platform must put each node in its own place, or refuse.

use std::collections::HashMap;
use std::rc::Rc;

use super::faults::Faults;
use super::siblings::Family;
use super::{Response, Trial};
use crate::conformance::inputs::{self, GARBAGE};
use crate::conformance::{Suite, Verdict};
use crate::contract::{Detection, Place, Topology};
use crate::planning::{Finding, own_host};

/// Cases of one platform are much alike, so each input is damaged in only this many of them.
const SAMPLES_AN_INPUT: usize = 3;

pub fn hosts_are_own(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let (mut faults, mut judged) = (Faults::default(), 0);
    for trial in trials {
        let Some(family) = Family::of(suite, trial) else { continue };
        judged += 1;
        faults.judge("listed", suite, trial, |trial| {
            own_host::mismatch(&trial.answer()?.topology, &trial.sample.node)
        });
        faults.judge("coordinator", suite, trial, misplaced_coordinator);
        if family.is_known_by_hostname() {
            try_unlisted_hosts(suite, &family, trial, &mut faults);
        }
    }
    faults.verdict(judged, "node", "no input gave a member of several; add a case that does")
}

/// Where each node holds one member and only the coordinator is known, no other node is its host.
fn misplaced_coordinator(trial: &Trial) -> Option<String> {
    let topology = &trial.answer()?.topology;
    let (coordinator, rank) = (topology.coordinator.as_ref()?, topology.position().node_rank?);
    let is_described =
        trial.inputs.iter().any(|it| it.text(&trial.sample.node).contains(&coordinator.host));
    let is_listed_first =
        topology.node(0).is_some_and(|first| first.address.host == coordinator.host);
    // Several members may really share a host, but then the platform has said so.
    (rank != 0 && trial.is_own_host(&coordinator.host) && !is_listed_first && !is_described)
        .then(|| format!("it is node {rank}, but takes its own host for the coordinator's"))
}

/// A node that the job does not list may keep its place only if something else tells it that.
fn try_unlisted_hosts(suite: &Suite, family: &Family, trial: &Trial, faults: &mut Faults) {
    let name = &trial.sample.node.hostname;
    let end = name.find('.').unwrap_or(name.len());
    // The second begins with a listed name, as `node-10` does with `node-1`.
    let [stranger, namesake] = ["stranger".into(), inputs::splice(name, end..end, "097")]
        .map(|name| suite.try_out(trial.sample.on_host(&name)));
    let place = |trial: &Trial| trial.answer().map(|answer| answer.topology.place.clone());
    if let Some(fault) = silent_change(suite, family.topology, &stranger, Damage::Garbled) {
        faults.add("stranger", &stranger, format!("{fault}, although the job does not list it"));
    } else if place(&namesake) == place(trial) && place(&stranger) != place(trial) {
        faults.add("namesake", &namesake, format!("it takes this node for {name}"));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Damage {
    Garbled,
    Emptied,
    Removed,
}

pub fn survive_damage(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let (mut faults, mut judged, mut counts) = (Faults::default(), 0, HashMap::<_, usize>::new());
    for trial in trials {
        let Some(family) = Family::of(suite, trial) else { continue };
        for input in &trial.inputs {
            let count = counts.entry((input, family.index == 0)).or_default();
            *count += 1;
            if *count > SAMPLES_AN_INPUT {
                continue;
            }
            for (damage, version) in unmistakable_damage(&input.text(&trial.sample.node)) {
                let damaged = suite.try_out(trial.sample.with_input(input, version));
                judged += 1;
                if let Some(fault) = silent_change(suite, family.topology, &damaged, damage) {
                    faults.add(&input.to_string(), &damaged, fault);
                }
                if damaged.has_overrun() {
                    return faults.verdict(judged, "input", "");
                }
            }
        }
    }
    faults.verdict(judged, "input", "no input gave a member of several; add a case that does")
}

/// Damaged versions of an input that no platform could mean as another valid job. `None` stands for
/// a missing input.
fn unmistakable_damage(text: &str) -> Vec<(Damage, Option<String>)> {
    let last_word = inputs::words(text).last().filter(|word| word.len() < text.len());
    let garbled = last_word.map(|word| inputs::splice(text, word, GARBAGE)).into_iter();
    let garbled = garbled.chain([GARBAGE.into()]).map(|text| (Damage::Garbled, Some(text)));
    [(Damage::Emptied, Some(String::new())), (Damage::Removed, None)]
        .into_iter()
        .chain(garbled)
        .collect()
}

/// How a member of the job `before` has lost its place, unless the plugin refuses or warns.
fn silent_change(
    suite: &Suite,
    before: &Topology,
    trial: &Trial,
    damage: Damage,
) -> Option<String> {
    let Response::Platform(Ok(detection)) = &trial.response else { return None };
    let after = match detection {
        Detection::Absent(_)
            if is_still_marked(suite, trial) && runs_alone_in_silence(suite, trial) =>
        {
            return Some("it says \"not here\", so the node would train alone".into());
        }
        Detection::Found(answer) if answer.effects.warnings.is_empty() => &answer.topology,
        _ => return None,
    };
    let Place::Member(position) = &after.place else { return None };
    let (index, count) = (position.index, after.member_count);
    let is_moved = match damage {
        Damage::Garbled => (index, count) != (before.position().index, before.member_count),
        // This law came with version 1.1, and the rendezvous refuses a second member 0 anyway.
        Damage::Removed if suite.subject.contract.starts_with("1.0.") => false,
        // Without an optional input the rest may describe a job of another size, but a rank has no default.
        Damage::Emptied | Damage::Removed => {
            index != before.position().index && (index == 0 || count == before.member_count)
        }
    };
    let leads = |topology: &Topology| {
        topology.coordinator.as_ref().is_some_and(|it| trial.is_own_host(&it.host))
    };
    if count == 1 {
        Some("it has the node train alone, without a warning".into())
    } else if is_moved {
        Some(format!("it makes the node member {index} of {count}, without a warning"))
    } else {
        (index != 0 && leads(after) && !leads(before))
            .then(|| "it takes the node's own host for the coordinator's".into())
    }
}

/// Whether the plugin would still be asked. An empty variable is often meant as an unset one.
fn is_still_marked(suite: &Suite, trial: &Trial) -> bool {
    let mut node = trial.sample.node.clone();
    node.env.retain(|_, value| !value.is_empty());
    let planner = trial.sample.planner(Rc::new(node), &suite.catalog);
    planner.trigger(&suite.subject.manifest.detection).is_ok()
}

/// Whether no other platform finds the group, or warns of it.
fn runs_alone_in_silence(suite: &Suite, Trial { sample, .. }: &Trial) -> bool {
    let planner = sample.planner(Rc::new(sample.node.clone()), &suite.catalog);
    let search = planner.search();
    let Ok((_, Finding::Answer(answer))) = search.outcome else { return false };
    answer.topology.member_count == 1
        && answer.effects.warnings.is_empty()
        && search.warnings.is_empty()
}
