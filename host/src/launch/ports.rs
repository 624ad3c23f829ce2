//! Free ports that stay free until the workers bind them.
//!
//! A port from `bind(0)` can go to another muster, or to any outgoing connection, in the seconds
//! that a worker takes to start. So ports come from below the kernel's range for those, and musters
//! claim them from each other with a socket in the abstract namespace, which like a port belongs to
//! the network namespace and dies with its owner.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::refusal::Refusal;

/// Below 29400 and 29500, which other launchers use by default, and Kubernetes' node ports.
const RANGE: Range<u16> = 20_000..29_000;

/// The ports that this muster has claimed. Dropping it releases them.
#[derive(Default)]
pub struct Ports {
    claims: Vec<UnixDatagram>,
}

impl Ports {
    pub fn claim(&mut self) -> Result<u16, Refusal> {
        let start = fastrand::usize(..RANGE.len());
        let mut candidates = RANGE.cycle().skip(start).take(RANGE.len());
        candidates.find(|port| self.try_claim(*port)).ok_or_else(|| {
            let cause = format!("no port from {} to {} is free", RANGE.start, RANGE.end - 1);
            Refusal::new("--master-port", cause, "Name a port, or end the programs that hold them.")
        })
    }

    fn try_claim(&mut self, port: u16) -> bool {
        let claim = SocketAddr::from_abstract_name(format!("muster/port/{port}"))
            .and_then(|name| UnixDatagram::bind_addr(&name));
        // Where sockets are forbidden altogether, the workers will say so if they need one.
        let is_taken = |error: Option<&std::io::Error>| {
            error.is_some_and(|error| error.kind() == ErrorKind::AddrInUse)
        };
        if is_taken(claim.as_ref().err())
            || is_taken(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).as_ref().err())
            || is_taken(TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).as_ref().err())
        {
            return false;
        }
        self.claims.extend(claim);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_port_is_free_to_bind_but_not_to_claim() {
        let mut first = Ports::default();
        let port = first.claim().unwrap();
        assert!(!Ports::default().try_claim(port));
        let _worker = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        drop(first);
        assert!(!Ports::default().try_claim(port));
    }
}
