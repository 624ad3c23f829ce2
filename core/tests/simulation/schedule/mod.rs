//! What a seed stands for: a job, the machines and network that it runs on, and its faults.

mod elastic;

use std::time::Duration;

use muster_core::types::{Elasticity, Exit, Policy, Round, Scheduler, Signal};

pub use elastic::{Flaw, StorePlan};

use crate::partitions::HostSet;
use crate::random::{Random, millis, seconds};

/// A machine's number. Without a store, host 0 has the coordinator's address.
pub type HostId = usize;

/// Long enough for any one fault in the rendezvous to be overcome.
const AMPLE_JOIN_TIMEOUT: Duration = seconds(45);
/// How far apart one node's workers finish.
pub const WORK_SPREAD: Duration = millis(300);

#[derive(Debug)]
pub struct Schedule {
    pub hosts: Vec<HostPlan>,
    pub is_ranked: bool,
    pub has_token: bool,
    /// Whether the coordinator's address is a name, which resolves only once its host is up.
    pub dials_by_name: bool,
    pub join_timeout: Duration,
    pub heartbeat_timeout: Duration,
    pub policy: Policy,
    pub scheduler: Scheduler,
    /// The longest that bytes are on their way.
    pub latency: Duration,
    /// How many unread bytes a connection holds in each direction.
    pub socket_buffer: usize,
    /// The size of the payload that each node sends in each round, if it sends one.
    pub payload_bytes: Option<usize>,
    /// About how long the workers of a round work.
    pub work_time: Duration,
    /// Whether workers die of "connection closed by peer" when another worker dies.
    pub are_workers_coupled: bool,
    pub elasticity: Option<Elasticity>,
    pub store: Option<StorePlan>,
    pub flaw: Option<Flaw>,
    pub faults: Vec<PlannedFault>,
}

#[derive(Clone, Copy, Debug)]
pub struct HostPlan {
    pub starts_at: Duration,
    /// Whether the machine answers calls, with a refusal, before its muster starts.
    pub is_up_early: bool,
    pub workers: u32,
    pub has_set_up_step: bool,
    /// Whether its workers write anything. Those that do may work for longer than the others.
    pub writes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedFault {
    pub trigger: Trigger,
    /// From the trigger to the fault.
    pub delay: Duration,
    /// `None` is for whichever node coordinates by then.
    pub target: Option<HostId>,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug)]
pub enum Trigger {
    /// The node on this host is in this phase, of this round or a later one.
    Phase(HostId, Phase, Round),
    /// The node that coordinates is in this phase.
    Coordinator(Phase),
    /// The fault before this one in the schedule has happened.
    PreviousFault,
}

/// What a node is doing, as seen from outside its agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Joining,
    SettingUp,
    /// Before the first round.
    Planning,
    Working,
    /// Working, with more to send than a socket takes.
    Sending,
    Stopping,
    /// Done, and waiting for the round's result.
    Waiting,
    /// Between two rounds.
    Restarting,
    /// Waiting to be needed.
    Spare,
    /// Out of the job, and trying to get back in.
    Rejoining,
    /// The agent has its last result, and the link may still be passing that on.
    Finished,
}

impl Phase {
    /// The phases that need no payload and no change of members.
    pub const OF_EVERY_JOB: [Self; 7] = [
        Self::Joining,
        Self::SettingUp,
        Self::Planning,
        Self::Working,
        Self::Stopping,
        Self::Waiting,
        Self::Restarting,
    ];

    pub fn has_workers(self) -> bool {
        matches!(self, Self::Working | Self::Sending | Self::Stopping)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The host's connections are reset. Unless `is_seen_by_both`, the far ends hear nothing.
    Cut {
        is_seen_by_both: bool,
    },
    /// The host's traffic is dropped for this long, which may be for ever.
    Partition(Direction, Duration),
    /// The host and those of `half` are cut off from the others, and perhaps from the store.
    Split {
        half: HostSet,
        keeps_store: bool,
        length: Duration,
    },
    /// The host, or every host, is cut off from the store. If that is only inbound, writes take
    /// effect and seem to fail.
    StoreOutage {
        is_everywhere: bool,
        direction: Direction,
        length: Duration,
    },
    /// muster does not run for this long.
    Freeze {
        length: Duration,
        replaced_after: Option<Duration>,
    },
    /// muster and its workers die. The kernel closes their sockets, unless the power has failed.
    Crash {
        is_silent: bool,
        replaced_after: Option<Duration>,
    },
    /// The process that was invoked is killed, and muster's supervisor outlives it.
    GuardDies,
    Signal(Signal, Reach),
    /// A worker exits badly, this long after its peers could first tell.
    WorkerFails {
        exit: Exit,
        lag: Duration,
    },
    /// The workers of the host, or of every host, neither write nor finish.
    Hang {
        is_everywhere: bool,
    },
    /// The node cannot plan its round.
    Refusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Inbound,
    Outbound,
    Both,
}

/// Who is sent a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Muster,
    /// Every process on the host.
    Host,
    /// Every process on every host.
    Job,
}

