//! Connections that have yet to say whose they are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::{ConnectionId, Outputs};
use crate::event::Event;
use crate::protocol::{Connection, HANDSHAKE_TIMEOUT};
use crate::types::PeerFault;

/// How many different strangers are reported. A port scan must not fill the log.
const MAX_STRANGERS: usize = 20;

pub(super) struct PendingConnection {
    pub(super) connection: Connection,
    pub(super) source: IpAddr,
    pub(super) since: Duration,
}

#[derive(Default)]
pub(super) struct PendingConnections {
    /// Oldest first.
    connections: BTreeMap<ConnectionId, PendingConnection>,
    strangers: BTreeSet<(IpAddr, String)>,
    /// Whether the job has begun. From then on its own agents often abandon calls, which is not
    /// reported.
    pub(super) expects_redials: bool,
    /// Whether the job's other tasks poll the port, so that a silent caller is no stranger.
    is_polled: bool,
}

impl PendingConnections {
    pub(super) fn new(is_polled: bool) -> Self {
        Self { is_polled, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.connections.len()
    }

    pub(super) fn insert(&mut self, id: ConnectionId, pending: PendingConnection) {
        self.connections.insert(id, pending);
    }

    pub(super) fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(&id).map(|pending| &mut pending.connection)
    }

    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<PendingConnection> {
        self.connections.remove(&id)
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        self.connections.values().next().map(|oldest| oldest.since + HANDSHAKE_TIMEOUT)
    }

    pub(super) fn handle_timeout(&mut self, now: Duration, outputs: &mut Outputs) {
        while self.poll_timeout().is_some_and(|deadline| now >= deadline) {
            self.drop_oldest(outputs);
        }
    }

    pub(super) fn drop_oldest(&mut self, outputs: &mut Outputs) {
        if let Some(&oldest) = self.connections.keys().next() {
            self.drop_one(oldest, PeerFault::SlowToJoin, outputs);
        }
    }

    /// Closes every pending connection, and reports each with `fault` if there is one.
    pub(super) fn drop_all(&mut self, fault: Option<PeerFault>, outputs: &mut Outputs) {
        while let Some((id, pending)) = self.connections.pop_first() {
            outputs.close(id, pending.connection);
            if let Some(fault) = fault.clone().filter(|_| !self.is_polled) {
                self.report_stranger(pending.source, fault, outputs);
            }
        }
    }

    pub(super) fn drop_one(&mut self, id: ConnectionId, fault: PeerFault, outputs: &mut Outputs) {
        let Some(PendingConnection { connection, source, .. }) = self.remove(id) else { return };
        outputs.close(id, connection);
        let is_given_up =
            matches!(fault, PeerFault::Closed | PeerFault::Reset | PeerFault::SlowToJoin);
        if !(is_given_up && (self.expects_redials || self.is_polled)) {
            self.report_stranger(source, fault, outputs);
        }
    }

    pub(super) fn report_stranger(
        &mut self,
        address: IpAddr,
        fault: PeerFault,
        outputs: &mut Outputs,
    ) {
        if self.strangers.len() < MAX_STRANGERS
            && self.strangers.insert((address, fault.to_string()))
        {
            outputs.event(Event::StrangerIgnored { address, fault });
        }
    }
}
