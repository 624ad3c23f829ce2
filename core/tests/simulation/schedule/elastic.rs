//! The part of a schedule for a job whose members may change: its rules, its store, the nodes that
//! come late, and the faults that only such a job can outlive.

use std::time::Duration;

use muster_core::protocol::LeaseState;
use muster_core::types::{Elasticity, Exit, Round, Signal};

use super::{Direction, Fault, HostId, Phase, PlannedFault, Reach, Schedule, Trigger};
use crate::partitions::HostSet;
use crate::random::{Random, millis, seconds};

#[derive(Clone, Copy, Debug)]
pub struct StorePlan {
    /// The longest that a request or an answer is on its way.
    pub latency: Duration,
    /// Whether a coordinator listens on a configured port, and not on any.
    pub has_fixed_port: bool,
    /// The state and the age of a record that an earlier job with the same id has left.
    pub earlier_record: Option<(LeaseState, Duration)>,
}

/// What is to blame for workers that fail in every round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Node(HostId),
    /// The script fails on the node that has this rank.
    Rank(u32),
    /// It fails everywhere.
    Script,
}

impl Schedule {
    pub(super) fn make_elastic(&mut self, random: &mut Random) {
        let rules = rules_for(self.hosts.len() as u32, random);
        for (host, plan) in self.hosts.iter_mut().enumerate() {
            // Any of them may be all that a round has.
            plan.writes = true;
            if host as u32 >= rules.smallest_size() && random.one_in(4) {
                plan.starts_at += random.up_to(seconds(12));
            }
        }
        self.elasticity = Some(rules);
        self.store = random.one_in(2).then(|| store_plan(random));
        if self.store.is_some() && random.one_in(3) {
            self.make_coordinator_a_spare(random);
        }
        if random.one_in(4) {
            // It outlasts every shorter wait, as the default does.
            self.heartbeat_timeout = seconds(30);
            self.join_timeout *= 3;
        }
        // Workers have to outlast a timeout, or nothing would be left to fence.
        self.work_time = match random.one_in(3) {
            true => self.work_time,
            false => self.heartbeat_timeout + random.up_to(2 * self.heartbeat_timeout),
        };
        self.policy.hang_timeout.take_if(|_| random.one_in(2));
        self.payload_bytes.take_if(|_| random.one_in(2));
        if random.one_in(8) {
            let (host, rank) = (random.below(self.hosts.len()), random.below(2) as u32);
            let bad_node = Flaw::Node(host);
            self.flaw = Some(random.pick(&[bad_node, bad_node, Flaw::Rank(rank), Flaw::Script]));
            self.policy.max_restarts = random.pick(&[2, 3, 8]);
        }
    }

    /// The last node comes first, and takes the lease. A round that needs no workers of the
    /// coordinator's can train while it is cut off, so this is where fencing matters most.
    fn make_coordinator_a_spare(&mut self, random: &mut Random) {
        let nodes = self.hosts.len() as u32;
        let spare_nodes = (nodes - 1).min(random.pick(&[1, 2, 2, 3]));
        self.elasticity = Some(Elasticity { spare_nodes, ..Elasticity::fixed(nodes) });
        self.is_ranked = true;
        self.hosts.iter_mut().for_each(|plan| plan.starts_at += seconds(3));
        self.hosts[nodes as usize - 1].starts_at = Duration::ZERO;
    }

    pub(super) fn plan_elastic_faults(&mut self, random: &mut Random) {
        match random.below(12) {
            0 => self.plan_flapping(random),
            5..9 if self.store.is_some() => self.plan_loss_of_holder(random),
            4 => self.plan_reset_before_partition(random),
            1..4 => {
                let (target, fault) = (random.below(self.hosts.len()), self.job_fault(random));
                let trigger = Trigger::Phase(target, Phase::Working, Round(0));
                let delay = random.mostly_short(self.work_time);
                self.faults.push(PlannedFault { trigger, delay, target: Some(target), fault });
            }
            _ => {}
        }
        for _ in 0..random.pick(&[0, 1, 1, 1, 2, 2, 3, 5]) {
            let host = random.below(self.hosts.len());
            let phases: &[_] = match self.faults.is_empty() {
                true => &[Phase::Joining, Phase::SettingUp, Phase::Planning, Phase::Waiting],
                false => &[Phase::Stopping, Phase::Waiting, Phase::Restarting, Phase::Rejoining],
            };
            let phase = random.pick(phases);
            let phase =
                random.pick(&[phase, phase, phase, Phase::Working, Phase::Working, Phase::Spare]);
            let (trigger, target) = match random.below(8) {
                0..3 if !self.faults.is_empty() => {
                    let same = self.faults[self.faults.len() - 1].target;
                    (Trigger::PreviousFault, random.pick(&[None, Some(host), same, same]))
                }
                3..6 if self.store.is_some() => (Trigger::Coordinator(phase), None),
                _ => (Trigger::Phase(host, phase, Round(0)), Some(host)),
            };
            let limit = random.pick(&[Duration::ZERO, seconds(3), 2 * self.heartbeat_timeout]);
            let (delay, fault) = (random.mostly_short(limit), self.elastic_fault(random));
            self.faults.push(PlannedFault { trigger, delay, target, fault });
        }
    }

