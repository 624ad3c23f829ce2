//! Values that the tests of several modules start from.

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use crate::protocol::{Admission, AgentInfo, CoordinatorMessage, RendezvousConfig, Term};
use crate::types::{AgentId, Cause, Exit, FailedWorker, Host, Policy};

/// The same cases in every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() }
}

pub(crate) fn host(text: &str) -> Host {
    text.to_owned().try_into().unwrap()
}

/// An agent with a machine of its own, called `host-INDEX`, and one worker.
pub(crate) fn config(index: u32, size: u32) -> RendezvousConfig {
    let alone = RendezvousConfig::alone(Policy::default());
    let hostname = format!("host-{index}").into();
    RendezvousConfig {
        job: Some("ours".into()),
        size,
        shared_settings: [("the framework".into(), "torch".into())].into(),
        agent: AgentInfo {
            index: Some(index),
            node_rank: Some(index),
            hostname,
            ..alone.agent.clone()
        },
        join_timeout: Duration::from_secs(120),
        heartbeat_timeout: Duration::from_secs(120),
        ..alone
    }
}

pub(crate) fn admitted() -> CoordinatorMessage {
    CoordinatorMessage::Admitted(Admission {
        term: Term { founder: AgentId([0; _]), number: 0 },
        heartbeat_timeout: Duration::from_secs(9),
        port: None,
        received: 0,
        delivered: 0,
    })
}

pub(crate) fn failed_worker(exit: Exit, message: &str) -> Box<FailedWorker> {
    Box::new(FailedWorker {
        service: None,
        host: "host".into(),
        rank: 0,
        local_rank: 0,
        device: None,
        exit,
        has_started: true,
        is_out_of_memory: false,
        message: Some(message.into()),
        lines: Default::default(),
    })
}

pub(crate) fn failure(exit: Exit, message: &str) -> Cause {
    Cause::Failed(failed_worker(exit, message))
}
