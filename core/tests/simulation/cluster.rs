//! Runs one schedule: launches the nodes, injects the faults, and jumps from deadline to deadline.

use std::time::Duration;

use muster_core::agent::Input;

use crate::environment::Environment;
use crate::node::Node;
use crate::partitions::{HostSet, STORE};
use crate::random::{millis, seconds};
use crate::schedule::{Direction, Fault, HostId, Phase, PlannedFault, Reach, Trigger};
use crate::trace::{Entry, NodeId};

/// How long a job may go on after its last fault. That is time for every round that it is allowed,
/// and for each limit to run out.
const TIME_TO_END: Duration = seconds(1_000);
/// More steps than this at one instant mean that a deadline does not move when it is served.
const MAX_STEPS_AT_ONCE: usize = 1_000;
/// How long after the workers muster gets its copy of a scheduler's signal.
const SIGNAL_SKEW: Duration = millis(80);

#[derive(Clone, Copy, PartialEq, Eq)]
enum FaultState {
    AwaitingTrigger,
    Due(Duration),
    Past,
}

pub struct Cluster<'a> {
    env: &'a mut Environment,
    /// The musters that are running, oldest first.
    nodes: Vec<Node>,
    /// The musters that have yet to start.
    launches: Vec<(Duration, NodeId)>,
    node_count: usize,
    /// One for each fault of the schedule.
    faults: Vec<FaultState>,
    last_fault_at: Duration,
}

impl<'a> Cluster<'a> {
    pub fn new(env: &'a mut Environment) -> Self {
        let hosts = env.schedule.hosts.iter().enumerate();
        Self {
            nodes: Vec::new(),
            launches: hosts
                .map(|(host, plan)| (plan.starts_at, NodeId { number: host, host }))
                .collect(),
            node_count: env.schedule.hosts.len(),
            faults: vec![FaultState::AwaitingTrigger; env.schedule.faults.len()],
            last_fault_at: Duration::ZERO,
            env,
        }
    }

