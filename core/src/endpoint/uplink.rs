//! An agent's connection to a coordinator on another node: first the call, and then the session.
//!
//! When the session's connection breaks, or either end stops hearing the other, the uplink dials
//! again. A new connection does not have to wait out TCP's back-off, as the old one would after a
//! partition. The old one is kept meanwhile, since a firewall may let no new one through.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

use super::dialler::{self, Dialler};
use super::session::{CLOSE_GRACE, Session};
use super::{ConnectionId, Input, Outputs};
use crate::event::Event;
use crate::protocol::{
    Admission, AgentMessage, Call, CoordinatorMessage, Envelope, HEARTBEATS_PER_TIMEOUT, Hello,
    Message, Term, Token, heartbeat_interval,
};
use crate::types::{Blame, Host, PeerFault, Round};

/// After this many heartbeats without an answer, in either direction, the uplink dials again.
const HEARTBEATS_BEFORE_REDIAL: u32 = 3;
/// How many heartbeats are left to a node that has been paused for most of the timeout, or longer.
const HEARTBEATS_AFTER_PAUSE: u32 = 3;
/// The least and the most time for one such call. Between these it has one heartbeat's interval.
const REDIAL_TIMEOUT: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));

/// Something that the uplink has for its endpoint.
pub(super) enum Report {
    /// A new session has begun.
    Admitted(Term),
    Message(Envelope<CoordinatorMessage>),
    /// The session is over.
    Ended(End),
}

/// Why a session is over.
pub(super) enum End {
    /// The coordinator has given up on this node.
    Dropped(Blame),
    /// The coordinator cannot be reached, and may or may not be alive.
    Unreachable(PeerFault),
    /// The coordinator's process has exited.
    Exited,
    /// The coordinator has lost its lease.
    Resigned(PeerFault),
}

struct Established {
    session: Session,
    /// Where to dial again, if the coordinator has a port for that.
    address: Option<SocketAddr>,
    heartbeat_timeout: Duration,
    next_heartbeat: Duration,
    /// How many heartbeats the coordinator last said it had sent without hearing this node.
    unheard: u32,
}

pub(super) struct Uplink {
    /// What this node says on its next call, apart from which session that is for.
    pub(super) hello: Hello,
    token: Option<Token>,
    session_number: u32,
    established: Option<Established>,
    dialler: Option<Dialler>,
    /// The latest round that the coordinator has named.
    round: Round,
    reports: VecDeque<Report>,
}

impl Uplink {
    pub(super) fn new(hello: Hello, token: Option<Token>) -> Self {
        let (established, dialler, reports) = (None, None, VecDeque::new());
        Self { hello, token, session_number: 0, established, dialler, round: Round(0), reports }
    }

    pub(super) fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    pub(super) fn has_session(&self) -> bool {
        self.established.is_some()
    }

