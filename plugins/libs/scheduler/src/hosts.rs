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
