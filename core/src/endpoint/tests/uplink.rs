//! When a node gives up on a coordinator that it cannot hear.

use std::net::SocketAddr;
use std::time::Duration;

use crate::endpoint::uplink::{Report, Uplink};
use crate::endpoint::{ConnectionId, Input, Outputs};
use crate::protocol::{
    Connection, CoordinatorMessage, Envelope, Heartbeat, Hello, Message, RendezvousConfig, Side,
};
use crate::testing::{admitted, config, host};
use crate::types::{AgentId, Elasticity, PeerFault, Round};

const CALL: ConnectionId = ConnectionId(1);
/// A tenth of the timeout that [`admitted`] gives.
const BEAT: Duration = Duration::from_millis(900);

/// An uplink that was admitted at time 0, and the coordinator's end of its connection.
struct Link(Uplink, Connection);

impl Link {
    fn new(elasticity: Option<Elasticity>) -> Self {
        let hello = Hello::new(&RendezvousConfig { elasticity, ..config(1, 2) }, AgentId([1; _]));
        let (mut uplink, outputs) = (Uplink::new(hello, None), &mut Outputs::default());
        uplink.dial((host("192.0.2.1"), 29_500), PeerFault::NoAnswer, Duration::ZERO, outputs);
        let own_end = SocketAddr::from(([192, 0, 2, 2], 40_000));
        for input in [Input::Tick, Input::Connecting(Ok((CALL, own_end)))] {
            uplink.handle(Duration::ZERO, input, outputs);
        }
        let mut far_end = Connection::new(Side::Listener, None, AgentId([0; _]), 1);
        let greeting = far_end.poll_transmit().unwrap();
        uplink.handle(Duration::ZERO, Input::Received(CALL, &greeting), outputs);
        far_end.feed(&uplink.poll_transmit(CALL).unwrap());
        assert!(far_end.next_hello().unwrap().is_some());
        let mut link = Self(uplink, far_end);
        link.hear(0, admitted());
        assert!(matches!(link.0.poll_report(), Some(Report::Admitted(_))));
        link
    }

    fn hear(&mut self, beat: u32, message: CoordinatorMessage) {
        self.1.send(Envelope { round: Round(0), message }.encode());
        let bytes = self.1.poll_transmit().unwrap();
        self.0.handle(BEAT * beat, Input::Received(CALL, &bytes), &mut Outputs::default());
    }

    /// The beat at which the session ends, if the node runs from `first` on and hears nothing.
    fn end_of_silence(mut self, first: u32) -> Option<u32> {
        (first..100).find(|&beat| {
            self.0.handle(BEAT * beat, Input::Tick, &mut Outputs::default());
            !self.0.has_session()
        })
    }
}

fn heartbeat(unanswered: u32) -> CoordinatorMessage {
    CoordinatorMessage::Heartbeat(Heartbeat { received: 0, unanswered })
}

#[test]
fn the_time_for_which_the_coordinator_has_not_heard_a_node_counts_towards_the_timeout() {
    for (unanswered, end) in [(0, 10), (1, 10), (7, 4)] {
        let mut link = Link::new(None);
        link.hear(0, heartbeat(unanswered));
        assert_eq!(link.end_of_silence(1), Some(end));
    }
}

#[test]
fn a_pause_counts_towards_the_timeout_only_where_the_node_may_be_replaced() {
    let elastic = || Link::new(Some(Elasticity::fixed(2)));
    assert_eq!(elastic().end_of_silence(5), Some(10));
    assert_eq!(elastic().end_of_silence(50), Some(53));
    assert_eq!(Link::new(None).end_of_silence(50), Some(59));
}
