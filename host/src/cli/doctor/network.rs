//! Checks that the job's nodes can find each other. It connects to none of them.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpListener, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::finding::Finding;

const RESOLVER_THREADS: usize = 32;

/// How long the resolver may go without answering for any name.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(15);

type Resolver = fn(&str) -> Vec<IpAddr>;

/// Checks that every name resolves, and to an address that other nodes could use.
pub fn peers(hosts: &[&str]) -> Finding {
    judge_peers(hosts, system_resolver, RESOLVER_TIMEOUT)
}

fn system_resolver(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

fn judge_peers(hosts: &[&str], resolver: Resolver, timeout: Duration) -> Finding {
    const CHECK: &str = "peers";
    let mut seen = BTreeSet::new();
    let hosts: Vec<_> = hosts.iter().copied().filter(|&host| seen.insert(host)).collect();
    let addresses = resolve_all(&hosts, resolver, timeout);
    let those = |are: fn(&[IpAddr]) -> bool| -> Vec<&str> {
        hosts
            .iter()
            .zip(&addresses)
            .filter(|(_, found)| are(found))
            .map(|(&host, _)| host)
            .collect()
    };

    let unknown = those(<[_]>::is_empty);
    let loopback = those(|found| found.iter().all(IpAddr::is_loopback));
    if !unknown.is_empty() {
        let remedy = "Check the spelling, DNS and /etc/hosts; a node that is still starting may have no name yet.";
        Finding::failure(CHECK, format!("cannot resolve {}", some_of(&unknown)), remedy)
    } else if !loopback.is_empty() && loopback.len() < hosts.len() {
        let message = format!(
            "the only address of {} is a loopback one, which other nodes cannot reach",
            some_of(&loopback)
        );
        Finding::warning(CHECK, message, "Give the name its network address in /etc/hosts.")
    } else {
        Finding::ok(CHECK, format!("resolved {}", some_of(&hosts)))
    }
}

/// Each host's addresses. A look-up cannot be cancelled, so one that hangs is left to its thread.
fn resolve_all(hosts: &[&str], resolver: Resolver, timeout: Duration) -> Vec<Vec<IpAddr>> {
    let (sender, answers) = mpsc::channel();
    let numbered: Vec<_> = hosts.iter().map(|&host| host.to_owned()).enumerate().collect();
    for share in numbered.chunks(hosts.len().div_ceil(RESOLVER_THREADS).max(1)) {
        let (share, sender) = (share.to_vec(), sender.clone());
        thread::spawn(move || {
            share.iter().try_for_each(|(at, host)| sender.send((*at, resolver(host))))
        });
    }
    drop(sender);

    let mut addresses = vec![Vec::new(); hosts.len()];
    let mut last_success = Instant::now();
    while let Ok((at, found)) = answers.recv_timeout(timeout.saturating_sub(last_success.elapsed()))
    {
        if !found.is_empty() {
            last_success = Instant::now();
        }
        addresses[at] = found;
    }
    addresses
}

fn some_of(hosts: &[&str]) -> String {
    match hosts.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => hosts.join(", "),
    }
}

/// Checks that this node, which is the coordinator, could listen on its port.
pub fn own_port(port: u16) -> Finding {
    const CHECK: &str = "coordinator";
    match TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) {
        Ok(_) => Finding::ok(CHECK, format!("port {port} is free on this node")),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Finding::failure(
            CHECK,
            format!("port {port} is in use on this node"),
            format!(
                "Stop the process that `ss -ltnp sport = :{port}` shows, or choose another port with --master-port."
            ),
        ),
        Err(error) => Finding::failure(
            CHECK,
            format!("cannot listen on port {port}: {error}"),
            "Choose a port above 1023 with --master-port.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::doctor::finding::Status;

    fn resolver(host: &str) -> Vec<IpAddr> {
        match host {
            "silent" => loop {
                thread::park();
            },
            "own" => vec![[127, 0, 1, 1].into()],
            _ if host.starts_with("node") => vec![[192, 0, 2, 1].into()],
            _ => Vec::new(),
        }
    }

    fn judge(hosts: &[&str]) -> (Status, String) {
        let finding = judge_peers(hosts, resolver, Duration::from_secs(60));
        (finding.status, finding.message)
    }

    #[test]
    fn names_the_hosts_that_do_not_resolve() {
        let names: Vec<_> = (0..1000).map(|index| format!("node{index}")).collect();
        let mut hosts: Vec<_> = names.iter().map(String::as_str).collect();
        assert_eq!(judge(&hosts), (Status::Ok, "resolved node0, node1, node2 and 997 more".into()));
        hosts.extend(["typo", "typo"]);
        assert_eq!(judge(&hosts), (Status::Failure, "cannot resolve typo".into()));
    }

    #[test]
    fn loopback_is_suspect_only_beside_real_addresses() {
        assert_eq!(judge(&["own"]).0, Status::Ok);
        assert_eq!(judge(&["own", "node1"]).0, Status::Warning);
    }

    #[test]
    fn gives_up_on_a_silent_resolver() {
        let finding = judge_peers(&["silent"], resolver, Duration::from_millis(10));
        assert_eq!(finding.message, "cannot resolve silent");
    }
}
