//! The nodes of a running job, and which of them make up the next round.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use crate::protocol::Names;
use crate::rendezvous::Member;
use crate::types::{
    AgentId, Blame, Elasticity, Line, MissingNodes, NodeHistory, NodeName, NodeState,
};

/// A latecomer that interrupts the job, and is gone again within this time, has flapped.
const FLAP_WINDOW: Duration = Duration::from_secs(5 * 60);
/// Flaps that are further apart than this are not counted together.
const FLAP_MEMORY: Duration = Duration::from_secs(30 * 60);
const MIN_PROBATION: Duration = Duration::from_secs(10);
const MAX_PROBATION: Duration = Duration::from_secs(10 * 60);
/// A job of up to this many nodes has a history for each, even if it has never failed.
const SMALL_JOB_NODES: usize = 32;
/// The most histories of nodes that are present, and the most of those that have gone.
const MAX_HISTORIES: usize = 256;

pub(super) struct Node {
    pub(super) member: Member,
    /// Its place in the latest round.
    pub(super) index: Option<u32>,
    /// Whether it has done its set-up.
    pub(super) is_ready: bool,
    pub(super) is_left_out: bool,
    pub(super) failures: u32,
    /// Orders nodes that are otherwise alike.
    arrival: u64,
    /// When it came, if the job was running by then.
    came_late: Option<Duration>,
    /// Until this time the job takes it only if it cannot do without.
    probation_ends: Duration,
    /// Whether the node has been in a round, or a round has been stopped to make room for it.
    was_wanted: bool,
}

impl Node {
    /// Whether the job may grow to take this node. A node that is not eligible is taken only to
    /// reach the job's least size.
    fn is_eligible(&self, now: Duration) -> bool {
        !self.is_left_out && (self.index.is_some() || self.is_ready && now >= self.probation_ends)
    }
}

/// A node that has asked to leave.
pub(super) struct Departure {
    pub(super) blame: Blame,
    pub(super) since: Duration,
}

/// How long newcomers must stay before the job is interrupted for them. A node that comes back as a
/// new process cannot be recognised, so this holds for every newcomer.
#[derive(Default)]
struct Probation {
    length: Duration,
    last_flap: Option<Duration>,
}

impl Probation {
    fn length(&self, now: Duration) -> Duration {
        if self.is_flapping(now) { self.length } else { Duration::ZERO }
    }

    fn is_flapping(&self, now: Duration) -> bool {
        self.last_flap.is_some_and(|flap| now - flap < FLAP_MEMORY)
    }

    /// One flap may be bad luck. From the second on, the probation lasts at least twice as long as
    /// the node that flapped did.
    fn note_flap(&mut self, now: Duration, lifetime: Duration) {
        self.length = match self.is_flapping(now) {
            true => (self.length.max(lifetime) * 2).clamp(MIN_PROBATION, MAX_PROBATION),
            false => Duration::ZERO,
        };
        self.last_flap = Some(now);
    }
}

pub(super) struct NodePool {
    pub(super) names: Names,
    own_id: AgentId,
    nodes: BTreeMap<AgentId, Node>,
    pub(super) departures: BTreeMap<AgentId, Departure>,
    /// The nodes that have gone, latest last.
    former: VecDeque<NodeHistory>,
    arrivals: u64,
    probation: Probation,
}

impl NodePool {
    /// `former` is what an earlier coordinator has told of the nodes.
    pub(super) fn new(names: Names, own_id: AgentId, former: Vec<NodeHistory>) -> Self {
        Self {
            names,
            own_id,
            nodes: BTreeMap::new(),
            departures: BTreeMap::new(),
            former: former.into(),
            arrivals: 0,
            probation: Probation::default(),
        }
    }

