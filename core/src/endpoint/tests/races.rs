//! Races between two endpoints, with each byte's arrival chosen by the test.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use crate::endpoint::{ConnectionId, Endpoint, Input, Output};
use crate::protocol::{AgentMessage, CoordinatorMessage, Envelope, LinkEvent, RendezvousConfig};
use crate::types::{AgentId, Cause, PeerFault, Policy, Round, Signal};

const NOW: Duration = Duration::ZERO;
const CALL: ConnectionId = ConnectionId(1);

fn node(index: u32, size: u32) -> Endpoint {
    let mut config = RendezvousConfig { size, ..RendezvousConfig::alone(Policy::default()) };
    (config.agent.index, config.agent.node_rank) = (Some(index), Some(index));
    let mut endpoint = Endpoint::new(config, AgentId([index as u8; _]));
    endpoint.handle(NOW, Input::Tick);
    endpoint
}

#[test]
fn a_node_that_is_stopped_just_after_its_hello_is_not_called_lost() {
    const STOPPED: Cause = Cause::Stopped(Signal::TERM);
    // With two nodes that hello completes the rendezvous, and with three it does not.
    for size in [2, 3] {
        let (mut first, mut second) = (node(0, size), node(1, size));
        let address = SocketAddr::from(([10, 0, 0, 2], 40_000));
        first.handle(NOW, Input::Listening(Ok(29_500)));
        second.handle(NOW, Input::Connecting(Ok((CALL, address))));
        first.handle(NOW, Input::Accepted(CALL, address));
        second.handle(NOW, Input::Received(CALL, &first.poll_transmit(CALL).unwrap()));
        first.handle(NOW, Input::Received(CALL, &second.poll_transmit(CALL).unwrap()));

        let message = AgentMessage::Failure { cause: STOPPED, age: Duration::ZERO };
        second.handle(NOW, Input::Send(Envelope { round: Round(0), message }));
        while let Some(output) = second.poll_output() {
            if let Output::Close(CALL, last_bytes) = output {
                first.handle(NOW, Input::Received(CALL, &last_bytes));
                first.handle(NOW, Input::Closed(CALL, PeerFault::Closed));
            }
        }

        let cause = iter::from_fn(|| first.poll_output()).find_map(|output| match output {
            Output::Deliver(LinkEvent::Message(Envelope {
                message: CoordinatorMessage::Result(result),
                ..
            })) => result.cause().cloned(),
            _ => None,
        });
        assert_eq!(cause, Some(STOPPED), "in a job of {size}");
    }
}
