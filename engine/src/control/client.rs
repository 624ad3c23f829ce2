//! A worker's end of the socket.

use std::io::{self, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use muster_core::collective::{Action, Answer, Call, Label, MAX_BYTES};

use super::socket::{framed, read_frame};

/// Why an exchange failed.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// This worker's value alone is too large.
    #[error("the value is over the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The supervisor is gone, or will not talk to this process.
    #[error("cannot talk to muster ({0}); call from a running job, as muster's own user")]
    Unreachable(io::Error),
    /// Another worker is gone or out of step, or there is no way to reach it.
    #[error("{0}")]
    Refused(String),
}

/// Gives `value` to every worker of the job, through the supervisor at `address`, and waits for
/// theirs. Returns those that are not empty, by rank.
pub fn exchange(
    address: &str,
    rank: u32,
    label: Label,
    value: Vec<u8>,
) -> Result<Vec<(u32, Vec<u8>)>, ExchangeError> {
    if value.len() > MAX_BYTES {
        return Err(ExchangeError::TooLarge);
    }
    let call = Call { rank, action: Action::Give { label, value } };
    match Answer::decode(&ask(address, &call).map_err(ExchangeError::Unreachable)?) {
        Some(Answer::Values(values)) => Ok(values),
        Some(Answer::Refused(reason)) => Err(ExchangeError::Refused(reason)),
        Some(Answer::AllLeft) | None => {
            Err(ExchangeError::Unreachable(ErrorKind::InvalidData.into()))
        }
    }
}

fn ask(address: &str, call: &Call) -> io::Result<Vec<u8>> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(address)?)?;
    stream.write_all(&framed(&call.encode()))?;
    read_frame(&stream, &mut Vec::new())
}
