//! What a node does while it has no coordinator: before the rendezvous, and after losing one.
//!
//! Without a store, a node that may be node 0 both listens and dials the coordinator's address. If
//! its own call comes in, or another agent's, it is the coordinator. If its call reaches another
//! coordinator, it joins that one. So nodes without ranks need not know their own addresses, and two
//! with rank 0 find each other. With a store, the lease says whom to dial.

use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use super::lease::Action;
use super::{CLOSING_TIMEOUT, End, Endpoint, Output, Server};
use crate::coordinator::Succession;
use crate::event::Event;
use crate::protocol::{
    AgentMessage, CoordinatorMessage, Envelope, Hello, LinkEvent, Record, RendezvousConfig, Term,
};
use crate::types::{Absence, Blame, Cause, Host, Line, NodeName, PeerFault, RoundResult};

/// How often a node that waits for the others looks at the time.
const TICK: Duration = Duration::from_millis(250);
/// How long node 0 waits for its port, which the end of another job may be about to free.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
/// A takeover can take this many leases.
const LEASES_TO_TAKE_OVER: u32 = 3;

#[derive(Default)]
pub(super) struct Search {
    next_tick: Duration,
    has_join_timed_out: bool,
    /// Why this node has no server, though it is node 0.
    listen_error: Option<Line>,
    /// The holder of the lease that this node last dialled.
    holder: Option<Box<Record>>,
    /// What took this node out of the running job, and the deadline for getting back in.
    rejoining: Option<(Blame, Duration)>,
}

impl Search {
    pub(super) fn note_found(&mut self) {
        self.rejoining = None;
    }
}

impl Endpoint {
    pub(super) fn begin_search(&mut self) {
        if self.config.is_alone() {
            self.start_coordinator(Duration::ZERO, None);
            self.server.iter_mut().for_each(|server| server.confirm(Duration::ZERO));
        } else if self.lease.is_none() {
            self.dial_node_0(PeerFault::NoAnswer, Duration::ZERO);
        }
    }

    pub(super) fn search_timeout(&self) -> Option<Duration> {
        let is_rejoining = self.search.rejoining.is_some() && !self.client.is_over();
        (self.client.is_joining() || is_rejoining).then_some(self.search.next_tick)
    }

    pub(super) fn continue_search(&mut self, now: Duration) {
        if self.search_timeout().is_none_or(|tick| now < tick) {
            return;
        }
        self.search.next_tick = now + TICK;
        if let Some((blame, deadline)) = self.search.rejoining.clone() {
            return self.check_rejoin_timeout(now, blame, deadline);
        }
        let may_be_first = self.lease.is_none() && self.config.agent.index.is_none_or(|it| it == 0);
        if may_be_first && self.server.is_none() && !self.uplink.has_session() {
            self.outputs.push(Output::Listen(self.config.port));
        }
        self.check_join_timeout(now);
    }

    pub(super) fn on_listening(&mut self, now: Duration, port: Result<u16, Line>) {
        match (port, &mut self.lease) {
            (Ok(port), _) if self.client.is_over() => {
                self.outputs.push(Output::StopListening(port))
            }
            (port, Some(lease)) => lease.claim(now, port, self.client.past()),
            (Ok(port), None) => {
                self.outputs.event(Event::Listening { port });
                self.start_coordinator(now, Some(port));
                self.search.listen_error = None;
                // The first port goes to the framework, so agents need another to dial again.
                if self.config.elasticity.is_none() {
                    self.outputs.push(Output::Listen(0));
                }
            }
            // Another node without a rank may share this machine, and have the port.
            (Err(_), None) if self.config.agent.index.is_none() => {}
            (Err(error), None) => {
                self.search.listen_error = Some(error);
                if let Some(absence) = self.absence().filter(|_| now >= LISTEN_TIMEOUT) {
                    let cure = "End the program that has it, or choose another with --master-port.";
                    self.client.give_up(
                        None,
                        Cause::aborted(format!("{absence}\n{cure}")),
                        &mut self.outputs,
                    );
                }
            }
        }
    }

