//! A compare-and-swap store, such as etcd, at the far end of the made-up network.
//!
//! A call that fails tells nothing. Its request may be lost, may have been carried out, or may yet
//! be once a partition has healed.

use std::time::Duration;

use muster_core::protocol::{
    LeaseState, Record, RoundRecord, StoreAnswer, StoreError, StoreRequest, Stored, Term, Version,
};
use muster_core::types::{AgentId, Round};

use crate::network::address_of;
use crate::partitions::{Partitions, STORE};
use crate::random::{Random, seconds};
use crate::schedule::Schedule;
use crate::trace::{self, Entry, NodeId, Trace};

/// The longest that a call takes to fail.
pub const CALL_TIMEOUT: Duration = seconds(1);
/// The coordinator of an earlier job with the same id, and the round that it had got to.
pub const EARLIER_FOUNDER: AgentId = AgentId([u8::MAX; _]);
pub const EARLIER_ROUND: Round = Round(1_000);

type Answer = Result<StoreAnswer, StoreError>;

struct Request {
    from: NodeId,
    request: StoreRequest,
    arrives: Duration,
    /// When the caller gives up, unless it has already.
    fails_at: Option<Duration>,
}

pub struct Store {
    random: Random,
    latency: Duration,
    /// The record, with the age that it had at `written_at`.
    stored: Option<Stored>,
    written_at: Duration,
    writes: u64,
    requests: Vec<Request>,
    answers: Vec<(NodeId, Duration, Answer)>,
}

impl Store {
    pub fn new(schedule: &Schedule, random: Random) -> Self {
        let plan = schedule.store;
        let stored = plan.and_then(|plan| plan.earlier_record).map(|(state, age)| Stored {
            record: earlier_record(state, schedule),
            version: Version("0".into()),
            age,
        });
        Self {
            random,
            latency: plan.map_or(Duration::ZERO, |plan| plan.latency),
            stored,
            written_at: Duration::ZERO,
            writes: 0,
            requests: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub fn call(&mut self, now: Duration, from: NodeId, request: StoreRequest) {
        let arrives = now + self.random.up_to(self.latency);
        let fails_at = Some(now + self.random.mostly_short(CALL_TIMEOUT));
        self.requests.push(Request { from, request, arrives, fails_at });
    }

    /// When the next request arrives.
    pub fn deadline(&self) -> Option<Duration> {
        self.requests.iter().map(|request| request.arrives).min()
    }

    pub fn answer_time(&self, node: NodeId) -> Option<Duration> {
        self.answers.iter().find(|&&(to, ..)| to == node).map(|&(_, at, _)| at)
    }

    pub fn take_answer(&mut self, now: Duration, node: NodeId) -> Option<Answer> {
        let index = self.answers.iter().position(|&(to, at, _)| to == node && at <= now)?;
        Some(self.answers.remove(index).2)
    }

    /// Serves the requests that are due.
    pub fn advance(&mut self, now: Duration, partitions: &Partitions, trace: &mut Trace) {
        for request in Vec::from_iter(self.requests.extract_if(.., |it| it.arrives <= now)) {
            let Request { from, fails_at, .. } = request;
            let heals_at = partitions.heals_at(from.host, STORE);
            let answer = (heals_at <= now).then(|| self.serve(now, &request, trace));
            let is_write = matches!(request.request, StoreRequest::Write(..));
            if answer.is_none() && is_write && self.random.one_in(3) {
                let arrives = heals_at.saturating_add(self.random.mostly_short(seconds(2)));
                self.requests.push(Request { arrives, fails_at: None, ..request });
            }
            let Some(fails_at) = fails_at else { continue };
            self.answers.push(match answer.filter(|_| partitions.is_open(now, STORE, from.host)) {
                Some(answer) => (from, now + self.random.up_to(self.latency), Ok(answer)),
                None => (from, fails_at, Err(StoreError::Unavailable("no answer".into()))),
            });
        }
    }

    fn serve(&mut self, now: Duration, request: &Request, trace: &mut Trace) -> StoreAnswer {
        let StoreRequest::Write(expected, record) = &request.request else {
            let aged = |it: Stored| Stored { age: it.age + (now - self.written_at), ..it }.into();
            return StoreAnswer::Found(self.stored.clone().map(aged));
        };
        if expected.as_ref() != self.stored.as_ref().map(|stored| &stored.version) {
            return StoreAnswer::Conflict;
        }
        if self.stored.as_ref().is_none_or(|stored| stored.record != **record) {
            let entry = Entry::Stored(record.clone());
            trace.0.push(trace::Record { at: now, node: request.from, entry });
        }
        (self.writes, self.written_at) = (self.writes + 1, now);
        let (record, version) = (Record::clone(record), Version(self.writes.to_string()));
        self.stored = Some(Stored { record, version: version.clone(), age: Duration::ZERO });
        StoreAnswer::Written(version)
    }
}

/// The earlier job ran on the same machines, so its address may lead to a node of this one.
fn earlier_record(state: LeaseState, schedule: &Schedule) -> Record {
    Record {
        term: Term { founder: EARLIER_FOUNDER, number: 7 },
        holder: EARLIER_FOUNDER,
        hostname: "earlier".into(),
        address: (address_of(0).into(), schedule.port().max(1)),
        duration: schedule.heartbeat_timeout,
        state,
        round: Some(RoundRecord {
            number: EARLIER_ROUND,
            nodes: 2,
            restarts: 9,
            needs_holder: true,
        }),
    }
}
