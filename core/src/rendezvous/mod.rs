//! Gathering a job's agents: who belongs, who is still alive, and which ranks each gets.
//!
//! A `Rendezvous` runs inside the coordinator until every agent has joined or, in an elastic job,
//! until the last call is over. `admission` judges a newcomer's hello, `membership` records who has
//! joined, and [`assign`] lays out the ranks.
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
use crate::types::{AgentId, Elasticity, PeerFault};

/// A member that has been silent for this long is probed before the rendezvous completes.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// How long a member has to answer a probe.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Something for the coordinator to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Probe(AgentId),
    /// Close this agent's connection, after telling it why if it must not come back.
    Dismiss(AgentId, Option<Conflict>),
    /// There will be no job.
    Fail(Conflict),
    /// The first round can be formed.
    Complete,
    Event(Event),
}

pub(crate) struct Rendezvous {
    pub(crate) members: Membership,
    elasticity: Option<Elasticity>,
    /// Whether the job's address is known to lead here. Until then, the other nodes may be
    /// gathering elsewhere, and an elastic job must not start without them.
    is_confirmed: bool,
    /// When an elastic job that has enough nodes stops waiting for more.
    last_call_ends: Option<Duration>,
    /// How many of the missing have said that they cannot take part.
    withdrawn: u32,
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
            elasticity: own.elasticity.clone(),
            is_confirmed: false,
            last_call_ends: None,
            withdrawn: 0,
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
        let Hello { id, agent, framework_port, .. } = hello;
        let newcomer = Member { agent, source: Some(source), framework_port };
        // One agent too many may be the replacement of any member, even one that was just heard.
        let is_full = self.elasticity.is_none() && self.members.missing_count() == 0;
        if is_full && self.members.holder_of(&newcomer).is_none() {
            let unasked = self.last_heard.keys().filter(|id| !self.probes.contains_key(id));
            Vec::from_iter(unasked.copied()).into_iter().for_each(|id| self.probe(now, id));
        }
        self.consider(now, id, newcomer);
        self.advance(now);
    }

    pub(crate) fn confirm(&mut self, now: Duration) {
        if !mem::replace(&mut self.is_confirmed, true) && self.elasticity.is_some() {
            self.advance(now);
        }
    }

    /// Stops waiting for one agent, if the job can start without it. Returns whether it can.
    pub(crate) fn expect_one_fewer(&mut self, now: Duration) -> bool {
        let expected = self.members.count() + self.members.missing_count();
        let can_start = self.is_enough(expected.saturating_sub(self.withdrawn + 1));
        if can_start {
            self.withdrawn += 1;
            self.advance(now);
        }
        can_start
    }

    /// Cuts the last call short, if it has begun. Returns whether it had.
    pub(crate) fn end_last_call(&mut self, now: Duration) -> bool {
        self.last_call_ends = self.last_call_ends.and(Some(now));
        self.advance(now);
        self.last_call_ends.is_some()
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
        if self.last_call_ends.is_some_and(|end| now >= end) {
            self.advance(now);
        }
    }

    fn consider(&mut self, now: Duration, id: AgentId, newcomer: Member) {
        match self.members.holder_of(&newcomer) {
            Some(holder) if holder == self.members.own_id() => {
                self.decisions.push(Decision::Fail(self.members.duplicate(holder, &newcomer)));
            }
            None if self.members.missing_count() > 0 || self.elasticity.is_some() => {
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

    /// Completes the rendezvous, once all have joined and each silent member has answered a probe.
    fn advance(&mut self, now: Duration) {
        if !self.probes.is_empty() {
            return;
        }
        for (id, contender) in mem::take(&mut self.contenders) {
            self.consider(now, id, contender);
        }
        if !self.has_all_it_waits_for(now) {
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

    /// Whether no more agents are waited for. This also begins the last call, or calls it off.
    fn has_all_it_waits_for(&mut self, now: Duration) -> bool {
        let Some(rules) = &self.elasticity else { return self.members.missing_count() == 0 };
        let end = self.last_call_ends.unwrap_or(now.saturating_add(rules.last_call));
        let has_enough = self.is_confirmed && self.is_enough(self.members.count());
        self.last_call_ends = has_enough.then_some(end);
        has_enough && (now >= end || self.members.missing_count() <= self.withdrawn)
    }

    /// Whether an elastic job can have a round with this many nodes.
    fn is_enough(&self, nodes: u32) -> bool {
        self.elasticity.as_ref().is_some_and(|rules| rules.size_for(nodes).is_some())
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