    pub(super) fn on_session_ended(&mut self, now: Duration, end: End) {
        let lost = |fault| Blame { node: Some(self.coordinator_name()), cause: Cause::Lost(fault) };
        let blame = match &end {
            End::Dropped(blame) => blame.clone(),
            End::Unreachable(fault) | End::Resigned(fault) => lost(fault.clone()),
            End::Exited => (self.search.holder.as_ref())
                .and_then(|record| self.client.departure_of(record.holder).cloned())
                .unwrap_or_else(|| lost(PeerFault::Closed)),
        };
        let has_ended = matches!(end, End::Exited | End::Resigned(_));
        self.lease.iter_mut().for_each(|it| it.seek(now, self.client.term().filter(|_| has_ended)));
        let is_dropped = matches!(end, End::Dropped(_));
        if self.client.is_over() {
            return;
        }
        if self.client.is_joining() {
            self.search.has_join_timed_out = false;
            let fault = if let End::Unreachable(fault) = end { fault } else { PeerFault::Closed };
            return self.dial_node_0(fault, now + TICK);
        }
        if self.config.elasticity.is_some() {
            let may_be_replaced = !matches!(end, End::Exited);
            self.outputs.deliver(LinkEvent::Detached { blame: blame.clone(), may_be_replaced });
        }
        if self.lease.is_some() || is_dropped && self.config.elasticity.is_some() {
            self.rejoin(now, blame);
        } else {
            self.client.give_up(blame.node, blame.cause, &mut self.outputs);
        }
    }

    pub(super) fn follow_lease(&mut self, now: Duration) {
        while let Some(action) = self.lease.as_mut().and_then(|lease| lease.poll_action()) {
            match action {
                Action::Call(request) => self.outputs.push(Output::Store(request)),
                Action::Follow(record) => {
                    let target = (self.host_of(&record), record.address.1);
                    // A new holder may have its predecessor's address, and this node's hello already.
                    if !self.uplink.is_dialling(&target) {
                        self.uplink.dial(target, PeerFault::NoAnswer, now, &mut self.outputs);
                    }
                    // A successor that appears at the last moment must still be reached.
                    if let Some((_, deadline)) = &mut self.search.rejoining {
                        *deadline = (*deadline).max(now + CLOSING_TIMEOUT);
                    }
                    self.search.holder = Some(record);
                }
                Action::Listen => {
                    self.uplink.close(&mut self.outputs);
                    self.outputs.push(Output::Listen(self.config.port));
                }
                Action::Withdraw(port) => self.outputs.push(Output::StopListening(port)),
                Action::Lead(record, predecessor) => {
                    self.lead(now, &record, predecessor.as_deref())
                }
                Action::Recorded(round) => {
                    self.server.iter_mut().for_each(|it| it.handle_recorded(now, round))
                }
                Action::Resign(reason) => self.resign(now, PeerFault::LeaseLost(reason)),
                Action::JobEnded(status) => {
                    let cause = Cause::aborted(format!(
                        "the job ended with status {status} while this node was out of it"
                    ));
                    let blame = (status != 0).then_some(Blame { node: None, cause });
                    self.client.end(RoundResult::last(blame, status), &mut self.outputs);
                }
                Action::Fail(reason) => {
                    self.client.give_up(None, Cause::aborted(reason), &mut self.outputs)
                }
                Action::Event(event) => self.outputs.event(event),
            }
        }
    }

    fn dial_node_0(&mut self, fault: PeerFault, first_call: Duration) {
        if self.lease.is_none() {
            let target = (self.config.agent.coordinator.clone(), self.config.port);
            self.uplink.dial(target, fault, first_call, &mut self.outputs);
        }
    }

    /// Starts the coordinator of a job without a store.
    fn start_coordinator(&mut self, now: Duration, port: Option<u16>) {
        let own = self.own_hello();
        let term = Term { founder: own.id, number: 0 };
        self.server = Some(Server::new(now, &self.config, (own, term), port, None));
        self.client.begin_session(term);
    }

    fn lead(&mut self, now: Duration, record: &Record, predecessor: Option<&Record>) {
        let own = self.own_hello();
        let was_own = predecessor.is_some_and(|it| it.holder == own.id);
        let succession =
            record.round.zip(self.search.rejoining.take()).map(|(round, (loss, _))| Succession {
                round,
                survivors: round.nodes.saturating_sub(u32::from(!was_own)),
                loss,
                histories: self.client.histories().into(),
            });
        self.outputs.event(Event::Elected { is_successor: succession.is_some() });
        let port = Some(record.address.1);
        self.server
            .insert(Server::new(now, &self.config, (own, record.term), port, succession))
            .confirm(now);
        self.begin_session(now, record.term);
    }

    fn resign(&mut self, now: Duration, fault: PeerFault) {
        let Some(server) = self.server.take() else { return };
        server.close(CoordinatorMessage::Resigned(fault.clone()), &mut self.outputs);
        if let Some(past) = self.client.past() {
            let node = self.config.names.of_agent(&self.config.agent, past.index);
            let blame = Blame { node: Some(node), cause: Cause::Lost(fault) };
            self.outputs
                .deliver(LinkEvent::Detached { blame: blame.clone(), may_be_replaced: true });
            self.rejoin(now, blame);
        }
    }

