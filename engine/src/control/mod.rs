//! The local socket on which workers call their supervisor. It serves muster's own collective, and
//! lasts one round.

mod client;
pub(crate) mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::time::Instant;

use muster_core::collective::{Effect, LocalCollective, Reach};
use muster_core::types::{Exit, Round};

pub use client::{ExchangeError, exchange};
use socket::Socket;

/// The variable that tells a worker the name of its supervisor's abstract socket.
pub const SOCKET_VARIABLE: &str = "MUSTER_SOCKET";

/// One node's end of its workers' calls in one round. It never blocks.
pub(crate) struct ControlSocket {
    round: Round,
    /// The socket is abstract, so it has no file to outlive the job and no limit on its length.
    name: String,
    socket: Socket,
    collective: LocalCollective,
}

impl ControlSocket {
    /// Begins to listen for the workers with these ranks.
    pub(crate) fn open(
        round: Round,
        reach: Reach,
        ranks: impl IntoIterator<Item = u32>,
    ) -> io::Result<Self> {
        let name = format!("muster/exchange/{:016x}", getrandom::u64()?);
        let socket = Socket::open(&SocketAddr::from_abstract_name(&name)?)?;
        Ok(Self { round, name, socket, collective: LocalCollective::new(reach, ranks) })
    }

    pub(crate) fn round(&self) -> Round {
        self.round
    }

    /// The value for [`SOCKET_VARIABLE`].
    pub(crate) fn address(&self) -> &str {
        &self.name
    }

    /// Readable when [`Self::serve`] has work to do.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.socket.fd()
    }

    /// When [`Self::serve`] has work to do even if the descriptor is not readable.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.socket.deadline()
    }

    /// Takes in the workers' calls, and goes on writing answers.
    pub(crate) fn serve(&mut self) {
        for (caller, request) in self.socket.serve() {
            self.collective.on_call(caller, &request);
        }
    }

    pub(crate) fn on_exit(&mut self, rank: u32, exit: Exit) {
        self.collective.on_exit(rank, exit);
    }

    /// Takes in a payload from the node whose workers have these ranks.
    pub(crate) fn on_payload(&mut self, round: Round, sender: Range<u32>, payload: &[u8]) {
        if round == self.round {
            self.collective.on_payload(sender, payload);
        }
    }

    /// Answers the workers that can be answered, and returns the payloads for the link: from
    /// node 0 to every other node, or from any other to node 0.
    pub(crate) fn flush(&mut self) -> Vec<Vec<u8>> {
        let mut payloads = Vec::new();
        for effect in self.collective.take_effects() {
            match effect {
                Effect::Answer(callers, answer) => self.socket.answer(&callers, &answer.encode()),
                Effect::Send(payload) => payloads.push(payload),
            }
        }
        payloads
    }
}
