//! The rules of a job whose nodes may change, from the options and what the plugins allow.
//!
//! The platform's topology holds the nodes that are expected. A round has only some of them, in
//! an order of its own, so the framework is given a topology that is made for that round.

use muster_core::types::Elasticity;
use muster_engine::store::StoreConfig;

use super::reconcile::LOOPBACK;
use super::{Assignment, Planner, store};
use crate::contract::{Effects, Endpoint, Node, Pairs, Place, Position, Topology, lookup};
use crate::options::Choices;
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::text::counted;

/// A key of a topology's or a framework's `extra`: why the job keeps its size and its ranks.
const FIXED_SIZE: &str = "fixed-size";
/// A key of the same `extra`: why not even a lost node can come back.
const FIXED_MEMBERS: &str = "fixed-members";

/// Stands for a host that only the rendezvous will know.
const UNKNOWN_FIRST_HOST: &str = "host-of-node-0";

/// What an elastic job has beyond one that keeps its first nodes.
#[derive(Clone)]
pub struct Membership {
    pub elasticity: Elasticity,
    pub store: Option<StoreConfig>,
    /// The platform's topology: all the nodes that are expected, with the ranks that they prefer.
    pub expected: Topology,
    /// How many of those train if they all come.
    pub size: u32,
    /// Why every node must keep the platform's rank, if it must.
    pub fixed_ranks: Option<String>,
}

/// An option that makes a job elastic.
struct Demand {
    option: &'static str,
    value: String,
    /// Whether it may change the job's size, or give a node another's rank.
    moves_ranks: bool,
}

impl Demand {
    fn refuse(&self, choices: &Choices, obstacle: &str, remedy: &str) -> Refusal {
        let cause = format!("it is {}, but {obstacle}", self.value);
        Refusal::new(choices.origin(self.option), cause, remedy)
    }
}

/// The options that make the job elastic, those that ask the most first.
fn demands(choices: &Choices) -> Vec<Demand> {
    let options = &choices.membership;
    let range = choices.job.nnodes.filter(|range| range.fixed().is_none());
    let above = |count: u32, default| (count > default).then(|| count.to_string());
    let wait = options.replace_timeout.filter(|wait| !wait.is_zero());
    let all = [
        ("nnodes", range.map(|range| range.to_string()), true),
        ("spare-nodes", above(options.spare_nodes, 0), true),
        ("node-multiple", above(options.node_multiple, 1), true),
        ("replace-timeout", wait.map(|wait| format!("{wait:?}")), false),
        ("rdzv-backend", options.store().map(|backend| backend.to_string()), false),
    ];
    let given = |(option, value, moves_ranks): (_, Option<_>, _)| {
        Some(Demand { option, value: value?, moves_ranks })
    };
    // A site's defaults for its large jobs do not stand in the way of --standalone.
    let holds = |demand: &Demand| !choices.torchrun.standalone || choices.is_flag(demand.option);
    all.into_iter().filter_map(given).filter(holds).collect()
}

impl Planner {
    /// `None` for a job that keeps its first nodes, and for a task outside the group.
    pub(super) fn membership(
        &self,
        topology: &Topology,
        choices: &Choices,
    ) -> Result<Option<Membership>, Refusal> {
        let demands = demands(choices);
        let Some(demand) = demands.first().filter(|_| topology.role().is_none()) else {
            return Ok(None);
        };
        check_setting(demand, topology, choices)?;
        let fixed_ranks =
            check_fixed(&topology.source, &topology.extra, implied(topology), choices)?;
        let elasticity = elasticity(topology, choices)?;
        let size = elasticity.size_for(topology.member_count).ok_or_else(|| {
            let (nodes, fewest) =
                (counted(topology.member_count, "node"), elasticity.smallest_size());
            let obstacle = format!(
                "a round then needs {fewest} nodes, and according to {} the job has {nodes}",
                topology.source
            );
            demand.refuse(choices, &obstacle, "Ask for more nodes, or lower the minimum.")
        })?;
        let named = choices.membership.rdzv_id.clone().filter(|name| !name.is_empty());
        let expected = Topology { job_id: named.or(topology.job_id.clone()), ..topology.clone() };
        let store = store::config(&expected, choices, &*self.node)?;
        Ok(Some(Membership { elasticity, store, expected, size, fixed_ranks }))
    }
}

