//! From a connection's bytes to whole messages, and back.
//!
//! The listener greets first, so that a dialler never writes to a port that is not muster's. A
//! greeting says whether its sender has a token. With one, the ends then run the Noise handshake
//! `NNpsk0`, in which each proves that it knows the token, and all that follows is encrypted in
//! records of up to 64 KiB. Without a token there is nothing to prove, and messages travel as they
//! are. Either way, each message follows its length.
//!
//! Messages are encrypted only as the socket takes them, so a broadcast to thousands of nodes
//! holds one copy of its bytes.

use std::collections::VecDeque;
use std::mem;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use snow::{HandshakeState, TransportState};

use super::{MAX_PAYLOAD_BYTES, Token, version_1};
use crate::types::PeerFault;

const MAGIC: &[u8] = b"muster\n";
/// In this part of its greeting, protocol 1 has random bytes. That tells the two protocols apart.
const MARKER: &[u8; 16] = b"noise or plain\n\0";
const GREETING_BYTES: usize = MAGIC.len() + 1 + MARKER.len() + size_of::<Nonce>();

const NOISE_PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const KEY_CONTEXT: &str = "muster link: the Noise key for MUSTER_TOKEN";
const TAG_BYTES: usize = 16;
/// A public key and a tag.
const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;
const MAX_PLAINTEXT_BYTES: usize = u16::MAX as usize - TAG_BYTES;
/// The answer to a failed handshake: an empty record.
const DENIAL: &[u8] = &[0, 0];

/// The most that someone may send who has not joined yet.
pub(super) const MAX_FIRST_MESSAGE_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);

/// Makes each connection's greeting differ, so that no handshake can be replayed.
pub(super) type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Listener,
    Dialler,
}

impl Side {
    pub(super) fn other(self) -> Self {
        if self == Self::Listener { Self::Dialler } else { Self::Listener }
    }
}

enum Stage {
    Greeting,
    Handshake(Box<HandshakeState>),
    Encrypted(Box<TransportState>),
    Plain,
    Version1(version_1::Framing),
    Failed(PeerFault),
}

/// One end of a connection.
pub(super) struct Channel {
    side: Side,
    token: Option<Token>,
    greeting: Bytes,
    stage: Stage,
    has_had_message: bool,
    received: BytesMut,
    decrypted: BytesMut,
    /// Bytes that go out as they are, before any message.
    preamble: BytesMut,
    unsent: VecDeque<Bytes>,
}

impl Channel {
    pub(super) fn new(side: Side, token: Option<&Token>, nonce: Nonce) -> Self {
        let greeting = Bytes::from([MAGIC, &[token.is_some().into()], MARKER, &nonce].concat());
        Self {
            side,
            token: token.cloned(),
            preamble: if side == Side::Listener { greeting[..].into() } else { BytesMut::new() },
            greeting,
            stage: Stage::Greeting,
            has_had_message: false,
            received: BytesMut::new(),
            decrypted: BytesMut::new(),
            unsent: VecDeque::new(),
        }
    }

