//! The conversation between one agent and the coordinator, over one connection after another.
//!
//! Each end counts the messages that it has had, and tells the count in its heartbeats. It keeps
//! what it has sent until that is acknowledged, and sends the rest again on the next connection. So
//! every message arrives once and in order, and nothing above this layer sees a connection break.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::{ConnectionId, Outputs};
use crate::protocol::{Connection, Heartbeat, Message};
use crate::types::PeerFault;

/// How long a session outlasts a connection that the other end has closed. That end's process has
/// nearly always ended, and if not, it has seen the connection go and dials again at once.
pub(super) const CLOSE_GRACE: Duration = Duration::from_secs(2);
/// How long it outlasts a reset, which a firewall may have sent, and may go on sending.
const RESET_GRACE: Duration = Duration::from_secs(10);
/// After this many bytes an acknowledgement does not wait for the next heartbeat.
const ACKNOWLEDGE_AFTER_BYTES: usize = 256 << 10;

/// The end of a session's latest connection.
#[derive(Clone)]
pub(super) struct Break {
    pub(super) fault: PeerFault,
    pub(super) at: Duration,
    /// When the other end is given up on, if that is before the heartbeat timeout.
    pub(super) deadline: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Session {
    connection: Option<(ConnectionId, Connection)>,
    broken: Option<Break>,
    /// The messages that follow the `delivered` ones.
    unacknowledged: VecDeque<Bytes>,
    delivered: u64,
    received: u64,
    /// How many messages the other end is about to resend that this end already has.
    repeats: u64,
    bytes_since_heartbeat: usize,
    /// This end's heartbeats since the other end was last heard. Counting them, and not seconds,
    /// means that a node which was itself paused does not blame the others.
    unanswered: u32,
}

impl Session {
    pub(super) fn connection_id(&self) -> Option<ConnectionId> {
        self.connection.as_ref().map(|&(id, _)| id)
    }

    pub(super) fn broken(&self) -> Option<&Break> {
        self.broken.as_ref()
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    pub(super) fn delivered(&self) -> u64 {
        self.delivered
    }

    pub(super) fn unanswered(&self) -> u32 {
        self.unanswered
    }

    /// Takes in that the other end has had this many messages.
    pub(super) fn acknowledge(&mut self, count: u64) -> Result<(), PeerFault> {
        let news = count.saturating_sub(self.delivered);
        if news > self.unacknowledged.len() as u64 {
            return Err(PeerFault::OutOfTurn);
        }
        self.unacknowledged.drain(..news as usize);
        self.delivered += news;
        Ok(())
    }

    /// Goes on over a new connection, on which the other end sends all but its first `delivered`.
    pub(super) fn attach(
        &mut self,
        id: ConnectionId,
        mut connection: Connection,
        delivered: u64,
        outputs: &mut Outputs,
    ) {
        self.detach(outputs);
        self.unacknowledged.iter().for_each(|message| connection.send(message.clone()));
        outputs.flush(id);
        (self.connection, self.broken) = (Some((id, connection)), None);
        (self.repeats, self.unanswered) = (self.received.saturating_sub(delivered), 0);
    }

    /// Closes the connection, after what it can still send.
    pub(super) fn detach(&mut self, outputs: &mut Outputs) {
        if let Some((id, connection)) = self.connection.take() {
            outputs.close(id, connection);
        }
    }

    /// Records that the connection is broken. `close_grace` is at most [`CLOSE_GRACE`].
    pub(super) fn note_break(
        &mut self,
        now: Duration,
        fault: PeerFault,
        close_grace: Duration,
        outputs: &mut Outputs,
    ) {
        self.detach(outputs);
        let grace = match fault {
            PeerFault::Closed => Some(close_grace),
            PeerFault::Reset => Some(RESET_GRACE),
            // The system has given up on the network, which is what the heartbeat timeout is for.
            PeerFault::Other(_) | PeerFault::NotListening => None,
            // The other end has broken the protocol.
            _ => Some(Duration::ZERO),
        };
        self.broken = Some(Break { fault, at: now, deadline: grace.map(|grace| now + grace) });
    }

    /// Waits at most `grace` from the break, and gives the new deadline.
    pub(super) fn shorten_grace(&mut self, grace: Duration) -> Option<Duration> {
        let broken = self.broken.as_mut()?;
        broken.deadline = broken.deadline.map(|deadline| deadline.min(broken.at + grace));
        broken.deadline
    }

    pub(super) fn send(&mut self, encoded: Bytes, outputs: &mut Outputs) {
        self.unacknowledged.push_back(encoded.clone());
        self.transmit(encoded, outputs);
    }

    /// `wrap` makes a message of the heartbeat.
    pub(super) fn send_heartbeat<M: Message>(
        &mut self,
        wrap: impl FnOnce(Heartbeat) -> M,
        outputs: &mut Outputs,
    ) {
        self.bytes_since_heartbeat = 0;
        let heartbeat = Heartbeat { received: self.received, unanswered: self.unanswered };
        self.transmit(wrap(heartbeat).encode(), outputs);
    }

    /// Whether so many bytes are unacknowledged that the acknowledgement should not wait for the
    /// next heartbeat.
    pub(super) fn owes_acknowledgement(&self) -> bool {
        self.bytes_since_heartbeat >= ACKNOWLEDGE_AFTER_BYTES
    }

    /// Counts intervals between heartbeats, and gives how many the other end has missed.
    pub(super) fn count_intervals(&mut self, count: u32) -> u32 {
        self.unanswered += count;
        self.unanswered
    }

    pub(super) fn poll_transmit(&mut self) -> Option<Bytes> {
        self.connection.as_mut()?.1.poll_transmit()
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.connection.iter_mut().for_each(|(_, connection)| connection.feed(bytes));
        self.unanswered = 0;
    }

    /// The next message that is new. Heartbeats are passed on too.
    pub(super) fn next_message<M: Message>(&mut self) -> Result<Option<M>, PeerFault> {
        while let Some((_, connection)) = &mut self.connection
            && let Some(bytes) = connection.next_message()?
        {
            let message = M::decode(&bytes)?;
            if let Some(heartbeat) = message.heartbeat() {
                self.acknowledge(heartbeat.received)?;
            } else if self.repeats > 0 {
                self.repeats -= 1;
                continue;
            } else {
                self.received += 1;
                self.bytes_since_heartbeat += bytes.len();
            }
            return Ok(Some(message));
        }
        Ok(None)
    }

    fn transmit(&mut self, encoded: Bytes, outputs: &mut Outputs) {
        if let Some((id, connection)) = &mut self.connection {
            connection.send(encoded);
            outputs.flush(*id);
        }
    }
}
