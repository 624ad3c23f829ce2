//! The two ends of a session, over connections that the tests break.

use std::iter;
use std::time::Duration;

use bytes::Bytes;

use crate::endpoint::session::{CLOSE_GRACE, Session};
use crate::endpoint::{ConnectionId, Outputs};
use crate::protocol::{AgentMessage, Connection, Message, Side};
use crate::types::{AgentId, PeerFault};

#[derive(Default)]
struct Pair {
    sender: Session,
    receiver: Session,
}

impl Pair {
    fn connected() -> Self {
        let mut pair = Self::default();
        pair.connect(0);
        pair
    }

    /// Moves both ends to a new connection. The receiver's hello says that it has had `received`.
    fn connect(&mut self, received: u64) {
        let [mut near, mut far] = [Side::Listener, Side::Dialler]
            .map(|side| Connection::new(side, None, AgentId([0; _]), 0));
        far.feed(&near.poll_transmit().unwrap());
        assert_eq!(far.next_message(), Ok(None));
        near.feed(&far.poll_transmit().unwrap());
        assert_eq!(near.next_message(), Ok(None));

        let outputs = &mut Outputs::default();
        self.sender.acknowledge(received).unwrap();
        self.sender.attach(ConnectionId(1), near, self.sender.received(), outputs);
        self.receiver.attach(ConnectionId(1), far, self.sender.delivered(), outputs);
    }

    fn send(&mut self, payload: &[u8]) {
        let message = AgentMessage::Payload(Bytes::copy_from_slice(payload));
        self.sender.send(message.encode(), &mut Outputs::default());
    }

    /// Gives the payloads that reach the receiver.
    fn deliver(&mut self) -> Vec<Bytes> {
        carry(&mut self.sender, &mut self.receiver)
    }

    fn acknowledge(&mut self) {
        self.receiver.send_heartbeat(AgentMessage::Heartbeat, &mut Outputs::default());
        carry(&mut self.receiver, &mut self.sender);
    }
}

fn carry(from: &mut Session, to: &mut Session) -> Vec<Bytes> {
    iter::from_fn(|| from.poll_transmit()).for_each(|bytes| to.feed(&bytes));
    let payload = |it| if let AgentMessage::Payload(bytes) = it { Some(bytes) } else { None };
    iter::from_fn(|| to.next_message().unwrap()).filter_map(payload).collect()
}

#[test]
fn what_was_cut_short_or_sent_without_a_connection_comes_over_the_next() {
    let mut pair = Pair::connected();
    pair.send(b"a");
    assert_eq!(pair.deliver(), ["a"]);
    pair.send(b"b");
    pair.receiver.feed(&pair.sender.poll_transmit().unwrap()[..7]);
    pair.sender.detach(&mut Outputs::default());
    pair.send(b"c");
    pair.connect(1);
    assert_eq!(pair.deliver(), ["b", "c"]);
}

#[test]
fn what_the_old_connection_delivered_after_the_hello_is_not_delivered_again() {
    let mut pair = Pair::connected();
    pair.send(b"a");
    pair.send(b"b");
    assert_eq!(pair.deliver(), ["a", "b"]);
    pair.send(b"c");
    pair.connect(0);
    assert_eq!(pair.deliver(), ["c"]);
    assert_eq!(pair.receiver.received(), 3);
}

#[test]
fn a_heartbeat_acknowledges_messages_and_is_not_counted_as_one() {
    let mut pair = Pair::connected();
    pair.send(b"a");
    pair.deliver();
    assert_eq!(pair.sender.count_intervals(2), 2);
    pair.acknowledge();
    let Pair { sender, .. } = pair;
    assert_eq!((sender.delivered(), sender.received(), sender.unanswered()), (1, 0, 0));
}

#[test]
fn a_large_message_is_acknowledged_without_waiting_for_a_heartbeat() {
    let mut pair = Pair::connected();
    for (length, is_owed) in [(1 << 10, false), (1 << 18, true)] {
        pair.send(&vec![0; length]);
        pair.deliver();
        assert_eq!(pair.receiver.owes_acknowledgement(), is_owed);
    }
    pair.acknowledge();
    assert!(!pair.receiver.owes_acknowledgement());
}

#[test]
fn an_old_acknowledgement_is_ignored_and_one_for_an_unsent_message_is_refused() {
    let mut pair = Pair::connected();
    pair.send(b"a");
    let answers = [1, 0, 2].map(|count| pair.sender.acknowledge(count));
    assert_eq!(answers, [Ok(()), Ok(()), Err(PeerFault::OutOfTurn)]);
    assert_eq!(pair.sender.delivered(), 1);
}

#[test]
fn how_long_a_session_outlasts_its_connection_depends_on_how_that_ended() {
    let cases = [
        (PeerFault::Closed, Some(2)),
        (PeerFault::Reset, Some(10)),
        (PeerFault::Other("no route to host".into()), None),
        (PeerFault::Tampered, Some(0)),
    ];
    for (fault, seconds) in cases {
        let mut pair = Pair::connected();
        pair.sender.note_break(Duration::ZERO, fault, CLOSE_GRACE, &mut Outputs::default());
        assert_eq!(pair.sender.broken().unwrap().deadline, seconds.map(Duration::from_secs));
        pair.connect(0);
        assert!(pair.sender.broken().is_none());
    }
}
