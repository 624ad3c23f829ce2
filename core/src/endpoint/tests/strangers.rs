//! Which callers the coordinator reports as strangers.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use crate::endpoint::{ConnectionId, Endpoint, Input, Output};
use crate::event::Event;
use crate::protocol::{HANDSHAKE_TIMEOUT, LinkEvent, RendezvousConfig};
use crate::testing::config;
use crate::types::{AgentId, PeerFault};

const NOW: Duration = Duration::ZERO;
const CALL: ConnectionId = ConnectionId(1);
const ADDRESS: ([u8; 4], u16) = ([10, 0, 0, 2], 40_000);

/// What the coordinator of two nodes reports of one call, when `then` has happened to it.
fn reported(is_polled: bool, then: impl FnOnce(&mut Endpoint)) -> Vec<PeerFault> {
    let config = RendezvousConfig { is_polled, ..config(0, 2) };
    let mut endpoint = Endpoint::new(config, AgentId([0; _]));
    endpoint.handle(NOW, Input::Tick);
    endpoint.handle(NOW, Input::Listening(Ok(29_500)));
    endpoint.handle(NOW, Input::Accepted(CALL, SocketAddr::from(ADDRESS)));
    then(&mut endpoint);
    let fault = |output| match output {
        Output::Deliver(LinkEvent::Event(Event::StrangerIgnored { fault, .. })) => Some(fault),
        _ => None,
    };
    iter::from_fn(|| endpoint.poll_output()).filter_map(fault).collect()
}

fn complete_the_rendezvous(coordinator: &mut Endpoint) {
    let (call, address) = (ConnectionId(2), SocketAddr::from(ADDRESS));
    let mut agent = Endpoint::new(config(1, 2), AgentId([1; _]));
    agent.handle(NOW, Input::Tick);
    agent.handle(NOW, Input::Connecting(Ok((call, address))));
    coordinator.handle(NOW, Input::Accepted(call, address));
    agent.handle(NOW, Input::Received(call, &coordinator.poll_transmit(call).unwrap()));
    coordinator.handle(NOW, Input::Received(call, &agent.poll_transmit(call).unwrap()));
}

#[test]
fn a_silent_caller_is_a_stranger_unless_the_jobs_own_tasks_poll_the_port() {
    type Ending = fn(&mut Endpoint);
    let endings: [(PeerFault, Ending); _] = [
        (PeerFault::Closed, |it| it.handle(NOW, Input::Closed(CALL, PeerFault::Closed))),
        (PeerFault::Reset, |it| it.handle(NOW, Input::Closed(CALL, PeerFault::Reset))),
        (PeerFault::SlowToJoin, |it| it.handle(HANDSHAKE_TIMEOUT, Input::Tick)),
        (PeerFault::LateToJoin, complete_the_rendezvous),
    ];
    for (fault, ending) in endings {
        assert_eq!(reported(true, ending), [], "{fault}");
        assert_eq!(reported(false, ending), [fault]);
    }
}

#[test]
fn a_caller_that_speaks_another_protocol_is_a_stranger_even_so() {
    let speak = |it: &mut Endpoint| it.handle(NOW, Input::Received(CALL, b"GET / HTTP/1.1\r\n"));
    assert_eq!(reported(true, speak), [PeerFault::NotMuster]);
}
