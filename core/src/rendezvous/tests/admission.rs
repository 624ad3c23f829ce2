//! Which hellos are accepted.

use serde_json::json;

use super::{id, source, with};
use crate::protocol::{AgentInfo, Bytes, Hello, Message, PROTOCOL_VERSION, RendezvousConfig};
use crate::rendezvous::{Rejection, examine};
use crate::testing::config;
use crate::types::PeerFault;

/// Why the coordinator of a job of three rejects this hello from agent 1, if it does.
fn rejection(hello: Bytes) -> Option<Rejection> {
    let own = config(0, 3);
    examine(&Hello::new(&own, id(0)), &own.names, source(1), &hello).err()
}

fn hello(config: &RendezvousConfig) -> Bytes {
    Hello::new(config, id(1)).encode()
}

#[track_caller]
fn assert_conflict(hello: Bytes, phrase: &str) {
    match rejection(hello) {
        Some(Rejection::Conflict(it)) => assert!(it.to_string().contains(phrase), "{it}"),
        other => panic!("{other:?} is no conflict"),
    }
}

#[test]
fn a_disagreement_gives_both_values() {
    let size = hello(&config(3, 4));
    assert_conflict(size, "number of nodes: node 0 (host-0) has 3, but node 3 (host-3) has 4");
    let shared_settings = [("the framework".into(), "jax".into())].into();
    let framework = hello(&RendezvousConfig { shared_settings, ..config(1, 3) });
    assert_conflict(framework, "framework: node 0 (host-0) has torch, but node 1 (host-1) has jax");
}

#[test]
fn another_version_is_a_conflict_only_within_the_job() {
    let from_the_future = |job| {
        let hello = json!({"protocol": 99, "job": job, "hostname": "new", "agent": "unheard of"});
        Bytes::from(format!("{hello}\n"))
    };
    let both = format!("has {PROTOCOL_VERSION}, but new (from 192.0.2.1) has 99");
    assert_conflict(from_the_future("ours"), &both);
    let other_job =
        PeerFault::OtherJob { dialling: Some("theirs".into()), listening: Some("ours".into()) };
    assert_eq!(rejection(from_the_future("theirs")), Some(Rejection::Stranger(other_job)));
}

#[test]
fn the_coordinator_knows_its_own_call() {
    assert_eq!(rejection(Hello::new(&config(0, 3), id(0)).encode()), Some(Rejection::Itself));
}

#[test]
fn an_agent_that_cannot_exist_is_a_stranger() {
    let changes: [fn(&mut AgentInfo); 6] = [
        |agent| agent.index = Some(3),
        |agent| agent.node_rank = Some(3),
        |agent| agent.local_index = 1,
        |agent| agent.workers = 0,
        |agent| agent.workers = u32::MAX,
        |agent| agent.ports = vec![0],
    ];
    assert_eq!(rejection(hello(&config(1, 3))), None);
    for change in changes {
        let impossible = Rejection::Stranger(PeerFault::ImpossibleAgent);
        assert_eq!(rejection(hello(&with(config(1, 3), change))), Some(impossible));
    }
}
