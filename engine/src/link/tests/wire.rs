//! Frames and messages, chosen and arbitrary.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::{meeting, seeded};
use crate::link::attendee::Attendee;
use crate::link::chair::Chair;
use crate::link::message::{Hello, Message, ToHub, ToMember};
use crate::link::wire::{Channel, DENIAL, Fault, Item, Payload, Side};
use crate::link::{News, Token};

/// A hub and a dialler that have greeted each other.
fn pair(tokens: [Option<&str>; 2], hub_nonce: u8) -> (Channel, Channel) {
    let [hub, dialler] = tokens.map(|token| token.map(|text| Token::new(text.into())));
    let mut hub = Channel::new(Side::Hub, hub.as_ref(), [hub_nonce; 32]);
    let mut dialler = Channel::new(Side::Dialler, dialler.as_ref(), [0; 32]);
    assert_eq!(receive(&mut dialler, hub.greeting()), Ok(Some(Item::Greeting)));
    assert_eq!(receive(&mut hub, dialler.greeting()), Ok(Some(Item::Greeting)));
    (hub, dialler)
}

fn frame(sender: &mut Channel, text: &str) -> Vec<u8> {
    [sender.seal(&Payload::new(text.into())), text.into()].concat()
}

fn receive(channel: &mut Channel, bytes: &[u8]) -> Result<Option<Item>, Fault> {
    channel.feed(bytes);
    channel.open()
}

const SAME: [Option<&str>; 2] = [Some("open sesame"); 2];

#[test]
fn frames_arrive_whole_however_they_are_cut() {
    let (mut hub, mut dialler) = pair(SAME, 1);
    let bytes = [frame(&mut dialler, "one"), frame(&mut dialler, "two")].concat();
    let items: Vec<_> = bytes.iter().filter_map(|&b| receive(&mut hub, &[b]).unwrap()).collect();
    assert_eq!(items, [Item::Payload("one".into()), Item::Payload("two".into())]);
}

#[test]
fn each_end_can_say_how_the_tokens_differ() {
    for (tokens, at_hub, at_dialler) in [
        ([Some("a"), Some("b")], Fault::WrongToken, Fault::WrongToken),
        ([Some("a"), None], Fault::LacksToken, Fault::HasToken),
        ([None, Some("b")], Fault::HasToken, Fault::LacksToken),
    ] {
        let (mut hub, mut dialler) = pair(tokens, 1);
        assert_eq!(receive(&mut hub, &frame(&mut dialler, "hello")), Err(at_hub));
        assert_eq!(receive(&mut dialler, &DENIAL), Err(at_dialler));
    }
}

#[test]
fn no_bit_of_a_frame_can_be_changed() {
    let honest = frame(&mut pair(SAME, 1).1, "stop");
    for bit in 0..honest.len() * 8 {
        let mut changed = honest.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!matches!(receive(&mut pair(SAME, 1).0, &changed), Ok(Some(_))), "bit {bit}");
    }
}

#[test]
fn a_frame_is_good_once_in_one_direction_of_one_connection() {
    let (mut hub, mut dialler) = pair(SAME, 1);
    let honest = frame(&mut dialler, "stop");
    assert!(receive(&mut hub, &honest).is_ok());
    assert_eq!(receive(&mut hub, &honest), Err(Fault::Tampered));
    assert!(receive(&mut dialler, &honest).is_err());
    assert!(receive(&mut pair(SAME, 2).0, &honest).is_err());
}

#[test]
fn a_stranger_is_known_by_its_first_byte_and_cannot_claim_memory() {
    let mut hub = Channel::new(Side::Hub, None, [0; 32]);
    assert_eq!(receive(&mut hub, b"G"), Err(Fault::NotMuster));
    let mut header = DENIAL;
    header[1] = 2;
    assert_eq!(receive(&mut pair(SAME, 1).0, &header), Err(Fault::TooLong(128 << 10)));
}

/// Feeds the bytes in pieces of this size, and gives the payloads up to the first fault.
fn payloads(channel: &mut Channel, bytes: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let mut payloads = Vec::new();
    for piece in bytes.chunks(piece) {
        channel.feed(piece);
        loop {
            match channel.open() {
                Ok(Some(Item::Payload(payload))) => payloads.push(payload),
                Ok(Some(Item::Greeting)) => {}
                Ok(None) => break,
                Err(_) => return payloads,
            }
        }
    }
    payloads
}

fn frames(sender: &mut Channel, sent: &[Vec<u8>]) -> Vec<u8> {
    let frame = |bytes: &Vec<u8>| [sender.seal(&Payload::new(bytes.clone())), bytes.clone()];
    sent.iter().flat_map(frame).flatten().collect()
}

