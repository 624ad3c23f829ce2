//! Messages that are well framed, and may hold anything.

use std::iter;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::Subject;
use crate::protocol::channel::Channel;
use crate::protocol::{
    AgentMessage, Assignment, Bytes, CoordinatorMessage, Envelope, Hello, Message, Side,
};
use crate::testing::{admitted, config, seeded};
use crate::types::{AgentId, Round};

/// Values at and past the edges of what any field takes.
fn any_value() -> impl Strategy<Value = Value> {
    let numbers = [0, 1, 2, 3, 65_535, 65_536, u32::MAX.into(), u64::MAX].map(Value::from);
    let others = [json!(null), json!(-1), json!([]), json!([0, 7, 7]), json!("\u{1b}[2J\u{7}a,b")];
    prop::sample::select([&numbers[..], &others].concat())
}

/// The message, with one of its innermost values replaced.
fn spoil(mut message: Value, at: Index, new: Value) -> Value {
    fn leaves(value: &mut Value) -> Vec<&mut Value> {
        match value {
            Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
            leaf => vec![leaf],
        }
    }
    **at.get_mut(&mut leaves(&mut message)) = new;
    message
}

/// Sends each value as one message, and gives the subject's messages.
fn send(subject: &mut Subject, side: Side, messages: &[Value]) -> Vec<Bytes> {
    let mut peer = Channel::new(side, None, [0; _]);
    messages.iter().for_each(|message| peer.send(format!("{message}\n").into()));
    let mut answers = Vec::new();
    // A dialler's greeting follows the listener's, and messages follow both.
    for _ in 0..3 {
        peer.feed(&subject.take_sent());
        answers.extend(iter::from_fn(|| peer.next_message().unwrap()));
        peer.poll_transmit().iter().for_each(|bytes| subject.receive(bytes));
    }
    answers
}

/// Whether any string in the value has a character that a terminal would act on.
fn has_control(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(char::is_control),
        Value::Array(items) => items.iter().any(has_control),
        Value::Object(fields) => fields.values().any(has_control),
        _ => false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_payload_may_hold_any_bytes(round: u32, bytes in vec(any::<u8>(), 0..100)) {
        let (round, bytes) = (Round(round), Bytes::from(bytes));
        let up = Envelope { round, message: AgentMessage::Payload(bytes.clone()) };
        prop_assert_eq!(Envelope::decode(&up.clone().encode()), Ok(up));
        let down = Envelope { round, message: CoordinatorMessage::Payload { from: 0..2, bytes } };
        prop_assert_eq!(Envelope::decode(&down.clone().encode()), Ok(down));
    }

    #[test]
    fn a_spoilt_hello_is_answered_and_cannot_reach_a_terminal(at: Index, new in any_value()) {
        let [mut own, mut other] = [0, 1].map(|index| config(index, 2));
        (own.port, own.agent.ports, other.agent.ports) = (6, vec![7], vec![8]);
        let mut subject = Subject::listening(own);
        let hello = spoil(json!(Hello::new(&other, AgentId([1; _]))), at, new);
        let answers = send(&mut subject, Side::Dialler, &[hello]);
        prop_assert!(!answers.is_empty());
        for answer in answers {
            prop_assert!(!has_control(&serde_json::from_slice(&answer).unwrap()));
        }
        prop_assert!(!has_control(&json!((subject.strangers(), subject.cause()))));
    }

    #[test]
    fn a_spoilt_assignment_is_taken_only_if_it_can_be_this_agents(at: Index, new in any_value()) {
        let parts = json!({
            "a": {"ranks": {"index": 1, "node_rank": 1, "ranks": {"start": 1, "end": 2}}},
            "b": {"layout": {
                "node_count": 2, "world_size": 2, "first_agents_workers": 1,
                "peers": [], "spare_ports": [], "imbalance": null,
            }},
        });
        let answer = |parts: &Value| {
            let admitted = json!(admitted());
            let messages = [&admitted, &parts["a"], &parts["b"]];
            let mut subject = Subject::dialling(config(1, 2));
            let envelopes = messages.map(|message| json!({"round": 0, "message": message}));
            send(&mut subject, Side::Listener, &envelopes);
            subject
        };
        prop_assert!(answer(&parts).assignment().is_some());
        let subject = answer(&spoil(parts, at, new));
        match subject.assignment() {
            Some(Assignment { own, world, .. }) => {
                prop_assert_eq!((own.index, own.ranks.len()), (1, 1));
                prop_assert!(own.ranks.end <= world.world_size);
                prop_assert!(own.node_rank < world.node_count);
            }
            None => prop_assert!(subject.has_closed),
        }
    }
}
