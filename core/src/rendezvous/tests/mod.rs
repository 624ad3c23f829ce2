//! Agent N has the id N, and calls from 192.0.2.N. Agent 0 is the coordinator's own.

mod admission;
mod assignment;
mod membership;

use std::net::IpAddr;
use std::time::Duration;

use super::{Decision, Rendezvous};
use crate::protocol::{AgentInfo, Hello, RendezvousConfig};
use crate::types::AgentId;

fn id(agent: u8) -> AgentId {
    AgentId([agent; _])
}

fn source(agent: u8) -> IpAddr {
    [192, 0, 2, agent].into()
}

fn with(mut config: RendezvousConfig, change: impl FnOnce(&mut AgentInfo)) -> RendezvousConfig {
    change(&mut config.agent);
    config
}

fn rendezvous_of(own: &RendezvousConfig) -> Rendezvous {
    Rendezvous::new(&Hello::new(own, id(0)), own.names.clone())
}

/// What the rendezvous has decided to do, apart from telling the operator.
fn actions(rendezvous: &mut Rendezvous) -> Vec<Decision> {
    let mut decisions = rendezvous.take_decisions();
    decisions.retain(|decision| !matches!(decision, Decision::Event(_)));
    decisions
}

fn join(
    rendezvous: &mut Rendezvous,
    now: Duration,
    agent: u8,
    config: &RendezvousConfig,
) -> Vec<Decision> {
    rendezvous.join(now, source(agent), Hello::new(config, id(agent)));
    actions(rendezvous)
}
