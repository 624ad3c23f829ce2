//! The stores that can hold a job's record. They move it, and decide nothing.
//!
//! To muster a store is one compare-and-swap register for each job: a key in etcd, or a Lease in
//! Kubernetes. Both hold the same JSON, and neither is asked to expire it.

mod etcd;
mod http;
mod kubernetes;
#[cfg(test)]
mod tests;
mod tls;
mod value;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::slice;
use std::time::Duration;

use muster_core::protocol::{StoreAnswer, StoreError, StoreRequest};
use muster_core::types::Host;

use self::etcd::Etcd;
use self::kubernetes::Lease;

/// One job's place in a store.
pub trait Store: Send {
    /// Carries out one request. It blocks, but only for the time limit that the store was given.
    fn call(&mut self, request: &StoreRequest) -> Result<StoreAnswer, StoreError>;
}

/// Where a job's record is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreConfig {
    /// The job's id, which may be any text.
    pub job: String,
    /// How long one call may take.
    pub timeout: Duration,
    /// The store.
    pub backend: Backend,
}

/// A kind of store, and how to reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    /// A key in etcd, through the JSON gateway of its v3 API.
    Etcd {
        /// The members' client ports. After a failure the next one is asked.
        endpoints: Vec<(Host, u16)>,
        /// Whether to use HTTPS.
        is_tls: bool,
        /// What the job's key starts with, if not `/muster`.
        prefix: Option<String>,
        /// The authorities to trust, in PEM, if not the system's.
        ca_cert: Option<PathBuf>,
        /// This client's certificate, in PEM.
        cert: Option<PathBuf>,
        /// That certificate's key, in PEM, unless it is in the same file.
        key: Option<PathBuf>,
    },
    /// A Lease in Kubernetes.
    Kubernetes {
        /// The API server.
        server: (Host, u16),
        /// The Lease's namespace, if not the service account's.
        namespace: Option<String>,
        /// The directory with the service account's `token`, `ca.crt` and `namespace`.
        service_account: PathBuf,
    },
}

/// Reads the certificates and whatever else the store needs from files. It makes no call.
pub fn open(config: &StoreConfig) -> Result<Box<dyn Store>, StoreError> {
    let StoreConfig { job, timeout, backend } = config;
    Ok(match backend {
        Backend::Etcd { endpoints, is_tls, prefix, ca_cert, cert, key } => {
            let files = tls::Files {
                ca_cert: ca_cert.as_deref(),
                cert: cert.as_deref(),
                key: key.as_deref(),
            };
            let key = etcd::key(prefix.as_deref(), job);
            Box::new(Etcd::open(endpoints, *is_tls, files, key, *timeout)?)
        }
        Backend::Kubernetes { server, namespace, service_account } => {
            Box::new(Lease::open(server, namespace.as_deref(), service_account, job, *timeout)?)
        }
    })
}

/// This node's address on the route to the store. It may look up names, but sends the store nothing.
pub fn local_address(config: &StoreConfig) -> Option<Host> {
    let servers = match &config.backend {
        Backend::Etcd { endpoints, .. } => endpoints.as_slice(),
        Backend::Kubernetes { server, .. } => slice::from_ref(server),
    };
    let sources = servers
        .iter()
        .filter_map(|(host, port)| (host.as_str(), *port).to_socket_addrs().ok())
        .flatten()
        .filter_map(source_address);
    // Other nodes are to dial this address, so loopback is the last resort.
    let mut loopback = None;
    for source in sources {
        if !source.is_loopback() {
            return Some(source.into());
        }
        loopback.get_or_insert(source);
    }
    loopback.map(Host::from)
}

/// Connecting a UDP socket makes the kernel choose a route, and sends no packet.
fn source_address(destination: SocketAddr) -> Option<IpAddr> {
    let any = match destination {
        SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        SocketAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(destination).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn refused(cause: impl AsRef<str>, cure: impl AsRef<str>) -> StoreError {
    StoreError::Refused(cause.into(), cure.into())
}

fn unavailable(cause: impl AsRef<str>) -> StoreError {
    StoreError::Unavailable(cause.into())
}
