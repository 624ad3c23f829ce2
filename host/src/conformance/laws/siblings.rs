//! Works out what the other members of a job would see, from what one member sees.
//!
//! Members see the same but for whatever tells each who it is: its host name, or one word in a
//! variable or a file. That word is found by trial, as the one whose change makes the plugin answer
//! as another member of the same job.

use std::ops::Range;

use super::Trial;
use crate::conformance::inputs::{self, Input};
use crate::conformance::made_up::LEADER_WORDS;
use crate::conformance::{Sample, Suite};
use crate::contract::{Place, Topology};

/// The members on each side of this one that are tried.
const REACH: u32 = 16;
const MOST_WORDS: usize = 200;

pub struct Family<'a> {
    suite: &'a Suite,
    sample: &'a Sample,
    pub topology: &'a Topology,
    pub index: u32,
}

/// A word that may say who a member is.
pub struct Word<'a> {
    pub input: &'a Input,
    range: Range<usize>,
}

impl<'a> Family<'a> {
    /// None unless the trial gave one member of several.
    pub fn of(suite: &'a Suite, trial: &'a Trial) -> Option<Self> {
        let topology = &trial.answer()?.topology;
        let Place::Member(position) = &topology.place else { return None };
        let family = Self { suite, sample: &trial.sample, topology, index: position.index };
        (topology.member_count > 1).then_some(family)
    }

    /// The answers on other hosts, with nothing else changed.
    pub fn by_hostname(&self) -> Vec<Trial> {
        let mut hostnames = vec![self.sample.node.hostname.clone()];
        let samples = self.others().filter_map(|other| {
            let sample = self.moved_to(other);
            let is_new = !hostnames.contains(&sample.node.hostname);
            hostnames.push(sample.node.hostname.clone());
            is_new.then_some(sample)
        });
        self.answers(samples)
    }

    /// Whether another host's name is all that it takes to be another member.
    pub fn is_known_by_hostname(&self) -> bool {
        let is_moved = |other: &Trial| {
            other.answer().is_some_and(|it| it.topology.position().index != self.index)
        };
        match self.declared_identity() {
            Some(identity) => identity == "hostname",
            None => self.by_hostname().iter().any(is_moved),
        }
    }

