//! The channel's bytes, chosen and arbitrary, with and without a token.

use std::iter;

use memchr::memmem;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::protocol::channel::{Channel, MAX_FIRST_MESSAGE_BYTES};
use crate::protocol::{Bytes, MAX_PAYLOAD_BYTES, Side, Token};
use crate::testing::seeded;
use crate::types::PeerFault;

const SECRET: &str = "open sesame";
const ENCRYPTED: Option<&str> = Some(SECRET);
const PLAIN: Option<&str> = None;

fn channel(side: Side, token: Option<&str>, nonce: u8) -> Channel {
    Channel::new(side, token.map(|text| Token::new(text.into())).as_ref(), [nonce; _])
}

fn transmit(sender: &mut Channel) -> Vec<u8> {
    Vec::from_iter(iter::from_fn(|| sender.poll_transmit())).concat()
}

fn receive(receiver: &mut Channel, bytes: &[u8]) -> Result<Option<Bytes>, PeerFault> {
    receiver.feed(bytes);
    receiver.next_message()
}

/// The bytes that carry these messages.
fn encode(sender: &mut Channel, messages: &[impl AsRef<[u8]>]) -> Vec<u8> {
    messages.iter().for_each(|message| sender.send(Bytes::copy_from_slice(message.as_ref())));
    transmit(sender)
}

/// Feeds the bytes in pieces of this size, and gives the messages up to the first fault.
fn decode(receiver: &mut Channel, bytes: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let mut messages = Vec::new();
    for piece in bytes.chunks(piece) {
        receiver.feed(piece);
        messages.extend(iter::from_fn(|| receiver.next_message().ok()?).map(Vec::from));
    }
    messages
}

/// A listener and a dialler after all that precedes the first message.
struct Pair {
    listener: Channel,
    dialler: Channel,
    from_listener: Vec<u8>,
    from_dialler: Vec<u8>,
}

impl Pair {
    fn with_tokens(listener: Option<&str>, dialler: Option<&str>) -> Self {
        let (mut listener, mut dialler) =
            (channel(Side::Listener, listener, 1), channel(Side::Dialler, dialler, 0));
        let pass = |sender: &mut Channel, receiver: &mut Channel| {
            let bytes = transmit(sender);
            assert!(!matches!(receive(receiver, &bytes), Ok(Some(_))));
            bytes
        };
        let greeting = pass(&mut listener, &mut dialler);
        let from_dialler = pass(&mut dialler, &mut listener);
        let from_listener = [greeting, pass(&mut listener, &mut dialler)].concat();
        Self { listener, dialler, from_listener, from_dialler }
    }

    fn open(token: Option<&str>) -> Self {
        let pair = Self::with_tokens(token, token);
        assert!(pair.listener.is_open() && pair.dialler.is_open());
        pair
    }
}

#[test]
fn messages_arrive_whole_however_they_are_cut() {
    for token in [ENCRYPTED, PLAIN] {
        let Pair { mut listener, mut dialler, .. } = Pair::open(token);
        // The long one spans several records.
        let sent = [b"one".to_vec(), vec![7; 150_000], b"two".to_vec()];
        assert!(decode(&mut listener, &encode(&mut dialler, &sent), 1) == sent);
        assert!(decode(&mut dialler, &encode(&mut listener, &sent), usize::MAX) == sent);
    }
}

#[test]
fn each_end_can_say_how_the_tokens_differ() {
    for (tokens, at_listener, at_dialler) in [
        ([Some("a"), Some("b")], PeerFault::WrongToken, PeerFault::WrongToken),
        ([Some("a"), None], PeerFault::LacksToken, PeerFault::HasToken),
        ([None, Some("b")], PeerFault::HasToken, PeerFault::LacksToken),
    ] {
        let Pair { mut listener, mut dialler, .. } = Pair::with_tokens(tokens[0], tokens[1]);
        assert_eq!(listener.next_message(), Err(at_listener));
        assert_eq!(dialler.next_message(), Err(at_dialler));
    }
}

#[test]
fn only_without_a_token_can_messages_be_read_on_the_wire() {
    const STACK: &str = "File \"train.py\", line 80";
    let is_readable = |token| {
        let Pair { mut listener, mut dialler, from_listener, from_dialler } = Pair::open(token);
        [(from_listener, &mut listener), (from_dialler, &mut dialler)].map(|(before, sender)| {
            let wire = [before, encode(sender, &[STACK])].concat();
            assert_eq!(memmem::find(&wire, SECRET.as_bytes()), None);
            memmem::find(&wire, STACK.as_bytes()).is_some()
        })
    };
    assert_eq!((is_readable(ENCRYPTED), is_readable(PLAIN)), ([false; 2], [true; 2]));
}

#[test]
fn nothing_is_sent_to_an_end_that_has_not_proved_the_token() {
    for dialler in [Some("a guess"), None] {
        let Pair { mut listener, .. } = Pair::with_tokens(ENCRYPTED, dialler);
        assert_eq!(encode(&mut listener, &["start"]), b"");
    }
}

