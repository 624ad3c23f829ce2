//! Frames, and the proof that they come from someone who knows the token.
//!
//! The hub greets first, so that a dialler never writes to a port that is not muster's. A greeting
//! is the magic, a byte that says whether there is a token, and a nonce. The connection's key is
//! the keyed BLAKE3 hash of both greetings under the token, which is empty if there is none.
//!
//! A frame is the payload's length, a tag and the payload. The tag is the keyed hash of the
//! sender's side, the frame's number and the payload's digest, so no frame can be forged, replayed,
//! reordered or reflected. Each end's first frame is its proof.
//!
//! This layout is the same in every version of the protocol.

use std::io;
use std::sync::Arc;

use blake3::{Hash, Hasher};

use super::{PARCEL_BYTES, Token};

const MAGIC: &[u8] = b"muster\n";
const KEY_CONTEXT: &str = "muster link: the key for MUSTER_TOKEN";
const NONCE_BYTES: usize = 32;
const GREETING_BYTES: usize = MAGIC.len() + 1 + NONCE_BYTES;
const HEADER_BYTES: usize = 4 + 32;
/// The most that someone may send who has proved nothing yet.
const FIRST_FRAME_BYTES: usize = 64 << 10;
const FRAME_BYTES: usize = PARCEL_BYTES + (1 << 20);

/// The answer to a failed proof. A real frame would be something to guess the token against.
pub(super) const DENIAL: [u8; HEADER_BYTES] = [0; HEADER_BYTES];

pub(super) type Nonce = [u8; NONCE_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Hub,
    Dialler,
}

/// What is wrong with the other end, as a clause about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("it does not speak muster's protocol")]
    NotMuster,
    #[error("it announced a message of {0} bytes, which is over the limit")]
    TooLong(usize),
    #[error("its MUSTER_TOKEN differs from this node's")]
    WrongToken,
    #[error("it has no MUSTER_TOKEN, and this node has one")]
    LacksToken,
    #[error("it has a MUSTER_TOKEN, and this node has none")]
    HasToken,
    #[error("a message from it failed authentication")]
    Tampered,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Item {
    /// The other end's greeting has come, and frames can be sealed.
    Greeting,
    Payload(Vec<u8>),
}

/// Bytes to send, hashed once however many connections carry them.
#[derive(Clone)]
pub(super) struct Payload {
    pub(super) bytes: Arc<[u8]>,
    digest: Hash,
}

impl Payload {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { digest: blake3::hash(&bytes), bytes: bytes.into() }
    }
}

/// One end of a connection.
pub(super) struct Channel {
    side: Side,
    greeting: Vec<u8>,
    /// The token's, and once the other end has greeted, this connection's alone.
    key: [u8; 32],
    /// What a failed proof means; `None` until the other end has greeted.
    bad_proof: Option<Fault>,
    sent: u64,
    received: u64,
    input: Vec<u8>,
}

impl Channel {
    pub(super) fn new(side: Side, token: Option<&Token>, nonce: Nonce) -> Self {
        Self {
            side,
            greeting: [MAGIC, &[token.is_some().into()], &nonce].concat(),
            key: blake3::derive_key(KEY_CONTEXT, token.map_or(&[], Token::bytes)),
            bad_proof: None,
            sent: 0,
            received: 0,
            input: Vec::new(),
        }
    }

    pub(super) fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    /// The header to send before `payload`.
    pub(super) fn seal(&mut self, payload: &Payload) -> Vec<u8> {
        let tag = self.tag(self.side, self.sent, &payload.digest);
        self.sent += 1;
        [&(payload.bytes.len() as u32).to_be_bytes()[..], tag.as_bytes()].concat()
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// The next item, if all of it has come. A fault is the end of the channel.
    pub(super) fn open(&mut self) -> Result<Option<Item>, Fault> {
        let Some(bad_proof) = self.bad_proof else { return self.open_greeting() };
        let Some((header, rest)) = self.input.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let (limit, fault) = match self.received {
            0 => (FIRST_FRAME_BYTES, bad_proof),
            _ => (FRAME_BYTES, Fault::Tampered),
        };
        let [a, b, c, d, tag @ ..] = *header;
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > limit {
            return Err(Fault::TooLong(length));
        }
        let Some(payload) = rest.get(..length) else { return Ok(None) };
        let sender = if self.side == Side::Hub { Side::Dialler } else { Side::Hub };
        // Comparing a `Hash` takes constant time.
        if self.tag(sender, self.received, &blake3::hash(payload)) != tag {
            return Err(fault);
        }
        let payload = payload.to_vec();
        self.received += 1;
        self.input = self.input.split_off(HEADER_BYTES + length);
        Ok(Some(Item::Payload(payload)))
    }

    fn open_greeting(&mut self) -> Result<Option<Item>, Fault> {
        if self.input.iter().zip(MAGIC).any(|(byte, expected)| byte != expected) {
            return Err(Fault::NotMuster);
        }
        let Some(theirs) = self.input.get(..GREETING_BYTES) else { return Ok(None) };
        let ours = &self.greeting[..];
        let both = if self.side == Side::Hub { [ours, theirs] } else { [theirs, ours] };
        self.key = blake3::keyed_hash(&self.key, &both.concat()).into();
        self.bad_proof = Some(match [ours, theirs].map(|greeting| greeting[MAGIC.len()] != 0) {
            [true, true] => Fault::WrongToken,
            [true, false] => Fault::LacksToken,
            [false, true] => Fault::HasToken,
            [false, false] => Fault::NotMuster,
        });
        self.input.drain(..GREETING_BYTES);
        Ok(Some(Item::Greeting))
    }

    fn tag(&self, sender: Side, number: u64, digest: &Hash) -> Hash {
        let mut hasher = Hasher::new_keyed(&self.key);
        hasher.update(&[sender as u8]).update(&number.to_be_bytes()).update(digest.as_bytes());
        hasher.finalize()
    }
}

/// Bytes that nobody can predict.
pub(super) fn nonce() -> io::Result<Nonce> {
    let mut nonce = [0; NONCE_BYTES];
    // SAFETY: the pointer and the length are those of one array.
    let filled = unsafe { libc::getrandom(nonce.as_mut_ptr().cast(), NONCE_BYTES, 0) };
    if filled == NONCE_BYTES as isize { Ok(nonce) } else { Err(io::Error::last_os_error()) }
}