    /// The word that says who a member is, if there is one. Changing the number of the job's leader
    /// may change a member's rank too, so an input that is named for a leader is never taken for it.
    pub fn identity<'i>(&self, inputs: &'i [Input]) -> Option<Word<'i>> {
        let may_say = |input: &&Input| match (self.declared_identity(), input.to_string()) {
            (Some(identity), name) => name == identity,
            (None, name) => !name.split('_').any(|word| LEADER_WORDS.contains(&word)),
        };
        let words = inputs.iter().filter(may_say).flat_map(|input| {
            let ranges = Vec::from_iter(inputs::words(&input.text(&self.sample.node)));
            ranges.into_iter().map(move |range| Word { input, range })
        });
        let neighbours = || self.others().filter(|other| other.abs_diff(self.index) == 1);
        let rewritten = |word: &Word| -> Vec<_> {
            neighbours().filter_map(|other| self.rewritten(word, other)).collect()
        };
        let mut words = words.filter(|word| !rewritten(word).is_empty()).take(MOST_WORDS);
        words.find(|word| {
            self.answers(rewritten(word)).iter().any(|trial| self.is_other_member(trial))
        })
    }

    fn declared_identity(&self) -> Option<&str> {
        self.suite.subject.manifest.conformance.identity.as_deref()
    }

    /// The answers with that word changed.
    pub fn by_word(&self, word: &Word) -> Vec<Trial> {
        self.answers(self.others().filter_map(|other| self.rewritten(word, other)))
    }

    /// A member that is left out, although the plugin takes enough numbers in that word for all.
    pub fn left_out(&self, word: &Word) -> Option<u32> {
        let count = Some(self.topology.member_count).filter(|count| *count <= REACH)?;
        // The platform may count from 0 or from 1.
        let numbered = (0..=count).map(|number| word.replace(self.sample, &number.to_string()));
        let answers = self.answers(numbered);
        let topologies = answers.iter().filter_map(Trial::answer).map(|answer| &answer.topology);
        let indices: Vec<_> = topologies
            .filter(|it| it.member_count == count)
            .map(|it| it.position().index)
            .collect();
        (0..count).find(|member| indices.len() >= count as usize && !indices.contains(member))
    }

    fn is_other_member(&self, trial: &Trial) -> bool {
        trial.answer().is_some_and(|answer| {
            let other = &answer.topology;
            other.position().index != self.index
                && other.member_count == self.topology.member_count
                && super::agreement::conflicting_nodes(self.topology, other).next().is_none()
        })
    }

    /// A guess that the plugin refuses proves nothing, so only answers are kept.
    fn answers(&self, samples: impl IntoIterator<Item = Sample>) -> Vec<Trial> {
        let trials = samples.into_iter().map(|sample| self.ask(sample));
        let sound = trials.take_while(|trial| !trial.has_overrun());
        sound.filter(|trial| trial.answer().is_some()).collect()
    }

    /// A guess that turns out to be member 0 belongs on the coordinator's host.
    fn ask(&self, sample: Sample) -> Trial {
        let trial = self.suite.try_out(sample);
        let is_first =
            self.index != 0 && trial.answer().is_some_and(|it| it.topology.position().index == 0);
        let has_not_moved = trial.sample.node.hostname == self.sample.node.hostname;
        let is_unlisted = self.topology.nodes.len() <= 1 && !self.topology.shares_nodes();
        match self
            .topology
            .coordinator
            .as_ref()
            .filter(|_| is_first && has_not_moved && is_unlisted)
        {
            Some(coordinator) => self.suite.try_out(trial.sample.on_host(&coordinator.host)),
            None => trial,
        }
    }

    fn others(&self) -> impl Iterator<Item = u32> {
        let end = self.topology.member_count.min(self.index + REACH + 1);
        (self.index.saturating_sub(REACH)..end).filter(|other| *other != self.index)
    }

    fn host_of(&self, member: u32) -> Option<&str> {
        let is_listed = self.topology.knows_all_nodes() && !self.topology.shares_nodes();
        self.topology.node(member).filter(|_| is_listed).map(|node| node.address.host.as_str())
    }

    /// Another member's host, if `name` is this member's, in full or up to the first dot.
    fn counterpart(&self, name: &str, other: u32) -> Option<&str> {
        let (own, theirs) = (self.host_of(self.index)?, self.host_of(other)?);
        match own.split_once('.') {
            _ if name == own => Some(theirs),
            Some((short, _)) if name == short => theirs.split('.').next(),
            _ => None,
        }
    }

    fn moved_to(&self, other: u32) -> Sample {
        let Some(hostname) = self.counterpart(&self.sample.node.hostname, other) else {
            return self.sample.clone();
        };
        self.sample.on_host(hostname)
    }

    fn rewritten(&self, word: &Word, other: u32) -> Option<Sample> {
        let old = word.text(self.sample);
        let new = match old.parse::<u32>() {
            Ok(number) => number.checked_add(other)?.checked_sub(self.index)?.to_string(),
            Err(_) => self.counterpart(&old, other)?.into(),
        };
        Some(word.replace(&self.moved_to(other), &new))
    }
}

impl Word<'_> {
    fn text(&self, sample: &Sample) -> String {
        self.input.text(&sample.node)[self.range.clone()].into()
    }

    fn replace(&self, sample: &Sample, new: &str) -> Sample {
        let Self { input, range } = self;
        let mut changed =
            sample.variant(&format!("with {new} for {} in {input}", self.text(sample)));
        let text = inputs::splice(&input.text(&sample.node), range.clone(), new);
        input.replace(&mut changed.node, Some(text));
        changed
    }
}