/// Nodes can come and go only where they meet, each with one muster.
fn check_setting(demand: &Demand, topology: &Topology, choices: &Choices) -> Result<(), Refusal> {
    let refuse = |obstacle: &str, remedy| Err(demand.refuse(choices, obstacle, remedy));
    if choices.torchrun.standalone {
        return refuse("--standalone runs this node alone", "Leave one of them out.");
    }
    if choices.supervision.no_roll_call {
        let obstacle = "under --no-roll-call the nodes never meet, so none can join or leave";
        return refuse(obstacle, "Leave one of them out.");
    }
    if topology.shares_nodes() {
        let obstacle = format!(
            "{} starts {} musters on {}, and only whole nodes can join or leave",
            topology.source,
            topology.member_count,
            counted(topology.likely_node_count(), "node")
        );
        return refuse(&obstacle, "Start one muster a node, and let it start the node's workers.");
    }
    Ok(())
}

/// Plugins that are older than the keys do not say that these describe a fixed set of hosts.
fn implied(topology: &Topology) -> Option<&'static str> {
    let native = (!topology.native.is_empty()).then_some("the workers get its own list of hosts");
    native.or(topology.accelerator.as_ref().map(|_| "its accelerator has a fixed shape"))
}

/// Refuses the options that `extra` rules out for `owner`, and gives its reason to fix the ranks.
fn check_fixed(
    owner: &str,
    extra: &Pairs,
    implied: Option<&str>,
    choices: &Choices,
) -> Result<Option<String>, Refusal> {
    let demands = demands(choices);
    if let Some((reason, demand)) = lookup(extra, FIXED_MEMBERS).zip(demands.first()) {
        let obstacle = format!("under {owner} no node can join or leave: {reason}");
        return Err(demand.refuse(choices, &obstacle, "Leave it out, and restart the whole job."));
    }
    let reason = lookup(extra, FIXED_SIZE).or(implied);
    if let Some((reason, demand)) = reason.zip(demands.iter().find(|it| it.moves_ranks)) {
        let obstacle = format!("under {owner} the job's size and ranks are fixed: {reason}");
        let remedy = "Leave it out. With --replace-timeout, a lost node may still come back.";
        return Err(demand.refuse(choices, &obstacle, remedy));
    }
    Ok(reason.map(str::to_owned))
}

fn elasticity(topology: &Topology, choices: &Choices) -> Result<Elasticity, Refusal> {
    let (options, count) = (&choices.membership, topology.member_count);
    let range = choices.job.nnodes.filter(|range| range.fixed().is_none());
    let (min_nodes, max_nodes) = range.map_or((count, count), |range| (range.min, range.max));
    let (spare_nodes, node_multiple) = (options.spare_nodes, options.node_multiple);
    let rules = Elasticity {
        min_nodes,
        max_nodes,
        spare_nodes,
        node_multiple,
        last_call: choices.last_call(),
        replace_timeout: options.replace_timeout,
    };
    if rules.is_possible() {
        return Ok(rules);
    }
    let (fewest, most) =
        (range.map_or(1, |range| range.min), max_nodes.saturating_sub(spare_nodes));
    let nodes = match range {
        Some(range) => format!("--nnodes is {range}"),
        None => format!("according to {} the job has {}", topology.source, counted(count, "node")),
    };
    Err(if most < fewest {
        let cause = format!(
            "it is {spare_nodes}, but {nodes}, which leaves {most} to train where at least \
             {fewest} must"
        );
        let remedy = "Keep fewer spares, or ask for more nodes: the spares are counted among them.";
        Refusal::new(choices.origin("spare-nodes"), cause, remedy)
    } else {
        let cause = format!(
            "it is {node_multiple}, but {nodes}, and no size from {fewest} to {most} is a \
             multiple of that"
        );
        let remedy = "Ask for more nodes, or choose a smaller multiple.";
        Refusal::new(choices.origin("node-multiple"), cause, remedy)
    })
}

impl Membership {
    /// Refuses what the framework rules out. `extra` is that of its preferences.
    pub(super) fn heed(
        &mut self,
        framework: &Plugin,
        extra: &Pairs,
        choices: &Choices,
    ) -> Result<(), Refusal> {
        let reason = check_fixed(&framework.to_string(), extra, None, choices)?;
        self.fixed_ranks = self.fixed_ranks.take().or(reason);
        self.check_port()
    }

    /// The coordinator keeps its port, so that cannot be one that the workers are told to bind.
    fn check_port(&self) -> Result<(), Refusal> {
        let first = self.expected.node(0).filter(|_| !self.expected.native.is_empty());
        let listed = first.and_then(|node| node.address.port);
        match self.coordinator().filter(|(_, port)| Some(*port) == listed) {
            Some((_, port)) => Err(Refusal::new(
                &self.expected.source,
                format!(
                    "it gives port {port} to the first worker, but muster keeps that port while \
                     nodes may come back"
                ),
                "Give muster another, in --master-port.",
            )),
            None => Ok(()),
        }
    }

