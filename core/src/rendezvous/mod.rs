//! Gathering a job's agents: who belongs, who is still alive, and which ranks each gets.
//!
//! A `Rendezvous` runs inside the coordinator until every agent has joined. `admission` judges a
//! newcomer's hello, `membership` records who has joined, and [`assign`] lays out the ranks.
//!
//! An agent that loses power leaves its connection open and its rank taken. So the rendezvous
//! probes a member before it calls a second agent with that rank a duplicate, and it probes all
//! silent members before it completes.

mod admission;
mod assignment;
mod membership;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

pub(crate) use admission::{Conflict, Rejection, examine};
pub use assignment::{LayoutError, Member, assign};
pub(crate) use membership::Membership;

use crate::event::Event;
use crate::protocol::{Hello, Names};
use crate::types::{AgentId, PeerFault};

/// A member that has been silent for this long is probed before the rendezvous completes.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// How long a member has to answer a probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Something for the coordinator to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Probe(AgentId),
    /// Close this agent's connection, after telling it why if it must not come back.
    Dismiss(AgentId, Option<Conflict>),
    /// There will be no job.
    Fail(Conflict),
    /// Every agent has joined.
    Complete,
    Event(Event),
}

pub(crate) struct Rendezvous {
    pub(crate) members: Membership,
    last_heard: BTreeMap<AgentId, Duration>,
    /// The members that owe an answer to a probe, and by when.
    probes: BTreeMap<AgentId, Duration>,
    /// Whether the silent members have been probed since the last one left.
    has_probed_all: bool,
    /// Newcomers whose place depends on whether some member is still alive, oldest first.
    contenders: Vec<(AgentId, Member)>,
    decisions: Vec<Decision>,
}

impl Rendezvous {
    pub(crate) fn new(own: &Hello, names: Names) -> Self {
        let mut rendezvous = Self {
            members: Membership::new(own, names),
            last_heard: BTreeMap::new(),
            probes: BTreeMap::new(),
            has_probed_all: false,
            contenders: Vec::new(),
            decisions: Vec::new(),
        };
        rendezvous.advance(Duration::ZERO);
        rendezvous
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        mem::take(&mut self.decisions)
    }

    /// Takes in an agent that `examine` has accepted. One that is known keeps its place.
    pub(crate) fn join(&mut self, now: Duration, source: IpAddr, hello: Hello) {
        if self.members.contains(hello.id) {
            return self.note_alive(now, hello.id);
        }
        self.contenders.retain(|&(id, _)| id != hello.id);
        let newcomer = Member { agent: hello.agent, source: Some(source) };
        // One agent too many may be the replacement of any member, even one that was just heard.
        if self.members.missing_count() == 0 && self.members.holder_of(&newcomer).is_none() {
            let unasked = self.last_heard.keys().filter(|id| !self.probes.contains_key(id));
            Vec::from_iter(unasked.copied()).into_iter().for_each(|id| self.probe(now, id));
        }
        self.consider(now, hello.id, newcomer);
        self.advance(now);
    }

    pub(crate) fn note_alive(&mut self, now: Duration, id: AgentId) {
        self.last_heard.entry(id).and_modify(|heard| *heard = now);
        if self.probes.remove(&id).is_none() {
            return;
        }
        match self.rival_of(id) {
            Some(conflict) => self.decisions.push(Decision::Fail(conflict)),
            None => self.advance(now),
        }
    }

    /// Makes an agent missing again.
    pub(crate) fn remove(&mut self, now: Duration, id: AgentId, fault: PeerFault) {
        self.contenders.retain(|&(contender, _)| contender != id);
        self.last_heard.remove(&id);
        self.probes.remove(&id);
        if let Some(node) = self.members.remove(id) {
            self.has_probed_all = false;
            self.decisions.push(Decision::Event(Event::NodeLeft { node, fault }));
        }
        self.advance(now);
    }

    pub(crate) fn handle_timeout(&mut self, now: Duration) {
        while let Some((&id, _)) = self.probes.iter().find(|&(_, &due)| now >= due) {
            let reason = self.rival_of(id).map(|_| Conflict::Replaced);
            self.decisions.push(Decision::Dismiss(id, reason));
            self.remove(now, id, PeerFault::NoAnswer);
        }
    }

    fn consider(&mut self, now: Duration, id: AgentId, newcomer: Member) {
        match self.members.holder_of(&newcomer) {
            Some(holder) if holder == self.members.own_id() => {
                self.decisions.push(Decision::Fail(self.members.duplicate(holder, &newcomer)));
            }
            None if self.members.missing_count() > 0 => {
                let node = self.members.insert(id, newcomer);
                self.last_heard.insert(id, now);
                let missing = self.members.missing_count();
                self.decisions.push(Decision::Event(Event::NodeJoined { node, missing }));
            }
            holder => {
                holder.into_iter().for_each(|holder| self.probe(now, holder));
                self.contenders.push((id, newcomer));
            }
        }
    }

    /// Completes the rendezvous, once all have joined and none may have died without a word.
    fn advance(&mut self, now: Duration) {
        if !self.probes.is_empty() {
            return;
        }
        for (id, contender) in mem::take(&mut self.contenders) {
            self.consider(now, id, contender);
        }
        if self.members.missing_count() > 0 {
            return;
        }
        if !mem::replace(&mut self.has_probed_all, true) {
            let stale = self.last_heard.iter().filter(|&(_, &heard)| now - heard > STALE_AFTER);
            let stale: Vec<_> = stale.map(|(&id, _)| id).collect();
            stale.into_iter().for_each(|id| self.probe(now, id));
        }
        if self.probes.is_empty() {
            let surplus = self
                .contenders
                .drain(..)
                .map(|(id, _)| Decision::Dismiss(id, Some(Conflict::Surplus)));
            self.decisions.extend(surplus.chain([Decision::Complete]));
        }
    }

    fn probe(&mut self, now: Duration, id: AgentId) {
        self.probes.entry(id).or_insert(now + PROBE_TIMEOUT);
        let node = self.members.name_of(id);
        self.decisions.push(Decision::Probe(id));
        self.decisions.extend(node.map(|node| Decision::Event(Event::NodeProbed { node })));
    }

    /// The conflict that there is, if this member is alive and a contender has its rank.
    fn rival_of(&self, id: AgentId) -> Option<Conflict> {
        let mut contenders = self.contenders.iter().map(|(_, contender)| contender);
        let rival = contenders.find(|contender| self.members.holder_of(contender) == Some(id))?;
        Some(self.members.duplicate(id, rival))
    }
}
