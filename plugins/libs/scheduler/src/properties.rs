//! Addresses and the schedulers' lists of hosts, on generated text.

use std::net::Ipv6Addr;

use muster_sdk::testing::Snapshot;
use muster_sdk::{Endpoint, is_host_name};
use proptest::collection::btree_map;
use proptest::prelude::*;

use crate::allocation::Scheduler;

const HOST: &str = "[a-z][a-z0-9.-]{0,8}";

/// A node with `text` in each place where a scheduler lists its hosts.
fn listings(text: &str) -> [(Scheduler, Snapshot); 5] {
    let variable = |name| Snapshot::new("n").with_variable(name, text);
    let file = |name| Snapshot::new("n").with_variable(name, "/list").with_file("/list", text);
    [
        (Scheduler::Pbs, file("PBS_NODEFILE")),
        (Scheduler::Lsf, file("LSB_DJOB_HOSTFILE")),
        (Scheduler::Lsf, variable("LSB_HOSTS")),
        (Scheduler::Lsf, variable("LSB_MCPU_HOSTS")),
        (Scheduler::Slurm, variable("SLURM_JOB_NODELIST")),
    ]
}

proptest! {
    #[test]
    fn an_address_is_read_as_it_was_written(
        host in prop_oneof![HOST, any::<Ipv6Addr>().prop_map(|address| address.to_string())],
        port in proptest::option::of(1..=u16::MAX),
    ) {
        let address = Endpoint { port, ..Endpoint::host(host) };
        prop_assert_eq!(address.to_string().parse(), Ok(address));
    }

    #[test]
    fn any_text_is_refused_or_is_an_address_that_can_be_dialled(text in r"[a01:\[\]%. é+-]{0,8}") {
        if let Ok(Endpoint { host, port, .. }) = text.parse() {
            prop_assert!(is_host_name(&host) && port != Some(0) && text.contains(&host));
        }
    }

    #[test]
    fn each_host_is_listed_once_whatever_its_slots(
        slots in btree_map(HOST, 1..4_usize, 1..6), end in "\r?\n",
    ) {
        let hosts: Vec<_> = slots.keys().rev().cloned().collect();
        let lines: String = hosts.iter().map(|host| (host.clone() + &end).repeat(slots[host])).collect();
        let pairs: String = hosts.iter().map(|host| format!("{host} {} ", slots[host])).collect();
        for (form, text) in [&lines, &lines, &lines, &pairs, &hosts.join(",")].into_iter().enumerate() {
            let (scheduler, node) = &listings(text)[form];
            prop_assert_eq!(scheduler.hosts(node), Ok(Some(hosts.clone())));
        }
    }

    #[test]
    fn any_list_is_refused_or_holds_only_host_names(text in r"[ab12 \n,\[\]$é-]{0,10}") {
        for (scheduler, node) in listings(&text) {
            if let Ok(Some(hosts)) = scheduler.hosts(&node) {
                prop_assert!(!hosts.is_empty() && hosts.iter().all(|host| is_host_name(host)));
            }
        }
    }
}
