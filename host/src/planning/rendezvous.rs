//! What this member brings to the rendezvous, and what it makes of the answer.

use std::collections::BTreeMap;
use std::iter;

use muster_core::protocol::{self, AgentInfo, Names, RendezvousConfig, Token};
use muster_core::types::Host;

use super::reconcile::{is_loopback, reconcile};
use super::{Assignment, Finding, Job, Membership, Planner, binding};
use crate::contract::{Place, Position, Topology};
use crate::options::Choices;
use crate::plugin::{Kind, Plugin};
use crate::refusal::Refusal;
use crate::text;

const TOKEN: &str = "MUSTER_TOKEN";

fn needs_rendezvous(
    topology: &Topology,
    membership: Option<&Membership>,
    choices: &Choices,
) -> bool {
    membership.is_some() || !topology.stands_alone() && !choices.supervision.no_roll_call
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
        let membership = self.membership(&topology, &choices).ok()?;
        let membership = membership.as_ref();
        // This node cannot tell others if it is alone, or if only a store knows where they are: the
        // store's settings may be what it has refused.
        let has_no_address = membership.is_some_and(|it| it.coordinator().is_none());
        if has_no_address || !needs_rendezvous(&topology, membership, &choices) {
            return Some(Others::None);
        }
        let topology = membership.map_or(&topology, |membership| &membership.expected);
        let config = self.rendezvous_config(topology, membership, &choices).ok()?;
        Some(Others::At(config.into()))
    }

    /// All that does not depend on the framework or the devices.
    fn rendezvous_config(
        &self,
        topology: &Topology,
        membership: Option<&Membership>,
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
            heartbeat_timeout: choices.heartbeat_timeout(),
            elasticity: membership.map(|membership| membership.elasticity.clone()),
            framework_port: None,
            has_store: membership.is_some_and(|membership| membership.store.is_some()),
            is_polled: false,
            policy: choices.supervision.policy(),
        })
    }
}

impl Job<'_> {
    /// Whether this member has others to meet, and may.
    pub fn needs_rendezvous(&self) -> bool {
        needs_rendezvous(&self.topology, self.membership.as_ref(), &self.choices)
    }

    /// This member's part in the rendezvous. `route` is the address from which it reaches the store.
    pub fn rendezvous_config(
        &self,
        route: Option<Host>,
        mut free_port: impl FnMut() -> Result<u16, Refusal>,
    ) -> Result<RendezvousConfig, Refusal> {
        let membership = self.membership.as_ref();
        let topology = membership.map_or(&self.topology, |membership| &membership.expected);
        let mut config = self.planner.rendezvous_config(topology, membership, &self.choices)?;
        match membership {
            Some(Membership { store: Some(_), .. }) => {
                self.publish(topology, route, &mut config)?
            }
            Some(membership) if membership.coordinator().is_none() => config.port = free_port()?,
            _ => {}
        }
        let RendezvousConfig { agent, policy, shared_settings, port, framework_port, .. } =
            &mut config;
        let mut free_ports = iter::repeat_with(free_port).filter(|free| *free != Ok(*port));
        for (flag, limit) in self.choices.supervision.hang_limits() {
            shared_settings.insert(
                flag.into(),
                limit.map_or("none".into(), |limit| format!("{limit:?}")).into(),
            );
        }
        shared_settings.extend([
            ("the framework".into(), self.framework.name().into()),
            ("--max-restarts".into(), policy.max_restarts.to_string().into()),
        ]);
        // The nodes of one job may differ in their built-in platform, as `local` and a scheduler do.
        let is_compared = |it: &&Plugin| it.path.is_some() || it.manifest.kind == Kind::Framework;
        for kind in [Kind::Platform, Kind::Framework] {
            let plugins = self.plugins().filter(is_compared).filter(|it| it.manifest.kind == kind);
            let builds = Vec::from_iter(plugins.map(Plugin::describe_build)).join(" on ");
            if !builds.is_empty() {
                shared_settings.insert(format!("the {kind}'s plugin").into(), builds.into());
            }
        }
        (agent.workers, agent.devices) = (self.workers, binding::own_devices(self));
        *framework_port = membership.and_then(|_| free_ports.next()).transpose()?;
        if self.preferences.needs_peers {
            // The port that is set aside for node 0 is the one that an elastic job's coordinator keeps.
            let is_open =
                |rank: &u32| agent.local_index == 0 && (membership.is_none() || *rank != 0);
            let set_aside =
                agent.node_rank.filter(is_open).and_then(|rank| topology.node(rank)?.address.port);
            let ports = set_aside.map(Ok).into_iter().chain(&mut free_ports);
            agent.ports = ports.take(self.workers as usize).collect::<Result<_, _>>()?;
        }
        let spare = free_ports.take(self.preferences.spare_ports as usize);
        agent.spare_ports = spare.collect::<Result<_, _>>()?;
        Ok(config)
    }

    /// Under a store any node may become the coordinator, so each says where it can be reached.
    fn publish(
        &self,
        topology: &Topology,
        route: Option<Host>,
        config: &mut RendezvousConfig,
    ) -> Result<(), Refusal> {
        let listed = config.agent.node_rank.and_then(|rank| topology.node(rank));
        let listed = listed.map(|node| node.address.host.clone());
        // The route to a store on this very host does not show how other hosts reach this one.
        let is_telling = |route: &String| listed.is_none() || !is_loopback(route);
        let name = (self.choices.membership.local_addr.clone())
            .or(route.map(|host| host.as_str().to_owned()).filter(is_telling))
            .or(listed)
            .unwrap_or_else(|| self.planner.node.hostname());
        let own = Host::try_from(name).map_err(|error| {
            Refusal::new("this node's name", error, "Give its address in --local-addr.")
        })?;
        (config.agent.address, config.agent.coordinator) = (Some(own.clone()), own);
        config.port = self
            .choices
            .job
            .master_port
            .filter(|_| self.choices.is_flag("master-port"))
            .unwrap_or(0);
        Ok(())
    }

    /// The job with its gaps filled by what the rendezvous has found, and this member's place in it.
    pub fn accept(
        &self,
        protocol::Assignment { own, world, .. }: &protocol::Assignment,
    ) -> Result<(Self, Assignment), Refusal> {
        let coordinator = Assignment::coordinator_address(&self.topology);
        let assignment = Assignment::new(coordinator, own, world.clone());
        let mut job = self.clone();
        match &self.membership {
            Some(membership) => job.topology = membership.in_round(&assignment)?,
            None => {
                let (index, node_rank) = (own.index, Some(own.node_rank));
                job.topology.place =
                    Place::Member(Position { index, node_rank, ..self.topology.position() });
                job.topology.node_count = Some(world.node_count);
            }
        }
        job.assumptions.clear();
        job.workers = own.ranks.end - own.ranks.start;
        let imbalance = world.imbalance.iter().map(|how| format!("The nodes differ: {how}."));
        job.effects.warnings.extend(imbalance);
        Ok((job, assignment))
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
