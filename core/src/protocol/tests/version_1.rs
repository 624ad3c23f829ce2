//! An older muster is refused by name, whichever end listens.
//!
//! The constants are what the release with protocol 1 sent in answer to a [`Subject`]'s greeting.

use std::time::Duration;

use blake3::Hash;
use bytes::BytesMut;

use super::Subject;
use crate::endpoint::Input;
use crate::event::Event;
use crate::protocol::version_1::{DENIAL, Framing};
use crate::protocol::{Bytes, CoordinatorMessage, Hello, Message, RendezvousConfig, Side, Token};
use crate::testing::{admitted, config};
use crate::types::{Absence, AgentId, Cause, PeerFault};

const SECRET: &str = "open sesame";
const TOKENS: [Option<&str>; 2] = [None, Some(SECRET)];
const GREETING_BYTES: usize = 40;

/// An old node's greeting without a token, and with [`SECRET`].
const GREETINGS: [&[u8; GREETING_BYTES]; 2] = [
    b"muster\n\x00nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn",
    b"muster\n\x01nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn",
];

/// The one frame of an old node.
struct Recording {
    payload: &'static str,
    /// Without a token, and with [`SECRET`].
    tags: [&'static str; 2],
}

const HELLO: Recording = Recording {
    payload: concat!(
        r#"{"protocol":1,"job":"ours","hostname":"old","#,
        r#""instance":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1],"#,
        r#""members":2,"terms":{"the framework":"torch"},"#,
        r#""card":{"index":1,"node_rank":1,"local_index":0,"local_count":1,"hostname":"old","#,
        r#""address":null,"coordinator":"127.0.0.1","workers":1,"devices":0,"ports":[],"#,
        r#""spare_ports":[]},"excuse":null}"#,
        "\n",
    ),
    tags: [
        "d49f9312573accd1eca46677c847624123f839a8ba4f5f97c2d03cfcfc5e285a",
        "972dfea39dd6ca8128b4b6e35fe5769050a06ca96d4632c786a321ecf4057e5a",
    ],
};

const REFUSAL: Recording = Recording {
    payload: concat!(
        r#"{"refused":["the nodes disagree on the version of muster's protocol: "#,
        r#"node 0 (old) has 1, but host-1 (from 192.0.2.1) has 3","#,
        r#""Start every node with the same muster and the same options."]}"#,
        "\n",
    ),
    tags: [
        "2c994a8f390d67fdd1b57df216d29ca59d33563a70d3d22c2d1b00966d6010a1",
        "4f119534731b496f6b46222d4d1e46a49132ef5a705519164df9db733377a58e",
    ],
};

impl Recording {
    /// All that the old node sends, its greeting included.
    fn bytes(&self, token: Option<&str>) -> Vec<u8> {
        let at = usize::from(token.is_some());
        let (length, tag) = (self.payload.len() as u32, Hash::from_hex(self.tags[at]).unwrap());
        [GREETINGS[at], &length.to_be_bytes()[..], tag.as_bytes(), self.payload.as_bytes()].concat()
    }
}

fn token_of(text: Option<&str>) -> Option<Token> {
    text.map(|text| Token::new(text.into()))
}

fn node(index: u32, token: Option<&str>) -> RendezvousConfig {
    RendezvousConfig { token: token_of(token), ..config(index, 2) }
}

/// The framing of an old node on this `side`, once the subject has `sent` its greeting.
fn old_framing(side: Side, token: Option<&str>, sent: &[u8]) -> Framing {
    let (old, new) = (&GREETINGS[usize::from(token.is_some())][..], &sent[..GREETING_BYTES]);
    let greetings = if side == Side::Listener { [old, new] } else { [new, old] };
    Framing::new(side, token_of(token).as_ref(), &greetings.concat(), PeerFault::Tampered)
}

/// The payload of the one frame that the subject has sent to an old node on this `side`.
fn only_frame(side: Side, token: Option<&str>, sent: &[u8]) -> Bytes {
    let mut frames = BytesMut::from(&sent[GREETING_BYTES..]);
    let payload = old_framing(side, token, sent).open(&mut frames).unwrap().unwrap();
    assert!(frames.is_empty());
    payload
}

#[track_caller]
fn assert_not_admitted(subject: &Subject) {
    assert!(subject.has_closed);
    assert_eq!(subject.assignment(), None);
    assert!(!subject.events().any(|event| matches!(event, Event::NodeJoined { .. })));
}

/// Why a subject that dials has not reached its coordinator.
fn dialling_fault(subject: &mut Subject) -> Option<&PeerFault> {
    subject.handle(Duration::from_secs(5), Input::Tick);
    subject.events().find_map(|event| match event {
        Event::Waiting(Absence::Coordinator { fault, .. }) => Some(fault),
        _ => None,
    })
}

#[test]
fn frames_are_sealed_as_the_release_sealed_them() {
    for token in TOKENS {
        let sent = Subject::listening(node(0, token)).take_sent();
        for (side, recording) in [(Side::Dialler, HELLO), (Side::Listener, REFUSAL)] {
            let frame = old_framing(side, token, &sent).seal(recording.payload.as_bytes());
            assert_eq!(frame, recording.bytes(token)[GREETING_BYTES..]);
        }
    }
}

#[test]
fn an_older_node_that_dials_is_refused_at_both_ends() {
    for token in TOKENS {
        let mut subject = Subject::listening(node(0, token));
        HELLO.bytes(token).chunks(7).for_each(|piece| subject.receive(piece));
        assert_not_admitted(&subject);
        let answer = only_frame(Side::Dialler, token, &subject.take_sent());
        let Some(Cause::Aborted(reason)) = subject.cause() else { panic!("the job goes on") };
        let both = "protocol: node 0 (host-0) has 3, but old (from 192.0.2.1) has 1";
        assert!(reason[0].as_str().ends_with(both), "{reason}");
        assert_eq!(Message::decode(&answer), Ok(CoordinatorMessage::Refused(reason.clone())));
    }
}

#[test]
fn an_older_coordinator_gets_only_the_introduction_and_its_refusal_is_read() {
    for token in TOKENS {
        let mut subject = Subject::dialling(node(1, token));
        REFUSAL.bytes(token).chunks(7).for_each(|piece| subject.receive(piece));
        assert_not_admitted(&subject);
        assert_eq!(subject.events().next(), None);
        let hello = only_frame(Side::Listener, token, &subject.take_sent());
        assert_eq!(hello, "{\"protocol\":3,\"job\":\"ours\",\"hostname\":\"host-1\"}\n");
        let Some(Cause::Aborted(reason)) = subject.cause() else { panic!("the job goes on") };
        let both = "protocol: node 0 (old) has 1, but host-1 (from 192.0.2.1) has 3";
        assert!(reason[0].as_str().ends_with(both), "{reason}");
    }
}

#[test]
fn an_older_node_without_the_same_token_cannot_end_the_job() {
    for (ours, theirs, fault) in [
        (Some("another"), Some(SECRET), PeerFault::WrongToken),
        (Some(SECRET), None, PeerFault::LacksToken),
        (None, Some(SECRET), PeerFault::HasToken),
    ] {
        let mut listener = Subject::listening(node(0, ours));
        listener.receive(&HELLO.bytes(theirs));
        assert_not_admitted(&listener);
        assert_eq!((listener.strangers(), listener.cause()), (vec![&fault], None));
        assert_eq!(listener.take_sent()[GREETING_BYTES..], DENIAL);

        let mut dialler = Subject::dialling(node(1, ours));
        dialler.receive(&REFUSAL.bytes(theirs));
        assert_eq!(dialling_fault(&mut dialler), Some(&fault));
        assert_eq!(dialler.cause(), None);
    }
}

/// Otherwise a connection with a token could be talked out of its encryption.
#[test]
fn not_even_this_versions_messages_admit_anyone_over_the_old_framing() {
    for token in TOKENS {
        let send = |subject: &mut Subject, side, payload: Bytes| {
            subject.receive(GREETINGS[usize::from(token.is_some())]);
            let frame = old_framing(side, token, &subject.take_sent()).seal(&payload);
            subject.receive(&frame);
            assert_not_admitted(subject);
        };
        let hello = Hello::new(&node(1, token), AgentId([1; _]));
        send(&mut Subject::listening(node(0, token)), Side::Dialler, hello.encode());

        let mut dialler = Subject::dialling(node(1, token));
        send(&mut dialler, Side::Listener, admitted().encode());
        assert_eq!(dialling_fault(&mut dialler), Some(&PeerFault::OutOfTurn));
    }
}

#[test]
fn protocol_2_has_the_old_framing_too_and_is_refused_by_name() {
    let mut subject = Subject::listening(node(0, None));
    let framing = old_framing(Side::Dialler, None, &subject.take_sent());
    let hello = HELLO.payload.replace("\"protocol\":1", "\"protocol\":2");
    subject.receive(&[&GREETINGS[0][..], &framing.seal(hello.as_bytes())].concat());
    assert_not_admitted(&subject);
    let Some(Cause::Aborted(reason)) = subject.cause() else { panic!("the job goes on") };
    assert!(reason[0].as_str().ends_with("old (from 192.0.2.1) has 2"), "{reason}");
}

#[test]
fn an_older_node_cannot_claim_memory() {
    let mut subject = Subject::listening(node(0, Some(SECRET)));
    let mut header = DENIAL;
    header[1] = 2;
    subject.receive(&[&GREETINGS[1][..], &header].concat());
    assert_eq!(subject.strangers(), [&PeerFault::TooLong(128 << 10)]);
}
