//! What a member brings to the roll call, and what it is told there.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_core::protocol::{Assignment, RendezvousConfig};
use serde::{Deserialize, Serialize};

use super::{Card, Host, Line, Names, Paragraph, Place, Token};
use crate::policy::Policy;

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

impl Meeting {
    pub(crate) fn into_config(self) -> RendezvousConfig {
        RendezvousConfig {
            port: self.port,
            token: self.token,
            job: self.job,
            size: self.members,
            elasticity: None,
            framework_port: None,
            has_store: false,
            is_polled: false,
            shared_settings: self.terms,
            names: self.names,
            agent: self.card,
            startup_error: self.excuse,
            join_timeout: self.join_timeout,
            heartbeat_timeout: self.patience,
            policy: self.policy,
        }
    }
}

/// What the roll call tells one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its own part.
    pub place: Place,
    /// The part that is the same for all.
    pub table: Table,
}

impl Seat {
    pub(crate) fn from_assignment(Assignment { own, world, .. }: Assignment) -> Self {
        let table = Table {
            node_count: world.node_count,
            world_size: world.world_size,
            workers_of_hub: world.first_agents_workers,
            peers: world.peers,
            spare_ports: world.spare_ports,
            imbalance: world.imbalance,
        };
        Self { place: own, table }
    }
}

/// The job as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// How many nodes the members are on.
    pub node_count: u32,
    /// How many workers they start.
    pub world_size: u32,
    /// The ranks of member 0's workers begin at 0, and are this many.
    pub workers_of_hub: u32,
    /// An address for each rank, if the cards have ports.
    pub peers: Vec<(Host, u16)>,
    /// Member 0's.
    pub spare_ports: Vec<u16>,
    /// How the members differ, if their worker or device counts do.
    pub imbalance: Option<Line>,
}
