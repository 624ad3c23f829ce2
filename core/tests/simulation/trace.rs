//! All that happened in a simulation, in order. The invariants read it, and a failure prints it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use muster_core::agent::Command;
use muster_core::event::Event;
use muster_core::protocol::{self, AgentMessage, Assignment, CoordinatorMessage, Envelope};
use muster_core::types::{Exit, Round, RoundResult};

use crate::schedule::{Fault, HostId, Phase};
use crate::workers::ExitReason;

/// One muster process. The first on each host has the host's number, and replacements follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId {
    pub number: usize,
    pub host: HostId,
}

impl NodeId {
    pub fn hostname(self) -> String {
        format!("node-{}", self.number)
    }

    /// Whether it coordinates, if the job has no store.
    pub fn is_node_0(self) -> bool {
        self.host == 0
    }
}

/// One coordinator's time in one job. A trace has several jobs if a node that comes late starts anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    /// The number of the node that began the job.
    pub founder: usize,
    pub number: u32,
    pub holder: NodeId,
}

/// A round. Its number alone may be another job's, or that of one which was formed and never started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoundId {
    pub term: Term,
    pub number: Round,
}

#[derive(Debug)]
pub enum Entry {
    Launched,
    /// A fault took effect on the node, which was in this phase.
    Fault {
        fault: Fault,
        phase: Phase,
        is_on_coordinator: bool,
    },
    /// The node has changed the record in the store.
    Stored(Box<protocol::Record>),
    Assigned(Term, Assignment),
    Spare(Term),
    Planned(RoundId),
    Sent(Envelope<AgentMessage>),
    Received(Envelope<CoordinatorMessage>),
    Event(Event),
    Command(Command),
    /// The agent was handed a stop signal.
    Signalled,
    /// The agent gave up its link.
    Disconnected,
    PayloadSent(RoundId),
    PayloadReceived {
        round: RoundId,
        from: Range<u32>,
        is_intact: bool,
    },
    WorkersStarted(RoundId),
    WorkersWrote,
    WorkerExited {
        round: RoundId,
        rank: u32,
        exit: Exit,
        reason: ExitReason,
    },
    /// The last process of the node's workers, or of its set-up step, has gone.
    ProcessesGone,
    Finished {
        round: Round,
        /// The latest coordinator to have given it a place, or to have made it a spare.
        term: Option<Term>,
        result: Box<RoundResult>,
        has_processes: bool,
    },
    /// muster has exited by itself.
    Exited,
}

#[derive(Debug)]
pub struct Record {
    pub at: Duration,
    pub node: NodeId,
    pub entry: Entry,
}

#[derive(Default)]
pub struct Trace(pub Vec<Record>);

/// A fault that took effect.
#[derive(Clone, Copy)]
pub struct Injected {
    pub at: Duration,
    pub node: NodeId,
    pub fault: Fault,
    pub phase: Phase,
    pub is_on_coordinator: bool,
}

/// How the job ended for one node.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub at: Duration,
    pub node: NodeId,
    pub round: Round,
    /// `None` in the result of an attempt, and for a node that never joined.
    pub term: Option<Term>,
    pub result: &'a RoundResult,
}

impl Trace {
    /// The records whose entries pass `test`.
    pub fn find(&self, test: impl Fn(&Entry) -> bool) -> impl Iterator<Item = &Record> {
        self.0.iter().filter(move |record| test(&record.entry))
    }

    /// When `node` first had an entry that passes `test`.
    pub fn first(&self, node: NodeId, test: impl Fn(&Entry) -> bool) -> Option<Duration> {
        self.find(test).find(|record| record.node == node).map(|record| record.at)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.find(|entry| matches!(entry, Entry::Launched)).map(|record| record.node)
    }

    pub fn faults(&self) -> impl Iterator<Item = Injected> {
        self.0.iter().filter_map(|&Record { at, node, ref entry }| match *entry {
            Entry::Fault { fault, phase, is_on_coordinator } => {
                Some(Injected { at, node, fault, phase, is_on_coordinator })
            }
            _ => None,
        })
    }