    fn rejoin(&mut self, now: Duration, blame: Blame) {
        let wait = match &self.lease {
            Some(lease) => {
                self.config.replace_wait().saturating_add(lease.duration() * LEASES_TO_TAKE_OVER)
            }
            None => self.config.heartbeat_timeout,
        };
        self.outputs.event(Event::Rejoining(blame.clone()));
        self.search.rejoining = Some((blame, now.saturating_add(wait.max(CLOSING_TIMEOUT))));
        self.client.reset_notice(now);
        self.dial_node_0(PeerFault::NoAnswer, now);
    }

    fn check_rejoin_timeout(&mut self, now: Duration, blame: Blame, deadline: Duration) {
        let is_job_gone =
            self.lease.is_none() && self.uplink.dial_fault() == Some(&PeerFault::NotListening);
        // A takeover that is under way gets its time. A write that was held up may have delayed it.
        let lapsing = self.lease.as_ref().filter(|lease| lease.is_lapsing(now));
        let extension = lapsing.map_or(Duration::ZERO, |it| it.duration() * LEASES_TO_TAKE_OVER);
        if now >= deadline.saturating_add(extension) || is_job_gone {
            self.client.give_up(blame.node, blame.cause, &mut self.outputs);
        } else if let Some(absence) = self.absence() {
            self.client.report_absence(now, absence, &mut self.outputs);
        }
    }

    fn check_join_timeout(&mut self, now: Duration) {
        let absence = self.absence();
        let Some(overdue) = now.checked_sub(self.config.join_timeout) else {
            // A node that connects only to report its start-up error does not log who is missing.
            if let Some(absence) = absence.filter(|_| self.config.startup_error.is_none()) {
                self.client.report_absence(now, absence, &mut self.outputs);
            }
            return;
        };
        let unknown = || {
            Absence::Other(
                format!("{} has not said who is missing", self.coordinator_name()).into(),
            )
        };
        let cause = Cause::Absent(absence.unwrap_or_else(unknown).into());
        if !mem::replace(&mut self.search.has_join_timed_out, true) {
            let message = AgentMessage::Failure { cause, age: Duration::ZERO };
            self.send(now, Envelope { round: self.client.round(), message });
        } else if overdue >= CLOSING_TIMEOUT {
            self.client.give_up(None, cause, &mut self.outputs);
        }
    }

    /// Who is missing, as far as this node can tell.
    fn absence(&self) -> Option<Absence> {
        let missing = self.client.missing().cloned();
        if self.uplink.has_session() || self.is_coordinator() {
            return missing.map(Absence::Nodes);
        }
        if let Some(lease) = &self.lease {
            let holder = || {
                let (record, fault) = (self.search.holder.as_ref()?, self.uplink.dial_fault()?);
                let (node, address) =
                    (self.coordinator_name(), self.host_of(record).with_port(record.address.1));
                Some(
                    format!("{node} holds the job's lease, and is missing at {address}: {fault}")
                        .into(),
                )
            };
            let vacant = || "no node has taken the job's lease yet".into();
            return Some(Absence::Other(
                lease.error().cloned().or_else(holder).unwrap_or_else(vacant),
            ));
        }
        let (RendezvousConfig { agent, port, .. }, fault) =
            (&self.config, self.uplink.dial_fault()?.clone());
        let (node, address) = (self.coordinator_name(), agent.coordinator.with_port(*port).into());
        Some(match (self.search.listen_error.clone(), missing) {
            (Some(error), _) => Absence::CannotListen { node, port: *port, error, fault },
            (None, Some(missing)) if agent.index == Some(0) => {
                Absence::Unreachable { missing, address, fault }
            }
            (None, _) => Absence::Coordinator { node, address, fault },
        })
    }

    fn own_hello(&self) -> Hello {
        Hello { past: self.client.past(), ..Hello::new(&self.config, self.uplink.hello.id) }
    }

    /// The host to dial for the lease's holder. A holder that reaches the store over loopback has
    /// no useful address to publish, so its name is used.
    fn host_of(&self, record: &Record) -> Host {
        let is_loopback =
            |host: &Host| host.as_str().parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let is_useless =
            is_loopback(&record.address.0) && !is_loopback(&self.config.agent.coordinator);
        let name = Host::try_from(record.hostname.to_string()).ok().filter(|_| is_useless);
        name.unwrap_or_else(|| record.address.0.clone())
    }

    fn coordinator_name(&self) -> NodeName {
        let names = &self.config.names;
        let Some(record) = &self.search.holder else {
            return names.of(Some(0), Some(&self.config.agent.coordinator.as_str().into()));
        };
        match self.client.histories().iter().find(|history| history.id == record.holder) {
            Some(history) => {
                NodeName { index: history.index, ..names.of(None, Some(&history.host)) }
            }
            None => names.of(None, Some(&record.hostname)),
        }
    }
}