    /// Most phases are brief, and some come only after a failure.
    fn plan_loss_of_holder(&mut self, random: &mut Random) {
        let phase = random.pick(&Phase::OF_EVERY_JOB);
        if phase >= Phase::Stopping {
            self.policy.max_restarts = self.policy.max_restarts.max(1);
            let fault = Fault::WorkerFails { exit: Exit::Code(1), lag: Duration::ZERO };
            let trigger = Trigger::Coordinator(Phase::Working);
            self.faults.push(PlannedFault { trigger, delay: Duration::ZERO, target: None, fault });
        }
        let length = random.up_to(3 * self.heartbeat_timeout);
        let replaced_after = random.one_in(2).then(|| random.mostly_short(seconds(5)));
        let fault = random.pick(&[
            Fault::Partition(Direction::Both, length),
            Fault::Freeze { length, replaced_after: None },
            Fault::Crash { is_silent: false, replaced_after },
            Fault::Crash { is_silent: true, replaced_after },
            Fault::Signal(Signal::TERM, Reach::Muster),
        ]);
        let (trigger, delay) = (Trigger::Coordinator(phase), random.mostly_short(millis(100)));
        self.faults.push(PlannedFault { trigger, delay, target: None, fault });
    }

    /// The coordinator sees its connections break, and the other ends see and hear nothing more.
    fn plan_reset_before_partition(&mut self, random: &mut Random) {
        let half = HostSet::of(random.below(self.hosts.len()));
        let split = Fault::Split {
            half,
            keeps_store: random.one_in(2),
            length: 2 * self.heartbeat_timeout,
        };
        let mut trigger = Trigger::Phase(0, Phase::Working, Round(0));
        for fault in [Fault::Cut { is_seen_by_both: false }, split] {
            let delay = random.mostly_short(seconds(1));
            self.faults.push(PlannedFault { trigger, delay, target: None, fault });
            trigger = Trigger::PreviousFault;
        }
    }

    /// A node dies and comes back, again and again.
    fn plan_flapping(&mut self, random: &mut Random) {
        let target = self.hosts.len() - 1;
        let mut trigger = Trigger::Phase(target, Phase::Working, Round(0));
        for _ in 0..5 {
            let replaced_after = Some(random.mostly_short(seconds(1)));
            let fault = Fault::Crash { is_silent: false, replaced_after };
            let delay = seconds(2) + random.up_to(seconds(4));
            self.faults.push(PlannedFault { trigger, delay, target: Some(target), fault });
            trigger = Trigger::PreviousFault;
        }
    }

    fn elastic_fault(&self, random: &mut Random) -> Fault {
        let timeout = self.heartbeat_timeout;
        let length = random.pick(&[timeout / 2, 2 * timeout, 4 * timeout]);
        let length = if random.one_in(4) { Duration::MAX } else { random.up_to(length) };
        match random.below(10) {
            0..2 => {
                let others = (0..self.hosts.len()).filter(|_| random.one_in(3));
                let half = others.fold(HostSet::NONE, |half, host| half | HostSet::of(host));
                Fault::Split { half, keeps_store: random.one_in(3), length }
            }
            2..4 if self.store.is_some() => {
                let direction = random.pick(&[Direction::Inbound, Direction::Both]);
                Fault::StoreOutage { is_everywhere: random.one_in(2), direction, length }
            }
            4 => self.signal(random),
            5 => Fault::Cut { is_seen_by_both: random.one_in(2) },
            _ => self.node_fault(random),
        }
    }
}

/// Rules under which `hosts` nodes are enough. They may be too many.
fn rules_for(hosts: u32, random: &mut Random) -> Elasticity {
    loop {
        let max_nodes = hosts + random.pick(&[0, 1, 1, 1, 1, 2]) - 1;
        let least = 1 + random.below(hosts as usize) as u32;
        let rules = Elasticity {
            min_nodes: if random.one_in(3) { max_nodes } else { least.min(max_nodes) },
            max_nodes,
            spare_nodes: random.pick(&[0, 0, 1, 1, 2]),
            node_multiple: random.pick(&[1, 1, 1, 2]),
            last_call: random.pick(&[millis(100), seconds(2), seconds(6)]),
            replace_timeout: random.one_in(2).then(|| random.up_to(seconds(15))),
        };
        if rules.is_possible() && rules.smallest_size() <= hosts {
            return rules;
        }
    }
}

fn store_plan(random: &mut Random) -> StorePlan {
    let held = LeaseState::Held;
    let state = random.pick(&[held, held, LeaseState::Released, LeaseState::Ended(0)]);
    let age = random.pick(&[Duration::ZERO, seconds(3_600)]);
    StorePlan {
        latency: random.pick(&[millis(1), millis(20), millis(150)]),
        has_fixed_port: random.one_in(2),
        earlier_record: random.one_in(4).then_some((state, age)),
    }
}