    /// Whether messages can be sent.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Encrypted(_) | Stage::Plain | Stage::Version1(_))
    }

    pub(super) fn is_encrypted(&self) -> bool {
        matches!(self.stage, Stage::Encrypted(_))
    }

    pub(super) fn is_version_1(&self) -> bool {
        matches!(self.stage, Stage::Version1(_))
    }

    pub(super) fn send(&mut self, message: Bytes) {
        match &self.stage {
            Stage::Version1(framing) => self.preamble.put(framing.seal(&message)),
            _ => self
                .unsent
                .extend([Bytes::from_owner((message.len() as u32).to_be_bytes()), message]),
        }
    }

    /// The next bytes for the socket.
    pub(super) fn poll_transmit(&mut self) -> Option<Bytes> {
        let mut bytes = mem::take(&mut self.preamble);
        let mut plaintext = BytesMut::new().limit(MAX_PLAINTEXT_BYTES);
        while let (true, Some(next)) =
            (self.is_open() && plaintext.has_remaining_mut(), self.unsent.front_mut())
        {
            plaintext.put(next.split_to(next.len().min(plaintext.remaining_mut())));
            self.unsent.pop_front_if(|next| next.is_empty());
        }
        match (&mut self.stage, plaintext.into_inner()) {
            (Stage::Encrypted(noise), plaintext) if !plaintext.is_empty() => {
                let length = plaintext.len() + TAG_BYTES;
                put_record(&mut bytes, length, |record| noise.write_message(&plaintext, record))
                    .ok()?;
            }
            (_, plaintext) => bytes.unsplit(plaintext),
        }
        (!bytes.is_empty()).then(|| bytes.freeze())
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.received.extend_from_slice(bytes);
    }

    /// The next message, if all of it has come. A fault is the end of the channel.
    pub(super) fn next_message(&mut self) -> Result<Option<Bytes>, PeerFault> {
        self.advance().inspect_err(|fault| {
            match mem::replace(&mut self.stage, Stage::Failed(fault.clone())) {
                Stage::Handshake(_) if self.side == Side::Listener => self.preamble.put(DENIAL),
                Stage::Version1(_) if self.side == Side::Listener => {
                    self.preamble.put(&version_1::DENIAL[..]);
                }
                _ => {}
            }
        })
    }

    fn advance(&mut self) -> Result<Option<Bytes>, PeerFault> {
        let limit = if self.has_had_message { MAX_MESSAGE_BYTES } else { MAX_FIRST_MESSAGE_BYTES };
        loop {
            let plaintext = match &self.stage {
                Stage::Failed(fault) => return Err(fault.clone()),
                Stage::Version1(framing) => return framing.open(&mut self.received),
                Stage::Plain => &mut self.received,
                _ => &mut self.decrypted,
            };
            if let Some(message) = take_message(plaintext, limit)? {
                self.has_had_message = true;
                return Ok(Some(message));
            }
            let has_advanced = match self.stage {
                Stage::Greeting => self.read_greeting()?,
                Stage::Plain => false,
                _ => self.read_record()?,
            };
            if !has_advanced {
                return Ok(None);
            }
        }
    }

    fn read_greeting(&mut self) -> Result<bool, PeerFault> {
        if self.received.iter().zip(MAGIC).any(|(byte, expected)| byte != expected) {
            return Err(PeerFault::NotMuster);
        }
        if self.received.len() < GREETING_BYTES {
            return Ok(false);
        }
        let theirs = self.received.split_to(GREETING_BYTES);
        let greetings = match self.side {
            Side::Listener => [&self.greeting[..], &theirs].concat(),
            Side::Dialler => {
                self.preamble.put(self.greeting.clone());
                [&theirs[..], &self.greeting].concat()
            }
        };
        let bad_proof = match (self.token.is_some(), theirs[MAGIC.len()] != 0) {
            (true, true) => PeerFault::WrongToken,
            (true, false) => PeerFault::LacksToken,
            (false, true) => PeerFault::HasToken,
            (false, false) => PeerFault::NotMuster,
        };
        self.stage = match bad_proof {
            _ if !theirs[MAGIC.len() + 1..].starts_with(MARKER) => {
                let token = self.token.as_ref();
                Stage::Version1(version_1::Framing::new(self.side, token, &greetings, bad_proof))
            }
            PeerFault::WrongToken => {
                Stage::Handshake(self.begin_handshake(&greetings).map_err(broken)?)
            }
            PeerFault::NotMuster => Stage::Plain,
            mismatch => return Err(mismatch),
        };
        Ok(true)
    }

    /// Both greetings are the handshake's prologue, so neither can be changed on the way.
    fn begin_handshake(&mut self, greetings: &[u8]) -> Result<Box<HandshakeState>, snow::Error> {
        let key = Token::derive_key(self.token.as_ref(), KEY_CONTEXT);
        let builder =
            snow::Builder::new(NOISE_PATTERN.parse()?).prologue(greetings)?.psk(0, &key)?;
        if self.side == Side::Listener {
            return builder.build_responder().map(Box::new);
        }
        let mut noise = builder.build_initiator()?;
        put_record(&mut self.preamble, HANDSHAKE_BYTES, |record| noise.write_message(&[], record))?;
        Ok(Box::new(noise))
    }

    fn read_record(&mut self) -> Result<bool, PeerFault> {
        let Some(record) = take_record(&mut self.received) else { return Ok(false) };
        if let Stage::Encrypted(noise) = &mut self.stage {
            let start = self.decrypted.len();
            self.decrypted.resize(start + record.len(), 0);
            let length = noise.read_message(&record, &mut self.decrypted[start..]);
            self.decrypted.truncate(start + length.map_err(|_| PeerFault::Tampered)?);
            return Ok(true);
        }
        if let Stage::Handshake(noise) = &mut self.stage {
            noise.read_message(&record, &mut []).map_err(|_| PeerFault::WrongToken)?;
            if self.side == Side::Listener {
                let answer = |record: &mut [u8]| noise.write_message(&[], record);
                put_record(&mut self.preamble, HANDSHAKE_BYTES, answer).map_err(broken)?;
            }
        }
        if let Stage::Handshake(noise) = mem::replace(&mut self.stage, Stage::Greeting) {
            self.stage = Stage::Encrypted(Box::new(noise.into_transport_mode().map_err(broken)?));
        }
        Ok(true)
    }
}

/// Appends a record of `length` bytes, which `write` fills in.
fn put_record(
    bytes: &mut BytesMut,
    length: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> Result<(), snow::Error> {
    bytes.put_u16(length as u16);
    let start = bytes.len();
    bytes.resize(start + length, 0);
    write(&mut bytes[start..]).map(drop)
}

fn take_record(bytes: &mut BytesMut) -> Option<BytesMut> {
    let length = usize::from(u16::from_be_bytes(*bytes.first_chunk()?));
    (bytes.len() >= 2 + length).then(|| bytes.split_to(2 + length).split_off(2))
}

fn take_message(bytes: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, PeerFault> {
    let Some(&length) = bytes.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(length) as usize;
    if length > limit {
        return Err(PeerFault::TooLong(length));
    }
    if bytes.len() < 4 + length {
        return Ok(None);
    }
    bytes.advance(4);
    // A new buffer for the rest, so that a large message's memory is freed with the message.
    let rest = bytes.split_off(length)[..].into();
    Ok(Some(mem::replace(bytes, rest).freeze()))
}

/// The Noise library fails only if the system cannot supply random numbers.
fn broken(error: snow::Error) -> PeerFault {
    PeerFault::Other(format!("the handshake with it failed: {error}").into())
}
