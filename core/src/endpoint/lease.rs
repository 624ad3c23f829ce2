//! Which node coordinates a job that has a store.
//!
//! Whoever last wrote the job's record holds the lease, and renews it by writing again. Every write
//! is a compare-and-swap, and no round starts until it is recorded, so a coordinator that has been
//! replaced can start none. What remains is that its last round must be over before the next one
//! starts:
//!
//! - The holder kills its workers, and tells the others to, nine tenths of a lease after it sent
//!   its last successful write. It needs no word from the store for that.
//! - Another node takes the lease once it has seen one version of the record for a whole lease, or
//!   once it knows that the holder has ended. The round is over by then if it needed the holder, or
//!   if it needs this node.
//! - Otherwise the node waits for a second lease, by which time the round's own nodes have missed
//!   their coordinator and killed their workers.
//!
//! A node that never belonged to the job waits longest. If no survivor has taken the lease by then,
//! the record is an earlier job's, and the node starts a new job in its place.

use std::collections::VecDeque;
use std::time::Duration;

use crate::event::Event;
use crate::protocol::{
    HEARTBEATS_PER_TIMEOUT, LeaseState, Past, Record, RendezvousConfig, RoundRecord, StoreAnswer,
    StoreError, StoreRequest, Stored, Term, Version, heartbeat_interval,
};
use crate::types::{AgentId, Line, Round};

/// How long a lease lasts if `--heartbeat-timeout` is for ever.
const DEFAULT_DURATION: Duration = Duration::from_secs(60);
/// How often a node without a coordinator reads the record, and how much more for each node.
const POLL_INTERVAL: (Duration, Duration) =
    (Duration::from_millis(200), Duration::from_micros(500));
/// How long a node leaves the lease to those that would make better coordinators.
const DEFERENCE: Duration = Duration::from_secs(1);
/// How far two nodes' calendars are taken to differ at most. A record older than that is old.
const CALENDAR_SKEW: Duration = Duration::from_secs(5 * 60);

/// Something for the endpoint to do.
pub(super) enum Action {
    Call(StoreRequest),
    /// Dial this record's holder.
    Follow(Box<Record>),
    /// Stop dialling, and open a port. Answer with [`Lease::claim`].
    Listen,
    /// The claim has failed, so close that port.
    Withdraw(u16),
    /// Coordinate the job. The first record is this node's, and the second was its predecessor's.
    Lead(Box<Record>, Option<Box<Record>>),
    Recorded(Round),
    /// The lease is lost, for this reason.
    Resign(Line),
    /// The job has ended with this status.
    JobEnded(u8),
    /// This node cannot go on, for this reason.
    Fail(String),
    Event(Event),
}

/// How this node stands with its coordinator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Connected,
    /// The connection has broken or fallen silent, so the lease is watched.
    InDoubt,
    /// It has none, and may take the lease.
    Seeking,
}

/// One state of the record, and since when this node has seen it.
struct Observation {
    stored: Option<Box<Stored>>,
    since: Duration,
    /// How long the record had already been unchanged when this node first saw it, going by its
    /// date.
    known_age: Duration,
    /// Since when this node could have taken the lease.
    free_since: Option<Duration>,
}

struct Holding {
    record: Box<Record>,
    /// `None` until the first write has succeeded, or while the record has to be made again.
    version: Option<Version>,
    /// Whether a write has met a conflict, so that the record must be read before the next.
    is_unsure: bool,
    /// The record as the latest write had it.
    written: Box<Record>,
    valid_until: Duration,
}

enum Role {
    Following,
    AwaitingPort,
    Claiming(Box<Record>),
    Holding(Holding),
    Closed,
}

pub(super) struct Lease {
    /// The record as this node would write it for a new job.
    own: Record,
    is_preferred: bool,
    poll_interval: Duration,
    role: Role,
    observation: Option<Observation>,
    /// The term whose holder this node is dialling.
    followed: Option<Term>,
    /// A term whose holder is known to have given the job up.
    ended_term: Option<Term>,
    /// When the request that is out was sent.
    in_flight: Option<Duration>,
    next_call: Duration,
    /// Why the latest call failed.
    error: Option<Line>,
    actions: VecDeque<Action>,
}