    pub(super) fn get(&self, id: AgentId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: AgentId) -> Option<&mut Node> {
        self.nodes.get_mut(&id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = AgentId> + '_ {
        self.nodes.keys().copied()
    }

    /// The host of a node that is there, or was.
    pub(super) fn host_by_id(&self, id: AgentId) -> Line {
        let former = || self.former.iter().rfind(|it| it.id == id).map(|it| it.host.clone());
        self.get(id).map(|node| self.host_of(node)).or_else(former).unwrap_or_default()
    }

    /// How many nodes there are that are not leaving.
    pub(super) fn staying_count(&self) -> u32 {
        (self.nodes.len() - self.departures.len()) as u32
    }

    /// How many of the staying nodes are eligible.
    pub(super) fn eligible_count(&self, now: Duration) -> u32 {
        self.staying().filter(|(_, node)| node.is_eligible(now)).count() as u32
    }

    /// When the next probation ends, and so another node becomes eligible.
    pub(super) fn next_probation_end(&self, now: Duration) -> Option<Duration> {
        self.nodes.values().map(|node| node.probation_ends).filter(|&end| end > now).min()
    }

    pub(super) fn name_of(&self, id: AgentId) -> Option<NodeName> {
        self.get(id).map(|node| self.names.of_agent(&node.member.agent, node.index))
    }

    /// Adds a node. `came_late` is the time, unless the node is one of the job's first.
    pub(super) fn insert(
        &mut self,
        id: AgentId,
        member: Member,
        came_late: Option<Duration>,
    ) -> &mut Node {
        let former = self.former.iter().position(|former| former.id == id);
        let former = former.and_then(|at| self.former.remove(at));
        self.arrivals += 1;
        let node = Node {
            member,
            index: None,
            is_ready: false,
            is_left_out: former.as_ref().is_some_and(|it| it.state == NodeState::LeftOut),
            failures: former.map_or(0, |former| former.failures),
            arrival: self.arrivals,
            came_late,
            probation_ends: came_late
                .map_or(Duration::ZERO, |now| now + self.probation.length(now)),
            was_wanted: false,
        };
        self.nodes.entry(id).insert_entry(node).into_mut()
    }

    pub(super) fn remove(&mut self, now: Duration, id: AgentId, state: NodeState) {
        self.departures.remove(&id);
        let Some(node) = self.nodes.remove(&id) else { return };
        let lifetime = node.came_late.filter(|_| node.was_wanted).map(|came| now - came);
        if let Some(lifetime) = lifetime.filter(|&lifetime| lifetime < FLAP_WINDOW) {
            self.probation.note_flap(now, lifetime);
        }
        if self.former.len() >= MAX_HISTORIES {
            let least_telling = self.former.iter().position(|it| it.state != NodeState::LeftOut);
            self.former.remove(least_telling.unwrap_or(0));
        }
        self.former.push_back(self.history_of(id, &node, state));
    }

    /// Takes back a node that was left out, and gives its name if it is still there.
    pub(super) fn take_back(&mut self, id: AgentId) -> Option<NodeName> {
        let former = self.former.iter_mut().filter(|former| former.id == id);
        former.for_each(|former| former.state = NodeState::Lost);
        self.get_mut(id)?.is_left_out = false;
        self.name_of(id)
    }

    /// Notes that the job is being stopped for the sake of its eligible spares.
    pub(super) fn note_growth(&mut self, now: Duration) {
        self.nodes.values_mut().for_each(|node| node.was_wanted |= node.is_eligible(now));
    }

    /// The size of the next round, if there are enough nodes for one.
    pub(super) fn next_size(&self, now: Duration, rules: &Elasticity) -> Option<u32> {
        let least = || rules.size_for(self.staying_count()).map(|_| rules.smallest_size());
        rules.size_for(self.eligible_count(now)).or_else(least)
    }

    /// Chooses `size` nodes and gives them their places. Returns them by index, and then the spares.
    pub(super) fn choose(&mut self, now: Duration, size: usize) -> (Vec<AgentId>, Vec<AgentId>) {
        let mut candidates: Vec<_> = self.staying().collect();
        candidates.sort_by_key(|&(id, node)| {
            // If the coordinator's node has workers, its loss interrupts no more than it must.
            let is_other = id != self.own_id || !node.is_ready;
            let place = node.index.unwrap_or(u32::MAX);
            (node.is_left_out, !node.is_eligible(now), place, is_other, node.arrival)
        });
        let spares = candidates.split_off(size).into_iter().map(|(id, _)| id).collect();

        // A node keeps the place that it had. Failing that, it takes the one that it came with.
        let mut places = vec![None; size];
        let wishes: [fn(&Node) -> Option<u32>; 2] = [|it| it.index, |it| it.member.agent.index];
        for wish in wishes {
            candidates.retain(|&(id, node)| {
                let place = wish(node).and_then(|index| places.get_mut(index as usize));
                place.is_none_or(|place| *place.get_or_insert(id) != id)
            });
        }
        let mut others = candidates.into_iter().map(|(id, _)| id);
        let chosen: Vec<_> =
            places.into_iter().filter_map(|it| it.or_else(|| others.next())).collect();

        self.nodes.values_mut().for_each(|node| node.index = None);
        for (index, id) in (0..).zip(&chosen) {
            if let Some(node) = self.nodes.get_mut(id) {
                (node.index, node.was_wanted) = (Some(index), true);
            }
        }
        (chosen, spares)
    }

    /// Who is there, of the `needed` nodes.
    pub(super) fn missing(&self, needed: u32) -> MissingNodes {
        let present = self.staying().take(MissingNodes::MAX_NAMES);
        MissingNodes {
            noun: self.names.noun.into(),
            count: needed.saturating_sub(self.staying_count()),
            total: needed,
            names: present.map(|(_, node)| self.host_of(node)).collect(),
            lists_those_present: true,
        }
    }

    /// The nodes that have failed or gone, and in a small job all the others too.
    pub(super) fn histories(&self) -> Vec<NodeHistory> {
        let is_small = self.nodes.len() <= SMALL_JOB_NODES;
        let mut nodes: Vec<_> =
            self.nodes.iter().filter(|(_, it)| is_small || it.failures > 0).collect();
        nodes.sort_by_key(|(_, it)| (!it.is_left_out, it.index.is_none(), it.index, it.arrival));
        let present = nodes.into_iter().take(MAX_HISTORIES).map(|(&id, node)| {
            let state = if node.index.is_some() { NodeState::Active } else { NodeState::Spare };
            self.history_of(id, node, state)
        });
        present.chain(self.former.iter().cloned()).collect()
    }

    fn history_of(&self, id: AgentId, node: &Node, state: NodeState) -> NodeHistory {
        let state = if node.is_left_out { NodeState::LeftOut } else { state };
        NodeHistory {
            id,
            host: self.host_of(node),
            index: node.index,
            failures: node.failures,
            state,
        }
    }

    /// The host as a scheduler knows it: by name, even if the job has only an address for it.
    fn host_of(&self, node: &Node) -> Line {
        let is_name = |host: &Line| host.as_str().parse::<IpAddr>().is_err();
        let listed = self.names.of_agent(&node.member.agent, None).host.filter(is_name);
        listed.unwrap_or_else(|| node.member.agent.hostname.clone())
    }

    fn staying(&self) -> impl Iterator<Item = (AgentId, &Node)> {
        let nodes = self.nodes.iter().map(|(&id, node)| (id, node));
        nodes.filter(|(id, _)| !self.departures.contains_key(id))
    }
}
