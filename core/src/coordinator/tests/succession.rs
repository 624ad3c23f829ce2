//! A coordinator that has taken over a running job, at first as a spare. Agent 9 was its predecessor.

use std::time::Duration;

use super::{Job, blame, id, just_now};
use crate::coordinator::{Coordinator, Succession};
use crate::protocol::AgentMessage::Planned;
use crate::protocol::CoordinatorMessage::{self, Start};
use crate::protocol::{Hello, Past, RendezvousConfig, RoundRecord};
use crate::testing::config;
use crate::types::{Cause, Elasticity, PeerFault, Round, Signal};

const SECOND: Duration = Duration::from_secs(1);

/// The record says that the job had `nodes` nodes. A round has `size`.
fn taken_over(nodes: u32, size: u32) -> Job {
    let elasticity = Some(Elasticity { spare_nodes: 9 - size, ..Elasticity::fixed(9) });
    let framework_port = Some(20_000);
    let config = RendezvousConfig { elasticity, framework_port, has_store: true, ..config(0, 9) };
    let succession = Succession {
        round: RoundRecord { number: Round(0), nodes, restarts: 0, needs_holder: true },
        survivors: nodes - 1,
        loss: blame(9, Cause::Lost(PeerFault::Closed)),
        histories: Vec::new(),
    };
    let (now, own) = (1_000 * SECOND, survivor(&config, 0, None));
    let coordinator = Coordinator::new(now, &config, own, id(9), Some(succession));
    let (members, histories, farewells) = Default::default();
    Job { coordinator, config, now, members, histories, farewells }
}

fn survivor(job: &RendezvousConfig, agent: u8, index: Option<u32>) -> Hello {
    let config = RendezvousConfig { agent: config(agent.into(), 1).agent, ..job.clone() };
    Hello {
        past: Some(Past { founder: id(9), round: Round(0), index }),
        ..Hello::new(&config, id(agent))
    }
}

impl Job {
    fn readmit(&mut self, agent: u8, index: Option<u32>) -> Option<CoordinatorMessage> {
        let hello = survivor(&self.config, agent, index);
        self.coordinator.admit(self.now, [192, 0, 2, agent].into(), hello).unwrap();
        self.settle()
    }
}

#[test]
fn a_round_that_has_lost_every_member_to_a_reset_gets_the_time_to_fence_itself() {
    let after = |fault| {
        let mut job = taken_over(3, 1);
        job.readmit(1, Some(0));
        job.start();
        job.lose_to(1, fault);
        (job.say(0, Planned), job.wait(job.config.heartbeat_timeout), job.wait(30 * SECOND))
    };
    assert_eq!(after(PeerFault::Closed), (Some(Start), None, None));
    assert_eq!(after(PeerFault::Reset), (None, None, Some(Start)));
}

#[test]
fn a_newcomer_does_not_take_the_rank_of_a_survivor_that_has_yet_to_call() {
    let mut job = taken_over(3, 3);
    job.admit(2);
    job.admit(3);
    job.readmit(1, Some(2));
    assert_eq!(job.members(), [0, 2, 1]);
}

#[test]
fn a_successor_that_is_short_of_nodes_waits_for_spares_that_the_record_has_not_counted() {
    let mut job = taken_over(2, 2);
    assert_eq!((job.wait(SECOND), job.readmit(1, None)), (None, None));
    assert_eq!(job.members(), [0, 1]);

    let ending = taken_over(2, 2).wait(5 * SECOND);
    assert!(matches!(ending, Some(CoordinatorMessage::Result(result)) if result.status == 125));
}

#[test]
fn a_successor_that_is_stopped_before_the_survivors_call_hands_the_job_on() {
    let mut job = taken_over(4, 2);
    job.say(0, just_now(Cause::Stopped(Signal::TERM)));
    assert_eq!((job.farewells[&0].status, job.coordinator.status()), (143, None));
}
