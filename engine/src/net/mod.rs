//! The link between nodes: the sockets that carry an endpoint's bytes, and the thread that serves
//! them. Nothing here decides anything; `muster_core::endpoint` does.

mod link;
mod socket;
mod socket_endpoint;
#[cfg(test)]
mod tests;

use std::io;

use muster_core::types::AgentId;

pub use link::Link;
pub use socket_endpoint::SocketEndpoint;

fn new_agent_id() -> io::Result<AgentId> {
    let mut id = [0; _];
    getrandom::fill(&mut id)?;
    Ok(AgentId(id))
}
