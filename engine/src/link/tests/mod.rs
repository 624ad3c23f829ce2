mod job;
mod referee;
mod roll;
mod sockets;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use super::{Card, Host, Meeting, Names};
use crate::policy::Policy;

/// The same cases in every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() }
}

fn host(text: &str) -> Host {
    text.to_owned().try_into().unwrap()
}

/// A member with a node of its own, called `host-INDEX`, and one worker.
fn meeting(index: u32, members: u32) -> Meeting {
    Meeting {
        port: 0,
        token: None,
        job: Some("ours".into()),
        members,
        terms: [("the framework".into(), "torch".into())].into(),
        names: Names { noun: "node", hosts: BTreeMap::new() },
        card: Card {
            index: Some(index),
            node_rank: Some(index),
            local_index: 0,
            local_count: 1,
            hostname: format!("host-{index}").into(),
            address: None,
            coordinator: host("127.0.0.1"),
            workers: 1,
            devices: 0,
            ports: Vec::new(),
            spare_ports: Vec::new(),
        },
        excuse: None,
        join_timeout: Duration::from_secs(120),
        patience: Duration::from_secs(120),
        policy: Policy::default(),
    }
}
