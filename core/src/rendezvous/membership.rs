//! Who has joined, and who is missing.

use std::collections::BTreeMap;

use super::admission::describe_host;
use super::{Conflict, Member};
use crate::protocol::{AgentInfo, Hello, Names};
use crate::types::{AgentId, Line, MissingNodes, NodeName};

pub(crate) struct Membership {
    pub(crate) names: Names,
    own_id: AgentId,
    size: u32,
    /// Whether the coordinator was given its index. If so, the other agents usually are too.
    is_own_index_given: bool,
    members: BTreeMap<AgentId, Member>,
    by_index: BTreeMap<u32, AgentId>,
}

impl Membership {
    /// The agent that says `own` is the coordinator's. It is agent 0, unless it was told otherwise.
    pub(super) fn new(own: &Hello, names: Names) -> Self {
        let mut membership = Self {
            names,
            own_id: own.id,
            size: own.size,
            is_own_index_given: own.agent.index.is_some(),
            members: BTreeMap::new(),
            by_index: BTreeMap::new(),
        };
        let agent = AgentInfo { index: own.agent.index.or(Some(0)), ..own.agent.clone() };
        membership
            .insert(own.id, Member { agent, source: None, framework_port: own.framework_port });
        membership
    }

    pub(crate) fn own_id(&self) -> AgentId {
        self.own_id
    }

    pub(super) fn contains(&self, id: AgentId) -> bool {
        self.members.contains_key(&id)
    }

    pub(super) fn insert(&mut self, id: AgentId, member: Member) -> NodeName {
        let name = self.names.of(member.agent.index, Some(&member.agent.hostname));
        self.by_index.extend(member.agent.index.map(|index| (index, id)));
        self.members.insert(id, member);
        name
    }

    pub(super) fn remove(&mut self, id: AgentId) -> Option<NodeName> {
        let name = self.name_of(id)?;
        let member = self.members.remove(&id)?;
        member.agent.index.and_then(|index| self.by_index.remove(&index));
        Some(name)
    }

    pub(crate) fn name_of(&self, id: AgentId) -> Option<NodeName> {
        let agent = &self.members.get(&id)?.agent;
        Some(self.names.of(agent.index, Some(&agent.hostname)))
    }

    /// The member that has the index which `newcomer` asks for.
    pub(super) fn holder_of(&self, newcomer: &Member) -> Option<AgentId> {
        self.by_index.get(&newcomer.agent.index?).copied()
    }

    pub(super) fn duplicate(&self, holder: AgentId, newcomer: &Member) -> Conflict {
        let describe = |member: &Member| describe_host(&member.agent.hostname, member.source);
        Conflict::DuplicateRank {
            noun: self.names.noun,
            index: newcomer.agent.index.unwrap_or_default(),
            holder: self.members.get(&holder).map(describe).unwrap_or_default(),
            newcomer: describe(newcomer),
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.members.len() as u32
    }

    pub(crate) fn missing_count(&self) -> u32 {
        self.size.saturating_sub(self.count())
    }

    /// Names the missing, or those that have joined where the missing have no names.
    pub(crate) fn missing(&self) -> MissingNodes {
        let lists_those_present =
            !self.is_own_index_given || self.by_index.len() < self.members.len();
        let names: Vec<Line> = if lists_those_present {
            let present = self.in_order().into_iter().take(MissingNodes::MAX_NAMES);
            present.map(|(_, member)| member.agent.hostname.clone()).collect()
        } else {
            let free = (0..self.size).filter(|index| !self.by_index.contains_key(index));
            let name = |index| self.names.of(Some(index), None).to_string().into();
            free.take(MissingNodes::MAX_NAMES).map(name).collect()
        };
        let (count, total) = (self.missing_count(), self.size);
        MissingNodes { noun: self.names.noun.into(), count, total, names, lists_those_present }
    }

    /// Every member, by index. Those without one fill the gaps in the order of their hosts' names,
    /// so that the same machines get the same ranks in the next run.
    pub(crate) fn in_order(&self) -> Vec<(AgentId, &Member)> {
        let members = self.members.iter().map(|(&id, member)| (id, member));
        let mut unranked: Vec<_> = members.filter(|(_, it)| it.agent.index.is_none()).collect();
        unranked.sort_by_key(|(_, member)| (&member.agent.hostname, member.source));
        let mut unranked = unranked.into_iter();
        let holder = |index| self.by_index.get(&index).map(|id| (*id, &self.members[id]));
        let mut ordered: Vec<_> =
            (0..self.size).filter_map(|index| holder(index).or_else(|| unranked.next())).collect();
        // An elastic job can have more members than it expected.
        ordered.extend(self.by_index.range(self.size..).filter_map(|(&index, _)| holder(index)));
        ordered.extend(unranked);
        ordered
    }
}
