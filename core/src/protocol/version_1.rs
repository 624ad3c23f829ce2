//! Just enough of protocol 1 to tell an older muster why it is refused, and to read its refusal.
//! Protocol 2 has the same framing.
//!
//! Each end sends one frame: the payload's length, a tag and the payload. The tag is a keyed BLAKE3
//! hash of the sender's side, the frame's number and the payload's digest. Its key comes from the
//! token and both greetings. Nobody is ever admitted over such a connection.

use blake3::{Hash, Hasher};
use bytes::{Buf, Bytes, BytesMut};

use super::channel::MAX_FIRST_MESSAGE_BYTES;
use super::{Side, Token};
use crate::types::PeerFault;

const KEY_CONTEXT: &str = "muster link: the key for MUSTER_TOKEN";
const HEADER_BYTES: usize = 4 + 32;

/// The answer to a failed proof. It is all zeros, because a real frame's tag would let the caller
/// test guesses of the token.
pub(super) const DENIAL: [u8; HEADER_BYTES] = [0; HEADER_BYTES];

pub(super) struct Framing {
    key: [u8; 32],
    side: Side,
    /// What a wrong tag means, given which ends have a token.
    bad_proof: PeerFault,
}

impl Framing {
    pub(super) fn new(
        side: Side,
        token: Option<&Token>,
        greetings: &[u8],
        bad_proof: PeerFault,
    ) -> Self {
        let key = blake3::keyed_hash(&Token::derive_key(token, KEY_CONTEXT), greetings).into();
        Self { key, side, bad_proof }
    }

    pub(super) fn seal(&self, payload: &[u8]) -> Bytes {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[..], self.tag(self.side, payload).as_bytes(), payload].concat().into()
    }

    /// Takes the frame out of `received`, if all of it has come.
    pub(super) fn open(&self, received: &mut BytesMut) -> Result<Option<Bytes>, PeerFault> {
        let Some((&[a, b, c, d, tag @ ..], rest)) = received.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > MAX_FIRST_MESSAGE_BYTES {
            return Err(PeerFault::TooLong(length));
        }
        let Some(payload) = rest.get(..length) else { return Ok(None) };
        // Comparing a `Hash` takes constant time.
        if self.tag(self.side.other(), payload) != tag {
            return Err(self.bad_proof.clone());
        }
        received.advance(HEADER_BYTES);
        Ok(Some(received.split_to(length).freeze()))
    }

    fn tag(&self, sender: Side, payload: &[u8]) -> Hash {
        let (sender, frame_number) = (u8::from(sender == Side::Dialler), 0_u64);
        let mut hasher = Hasher::new_keyed(&self.key);
        hasher.update(&[sender]).update(&frame_number.to_be_bytes());
        hasher.update(blake3::hash(payload).as_bytes()).finalize()
    }
}