    /// Whether the session's connection has broken or fallen silent.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.established.as_ref().is_some_and(|it| it.doubt().is_some())
    }

    /// Why the coordinator has not been reached, while the uplink tries to begin a session.
    pub(super) fn dial_fault(&self) -> Option<&PeerFault> {
        self.dialler.as_ref().filter(|_| !self.has_session()).map(Dialler::fault)
    }

    pub(super) fn is_dialling(&self, target: &(Host, u16)) -> bool {
        self.dialler.as_ref().is_some_and(|dialler| dialler.target() == target)
    }

    pub(super) fn owns(&self, id: ConnectionId) -> bool {
        self.is_call(id)
            || self.established.as_ref().is_some_and(|it| it.session.connection_id() == Some(id))
    }

    /// Begins to call for a new session, at `first_call`. `fault` is what is known so far.
    pub(super) fn dial(
        &mut self,
        target: (Host, u16),
        fault: PeerFault,
        first_call: Duration,
        outputs: &mut Outputs,
    ) {
        self.close(outputs);
        self.hello.agent.coordinator = target.0.clone();
        self.dialler = Some(Dialler::new(target, fault, first_call));
    }

    /// Gives up the session and any call, and tells the coordinator if it can be reached.
    pub(super) fn close(&mut self, outputs: &mut Outputs) {
        self.send(Envelope { round: self.round, message: AgentMessage::Goodbye }, outputs);
        self.established.take().iter_mut().for_each(|it| it.session.detach(outputs));
        self.dialler.take().iter_mut().for_each(|dialler| dialler.hang_up(outputs));
        self.session_number += 1;
    }

    /// Ends the session because of an invalid message, and discards the messages that followed it.
    pub(super) fn abandon(&mut self, fault: PeerFault, outputs: &mut Outputs) {
        self.reports.clear();
        self.end(End::Unreachable(fault), outputs);
    }

    pub(super) fn send(&mut self, envelope: Envelope<AgentMessage>, outputs: &mut Outputs) {
        if let Some(Established { session, .. }) = &mut self.established {
            session.send(envelope.encode(), outputs);
        }
    }

    /// A hello that is on its way makes this node a member. If the node then left without saying
    /// why, the coordinator would take it for lost.
    pub(super) fn send_after_hello(&mut self, envelope: Envelope<AgentMessage>) {
        if let Some(dialler) = &mut self.dialler {
            dialler.send_after_hello(envelope.encode());
        }
    }

    pub(super) fn poll_transmit(&mut self, id: ConnectionId) -> Option<Bytes> {
        match self.is_call(id) {
            true => self.dialler.as_mut()?.poll_transmit(),
            false => self.established.as_mut()?.session.poll_transmit(),
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        let session =
            self.established.iter().flat_map(|it| [Some(it.next_heartbeat), it.deadline()]);
        session.chain([self.dialler.as_ref().and_then(Dialler::poll_timeout)]).flatten().min()
    }

    /// If a call has begun, gives the address of this end of it.
    pub(super) fn handle(
        &mut self,
        now: Duration,
        input: Input<'_>,
        outputs: &mut Outputs,
    ) -> Option<SocketAddr> {
        let (is_call, mut own_end) = (
            matches!(input, Input::Received(id, _) | Input::Closed(id, _) if self.is_call(id)),
            None,
        );
        match (input, &mut self.dialler) {
            (Input::Tick, _) => self.handle_timeout(now, outputs),
            (Input::Received(_, bytes), _) if is_call => self.receive_answer(now, bytes, outputs),
            (Input::Received(_, bytes), _) => self.receive(now, bytes, outputs),
            (Input::Closed(_, fault), Some(dialler)) if is_call => {
                dialler.fail(now, fault, outputs)
            }
            (Input::Closed(_, fault), _) => self.note_break(now, fault, outputs),
            (input, Some(dialler)) => {
                own_end = dialler.handle(now, input, self.token.as_ref(), self.hello.id, outputs)
            }
            (input, None) => outputs.discard_call(&input),
        }
        self.review(now, outputs);
        own_end
    }

    fn is_call(&self, id: ConnectionId) -> bool {
        self.dialler.as_ref().is_some_and(|dialler| dialler.connection_id() == Some(id))
    }

    fn handle_timeout(&mut self, now: Duration, outputs: &mut Outputs) {
        self.dialler.iter_mut().for_each(|dialler| dialler.handle_timeout(now, outputs));
        let Some(it) = self.established.as_mut().filter(|it| now >= it.next_heartbeat) else {
            return;
        };
        if it.count_silence(now, self.hello.elasticity.is_some()) < HEARTBEATS_PER_TIMEOUT {
            return self.send_heartbeat(outputs);
        }
        let fault = PeerFault::Silent(it.heartbeat_timeout);
        self.end(End::Unreachable(fault), outputs);
    }

    fn receive_answer(&mut self, now: Duration, bytes: &[u8], outputs: &mut Outputs) {
        let received = self.established.as_ref().map(|it| it.session.received());
        let hello = |id: ConnectionId| Hello {
            call: Call { session: self.session_number, connection: id.0, received },
            ..self.hello.clone()
        };
        let answer = self.dialler.as_mut().and_then(|it| it.receive(now, bytes, hello, outputs));
        let Some((call, message)) = answer else { return };
        self.dialler = None;
        match message {
            CoordinatorMessage::Admitted(admission) => self.attach(now, *call, admission, outputs),
            message => {
                outputs.close(call.id, call.connection);
                self.on_message(Envelope { round: self.round, message }, outputs);
            }
        }
    }

    fn attach(
        &mut self,
        now: Duration,
        call: dialler::Call,
        admission: Admission,
        outputs: &mut Outputs,
    ) {
        let Admission { term, heartbeat_timeout, port, received, delivered } = admission;
        if self.has_session() {
            outputs.event(Event::Reconnected);
        } else {
            outputs.event(Event::Connected { is_encrypted: call.connection.is_encrypted() });
            self.reports.push_back(Report::Admitted(term));
        }
        let it = self.established.get_or_insert_with(|| Established {
            session: Session::default(),
            address: port.map(|port| (call.address.ip(), port).into()),
            heartbeat_timeout,
            next_heartbeat: now + heartbeat_interval(heartbeat_timeout),
            unheard: 0,
        });
        it.unheard = 0;
        let acknowledged = it.session.acknowledge(received);
        it.session.attach(call.id, call.connection, delivered, outputs);
        match acknowledged {
            Ok(()) => self.receive(now, &[], outputs),
            Err(fault) => self.note_break(now, fault, outputs),
        }
    }

    fn receive(&mut self, now: Duration, bytes: &[u8], outputs: &mut Outputs) {
        self.established.iter_mut().for_each(|it| it.session.feed(bytes));
        while let Some(Established { session, .. }) = &mut self.established {
            match session.next_message() {
                Ok(Some(envelope)) => self.on_message(envelope, outputs),
                Ok(None) if session.owes_acknowledgement() => return self.send_heartbeat(outputs),
                Ok(None) => return,
                Err(fault) => return self.note_break(now, fault, outputs),
            }
        }
    }

    fn on_message(&mut self, envelope: Envelope<CoordinatorMessage>, outputs: &mut Outputs) {
        self.round = envelope.round;
        match envelope.message {
            CoordinatorMessage::Heartbeat(heartbeat) => {
                self.established.iter_mut().for_each(|it| it.unheard = heartbeat.unanswered)
            }
            CoordinatorMessage::Probe => self.send_heartbeat(outputs),
            CoordinatorMessage::Dropped(blame) => self.end(End::Dropped(blame), outputs),
            CoordinatorMessage::Goodbye => self.end(End::Exited, outputs),
            CoordinatorMessage::Resigned(fault) => self.end(End::Resigned(fault), outputs),
            _ => self.reports.push_back(Report::Message(envelope)),
        }
    }

    fn send_heartbeat(&mut self, outputs: &mut Outputs) {
        let wrap = |it| Envelope { round: self.round, message: AgentMessage::Heartbeat(it) };
        if let Some(Established { session, .. }) = &mut self.established {
            session.send_heartbeat(wrap, outputs);
        }
    }

    fn note_break(&mut self, now: Duration, fault: PeerFault, outputs: &mut Outputs) {
        if let Some(Established { session, .. }) = &mut self.established {
            session.note_break(now, fault, CLOSE_GRACE, outputs);
        }
    }

    /// Begins to dial again, stops doing so, or gives the session up.
    fn review(&mut self, now: Duration, outputs: &mut Outputs) {
        let Some(it) = &self.established else { return };
        let is_refused =
            self.dialler.as_ref().is_some_and(|it| *it.fault() == PeerFault::NotListening);
        match (it.doubt(), &mut self.dialler) {
            // Only a process that has ended both closes its connections and refuses new ones.
            (Some(PeerFault::Closed), _) if is_refused => self.end(End::Exited, outputs),
            (Some(fault), _) if it.deadline().is_some_and(|deadline| now >= deadline) => {
                self.end(End::Unreachable(fault), outputs)
            }
            (Some(fault), None) => {
                let Some(address) = it.address else { return };
                outputs.event(Event::Reconnecting(fault));
                let timeout = heartbeat_interval(it.heartbeat_timeout);
                let dialler =
                    Dialler::new((address.ip().into(), address.port()), PeerFault::NoAnswer, now);
                self.dialler =
                    Some(dialler.with_timeout(timeout.clamp(REDIAL_TIMEOUT.0, REDIAL_TIMEOUT.1)));
            }
            (None, Some(dialler)) if !dialler.has_said_hello() => {
                dialler.hang_up(outputs);
                self.dialler = None;
                outputs.event(Event::Reconnected);
            }
            _ => {}
        }
    }

    fn end(&mut self, end: End, outputs: &mut Outputs) {
        self.close(outputs);
        self.reports.push_back(Report::Ended(end));
    }
}