impl Fault {
    /// Whether it can keep a node and the coordinator from hearing each other.
    pub fn breaks_link(self) -> bool {
        use Fault::*;
        matches!(
            self,
            Cut { .. } | Partition(..) | Split { .. } | Freeze { .. } | Crash { .. } | GuardDies
        )
    }
}

impl Schedule {
    pub fn new(random: &mut Random) -> Self {
        let is_elastic = random.below(5) < 3;
        let size = random.pick(if is_elastic {
            &[1, 2, 2, 3, 3, 3, 4, 4, 5]
        } else {
            &[1, 2, 2, 2, 3, 3, 3, 4, 5]
        });
        let (writer, spread) =
            (random.below(size), random.pick(&[millis(20), seconds(1), seconds(5)]));
        let hosts = (0..size).map(|host| HostPlan {
            starts_at: random.up_to(spread),
            is_up_early: !random.one_in(8),
            workers: 1 + random.below(3) as u32,
            has_set_up_step: random.one_in(2),
            writes: host == writer || random.one_in(2),
        });
        let hosts = hosts.collect();
        let socket_buffer = random.pick(&[1 << 10, 1 << 10, 4 << 10, 4 << 10, 24 << 10]);
        let mut schedule = Self {
            hosts,
            is_ranked: !random.one_in(3),
            has_token: random.one_in(12),
            dials_by_name: random.one_in(3),
            join_timeout: if random.one_in(12) {
                random.up_to(seconds(6))
            } else {
                AMPLE_JOIN_TIMEOUT
            },
            heartbeat_timeout: random.pick(&[seconds(4), seconds(8), seconds(12)]),
            policy: Policy {
                max_restarts: random.pick(&[0, 1, 1, 3]),
                grace: random.pick(&[millis(500), seconds(3), seconds(8)]),
                timeout: random.one_in(12).then(|| random.up_to(seconds(10))),
                hang_timeout: random.one_in(2).then(|| seconds(2) + random.up_to(seconds(2))),
                ..Policy::default()
            },
            scheduler: Scheduler {
                signals_every_process: random.one_in(3),
                ..Scheduler::default()
            },
            latency: random.pick(&[millis(1), millis(20), millis(100)]),
            socket_buffer,
            payload_bytes: random
                .one_in(2)
                .then(|| socket_buffer + random.below(3 * socket_buffer)),
            work_time: millis(300) + random.up_to(seconds(3)),
            are_workers_coupled: random.one_in(3),
            elasticity: None,
            store: None,
            flaw: None,
            faults: Vec::new(),
        };
        if is_elastic {
            schedule.make_elastic(random);
            schedule.plan_elastic_faults(random);
        } else {
            schedule.plan_faults(random);
        }
        schedule
    }

    /// The port that a coordinator listens on, or 0 for any.
    pub fn port(&self) -> u16 {
        if self.store.is_none_or(|store| store.has_fixed_port) { 29_500 } else { 0 }
    }

    /// Whether nothing in the plan itself keeps the job from succeeding.
    pub fn is_sound(&self) -> bool {
        !self.has_tight_limit() && self.flaw.is_none()
    }

    /// Whether a time limit may end the job, though nothing is wrong with it.
    pub fn has_tight_limit(&self) -> bool {
        self.policy.timeout.is_some() || self.join_timeout < AMPLE_JOIN_TIMEOUT
    }

    /// Whether some workers are silent for longer than the hang timeout. If a fault makes them start
    /// late, they outlast those that write, and the job has hung by its own rule.
    pub fn has_long_silence(&self) -> bool {
        self.hosts.iter().any(|host| !host.writes)
            && self.policy.hang_timeout.is_some_and(|limit| limit <= self.work_time + WORK_SPREAD)
    }

