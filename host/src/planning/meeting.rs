//! What this member brings to the roll call, and what it makes of the answer.

use std::collections::BTreeMap;
use std::iter;

use muster_engine::link::{Card, Host, Meeting, Names, Seat, Token};

use super::job::UNRANKED_NOTE;
use super::reconcile::reconcile;
use super::{Job, Planner, Roster, binding};
use crate::contract::{Answer, Endpoint, Place, Position, Topology};
use crate::options::Choices;
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::text;

const TOKEN: &str = "MUSTER_TOKEN";

/// Whether this member has others to meet, and may.
pub fn calls_roll(topology: &Topology, choices: &Choices) -> bool {
    !topology.stands_alone() && !choices.supervision.no_roll_call
}

impl Planner {
    /// The job's shared secret, if there is one.
    pub fn token(&self) -> Option<Token> {
        let token = self.node.variable(TOKEN).filter(|token| !token.is_empty())?;
        Some(Token::new(text::to_os(&token).into_encoded_bytes()))
    }

    /// Where a member that cannot work out its job would have met the others, if it can tell.
    pub fn bare_meeting(&self, platform: &Plugin, answer: &Answer) -> Option<Meeting> {
        if answer.topology.stands_alone() {
            return None;
        }
        let choices = self.choices.with_defaults(&platform.to_string(), &answer.options).ok()?;
        let topology = reconcile(answer.topology.clone(), &choices, &self.node.hostname()).ok()?;
        calls_roll(&topology, &choices).then(|| self.meeting(&topology, &choices).ok())?
    }

    /// All that does not depend on the framework or the devices.
    fn meeting(&self, topology: &Topology, choices: &Choices) -> Result<Meeting, Refusal> {
        let host = |name: &str| {
            Host::try_from(name.to_owned())
                .map_err(|error| Refusal::new(&topology.source, error, ""))
        };
        let (position, (coordinator, port)) =
            (topology.position(), Roster::meeting_place(topology));
        let is_ranked = topology.place != Place::Unranked;
        let node_rank = position.node_rank.filter(|_| is_ranked);
        // Node 0 is wherever the others have found it.
        let listed = node_rank.filter(|&rank| rank != 0).and_then(|rank| topology.node(rank));
        Ok(Meeting {
            port,
            token: self.token(),
            job: topology.job_id.as_ref().map(Into::into),
            members: topology.member_count,
            terms: BTreeMap::new(),
            names: names(topology),
            card: Card {
                index: is_ranked.then_some(position.index),
                node_rank,
                local_index: position.local_index,
                local_count: position.local_count,
                hostname: self.node.hostname().into(),
                address: listed.map(|node| host(&node.address.host)).transpose()?,
                coordinator: host(coordinator)?,
                workers: 1,
                devices: 0,
                ports: Vec::new(),
                spare_ports: Vec::new(),
            },
            excuse: None,
            join_timeout: choices.join_timeout(),
            patience: choices.supervision.heartbeat_timeout(),
            policy: choices.supervision.policy(),
        })
    }
}

impl Job<'_> {
    /// This member's part in the roll call.
    pub fn meeting(
        &self,
        free_port: impl FnMut() -> Result<u16, Refusal>,
    ) -> Result<Meeting, Refusal> {
        let mut meeting = self.planner.meeting(&self.topology, &self.choices)?;
        let Meeting { card, policy, terms, port, .. } = &mut meeting;
        let mut free_ports = iter::repeat_with(free_port).filter(|free| *free != Ok(*port));
        let hang_timeout = policy.hang_timeout.map_or("none".into(), |limit| format!("{limit:?}"));
        terms.extend([
            ("the framework".into(), self.framework.name().into()),
            ("--max-restarts".into(), policy.max_restarts.to_string().into()),
            ("--hang-timeout".into(), hang_timeout.into()),
        ]);
        (card.workers, card.devices) = (self.workers, binding::own_devices(self));
        if self.preferences.needs_peers {
            let node = card.node_rank.filter(|_| card.local_index == 0);
            let set_aside = node.and_then(|rank| self.topology.node(rank)?.address.port);
            let ports = set_aside.map(Ok).into_iter().chain(&mut free_ports);
            card.ports = ports.take(self.workers as usize).collect::<Result<_, _>>()?;
        }
        let spare = free_ports.take(self.preferences.spare_ports as usize);
        card.spare_ports = spare.collect::<Result<_, _>>()?;
        Ok(meeting)
    }

    /// Fills the topology's gaps with what the roll call has found.
    pub fn take_seat(&mut self, seat: Seat) -> Roster {
        let Seat { place, table } = seat;
        let (index, node_rank) = (place.index, place.node_rank);
        let position = Position { index, node_rank: Some(node_rank), ..self.topology.position() };
        self.topology.place = Place::Member(position);
        self.effects.notes.retain(|note| note != UNRANKED_NOTE);
        self.topology.node_count = Some(table.node_count);
        self.workers = place.ranks.end - place.ranks.start;
        let imbalance = table.imbalance.map(|how| how.to_string());
        self.effects
            .warnings
            .extend(imbalance.iter().map(|how| format!("The nodes differ: {how}.")));
        let (host, port) = Roster::meeting_place(&self.topology);
        let endpoint = |(host, port): &(Host, u16)| Endpoint::new(host.as_str(), *port);
        Roster {
            node_rank,
            node_count: table.node_count,
            first_rank: place.ranks.start,
            world_size: table.world_size,
            coordinator_host: host.into(),
            coordinator_port: port,
            peers: table.peers.iter().map(endpoint).collect(),
            spare_ports: table.spare_ports,
            imbalance,
        }
    }
}

/// Where members share nodes, only a whole list of the nodes says which member is on which.
fn names(topology: &Topology) -> Names {
    let nodes = topology.nodes.iter();
    if !topology.shares_nodes() {
        let hosts = nodes.map(|node| (node.rank, node.address.host.clone())).collect();
        return Names { noun: "node", hosts };
    }
    let nodes = nodes.filter(|_| topology.knows_all_nodes());
    let hosts = nodes.flat_map(|node| (0..node.member_count).map(|_| node.address.host.clone()));
    Names { noun: "task", hosts: (0..).zip(hosts).collect() }
}
