//! What the schedules have reached. An invariant proves nothing about a case that never arises.

mod elastic;

use std::collections::BTreeMap;
use std::fmt;

use muster_core::event::Event;
use muster_core::types::{Cause, PeerFault};

use crate::schedule::{Direction, Fault, Phase, Reach, Schedule};
use crate::trace::{Entry, Injected, Record, Trace};

/// The faults that must strike in every phase, both node 0 and another node.
const NODE_FAULTS: [&str; 7] =
    ["cut", "partition", "one-way partition", "freeze", "kill", "power loss", "signal"];

type Situation = (&'static str, fn(&Schedule, &Record) -> bool);

/// The other things that must happen, each with how it shows in a trace.
const SITUATIONS: &[Situation] = &[
    ("a lone node succeeds", |job, it| job.hosts.len() == 1 && succeeds(it)),
    ("five nodes succeed", |job, it| job.hosts.len() == 5 && succeeds(it)),
    ("unranked nodes succeed", |job, it| !job.is_ranked && job.hosts.len() > 2 && succeeds(it)),
    ("a replacement succeeds", |job, it| it.node.number >= job.hosts.len() && succeeds(it)),
    ("a replacement comes too late", |job, it| {
        it.node.number >= job.hosts.len() && matches!(ends_with(it), Some(Cause::Absent(_)))
    }),
    ("a restart succeeds", |_, it| {
        succeeds(it) && matches!(it.entry, Entry::Finished { round, .. } if round.0 > 0)
    }),
    ("a payload takes several encrypted records", |job, it| {
        job.has_token
            && job.payload_bytes > Some(1 << 16)
            && matches!(it.entry, Entry::PayloadReceived { .. })
    }),
    ("a member fails to answer a probe", |_, it| {
        matches!(it.entry, Entry::Event(Event::NodeLeft { fault: PeerFault::NoAnswer, .. }))
    }),
    (
        "a restart backs off",
        |_, it| matches!(it.entry, Entry::Event(Event::Restarting { restart, .. }) if !restart.delay.is_zero()),
    ),
    ("the grace period runs out", |_, it| {
        matches!(it.entry, Entry::Event(Event::GraceOver { .. }))
    }),
    ("orphans are stopped", |_, it| matches!(it.entry, Entry::Event(Event::StoppingOrphans))),
    ("an interrupt is repeated", |_, it| matches!(it.entry, Entry::Event(Event::InterruptedAgain))),
    ("every process is signalled", |_, it| {
        matches!(it.entry, Entry::Fault { fault: Fault::Signal(_, Reach::Job), .. })
    }),
    ("a connection is mended", |_, it| matches!(it.entry, Entry::Event(Event::Reconnected))),
    ("a guard dies", |_, it| matches!(it.entry, Entry::Fault { fault: Fault::GuardDies, .. })),
    ("a job fails", |_, it| matches!(ends_with(it), Some(Cause::Failed(_)))),
    ("a job is stopped", |_, it| matches!(ends_with(it), Some(Cause::Stopped(_)))),
    ("a job times out", |_, it| matches!(ends_with(it), Some(Cause::TimedOut))),
    ("a job hangs", |_, it| matches!(ends_with(it), Some(Cause::Hung(_)))),
    ("a job loses a node", |_, it| matches!(ends_with(it), Some(Cause::Lost(_)))),
    ("a job never gathers", |_, it| matches!(ends_with(it), Some(Cause::Absent(_)))),
    ("a job is refused", |_, it| matches!(ends_with(it), Some(Cause::Aborted(_)))),
];

fn situations() -> impl Iterator<Item = &'static Situation> {
    SITUATIONS.iter().chain(elastic::SITUATIONS)
}

fn succeeds(record: &Record) -> bool {
    matches!(&record.entry, Entry::Finished { result, .. } if result.blame.is_none())
}

fn ends_with(record: &Record) -> Option<&Cause> {
    if let Entry::Finished { result, .. } = &record.entry { result.cause() } else { None }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Fault { name: &'static str, phase: Phase, is_on_coordinator: bool },
    LossOfHolder { name: &'static str, phase: Phase },
    Situation(&'static str),
}

/// How often each case has arisen.
pub struct Coverage(BTreeMap<Case, u64>);

impl Coverage {
    pub fn new() -> Self {
        let mut cases = Vec::from_iter(situations().map(|&(name, _)| Case::Situation(name)));
        for name in NODE_FAULTS {
            for phase in Phase::OF_EVERY_JOB.into_iter().chain([Phase::Sending]) {
                cases.extend([true, false].map(|is_on_coordinator| Case::Fault {
                    name,
                    phase,
                    is_on_coordinator,
                }));
            }
        }
        for name in elastic::HOLDER_FAULTS {
            cases.extend(Phase::OF_EVERY_JOB.map(|phase| Case::LossOfHolder { name, phase }));
        }
        Self(cases.into_iter().map(|case| (case, 0)).collect())
    }

    pub fn add(&mut self, schedule: &Schedule, trace: &Trace) {
        let faults = trace.faults().filter(|_| schedule.hosts.len() > 1).filter_map(|it| {
            let Injected { phase, is_on_coordinator, .. } = it;
            let name = name_of(it.fault)?;
            Some(match is_on_coordinator && schedule.store.is_some() {
                true => Case::LossOfHolder { name, phase },
                false => Case::Fault { name, phase, is_on_coordinator },
            })
        });
        let situations =
            situations().filter(|(_, shows)| trace.0.iter().any(|it| shows(schedule, it)));
        for case in faults.chain(situations.map(|&(name, _)| Case::Situation(name))) {
            self.0.entry(case).and_modify(|count| *count += 1);
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.iter_mut().for_each(|(case, count)| *count += other.0[case]);
        self
    }

    pub fn missed(&self) -> Vec<Case> {
        self.0.iter().filter(|&(_, &count)| count == 0).map(|(&case, _)| case).collect()
    }
}

impl fmt::Display for Coverage {
    /// Lists the rarest cases.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cases = Vec::from_iter(&self.0);
        cases.sort_by_key(|&(_, count)| count);
        writeln!(f, "The rarest of {} cases:", cases.len())?;
        cases.iter().take(5).try_for_each(|(case, count)| writeln!(f, "{count:8} {case:?}"))
    }
}

fn name_of(fault: Fault) -> Option<&'static str> {
    let [cut, partition, one_way_partition, freeze, kill, power_loss, signal] = NODE_FAULTS;
    Some(match fault {
        Fault::Cut { .. } => cut,
        Fault::Partition(Direction::Both, _) => partition,
        Fault::Partition(..) => one_way_partition,
        Fault::Freeze { .. } => freeze,
        Fault::Crash { is_silent: false, .. } => kill,
        Fault::Crash { is_silent: true, .. } => power_loss,
        Fault::Signal(..) => signal,
        _ => return None,
    })
}