#[test]
fn no_bit_of_a_record_can_be_changed() {
    let length = encode(&mut Pair::open(ENCRYPTED).dialler, &["stop"]).len();
    for bit in 0..length * 8 {
        let Pair { mut listener, mut dialler, .. } = Pair::open(ENCRYPTED);
        let mut changed = encode(&mut dialler, &["stop"]);
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!matches!(receive(&mut listener, &changed), Ok(Some(_))), "bit {bit}");
    }
}

#[test]
fn no_byte_of_the_diallers_greeting_or_proof_can_be_changed() {
    let honest = Pair::open(ENCRYPTED).from_dialler;
    let is_accepted = |bytes: &[u8]| {
        let mut listener = channel(Side::Listener, ENCRYPTED, 1);
        receive(&mut listener, bytes).is_ok() && listener.is_open()
    };
    assert!(is_accepted(&honest));
    for at in 0..honest.len() {
        let mut changed = honest.clone();
        changed[at] ^= 2;
        assert!(!is_accepted(&changed), "byte {at}");
    }
}

#[test]
fn a_record_is_good_once_in_one_direction_of_one_connection() {
    let Pair { mut listener, mut dialler, from_dialler, .. } = Pair::open(ENCRYPTED);
    let honest = encode(&mut dialler, &["stop"]);
    assert_eq!(receive(&mut listener, &honest), Ok(Some("stop".into())));
    assert_eq!(receive(&mut listener, &honest), Err(PeerFault::Tampered));
    assert_eq!(receive(&mut dialler, &honest), Err(PeerFault::Tampered));
    assert_eq!(receive(&mut Pair::open(ENCRYPTED).listener, &honest), Err(PeerFault::Tampered));

    let whole_call = [from_dialler, honest].concat();
    let replay_to = |nonce| receive(&mut channel(Side::Listener, ENCRYPTED, nonce), &whole_call);
    assert_eq!(replay_to(2), Err(PeerFault::WrongToken));
    // Even a listener that repeats its greeting has drawn another key.
    assert_eq!(replay_to(1), Err(PeerFault::Tampered));
}

#[test]
fn a_stranger_is_known_by_its_first_byte() {
    for side in [Side::Listener, Side::Dialler] {
        assert_eq!(receive(&mut channel(side, PLAIN, 0), b"G"), Err(PeerFault::NotMuster));
    }
}

#[test]
fn too_long_a_message_is_refused_by_its_start_and_the_first_must_be_short() {
    for token in [ENCRYPTED, PLAIN] {
        let announce = |earlier: &[&str], length| {
            let Pair { mut listener, mut dialler, .. } = Pair::open(token);
            decode(&mut listener, &encode(&mut dialler, earlier), usize::MAX);
            dialler.send(vec![0; length].into());
            receive(&mut listener, &dialler.poll_transmit().unwrap())
        };
        let (long, too_long) = (MAX_FIRST_MESSAGE_BYTES + 1, 2 * MAX_PAYLOAD_BYTES);
        assert_eq!(announce(&[], MAX_FIRST_MESSAGE_BYTES), Ok(None));
        assert_eq!(announce(&[], long), Err(PeerFault::TooLong(long)));
        assert_eq!(announce(&["hello"], MAX_PAYLOAD_BYTES), Ok(None));
        assert_eq!(announce(&["hello"], too_long), Err(PeerFault::TooLong(too_long)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_messages_arrive_as_sent(
        token in prop::sample::select(vec![ENCRYPTED, PLAIN]),
        sent in vec(vec(any::<u8>(), 0..300), 0..8),
        piece in 1..500usize,
    ) {
        let Pair { mut listener, mut dialler, .. } = Pair::open(token);
        prop_assert_eq!(decode(&mut listener, &encode(&mut dialler, &sent), piece), sent);
    }

    #[test]
    fn a_damaged_stream_yields_only_messages_that_were_sent_and_in_order(
        sent in vec(vec(any::<u8>(), 0..60), 1..6),
        (at, lost, added) in (any::<Index>(), 0..100usize, vec(any::<u8>(), 0..50)),
        piece in 1..200usize,
    ) {
        let Pair { mut listener, mut dialler, .. } = Pair::open(ENCRYPTED);
        let records = sent.iter().flat_map(|message| encode(&mut dialler, &[message]));
        let mut bytes: Vec<_> = records.collect();
        let start = at.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + lost), added);
        prop_assert!(sent.starts_with(&decode(&mut listener, &bytes, piece)));
    }

    /// The noise follows nothing, the magic, or a whole greeting that claims a token.
    #[test]
    fn noise_is_never_a_message(
        token in prop::sample::select(vec![ENCRYPTED, PLAIN]),
        kept in prop::sample::select(vec![0, b"muster\n".len(), usize::MAX]),
        noise in vec(0..3u8, 0..300),
        piece in 1..100usize,
    ) {
        let mut bytes = transmit(&mut channel(Side::Listener, ENCRYPTED, 0));
        bytes.truncate(kept);
        bytes.extend(noise);
        prop_assert!(decode(&mut channel(Side::Listener, token, 1), &bytes, piece).is_empty());
    }
}