    /// Only a job in trouble stops or restarts, so half of all schedules begin with such trouble.
    fn plan_faults(&mut self, random: &mut Random) {
        let mut phases = &[
            Phase::Joining,
            Phase::Joining,
            Phase::SettingUp,
            Phase::Planning,
            Phase::Working,
            Phase::Sending,
            Phase::Sending,
            Phase::Waiting,
        ][..];
        if random.one_in(2) {
            for round in 0..random.pick(&[1, 1, 1, 2, 4]) {
                let target = random.below(self.hosts.len());
                let trigger = Trigger::Phase(target, Phase::Working, Round(round));
                let (delay, fault) = (random.mostly_short(self.work_time), self.job_fault(random));
                self.faults.push(PlannedFault { trigger, delay, target: Some(target), fault });
            }
            phases = &[Phase::Stopping, Phase::Waiting, Phase::Restarting, Phase::Restarting];
        } else if self.hosts.len() > 2 && random.one_in(4) {
            self.plan_early_death(random);
        }
        for _ in 0..random.pick(&[0, 1, 1, 1, 2, 2, 3, 5]) {
            let target = random.below(self.hosts.len());
            let watched = if random.one_in(4) { random.below(self.hosts.len()) } else { target };
            let trigger = match !self.faults.is_empty() && random.one_in(3) {
                true => Trigger::PreviousFault,
                false => Trigger::Phase(watched, random.pick(phases), Round(0)),
            };
            let fault =
                if random.one_in(4) { self.job_fault(random) } else { self.node_fault(random) };
            // Some phases are over in a millisecond, and any delay would miss them.
            let is_sending = matches!(trigger, Trigger::Phase(_, Phase::Sending, _));
            if is_sending {
                self.payload_bytes.get_or_insert(2 * self.socket_buffer);
            }
            let delay = if is_sending || random.one_in(3) {
                Duration::ZERO
            } else {
                random.mostly_short(seconds(3))
            };
            self.faults.push(PlannedFault { trigger, delay, target: Some(target), fault });
        }
    }

    /// A node joins, and loses power while the rendezvous waits for another. Chance alone seldom
    /// arranges that.
    fn plan_early_death(&mut self, random: &mut Random) {
        let target = 1 + random.below(self.hosts.len() - 2);
        self.hosts[target].starts_at = self.hosts[0].starts_at;
        self.hosts[target + 1].starts_at =
            self.hosts[0].starts_at + seconds(1) + random.up_to(seconds(3));
        self.faults.push(PlannedFault {
            trigger: Trigger::Phase(target, Phase::Joining, Round(0)),
            delay: random.up_to(seconds(1)),
            target: Some(target),
            fault: Fault::Crash {
                is_silent: true,
                replaced_after: Some(random.mostly_short(seconds(5))),
            },
        });
    }

    /// A reason to stop the workers.
    fn job_fault(&self, random: &mut Random) -> Fault {
        match random.below(3) {
            0 if self.policy.hang_timeout.is_some() => {
                Fault::Hang { is_everywhere: random.one_in(3) }
            }
            1 => self.signal(random),
            _ if random.one_in(4) => {
                let exit = Exit::Signal(random.pick(&[Signal::KILL, Signal::TERM]));
                Fault::WorkerFails { exit, lag: Duration::ZERO }
            }
            _ => {
                let exit = Exit::Code(random.pick(&[1, 2, 3, 4, 127]));
                Fault::WorkerFails { exit, lag: random.mostly_short(millis(1_500)) }
            }
        }
    }

    fn signal(&self, random: &mut Random) -> Fault {
        let reach = match self.scheduler.signals_every_process {
            true => random.pick(&[Reach::Muster, Reach::Host, Reach::Job]),
            false => Reach::Muster,
        };
        Fault::Signal(random.pick(&[Signal::TERM, Signal::INT]), reach)
    }

    /// Something that happens to a node or to its network.
    fn node_fault(&self, random: &mut Random) -> Fault {
        let length = random.up_to(2 * self.heartbeat_timeout);
        let replaced_after = (!random.one_in(3)).then(|| random.mostly_short(seconds(5)));
        match random.below(16) {
            0..2 => Fault::Cut { is_seen_by_both: random.one_in(2) },
            2..6 => {
                use Direction::*;
                let direction = random.pick(&[Inbound, Outbound, Both, Both]);
                Fault::Partition(direction, random.pick(&[length, length, Duration::MAX]))
            }
            6..8 => Fault::Freeze {
                length,
                replaced_after: replaced_after.filter(|_| random.one_in(3)),
            },
            8..13 => Fault::Crash { is_silent: random.one_in(2), replaced_after },
            13 => self.signal(random),
            14 => Fault::GuardDies,
            _ => Fault::Refusal,
        }
    }
}