    /// Returns when every muster has ended, or when they have had their time.
    pub fn run(mut self) {
        let mut steps_at_once = 0;
        while let Some(next) =
            self.deadline().filter(|&next| next < self.last_fault_at + TIME_TO_END)
        {
            steps_at_once = if next > self.env.now { 0 } else { steps_at_once + 1 };
            assert!(steps_at_once < MAX_STEPS_AT_ONCE, "a node spins");
            self.env.now = self.env.now.max(next);
            self.step();
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let nodes = self.nodes.iter().filter_map(|node| node.deadline(self.env));
        let faults = self
            .faults
            .iter()
            .filter_map(|&state| if let FaultState::Due(at) = state { Some(at) } else { None });
        let launches = self.launches.iter().map(|&(at, _)| at);
        let in_flight = self.env.network.deadline().into_iter().chain(self.env.store.deadline());
        nodes.chain(faults).chain(launches).chain(in_flight).min()
    }

    fn step(&mut self) {
        let now = self.env.now;
        for (_, id) in self.launches.extract_if(.., |(at, _)| *at <= now) {
            self.nodes.push(Node::launch(id, self.env));
        }
        self.env.network.advance(now);
        self.env.store.advance(now, &self.env.network.partitions, &mut self.env.trace);
        for node in &mut self.nodes {
            if node.deadline(self.env).is_some_and(|deadline| deadline <= now) {
                node.turn(self.env);
            }
        }
        self.nodes.retain(|node| !node.has_exited());
        for index in 0..self.faults.len() {
            let PlannedFault { delay, target, fault, .. } = self.env.schedule.faults[index];
            match self.faults[index] {
                FaultState::AwaitingTrigger if self.is_triggered(index) => {
                    self.faults[index] = FaultState::Due(now + delay);
                }
                FaultState::Due(at) if at <= now => {
                    self.faults[index] = FaultState::Past;
                    self.inject(target, fault);
                }
                _ => {}
            }
        }
    }

    fn is_triggered(&self, index: usize) -> bool {
        match self.env.schedule.faults[index].trigger {
            Trigger::PreviousFault => self.faults[index - 1] == FaultState::Past,
            Trigger::Coordinator(phase) => {
                self.nodes.iter().any(|node| node.is_coordinator() && node.phase() == phase)
            }
            Trigger::Phase(host, phase, round) => (self.nodes.iter())
                .any(|node| node.id.host == host && node.phase() == phase && node.round() >= round),
        }
    }

    /// Injects a fault into the newest muster on `host`, or else into the coordinator, and records
    /// it if it had any effect.
    fn inject(&mut self, host: Option<HostId>, fault: Fault) {
        let is_target = |node: &Node| host.map_or(node.is_coordinator(), |it| it == node.id.host);
        let Some(index) = self.nodes.iter().rposition(is_target) else { return };
        let node = &self.nodes[index];
        let (id, host, phase, is_on_coordinator) =
            (node.id, node.id.host, node.phase(), node.is_coordinator());
        if !self.apply(index, fault) {
            return;
        }
        self.env.record(id, Entry::Fault { fault, phase, is_on_coordinator });
        self.last_fault_at = self.env.now;
        let replaced_after = match fault {
            // A frozen node 0 keeps the port.
            Fault::Freeze { replaced_after, .. } if host != 0 => replaced_after,
            Fault::Crash { replaced_after, .. } => replaced_after,
            _ => None,
        };
        // A job of fixed members lets a late replacement wait out its timeout, so few are worth the time.
        let is_replaced = phase == Phase::Joining
            || self.env.schedule.elasticity.is_some()
            || host != 0 && self.env.random.one_in(4);
        if let Some(delay) = replaced_after.filter(|_| is_replaced) {
            self.launches.push((self.env.now + delay, NodeId { number: self.node_count, host }));
            self.node_count += 1;
        }
        let kills_worker =
            matches!(fault, Fault::WorkerFails { .. } | Fault::Crash { is_silent: false, .. });
        if kills_worker && phase.has_workers() && self.env.schedule.are_workers_coupled {
            let workers = self.nodes.iter_mut().filter_map(|node| node.workers.as_mut());
            workers.for_each(|workers| workers.lose_peer(self.env));
        }
    }

    /// Returns whether the fault found anything to act on.
    fn apply(&mut self, index: usize, fault: Fault) -> bool {
        let (env, node) = (&mut *self.env, &mut self.nodes[index]);
        let (now, target) = (env.now, node.id);
        let (own, store) = (HostSet::of(target.host), HostSet::of(STORE));
        match fault {
            Fault::Cut { is_seen_by_both } => {
                return node.link.as_ref().is_some_and(|link| link.cut(is_seen_by_both, env));
            }
            Fault::Partition(direction, length) => {
                env.network.partition(now, [own, !own], direction, length);
            }
            Fault::Split { half, keeps_store, length } => {
                let reachable = if keeps_store { half | own | store } else { half | own };
                env.network.partition(now, [half | own, !reachable], Direction::Both, length);
            }
            Fault::StoreOutage { is_everywhere, direction, length } => {
                let hosts = if is_everywhere { !store } else { own };
                env.network.partition(now, [hosts, store], direction, length);
            }
            Fault::Freeze { length, .. } => node.frozen_until = node.frozen_until.max(now + length),
            Fault::Crash { is_silent, .. } => {
                if is_silent {
                    env.network.power_off(now, target.host);
                }
                self.nodes.remove(index).link.into_iter().for_each(|link| link.close_sockets(env));
            }
            Fault::GuardDies => node.tell_at(now, Input::GuardDied),
            Fault::Signal(signal, reach) => {
                for node in
                    self.nodes.iter_mut().filter(|it| it.id == target || reach == Reach::Job)
                {
                    if reach != Reach::Muster {
                        node.workers.iter_mut().for_each(|workers| workers.signal_all(signal, env));
                    }
                    node.tell_at(
                        env.within(SIGNAL_SKEW),
                        Input::Signal { signal, is_typed: false },
                    );
                }
            }
            Fault::WorkerFails { exit, lag } => {
                return node
                    .workers
                    .as_mut()
                    .is_some_and(|workers| workers.fail_one(exit, lag, env));
            }
            Fault::Hang { is_everywhere } => {
                let nodes = self.nodes.iter_mut().filter(|node| node.id == target || is_everywhere);
                let workers = nodes.filter_map(|node| node.workers.as_mut());
                return workers.fold(false, |has_effect, workers| workers.hang(now) | has_effect);
            }
            Fault::Refusal => return node.refuse_plan(),
        }
        true
    }
}