/// Values at and past the edges of what any field takes.
fn any_value() -> impl Strategy<Value = Value> {
    let numbers = [0, 1, 2, 3, 65_535, 65_536, u32::MAX.into(), u64::MAX].map(Value::from);
    let others = [json!(null), json!(-1), json!([]), json!([0, 7, 7]), json!("\u{1b}[2J\u{7}a,b")];
    prop::sample::select([&numbers[..], &others].concat())
}

/// The message, with one of its innermost values replaced.
fn spoil(mut message: Value, at: Index, new: Value) -> Vec<u8> {
    fn leaves(value: &mut Value) -> Vec<&mut Value> {
        match value {
            Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
            leaf => vec![leaf],
        }
    }
    **at.get_mut(&mut leaves(&mut message)) = new;
    format!("{message}\n").into_bytes()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_frames_arrive_as_sent(sent in vec(vec(any::<u8>(), 0..300), 0..8), piece in 1..500usize) {
        let (mut hub, mut dialler) = pair(SAME, 1);
        prop_assert_eq!(payloads(&mut hub, &frames(&mut dialler, &sent), piece), sent);
    }

    #[test]
    fn a_damaged_stream_yields_only_frames_that_were_sent_and_in_order(
        sent in vec(vec(any::<u8>(), 0..60), 1..6),
        (at, lost, added) in (any::<Index>(), 0..100usize, vec(any::<u8>(), 0..50)),
        piece in 1..200usize,
    ) {
        let (mut hub, mut dialler) = pair(SAME, 1);
        let mut bytes = frames(&mut dialler, &sent);
        let start = at.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + lost), added);
        prop_assert!(sent.starts_with(&payloads(&mut hub, &bytes, piece)));
    }

    #[test]
    fn noise_is_never_a_frame(has_magic: bool, noise in vec(0..3u8, 0..300), piece in 1..100usize) {
        let bytes = [if has_magic { &b"muster\n"[..] } else { b"" }, &noise].concat();
        prop_assert!(payloads(&mut Channel::new(Side::Hub, None, [1; 32]), &bytes, piece).is_empty());
    }

    #[test]
    fn a_parcel_may_hold_any_bytes(bytes in vec(any::<u8>(), 0..100)) {
        let parcel = ToHub::Parcel(bytes);
        prop_assert_eq!(ToHub::decode(&parcel.clone().encode().bytes), Ok(parcel));
    }

    #[test]
    fn a_spoilt_hello_cannot_break_the_hub_or_reach_a_terminal(at: Index, new in any_value()) {
        let [mut hub, mut member] = [0, 1].map(|index| meeting(index, 2));
        (hub.card.ports, member.card.ports) = (vec![7], vec![8]);
        let mut chair = Chair::new(&hub, Hello::new(&hub, [0; 32]));
        let hello = spoil(json!(Hello::new(&member, [1; 32])), at, new);
        chair.greet(Default::default(), 1, [192, 0, 2, 1].into(), &hello);
        let deeds = format!("{:?}", chair.take_deeds());
        // serde's own errors spell a control character out, which is harmless.
        let has_control = deeds.replace(r"\\u", "").contains(r"\u");
        prop_assert!(deeds.contains("Send(1") && !has_control, "{}", deeds);
    }

    #[test]
    fn a_spoilt_seat_is_taken_only_if_it_can_be_this_members(at: Index, new in any_value()) {
        let seat = json!({
            "a": {"place": {"index": 1, "node_rank": 1, "ranks": {"start": 1, "end": 2}}},
            "b": {"table": {
                "node_count": 2, "world_size": 2, "workers_of_hub": 1,
                "peers": [], "spare_ports": [], "imbalance": null,
            }},
        });
        let seat: Value = serde_json::from_slice(&spoil(seat, at, new)).unwrap();
        let member = meeting(1, 2);
        let mut attendee = Attendee::new(&member);
        let result = ["a", "b"].into_iter().try_for_each(|part| {
            attendee.receive(&member, ToMember::decode(format!("{}\n", seat[part]).as_bytes())?)
        });
        match &attendee.news[..] {
            [News::Seated(seat)] => {
                prop_assert_eq!((seat.place.index, seat.place.ranks.len()), (1, 1));
                prop_assert!(seat.place.ranks.end <= seat.table.world_size);
                prop_assert!(seat.place.node_rank < seat.table.node_count);
            }
            _ => prop_assert!(result.is_err()),
        }
    }
}
