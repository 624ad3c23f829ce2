//! Reaching the coordinator, which may not exist yet, and whose name may not either.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;

use super::{ConnectionId, Input, Output, Outputs};
use crate::protocol::{Connection, CoordinatorMessage, HANDSHAKE_TIMEOUT, Hello, Side, Token};
use crate::types::{AgentId, Host, PeerFault};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

enum Step {
    Pausing { until: Duration },
    Resolving,
    Connecting(SocketAddr),
    Calling { call: Box<Call>, has_said_hello: bool, until: Duration },
}

/// A connection that this node has made.
pub(super) struct Call {
    pub(super) id: ConnectionId,
    pub(super) connection: Connection,
    pub(super) address: SocketAddr,
}

pub(super) struct Dialler {
    target: (Host, u16),
    /// How long a call may go without a byte in answer.
    timeout: Duration,
    step: Step,
    pause: Duration,
    /// The coordinator's addresses that have yet to be tried before the next pause, last first.
    addresses: Vec<SocketAddr>,
    /// Whether one of those addresses has answered. Its error is then reported in preference to the
    /// others' timeouts.
    was_answered: bool,
    fault: PeerFault,
}

impl Dialler {
    pub(super) fn new(target: (Host, u16), fault: PeerFault, first_call: Duration) -> Self {
        Self {
            target,
            timeout: HANDSHAKE_TIMEOUT,
            step: Step::Pausing { until: first_call },
            pause: FIRST_PAUSE,
            addresses: Vec::new(),
            was_answered: false,
            fault,
        }
    }

    /// Gives each call up after `timeout`, and so does not wait for TCP's growing pauses.
    pub(super) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn target(&self) -> &(Host, u16) {
        &self.target
    }

    /// Why the coordinator has not been reached.
    pub(super) fn fault(&self) -> &PeerFault {
        &self.fault
    }

    pub(super) fn connection_id(&self) -> Option<ConnectionId> {
        if let Step::Calling { call, .. } = &self.step { Some(call.id) } else { None }
    }

    /// Whether the coordinator may have moved the session to this call already.
    pub(super) fn has_said_hello(&self) -> bool {
        matches!(self.step, Step::Calling { has_said_hello: true, .. })
    }

    pub(super) fn poll_transmit(&mut self) -> Option<Bytes> {
        let Step::Calling { call, .. } = &mut self.step else { return None };
        call.connection.poll_transmit()
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        match self.step {
            Step::Pausing { until } | Step::Calling { until, .. } => Some(until),
            Step::Resolving | Step::Connecting(_) => None,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Duration, outputs: &mut Outputs) {
        match self.step {
            Step::Calling { until, .. } if now >= until => {
                self.fail(now, PeerFault::NoAnswer, outputs)
            }
            Step::Pausing { until } if now >= until && !self.addresses.is_empty() => {
                self.connect(now, outputs)
            }
            Step::Pausing { until } if now >= until => {
                self.was_answered = false;
                let (host, port) = self.target.clone();
                if let Ok(address) = host.as_str().parse::<IpAddr>() {
                    self.addresses.push((address, port).into());
                    return self.connect(now, outputs);
                }
                self.step = Step::Resolving;
                outputs.push(Output::Resolve(host, port));
            }
            _ => {}
        }
    }

    /// Takes in the driver's answer. If a call has begun, gives the address of this end of it.
    pub(super) fn handle(
        &mut self,
        now: Duration,
        input: Input<'_>,
        token: Option<&Token>,
        own_id: AgentId,
        outputs: &mut Outputs,
    ) -> Option<SocketAddr> {
        match (&self.step, input) {
            (Step::Resolving, Input::Resolved(Ok(addresses))) => {
                self.addresses = addresses.into_iter().rev().collect();
                self.connect(now, outputs);
            }
            (Step::Resolving, Input::Resolved(Err(error))) => {
                self.fail(now, PeerFault::Unresolved(error), outputs)
            }
            (&Step::Connecting(address), Input::Connecting(Ok((id, own_end)))) => {
                let connection = Connection::new(Side::Dialler, token, own_id, id.0);
                let call = Call { id, connection, address }.into();
                self.step =
                    Step::Calling { call, has_said_hello: false, until: now + self.timeout };
                return Some(own_end);
            }
            (Step::Connecting(_), Input::Connecting(Err(fault))) => self.fail(now, fault, outputs),
            (_, input) => outputs.discard_call(&input),
        }
        None
    }

    /// Takes in bytes of the call. If a coordinator of this job has answered, returns the call and
    /// that answer. `hello` is asked for once the connection is ready for it.
    pub(super) fn receive(
        &mut self,
        now: Duration,
        bytes: &[u8],
        hello: impl FnOnce(ConnectionId) -> Hello,
        outputs: &mut Outputs,
    ) -> Option<(Box<Call>, CoordinatorMessage)> {
        let Step::Calling { call, has_said_hello, until } = &mut self.step else { return None };
        call.connection.feed(bytes);
        let answer = call.connection.next_answer();
        if call.connection.is_open() && !mem::replace(has_said_hello, true) {
            call.connection.send_hello(&hello(call.id));
            *until = now + self.timeout;
        }
        outputs.flush(call.id);
        match answer.transpose()? {
            Ok(CoordinatorMessage::TurnedAway(reason)) => {
                self.was_answered = true;
                self.fault = PeerFault::Other(reason);
                self.pause(now, outputs);
            }
            Ok(answer) => return self.take_call().map(|call| (call, answer)),
            Err(fault) => self.fail(now, fault, outputs),
        }
        None
    }

    pub(super) fn send_after_hello(&mut self, encoded: Bytes) {
        if let Step::Calling { call, has_said_hello: true, .. } = &mut self.step {
            call.connection.send(encoded);
        }
    }

    /// Gives up this call, and goes on to the next address.
    pub(super) fn fail(&mut self, now: Duration, fault: PeerFault, outputs: &mut Outputs) {
        let is_answer = !matches!(
            fault,
            PeerFault::Unresolved(_)
                | PeerFault::NotListening
                | PeerFault::NoAnswer
                | PeerFault::Other(_)
        );
        if is_answer || (self.addresses.is_empty() && !self.was_answered) {
            self.fault = fault;
        }
        self.was_answered |= is_answer;
        self.pause(now, outputs);
    }

    pub(super) fn hang_up(&mut self, outputs: &mut Outputs) {
        if let Some(call) = self.take_call() {
            outputs.close(call.id, call.connection);
        }
    }

    fn take_call(&mut self) -> Option<Box<Call>> {
        let step = mem::replace(&mut self.step, Step::Resolving);
        if let Step::Calling { call, .. } = step { Some(call) } else { None }
    }

    fn pause(&mut self, now: Duration, outputs: &mut Outputs) {
        self.hang_up(outputs);
        let pause = if self.addresses.is_empty() { self.pause } else { Duration::ZERO };
        self.pause = (self.pause + pause / 2).min(LONGEST_PAUSE).min(self.timeout / 8);
        self.step = Step::Pausing { until: now + pause };
    }

    fn connect(&mut self, now: Duration, outputs: &mut Outputs) {
        match self.addresses.pop() {
            Some(address) => {
                self.step = Step::Connecting(address);
                outputs.push(Output::Connect(address));
            }
            None => self.fail(now, PeerFault::Unresolved("it has no address".into()), outputs),
        }
    }
}
