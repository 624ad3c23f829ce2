//! What a member brings to the roll call.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Host, Line, Paragraph};
use crate::policy::Policy;

const WORKERS_PER_NODE: u64 = 1_024;
const SPARE_PORTS: usize = 1_024;

/// Where and on what terms a member meets the others.
#[derive(Clone, Debug)]
pub struct Meeting {
    /// The port of member 0, on the host in [`Card::coordinator`].
    pub port: u16,
    /// The secret that every member must prove.
    pub token: Option<Token>,
    /// The job's identity. A member with another is a stranger.
    pub job: Option<Line>,
    /// The size of the job, this member included.
    pub members: u32,
    /// Whatever else all must agree on, such as the framework, by name.
    pub terms: BTreeMap<Line, Line>,
    /// What to call the members.
    pub names: Names,
    /// This member.
    pub card: Card,
    /// Why it cannot take part, if it comes only to say so. That ends the job for all.
    pub excuse: Option<Paragraph>,
    /// How long to wait for the others to arrive.
    pub join_timeout: Duration,
    /// How long a member may be silent before it is lost. Member 0's holds for all.
    pub patience: Duration,
    /// When the job restarts. Member 0's holds for all.
    pub policy: Policy,
}

/// A shared secret. It is never sent or shown.
#[derive(Clone)]
pub struct Token(Vec<u8>);

impl Token {
    /// The token with these bytes.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What the platform calls the members, so that one can be named before it has arrived.
#[derive(Clone, Debug)]
pub struct Names {
    /// Such as `node`.
    pub noun: &'static str,
    /// The hosts that are known, by member.
    pub hosts: BTreeMap<u32, String>,
}

impl Names {
    /// Such as `node 2 (algo-3)`. The platform's name for the host comes before the member's own.
    pub(super) fn of(&self, index: Option<u32>, own_name: Option<&Line>) -> String {
        let listed = index.and_then(|index| self.hosts.get(&index)).cloned();
        let host = listed.or(own_name.map(Line::to_string));
        let host = host.map(|host| format!(" ({host})")).unwrap_or_default();
        match index {
            Some(index) => format!("{} {index}{host}", self.noun),
            None => format!("a {}{host}", self.noun),
        }
    }
}

/// What a member knows of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// Its number among the members. `None` leaves that to the roll call.
    pub index: Option<u32>,
    /// `None` leaves that to the roll call.
    pub node_rank: Option<u32>,
    /// Its number among the members of its node.
    pub local_index: u32,
    /// How many those are.
    pub local_count: u32,
    /// What its node calls itself.
    pub hostname: Line,
    /// Where its workers can be reached. `None` is wherever its connection comes from.
    pub address: Option<Host>,
    /// Where it looks for member 0.
    pub coordinator: Host,
    /// How many workers it starts, unless some node turns out to be shared.
    pub workers: u32,
    /// How many accelerators it has to itself.
    pub devices: u32,
    /// A port for each worker, or none if the framework needs no list of addresses. Rank 0 is
    /// given the coordinator's instead.
    pub ports: Vec<u16>,
    /// Further ports on its host, for the whole job to use if it is member 0.
    pub spare_ports: Vec<u16>,
}

impl Card {
    /// Whether a job of this many members can have this one.
    pub(super) fn is_possible(&self, members: u32) -> bool {
        let on_node = u64::from(self.workers) * u64::from(self.local_count);
        self.index.iter().chain(&self.node_rank).all(|&number| number < members)
            && self.local_index < self.local_count
            && self.local_count <= members
            && (1..=WORKERS_PER_NODE).contains(&on_node)
            && [0, self.workers as usize].contains(&self.ports.len())
            && self.spare_ports.len() <= SPARE_PORTS
            && !self.ports.iter().chain(&self.spare_ports).any(|&port| port == 0)
    }
}