impl Established {
    /// What is wrong with the connection, if anything seems to be.
    fn doubt(&self) -> Option<PeerFault> {
        let is_silent = self.session.unanswered().max(self.unheard) >= HEARTBEATS_BEFORE_REDIAL;
        let broken = self.session.broken().map(|broken| broken.fault.clone());
        broken.or(is_silent.then_some(PeerFault::NoAnswer))
    }

    /// Counts the heartbeat that is due, and gives for how many either end has not heard the other.
    fn count_silence(&mut self, now: Duration, may_be_replaced: bool) -> u32 {
        let interval = heartbeat_interval(self.heartbeat_timeout);
        let due = (1.0 + (now - self.next_heartbeat).div_duration_f64(interval)) as u32;
        self.next_heartbeat = now + interval;
        // A coordinator that had stopped hearing this node is that much closer to going on without
        // it. One heartbeat is always unanswered, since each counts itself.
        let unheard = self.unheard.saturating_sub(1).min(HEARTBEATS_PER_TIMEOUT);
        // The same holds for a coordinator that ran while this node was paused. It may have been
        // paused too, though, so it gets a few more heartbeats in which to answer.
        let most = (HEARTBEATS_PER_TIMEOUT - HEARTBEATS_AFTER_PAUSE)
            .saturating_sub(self.session.unanswered() + unheard);
        let intervals = if may_be_replaced { due.min(most).max(1) } else { 1 };
        self.session.count_intervals(intervals) + unheard
    }

    fn deadline(&self) -> Option<Duration> {
        self.session.broken()?.deadline
    }
}
