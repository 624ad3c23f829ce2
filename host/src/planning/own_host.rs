//! Whether the host that a platform lists for this node is the node's own.
//!
//! Planning resolves no names, and many platforms list names that the kernel does not know. So a
//! listed host counts as wrong only if the node is plainly another of the listed ones.

use std::cell::LazyCell;
use std::net::IpAddr;

use super::is_loopback;
use crate::contract::{Place, Topology};
use crate::surroundings::Surroundings;

/// Whether `host` is one of the node's addresses, or its name with or without a domain.
pub fn is_own<'a>(host: &str, hostname: &str, addresses: impl FnOnce() -> &'a [IpAddr]) -> bool {
    if host.eq_ignore_ascii_case(hostname) {
        return true;
    }
    let is_short_for = |short: &str, full: &str| {
        full.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
    };
    match host.parse() {
        Ok(address) => addresses().contains(&address),
        Err(_) => is_short_for(host, hostname) || is_short_for(hostname, host),
    }
}

/// A clause that says how the node's place and its host are at odds, if they are.
pub fn mismatch(topology: &Topology, node: &dyn Surroundings) -> Option<String> {
    let Place::Member(position) = &topology.place else { return None };
    let listed = topology.node(position.node_rank?).filter(|_| topology.nodes.len() > 1)?;
    let (hostname, addresses) = (node.hostname(), LazyCell::new(|| node.addresses()));
    let is_own = |host: &str| is_own(host, &hostname, || addresses.as_slice());
    if is_loopback(&listed.address.host) || is_own(&listed.address.host) {
        return None;
    }
    let own = topology.nodes.iter().find(|other| is_own(&other.address.host))?;
    Some(format!(
        "this node is node {}, which is listed as {}, but it is itself {}, which is node {}",
        listed.rank, listed.address.host, own.address.host, own.rank
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_own_with_or_without_its_domain_and_an_address_only_whole() {
        let own = ["10.0.0.1".parse().unwrap()];
        let addresses = || &own[..];
        for (host, hostname) in [("A.b", "a"), ("a", "a.b"), ("a.b", "a.B"), ("10.0.0.1", "a")] {
            assert!(is_own(host, hostname, addresses), "{host} on {hostname}");
        }
        for (host, hostname) in [("a.c", "a.b"), ("a1", "a10"), ("10.0.0.2", "10")] {
            assert!(!is_own(host, hostname, addresses), "{host} on {hostname}");
        }
    }
}
