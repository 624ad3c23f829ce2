//! TCP sockets that never block.

use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::{Buf, Bytes};
use mio::net::{TcpListener, TcpStream};
use muster_core::types::PeerFault;
use socket2::{Domain, SockRef, Socket, Type};

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    /// What the socket has yet to take of the latest bytes.
    unsent: Bytes,
    /// Why a write failed. The system reports an error once, so a read then finds only the end.
    pub(super) write_fault: Option<PeerFault>,
}

impl Connection {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, unsent: Bytes::new(), write_fault: None })
    }

    /// Writes what `next` gives, for as long as the socket takes it. A socket that fails is left for
    /// the next read to find, after whatever the other end said before it went.
    pub(super) fn flush(&mut self, mut next: impl FnMut() -> Option<Bytes>) {
        loop {
            if self.unsent.is_empty() {
                let Some(bytes) = next() else { return };
                self.unsent = bytes;
            }
            match self.stream.write(&self.unsent) {
                Ok(written) => self.unsent.advance(written),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    self.write_fault.get_or_insert(fault_of(&error));
                    return;
                }
            }
        }
    }
}

/// Listens on every address, since the others may know this node by one that it does not know.
pub(super) fn listen(port: u16) -> io::Result<TcpListener> {
    listen_on(Ipv6Addr::UNSPECIFIED.into(), port).or_else(|error| match error.kind() {
        ErrorKind::AddrInUse => Err(error),
        _ => listen_on(Ipv4Addr::UNSPECIFIED.into(), port),
    })
}

fn listen_on(host: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::new(host, port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    // The connections inherit this, which lets the framework bind the port while they last.
    socket.set_reuse_address(true)?;
    if host.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// Begins to connect, and gives the address of this end too.
pub(super) fn connect(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let stream = TcpStream::connect(address)?;
    let own_end = stream.local_addr()?;
    // A socket that is given the very port it dials connects to itself, and keeps the listener out.
    if own_end == address {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok((stream, own_end))
}

pub(super) fn fault_of(error: &io::Error) -> PeerFault {
    match error.kind() {
        ErrorKind::ConnectionRefused => PeerFault::NotListening,
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted => PeerFault::Reset,
        // The system says this of a reset that follows the other end's close.
        ErrorKind::BrokenPipe => PeerFault::Closed,
        _ => PeerFault::Other(error.to_string().into()),
    }
}