impl Lease {
    pub(super) fn new(config: &RendezvousConfig, id: AgentId) -> Self {
        let is_finite = config.heartbeat_timeout != Duration::MAX;
        Self {
            own: Record {
                term: Term { founder: id, number: 0 },
                holder: id,
                hostname: config.agent.hostname.clone(),
                address: (config.agent.coordinator.clone(), config.port),
                duration: if is_finite { config.heartbeat_timeout } else { DEFAULT_DURATION },
                state: LeaseState::Held,
                round: None,
            },
            is_preferred: config.agent.index.is_none_or(|index| index == 0),
            poll_interval: POLL_INTERVAL.0 + POLL_INTERVAL.1 * config.size,
            role: Role::Following,
            observation: None,
            followed: None,
            ended_term: None,
            in_flight: None,
            next_call: Duration::ZERO,
            error: None,
            actions: VecDeque::new(),
        }
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(super) fn duration(&self) -> Duration {
        self.own.duration
    }

    /// Why the store cannot be used, if it cannot.
    pub(super) fn error(&self) -> Option<&Line> {
        self.error.as_ref()
    }

    /// The latest record that this node has read.
    pub(super) fn record(&self) -> Option<&Record> {
        Some(&self.observation.as_ref()?.stored.as_ref()?.record)
    }

    /// Whether the store answers, and shows that the holder has missed its renewals.
    pub(super) fn is_lapsing(&self, now: Duration) -> bool {
        let overdue = 2 * heartbeat_interval(self.own.duration);
        self.error.is_none() && self.observation.as_ref().is_some_and(|it| now > it.since + overdue)
    }

    /// Whether the store has yet to hear that this node has left the lease.
    pub(super) fn is_closing(&self) -> bool {
        matches!(&self.role, Role::Holding(it) if it.record.state != LeaseState::Held)
    }

    /// This node has lost its coordinator. `ended_term` says that the coordinator will not go on.
    pub(super) fn seek(&mut self, now: Duration, ended_term: Option<Term>) {
        (self.followed, self.ended_term) = (None, ended_term.or(self.ended_term));
        self.next_call = now;
    }

    /// Has the holder record a round.
    pub(super) fn record_round(&mut self, now: Duration, round: RoundRecord) {
        if let Role::Holding(holding) = &mut self.role {
            (holding.record.round, self.next_call) = (Some(round), now);
        }
    }

    /// Has the holder's next renewal say how many nodes the job has now.
    pub(super) fn note_nodes(&mut self, nodes: u32) {
        if let Role::Holding(holding) = &mut self.role {
            holding.record.round.iter_mut().for_each(|round| round.nodes = nodes);
        }
    }

    /// This node's part is over. If it holds the lease, it leaves that in `state`.
    pub(super) fn close(&mut self, now: Duration, state: LeaseState) {
        match &mut self.role {
            Role::Holding(holding) => (holding.record.state, self.next_call) = (state, now),
            role => *role = Role::Closed,
        }
    }

    /// The answer to [`Action::Listen`].
    pub(super) fn claim(&mut self, now: Duration, port: Result<u16, Line>, past: Option<Past>) {
        let port = match port {
            Ok(port) => port,
            Err(error) => {
                let port = self.own.address.1;
                self.error =
                    Some(format!("this node cannot listen on port {port}: {error}").into());
                return (self.role, self.followed) = (Role::Following, None);
            }
        };
        let stored = self.observation.as_ref().and_then(|it| it.stored.as_deref());
        let mut record = Record { address: (self.own.address.0.clone(), port), ..self.own.clone() };
        let last_term = stored.map_or(0, |stored| stored.record.term.number);
        record.term.number = last_term.wrapping_add(1);
        if let Some(Past { founder, round: number, .. }) = past {
            let unrecorded =
                RoundRecord { number, nodes: u32::MAX, restarts: 0, needs_holder: true };
            let round = stored.and_then(|stored| stored.record.round).unwrap_or(unrecorded);
            record.term.founder = founder;
            // The round is over as far as any later coordinator need care.
            record.round = Some(RoundRecord { needs_holder: true, ..round });
        }
        let version = stored.map(|stored| stored.version.clone());
        self.call(now, StoreRequest::Write(version, record.clone().into()));
        self.role = Role::Claiming(record.into());
    }

    pub(super) fn poll_timeout(&self, standing: Standing) -> Option<Duration> {
        let call = self.in_flight.is_none().then_some(self.next_call);
        match &self.role {
            Role::Following if standing != Standing::Connected => call,
            Role::Holding(holding) => call.into_iter().chain([holding.valid_until]).min(),
            _ => None,
        }
    }

    /// Call this before the coordinator decides anything, since the lease may have run out.
    pub(super) fn check_expiry(&mut self, now: Duration) {
        if matches!(&self.role, Role::Holding(holding) if now >= holding.valid_until) {
            let reason =
                self.error.clone().unwrap_or("it was frozen, or the store did not answer".into());
            self.resign(now, reason);
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Duration, standing: Standing) {
        if self.poll_timeout(standing).is_none() || self.in_flight.is_some() || now < self.next_call
        {
            return;
        }
        let request = match &mut self.role {
            Role::Holding(holding) if !holding.is_unsure => {
                holding.written = holding.record.clone();
                StoreRequest::Write(holding.version.clone(), holding.record.clone())
            }
            _ => StoreRequest::Read,
        };
        self.call(now, request);
    }

    pub(super) fn handle_answer(
        &mut self,
        now: Duration,
        answer: Result<StoreAnswer, StoreError>,
        standing: Standing,
        past: Option<Past>,
    ) {
        let Some(sent) = self.in_flight.take() else { return };
        self.next_call = now + self.poll_interval;
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => return self.on_error(now, &error, past),
        };
        // For the holder an outage lasts until a write succeeds, which may take a conflict and a read.
        let is_back =
            !matches!(self.role, Role::Holding(_)) || matches!(answer, StoreAnswer::Written(_));
        let had_error = self.error.take_if(|_| is_back).is_some();
        match (&mut self.role, answer) {
            (Role::Following, StoreAnswer::Found(stored)) => {
                self.observe(now, stored);
                if standing == Standing::Seeking {
                    self.consider(now, sent, past);
                }
            }
            (Role::Claiming(record), StoreAnswer::Written(version)) => {
                let record = record.clone();
                let predecessor = self.record().cloned().map(Box::new);
                self.actions.push_back(Action::Lead(record.clone(), predecessor));
                let (written, valid_until) = (record.clone(), now);
                self.role = Role::Holding(Holding {
                    record,
                    version: None,
                    is_unsure: false,
                    written,
                    valid_until,
                });
                self.on_renewed(now, sent, version);
            }
            (Role::Claiming(_), _) => self.withdraw(),
            (Role::Holding(_), StoreAnswer::Written(version)) => {
                self.actions.extend(had_error.then_some(Action::Event(Event::StoreAvailable)));
                self.on_renewed(now, sent, version);
            }
            (Role::Holding(holding), StoreAnswer::Conflict) => {
                (holding.is_unsure, self.next_call) = (true, now)
            }
            (Role::Holding(holding), StoreAnswer::Found(stored)) => match stored {
                Some(stored) if stored.record.holder != holding.record.holder => {
                    self.resign(now, format!("{} has taken it", stored.record.hostname).into())
                }
                // A write that seemed to fail has taken effect, or the record has been deleted.
                _ => {
                    (holding.version, holding.is_unsure) = (stored.map(|it| it.version), false);
                    self.next_call = now;
                }
            },
            _ => {}
        }
    }

    fn call(&mut self, now: Duration, request: StoreRequest) {
        self.in_flight = Some(now);
        self.actions.push_back(Action::Call(request));
    }

    fn on_error(&mut self, now: Duration, error: &StoreError, past: Option<Past>) {
        let (StoreError::Unavailable(cause) | StoreError::Refused(cause, _)) = error;
        let is_news = self.error.replace(cause.clone()).is_none();
        // When the store is back, the job's survivors must have their turn first.
        self.observation.iter_mut().for_each(|observation| observation.free_since = None);
        match (&self.role, error) {
            (Role::Holding(holding), _) if is_news => {
                let time_left = holding.valid_until.saturating_sub(now);
                self.actions.push_back(Action::Event(Event::StoreUnavailable {
                    error: cause.clone(),
                    time_left,
                }));
            }
            (Role::Holding(_) | Role::Closed, _) => {}
            // A node of a running job does not give it up over what may be a passing fault.
            (_, StoreError::Refused(..)) if past.is_none() => {
                self.actions.push_back(Action::Fail(error.to_string()));
            }
            _ => {}
        }
        self.withdraw();
    }

    fn withdraw(&mut self) {
        if let Role::Claiming(record) = &self.role {
            self.actions.push_back(Action::Withdraw(record.address.1));
            (self.role, self.followed) = (Role::Following, None);
        }
    }

    fn on_renewed(&mut self, now: Duration, sent: Duration, version: Version) {
        let Role::Holding(holding) = &mut self.role else { return };
        let interval = heartbeat_interval(holding.record.duration);
        holding.version = Some(version);
        holding.valid_until = sent + interval * (HEARTBEATS_PER_TIMEOUT - 1);
        if holding.written.state != LeaseState::Held {
            return self.role = Role::Closed;
        }
        self.next_call = if holding.written == holding.record { sent + interval } else { now };
        if let Some(round) = holding.written.round.filter(|_| now < holding.valid_until) {
            self.actions.push_back(Action::Recorded(round.number));
        }
    }

    fn resign(&mut self, now: Duration, reason: Line) {
        if self.is_closing() {
            return self.role = Role::Closed;
        }
        (self.role, self.observation) = (Role::Following, None);
        self.seek(now, None);
        self.actions.push_back(Action::Resign(reason));
    }

    fn observe(&mut self, now: Duration, stored: Option<Box<Stored>>) {
        let version = |stored: &Option<Box<Stored>>| stored.as_ref().map(|it| it.version.clone());
        if self.observation.as_ref().is_none_or(|last| version(&last.stored) != version(&stored)) {
            let known_age =
                stored.as_ref().map_or(Duration::ZERO, |it| it.age.saturating_sub(CALENDAR_SKEW));
            self.observation =
                Some(Observation { stored, since: now, known_age, free_since: None });
        }
    }

    /// Follows the holder, or takes the lease. The record was still as observed at `sent`.
    fn consider(&mut self, now: Duration, sent: Duration, past: Option<Past>) {
        let record = self.record().cloned();
        match (&record, past) {
            (Some(record), Some(past)) if record.term.founder != past.founder => {
                let reason = "another job with this one's id has replaced its record in the store\n\
                    Give each job an id of its own, with --rdzv-id.";
                return self.actions.push_back(Action::Fail(reason.into()));
            }
            (Some(Record { state: LeaseState::Ended(status), .. }), Some(_)) => {
                return self.actions.push_back(Action::JobEnded(*status));
            }
            _ => {}
        }
        let (unchanged_for, deference) = self.terms_of_takeover(record.as_ref(), past);
        let Some(observation) = &mut self.observation else { return };
        let is_free =
            sent.saturating_sub(observation.since) + observation.known_age >= unchanged_for;
        // A record that is old by its date has had time enough for any survivor.
        let deference =
            deference.saturating_sub(observation.known_age.saturating_sub(unchanged_for));
        if is_free && now >= *observation.free_since.get_or_insert(now) + deference {
            self.role = Role::AwaitingPort;
            return self.actions.push_back(Action::Listen);
        }
        let held = record.filter(|it| it.state == LeaseState::Held && it.holder != self.own.holder);
        if let Some(record) = held.filter(|it| self.followed.replace(it.term) != Some(it.term)) {
            self.actions.push_back(Action::Follow(record.into()));
        }
    }

    /// Two durations: how long the record must be unchanged before this node may take the lease,
    /// and how much longer this node then waits to let a better candidate take it.
    fn terms_of_takeover(
        &self,
        record: Option<&Record>,
        past: Option<Past>,
    ) -> (Duration, Duration) {
        let as_founder = if self.is_preferred { Duration::ZERO } else { 2 * DEFERENCE };
        let Some(record) = record.filter(|it| !matches!(it.state, LeaseState::Ended(_))) else {
            // If the record of a running job was deleted, its holder may be about to write it again.
            return (past.map_or(Duration::ZERO, |_| 2 * self.own.duration), as_founder);
        };
        let has_ended = record.state == LeaseState::Released
            || record.holder == self.own.holder
            || self.ended_term == Some(record.term);
        // That a later round was formed, or the lease released, proves nothing: the holder may have
        // given up on every member, and been waiting for their workers to end.
        let needs_this_node = |round: RoundRecord| {
            past.is_some_and(|it| it.round == round.number && it.index.is_some())
        };
        let ends_with_lease =
            record.round.is_none_or(|round| round.needs_holder || needs_this_node(round));
        let leases = match (ends_with_lease, has_ended) {
            (true, true) => 0,
            (true, false) => 1,
            (false, _) => 2,
        };
        let deference = match past {
            Some(Past { index: Some(_), .. }) => Duration::ZERO,
            Some(_) => DEFERENCE,
            None if has_ended && record.round.is_none() => as_founder,
            // Survivors begin to watch the record only once they have missed a few heartbeats.
            None => record.duration / 2 + 2 * DEFERENCE,
        };
        (record.duration.saturating_mul(leases), deference)
    }
}