    /// Where node 0 listens for the whole job. There is no such place under a store, or for a lone
    /// node that has been given no port.
    pub fn coordinator(&self) -> Option<(&str, u16)> {
        let topology = &self.expected;
        let has_port = topology.coordinator.as_ref().is_some_and(|given| given.port.is_some());
        let is_sought = has_port || topology.member_count > 1 || topology.place == Place::Unranked;
        (self.store.is_none() && is_sought).then(|| Assignment::coordinator_address(topology))
    }

    /// The rank that the platform or `--node-rank` gives this node.
    pub fn preferred_rank(&self) -> Option<u32> {
        let Place::Member(position) = &self.expected.place else { return None };
        Some(position.index)
    }

    /// Whether this node is a spare if all the expected nodes come.
    pub fn starts_as_spare(&self) -> bool {
        self.preferred_rank().is_some_and(|rank| rank >= self.size)
    }

    /// The job if all the expected nodes come. A spare stands in for the last node.
    pub(super) fn provisional(&self) -> Topology {
        let mut topology = self.expected.clone();
        (topology.member_count, topology.node_count) = (self.size, Some(self.size));
        topology.nodes.retain(|node| node.rank < self.size);
        if let Some(rank) = self.preferred_rank() {
            topology.place = self.place(rank.min(self.size - 1));
        }
        if self.store.is_some() {
            let first = topology.node(0).map_or(UNKNOWN_FIRST_HOST, |node| &node.address.host);
            let first = if self.size == 1 { LOOPBACK } else { first };
            topology.coordinator = Some(Endpoint::new(first, None));
        }
        topology
    }

    /// The parts of the topology that hold in every round, for the framework to choose by. That
    /// leaves out the list of hosts.
    pub(super) fn lasting(&self) -> Topology {
        let mut topology = self.provisional();
        topology.nodes.retain(|_| self.fixed_ranks.is_some());
        topology
    }

    /// The job in the round that has this assignment.
    pub(super) fn in_round(&self, assignment: &Assignment) -> Result<Topology, Refusal> {
        let &Assignment { node_rank, node_count, coordinator_port, .. } = assignment;
        if let (Some(reason), Some(own)) = (&self.fixed_ranks, self.preferred_rank())
            && own != node_rank
        {
            return Err(Refusal::new(
                &self.expected.source,
                format!("it makes this node {own}, but the job needs a node {node_rank}: {reason}"),
                "Start a replacement in the very place of the node that was lost.",
            ));
        }
        let first = Endpoint::new(&assignment.coordinator_host, None);
        let nodes = match self.fixed_ranks {
            Some(_) => self.expected.nodes.clone(),
            None => vec![Node { rank: 0, address: first, member_count: 1, extra: Vec::new() }],
        };
        Ok(Topology {
            member_count: node_count,
            node_count: Some(node_count),
            nodes,
            coordinator: Some(Endpoint::new(&assignment.coordinator_host, coordinator_port)),
            place: self.place(node_rank),
            ..self.expected.clone()
        })
    }

    fn place(&self, rank: u32) -> Place {
        Place::Member(Position { index: rank, node_rank: Some(rank), ..self.expected.position() })
    }

    /// Warns of spares that the job will not have.
    pub(super) fn warn(&self, effects: &mut Effects) {
        let Elasticity { spare_nodes, max_nodes, .. } = self.elasticity;
        let count = self.expected.member_count;
        if count - self.size < spare_nodes {
            effects.warnings.push(format!(
                "--spare-nodes {spare_nodes} counts from the maximum of --nnodes, {max_nodes}. \
                 According to {} the job has {}, so it starts with {}. Make {count} the maximum.",
                self.expected.source,
                counted(count, "node"),
                counted(count - self.size, "spare"),
            ));
        }
    }

    /// What a plan that was made before the rendezvous leaves unsaid.
    pub(super) fn notes(&self) -> Vec<String> {
        let (fewest, most) = (self.elasticity.smallest_size(), self.elasticity.largest_size());
        let sizes = match fewest == most {
            true => counted(most, "node"),
            false => format!("{fewest} to {most} nodes"),
        };
        let spares = match self.expected.member_count - self.size {
            0 => String::new(),
            count => format!(" and {}", counted(count, "spare")),
        };
        let shown = format!(
            "The job trains on {sizes}, which may change. It is shown with {}{spares}. Each round \
             has a plan of its own, in which the workers meet on a free port of node 0.",
            counted(self.size, "node"),
        );
        let spare = self.starts_as_spare().then(|| {
            let last = self.size - 1;
            format!(
                "This node starts as a spare. Its workers are shown as if it replaced node {last}."
            )
        });
        [shown].into_iter().chain(spare).collect()
    }
}