    pub fn assignments(&self) -> impl Iterator<Item = (NodeId, RoundId, &Assignment)> {
        self.0.iter().filter_map(|record| match &record.entry {
            &Entry::Assigned(term, ref it) => {
                Some((record.node, RoundId { term, number: it.round }, it))
            }
            _ => None,
        })
    }

    /// A node's place in a round that it was given one in.
    pub fn place(&self, node: NodeId, round: RoundId) -> &Assignment {
        let place = self.assignments().find(|&(it, id, _)| (it, id) == (node, round));
        place.expect("the node has a place in the round").2
    }

    /// Each start of a node's workers.
    pub fn starts(&self) -> impl Iterator<Item = (Duration, NodeId, RoundId)> {
        self.0.iter().filter_map(|&Record { at, node, ref entry }| match *entry {
            Entry::WorkersStarted(round) => Some((at, node, round)),
            _ => None,
        })
    }

    /// The events that pass `test`.
    pub fn events(&self, test: impl Fn(&Event) -> bool) -> impl Iterator<Item = &Record> {
        self.find(move |entry| matches!(entry, Entry::Event(event) if test(event)))
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.0.iter().filter_map(|&Record { at, node, ref entry }| match *entry {
            Entry::Finished { round, term, ref result, .. } => {
                Some(Outcome { at, node, round, term, result })
            }
            _ => None,
        })
    }

    /// Every result that a node reported: of each attempt, and of the job.
    pub fn results(&self) -> impl Iterator<Item = Outcome<'_>> {
        let attempts = self.0.iter().filter_map(|&Record { at, node, ref entry }| match entry {
            Entry::Event(Event::AttemptEnded(attempt)) => Some(Outcome {
                at,
                node,
                round: attempt.round,
                term: None,
                result: &attempt.result,
            }),
            _ => None,
        });
        attempts.chain(self.outcomes())
    }

    pub fn is_assigned(&self, node: NodeId) -> bool {
        self.assignments().any(|(assigned, ..)| assigned == node)
    }

    /// Whether replacements made the nodes too many, and the rendezvous ended without this one.
    pub fn is_surplus(&self, node: NodeId) -> bool {
        let size = self.assignments().next().map(|(.., it)| it.world.node_count as usize);
        size.is_some_and(|size| self.nodes().count() > size) && !self.is_assigned(node)
    }

    pub fn has_disconnected(&self, node: NodeId) -> bool {
        self.first(node, |entry| matches!(entry, Entry::Disconnected)).is_some()
    }

    /// Whether the node has asked to leave its job, as after a stop signal.
    pub fn has_asked_to_leave(&self, node: NodeId) -> bool {
        let asks = |entry: &Entry| match entry {
            Entry::Sent(Envelope { message: AgentMessage::Failure { cause, .. }, .. }) => {
                !cause.allows_restart()
            }
            entry => matches!(entry, Entry::Signalled | Entry::Disconnected),
        };
        self.first(node, asks).is_some()
    }

    pub fn has_rejoined(&self, node: NodeId) -> bool {
        self.first(node, |entry| matches!(entry, Entry::Event(Event::Rejoining(_)))).is_some()
    }

    pub fn has_connected(&self, node: NodeId) -> bool {
        self.first(node, |entry| matches!(entry, Entry::Event(Event::Connected { .. }))).is_some()
    }

    /// Whether a fault, or the agent's own choice, may have broken the link of `host`.
    pub fn is_link_disturbed(&self, host: HostId) -> bool {
        let disturbs = |entry: &Entry| match entry {
            Entry::Fault { fault, .. } => fault.breaks_link(),
            entry => matches!(entry, Entry::Disconnected),
        };
        self.find(disturbs).any(|record| record.node.host == host || record.node.is_node_0())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|Record { at, node, entry }| {
            writeln!(f, "{:10.6} {} {entry:?}", at.as_secs_f64(), node.hostname())
        })
    }
}
