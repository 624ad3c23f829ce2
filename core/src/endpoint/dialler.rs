//! Reaching the coordinator, which may not exist yet, and whose name may not either.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;

use super::{ConnectionId, Input, Output, Outputs};
use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, HANDSHAKE_TIMEOUT, Hello, Message,
    RendezvousConfig, Session, Side,
};
use crate::types::{AgentId, PeerFault};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

enum Step {
    Pausing {
        until: Duration,
    },
    Resolving,
    Connecting,
    Calling {
        connection: ConnectionId,
        session: Box<Session>,
        has_said_hello: bool,
        until: Duration,
    },
}

pub(super) struct Dialler {
    step: Step,
    pause: Duration,
    /// The coordinator's addresses that have yet to be tried before the next pause, last first.
    addresses: Vec<SocketAddr>,
    /// Whether one of those has answered. What it said matters more than the others' silence.
    was_answered: bool,
    fault: PeerFault,
}

impl Dialler {
    pub(super) fn new(fault: PeerFault, first_call: Duration) -> Self {
        let step = Step::Pausing { until: first_call };
        Self { step, pause: FIRST_PAUSE, addresses: Vec::new(), was_answered: false, fault }
    }

    /// Why the coordinator has not been reached.
    pub(super) fn fault(&self) -> &PeerFault {
        &self.fault
    }

    pub(super) fn connection(&self) -> Option<ConnectionId> {
        if let Step::Calling { connection, .. } = self.step { Some(connection) } else { None }
    }

    pub(super) fn poll_transmit(&mut self) -> Option<Bytes> {
        if let Step::Calling { session, .. } = &mut self.step {
            session.poll_transmit()
        } else {
            None
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        match self.step {
            Step::Pausing { until } | Step::Calling { until, .. } => Some(until),
            Step::Resolving | Step::Connecting => None,
        }
    }

    pub(super) fn handle_timeout(
        &mut self,
        now: Duration,
        config: &RendezvousConfig,
        outputs: &mut Outputs,
    ) {
        match self.step {
            Step::Calling { until, .. } if now >= until => {
                self.fail(now, PeerFault::NoAnswer, outputs)
            }
            Step::Pausing { until } if now >= until && !self.addresses.is_empty() => {
                self.connect(now, outputs)
            }
            Step::Pausing { until } if now >= until => {
                self.was_answered = false;
                let host = &config.agent.coordinator;
                if let Ok(address) = host.as_str().parse::<IpAddr>() {
                    self.addresses.push((address, config.port).into());
                    return self.connect(now, outputs);
                }
                self.step = Step::Resolving;
                outputs.push(Output::Resolve(host.clone(), config.port));
            }
            _ => {}
        }
    }

    /// Takes in the driver's answer. If a call has begun, gives the address of this end of it.
    pub(super) fn handle(
        &mut self,
        now: Duration,
        input: Input<'_>,
        config: &RendezvousConfig,
        id: AgentId,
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
            (Step::Connecting, Input::Connecting(Ok((connection, own_end)))) => {
                let session =
                    Session::new(Side::Dialler, config.token.as_ref(), id, connection.0).into();
                let until = now + HANDSHAKE_TIMEOUT;
                self.step = Step::Calling { connection, session, has_said_hello: false, until };
                return Some(own_end);
            }
            (Step::Connecting, Input::Connecting(Err(fault))) => self.fail(now, fault, outputs),
            (_, input) => outputs.discard_call(&input),
        }
        None
    }

    /// Takes in bytes of the call. If a coordinator of this job has answered, returns the
    /// connection, its session and that answer.
    pub(super) fn receive(
        &mut self,
        now: Duration,
        bytes: &[u8],
        hello: &Hello,
        outputs: &mut Outputs,
    ) -> Option<(ConnectionId, Box<Session>, CoordinatorMessage)> {
        let Step::Calling { connection, session, has_said_hello, .. } = &mut self.step else {
            return None;
        };
        session.feed(bytes);
        let answer = session.next_answer();
        if session.is_open() && !mem::replace(has_said_hello, true) {
            session.send_hello(hello);
        }
        outputs.flush(*connection);
        match answer.transpose()? {
            Ok(CoordinatorMessage::TurnedAway(reason)) => {
                self.was_answered = true;
                self.fault = PeerFault::Other(reason);
                self.pause(now, outputs);
            }
            Ok(answer) => {
                if let Step::Calling { connection, session, .. } =
                    mem::replace(&mut self.step, Step::Connecting)
                {
                    return Some((connection, session, answer));
                }
            }
            Err(fault) => self.fail(now, fault, outputs),
        }
        None
    }

    /// A hello that is on its way makes this node a member. If the node then left without saying
    /// why, the coordinator would take it for lost.
    pub(super) fn send_after_hello(&mut self, envelope: Envelope<AgentMessage>) {
        if let Step::Calling { session, has_said_hello: true, .. } = &mut self.step {
            session.send(envelope.encode());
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
        if let Step::Calling { connection, session, .. } =
            mem::replace(&mut self.step, Step::Connecting)
        {
            outputs.close(connection, *session);
        }
    }

    fn pause(&mut self, now: Duration, outputs: &mut Outputs) {
        self.hang_up(outputs);
        let pause = if self.addresses.is_empty() { self.pause } else { Duration::ZERO };
        self.pause = (self.pause + pause / 2).min(LONGEST_PAUSE);
        self.step = Step::Pausing { until: now + pause };
    }

    fn connect(&mut self, now: Duration, outputs: &mut Outputs) {
        match self.addresses.pop() {
            Some(address) => {
                self.step = Step::Connecting;
                outputs.push(Output::Connect(address));
            }
            None => self.fail(now, PeerFault::Unresolved("it has no address".into()), outputs),
        }
    }
}
