//! What this member brings to the rendezvous, and what it makes of the answer.

use std::collections::BTreeMap;
use std::iter;

use muster_core::protocol::{self, AgentInfo, Names, RendezvousConfig, Token};
use muster_core::types::Host;

use super::job::UNRANKED_NOTE;
use super::reconcile::reconcile;
use super::{Assignment, Finding, Job, Planner, binding};
use crate::contract::{Place, Position, Topology};
use crate::options::Choices;
use crate::refusal::Refusal;
use crate::text;

const TOKEN: &str = "MUSTER_TOKEN";

/// Whether this member has others to meet, and may.
pub fn needs_rendezvous(topology: &Topology, choices: &Choices) -> bool {
    !topology.stands_alone() && !choices.supervision.no_roll_call
}

/// Where the other members of the job are.
pub enum Others {
    At(Box<RendezvousConfig>),
    /// There are none to meet.
    None,
}

impl Others {
    /// The same, for a member that does not know its own rank.
    pub fn unranked(mut self) -> Self {
        if let Self::At(config) = &mut self {
            (config.agent.index, config.agent.node_rank) = (None, None);
        }
        self
    }
}

impl Planner {
    /// The job's shared secret, if there is one.
    pub fn token(&self) -> Option<Token> {
        let token = self.node.variable(TOKEN).filter(|token| !token.is_empty())?;
        Some(Token::new(text::to_os(&token).into_encoded_bytes()))
    }

    /// Asks the platform alone, for a member that cannot work out the rest of its job.
    pub fn locate_others(&self) -> Option<Others> {
        let (platform, Finding::Answer(answer)) = self.search().outcome.ok()? else { return None };
        let choices = self.choices.with_defaults(&platform.to_string(), &answer.options).ok()?;
        let topology = reconcile(answer.topology, &choices, &self.node.hostname()).ok()?;
        if !needs_rendezvous(&topology, &choices) {
            return Some(Others::None);
        }
        self.rendezvous_config(&topology, &choices).ok().map(|config| Others::At(config.into()))
    }

    /// All that does not depend on the framework or the devices.
    fn rendezvous_config(
        &self,
        topology: &Topology,
        choices: &Choices,
    ) -> Result<RendezvousConfig, Refusal> {
        let host = |name: &str| {
            Host::try_from(name.to_owned())
                .map_err(|error| Refusal::new(&topology.source, error, ""))
        };
        let (position, (coordinator, port)) =
            (topology.position(), Assignment::coordinator_address(topology));
        let is_ranked = topology.place != Place::Unranked;
        let node_rank = position.node_rank.filter(|_| is_ranked);
        // Node 0 is wherever the others have found it.
        let listed = node_rank.filter(|&rank| rank != 0).and_then(|rank| topology.node(rank));
        Ok(RendezvousConfig {
            port,
            token: self.token(),
            job: topology.job_id.as_ref().map(Into::into),
            size: topology.member_count,
            shared_settings: BTreeMap::new(),
            names: names(topology),
            agent: AgentInfo {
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
            startup_error: None,
            join_timeout: choices.join_timeout(),
            heartbeat_timeout: choices.supervision.heartbeat_timeout(),
            policy: choices.supervision.policy(),
        })
    }
}

impl Job<'_> {
    /// This member's part in the rendezvous.
    pub fn rendezvous_config(
        &self,
        free_port: impl FnMut() -> Result<u16, Refusal>,
    ) -> Result<RendezvousConfig, Refusal> {
        let mut config = self.planner.rendezvous_config(&self.topology, &self.choices)?;
        let RendezvousConfig { agent, policy, shared_settings, port, .. } = &mut config;
        let mut free_ports = iter::repeat_with(free_port).filter(|free| *free != Ok(*port));
        let hang_timeout = policy.hang_timeout.map_or("none".into(), |limit| format!("{limit:?}"));
        shared_settings.extend([
            ("the framework".into(), self.framework.name().into()),
            ("--max-restarts".into(), policy.max_restarts.to_string().into()),
            ("--hang-timeout".into(), hang_timeout.into()),
        ]);
        (agent.workers, agent.devices) = (self.workers, binding::own_devices(self));
        if self.preferences.needs_peers {
            let node = agent.node_rank.filter(|_| agent.local_index == 0);
            let set_aside = node.and_then(|rank| self.topology.node(rank)?.address.port);
            let ports = set_aside.map(Ok).into_iter().chain(&mut free_ports);
            agent.ports = ports.take(self.workers as usize).collect::<Result<_, _>>()?;
        }
        let spare = free_ports.take(self.preferences.spare_ports as usize);
        agent.spare_ports = spare.collect::<Result<_, _>>()?;
        Ok(config)
    }

    /// Fills the topology's gaps with what the rendezvous has found.
    pub fn accept(
        &mut self,
        protocol::Assignment { own, world }: protocol::Assignment,
    ) -> Assignment {
        let position = Position {
            index: own.index,
            node_rank: Some(own.node_rank),
            ..self.topology.position()
        };
        self.topology.place = Place::Member(position);
        self.effects.notes.retain(|note| note != UNRANKED_NOTE);
        self.topology.node_count = Some(world.node_count);
        self.workers = own.ranks.end - own.ranks.start;
        self.effects
            .warnings
            .extend(world.imbalance.iter().map(|how| format!("The nodes differ: {how}.")));
        Assignment::new(Assignment::coordinator_address(&self.topology), &own, world)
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
