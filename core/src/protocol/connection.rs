//! One connection between an agent and the coordinator: its handshake, and its messages.

use std::time::Duration;

use bytes::Bytes;

use super::channel::{Channel, Side};
use super::{CoordinatorMessage, Envelope, Hello, Message, Token};
use crate::types::{AgentId, PeerFault, Round};

/// How long either end waits for the other's first message.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Connection {
    channel: Channel,
}

impl Connection {
    /// `own` never has two connections with one `number`.
    pub(crate) fn new(side: Side, token: Option<&Token>, own: AgentId, number: u64) -> Self {
        let mut nonce = [0; _];
        blake3::Hasher::new()
            .update(&own.0)
            .update(&number.to_be_bytes())
            .finalize_xof()
            .fill(&mut nonce);
        Self { channel: Channel::new(side, token, nonce) }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.channel.is_open()
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.channel.is_encrypted()
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.channel.feed(bytes);
    }

    pub(crate) fn send(&mut self, encoded: Bytes) {
        self.channel.send(encoded);
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<Bytes> {
        self.channel.poll_transmit()
    }

    /// The start of what is still unsent, for a connection that is about to be closed.
    pub(crate) fn into_last_bytes(mut self) -> Bytes {
        self.poll_transmit().unwrap_or_default()
    }

    pub(crate) fn next_message(&mut self) -> Result<Option<Bytes>, PeerFault> {
        self.channel.next_message()
    }

    /// Protocol 1 is not encrypted, so it gets only what it needs to refuse this agent.
    pub(crate) fn send_hello(&mut self, hello: &Hello) {
        self.send(match self.channel.is_version_1() {
            true => hello.introduction.clone().encode(),
            false => hello.clone().encode(),
        });
    }

    /// The dialler's first message, which may be of any version.
    pub(crate) fn next_hello(&mut self) -> Result<Option<Bytes>, PeerFault> {
        let Some(hello) = self.channel.next_message()? else { return Ok(None) };
        match self.channel.is_version_1() {
            true => super::Introduction::decode(&hello).map(|known| Some(known.encode())),
            false => Ok(Some(hello)),
        }
    }

    /// Answers a hello with `TurnedAway`, `Refused` or `Dropped`, in the form that the dialler can read.
    pub(crate) fn reject(&mut self, message: CoordinatorMessage) {
        self.send(match self.channel.is_version_1() {
            true => message.encode(),
            false => Envelope { round: Round::default(), message }.encode(),
        });
    }

    /// The coordinator's answer to the hello.
    pub(crate) fn next_answer(&mut self) -> Result<Option<CoordinatorMessage>, PeerFault> {
        let Some(answer) = self.channel.next_message()? else { return Ok(None) };
        if !self.channel.is_version_1() {
            return Envelope::decode(&answer).map(|envelope| Some(envelope.message));
        }
        match CoordinatorMessage::decode(&answer)? {
            refusal @ (CoordinatorMessage::TurnedAway(_) | CoordinatorMessage::Refused(_)) => {
                Ok(Some(refusal))
            }
            _ => Err(PeerFault::OutOfTurn),
        }
    }
}
