//! Lists of hosts, and finding one in them.

use std::collections::HashSet;
use std::net::IpAddr;

use muster_sdk::{Endpoint, MAX_MEMBERS, Refusal, Surroundings, Topology, excerpt, is_host_name};

use crate::Variable;

/// The hosts among `names` without repeats, in order. `list` is the value that they came from.
pub fn distinct<'a>(
    list: &Variable,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<String>, Refusal> {
    let mut names: Vec<_> = names.into_iter().collect();
    // A host's slots are usually listed together, and this spares looking each one up.
    names.dedup();
    let mut seen = HashSet::with_capacity(names.len());
    names.retain(|name| seen.insert(*name));
    let hosts: Vec<_> = names.into_iter().map(String::from).collect();
    check(list, &hosts)?;
    Ok(hosts)
}

/// Refuses a list that is empty or too long, or holds something other than host names.
pub fn check(list: &Variable, hosts: &[String]) -> Result<(), Refusal> {
    if hosts.is_empty() {
        return Err(list.damaged("names no host"));
    }
    if hosts.len() > MAX_MEMBERS as usize {
        return Err(list.damaged(&format!("names more than {MAX_MEMBERS} hosts")));
    }
    match hosts.iter().find(|host| !is_host_name(host)) {
        Some(odd) => Err(list.damaged(&format!("holds {}, which is no host name", excerpt(odd)))),
        None => Ok(()),
    }
}

/// Where `name` is in `hosts`. Failing an exact match, the only host with the same short name.
pub fn find(hosts: &[String], name: &str) -> Option<usize> {
    hosts.iter().position(|host| host == name).or_else(|| {
        let wanted = short(name);
        let mut alike = (0..hosts.len()).filter(|&i| short(&hosts[i]).eq_ignore_ascii_case(wanted));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// Whether `host` is this node's own name, short or in full.
pub fn is_own(node: &dyn Surroundings, host: &str) -> bool {
    find(&[node.hostname()], host).is_some()
}

/// Whether `host` leads every node that dials it back to that node itself.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => {
            let label = short(host).to_ascii_lowercase();
            matches!(&*label, "localhost" | "localhost4" | "localhost6" | "ip6-localhost")
        }
    }
}

/// Whether `address` holds a loopback host, with or without a port.
pub fn names_loopback(address: &Variable) -> bool {
    address.endpoint().is_ok_and(|address| is_loopback(&address.host))
}

fn short(host: &str) -> &str {
    match host.split_once('.') {
        Some((label, _)) if host.parse::<IpAddr>().is_err() => label,
        _ => host,
    }
}

/// A job with a member on each of `hosts`, for a scheduler that does not say how many it started.
///
/// Rank 0 must be on the first host, so this node's place in the list outranks the scheduler's
/// `number` for it. That serves where the list knows the node by another name.
pub fn one_member_each(
    node: &dyn Surroundings,
    source: &str,
    hosts: &[String],
    number: u32,
) -> Topology {
    let rank = find(hosts, &node.hostname()).map_or(number, |place| place as u32);
    Topology::of_hosts(source, hosts.iter().map(Endpoint::host), rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, Refusal> {
        distinct(&Variable::new("HOSTS", text).unwrap(), text.split(' '))
    }

    #[test]
    fn repeats_are_dropped_and_the_order_kept() {
        assert_eq!(read("b b a b c a").unwrap(), ["b", "a", "c"]);
    }

    #[test]
    fn only_host_names_are_taken() {
        assert!(read("a $(b)").unwrap_err().cause.contains("`$(b)`, which is no host name"));
    }

    #[test]
    fn loopback_is_known_in_each_of_its_spellings() {
        let is_named = |text| names_loopback(&Variable::new("ADDRESS", text).unwrap());
        let names = ["localhost:1", "LOCALHOST", "localhost.localdomain", "ip6-localhost"];
        let numbers = ["127.0.1.1", "0.0.0.0:1", "[::1]:1", "::", "::ffff:127.0.0.1"];
        assert!(names.into_iter().chain(numbers).all(is_named));
        assert!(!["localhost-2", "10.127.0.1", "fd00::1", "a b"].into_iter().any(is_named));
    }

    #[test]
    fn short_and_full_names_match_unless_that_is_ambiguous() {
        let hosts = read("n1.east n10.east n2 n3.east n3.west 10.0.0.1").unwrap();
        for (name, place) in [
            ("n1", Some(0)),
            ("N10", Some(1)),
            ("n2.east", Some(2)),
            ("n3.west", Some(4)),
            ("n3", None),
            ("10.0.0.2", None),
            ("n", None),
        ] {
            assert_eq!(find(&hosts, name), place, "{name}");
        }
    }
}
