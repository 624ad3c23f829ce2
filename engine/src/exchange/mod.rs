//! The exchange: every worker gives bytes under a label, and gets everyone's.
//!
//! A worker calls its own supervisor, on the socket named by [`SOCKET_VARIABLE`]. The supervisor's
//! `desk` passes the call to the `hub` on member 0, whose answer goes back to every desk. Both are
//! pure. All of it lasts one attempt, so a restart begins clean.

mod client;
mod desk;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hub;
mod message;
mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::process::Exit;
pub use client::{ExchangeError, exchange};
use desk::{Desk, Effect};
pub use message::{BadLabel, Label};
use socket::Socket;

/// The variable that tells a worker the name of its supervisor's abstract socket.
pub const SOCKET_VARIABLE: &str = "MUSTER_SOCKET";

/// The limit on all the values of one exchange together.
pub const MOST_BYTES: usize = 16 << 20;

/// How this member's workers reach the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// This is member 0, or the only one.
    Hub { world_size: u32 },
    /// Through the link to member 0.
    Spoke,
    /// They cannot: the job has other members, and this one has no link to them.
    CutOff,
}

/// One member's part in the exchanges of one attempt. It never blocks.
pub(crate) struct Exchange {
    socket: Socket,
    desk: Desk,
}

impl Exchange {
    /// Begins to listen for the workers with these ranks.
    pub(crate) fn open(reach: Reach, ranks: impl IntoIterator<Item = u32>) -> io::Result<Self> {
        Ok(Self { socket: Socket::open()?, desk: Desk::new(reach, ranks) })
    }

    /// The value for [`SOCKET_VARIABLE`].
    pub(crate) fn address(&self) -> &str {
        self.socket.name()
    }

    /// Readable when [`Self::serve`] has work to do.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.socket.fd()
    }

    /// Takes in the workers' calls, and goes on writing answers.
    pub(crate) fn serve(&mut self) {
        for (caller, request) in self.socket.serve() {
            self.desk.on_call(caller, &request);
        }
    }

    pub(crate) fn on_exit(&mut self, rank: u32, exit: Exit) {
        self.desk.on_exit(rank, exit);
    }

    /// Takes in a payload from the member whose workers have these ranks.
    pub(crate) fn on_payload(&mut self, sender: Range<u32>, payload: &[u8]) {
        self.desk.on_payload(sender, payload);
    }

    /// Answers the workers that can be answered, and returns the payloads for the link: from the
    /// hub to every other member, or from any other to the hub.
    pub(crate) fn flush(&mut self) -> Vec<Vec<u8>> {
        let mut payloads = Vec::new();
        for effect in self.desk.take_effects() {
            match effect {
                Effect::Answer(callers, answer) => self.socket.answer(&callers, &answer.encode()),
                Effect::Send(payload) => payloads.push(payload),
            }
        }
        payloads
    }
}
