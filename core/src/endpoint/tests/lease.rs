//! One node's lease, against a store that answers at once.

use std::time::Duration;

use crate::endpoint::lease::{Action, Lease, Standing};
use crate::protocol::{
    LeaseState, Past, Record, RendezvousConfig, RoundRecord, StoreAnswer, StoreError, StoreRequest,
    Stored, Term, Version,
};
use crate::testing::{config, host};
use crate::types::{AgentId, Round};

const SECOND: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(100);
const OWN: AgentId = AgentId([0; _]);
const OTHER: AgentId = AgentId([9; _]);
const TERM: Term = Term { founder: OTHER, number: 4 };
const ROUND: RoundRecord =
    RoundRecord { number: Round(7), nodes: 3, restarts: 1, needs_holder: true };
const MEMBER: Option<Past> = Some(Past { founder: OTHER, round: ROUND.number, index: Some(1) });
const SPARE: Option<Past> = Some(Past { founder: OTHER, round: ROUND.number, index: None });

#[derive(Clone, Copy, PartialEq)]
enum Store {
    Up,
    Down,
    /// Calls take effect, and seem to fail.
    Mute,
}

struct Node {
    lease: Lease,
    past: Option<Past>,
    now: Duration,
    store: Store,
    stored: Option<Stored>,
}

/// The record of a job that another node coordinates.
fn held() -> Record {
    Record {
        term: TERM,
        holder: OTHER,
        hostname: "other".into(),
        address: (host("192.0.2.9"), 29_500),
        duration: LEASE,
        state: LeaseState::Held,
        round: Some(ROUND),
    }
}

impl Node {
    fn new(record: Option<Record>, past: Option<Past>) -> Self {
        let lease = Lease::new(&RendezvousConfig { heartbeat_timeout: LEASE, ..config(0, 3) }, OWN);
        let mut node = Self { lease, past, now: Duration::ZERO, store: Store::Up, stored: None };
        record.into_iter().for_each(|record| _ = node.write(record));
        node
    }

    /// A node that has begun a job at time 0.
    fn holder() -> Self {
        let mut node = Self::new(None, None);
        assert_eq!(node.time_of(LEASE, leads), Some(0));
        node
    }

    fn record(&self) -> &Record {
        &self.stored.as_ref().unwrap().record
    }

    fn write(&mut self, record: Record) -> Version {
        let version = Version(self.stored.take().map_or(String::new(), |it| it.version.0 + "i"));
        self.stored = Some(Stored { record, version: version.clone(), age: Duration::ZERO });
        version
    }

    /// Runs until an action passes `test`, for at most `limit`. Gives that time in whole seconds.
    fn time_of(&mut self, limit: Duration, test: impl Fn(&Action) -> bool) -> Option<u64> {
        let until = self.now + limit;
        loop {
            match self.lease.poll_action() {
                Some(action) if test(&action) => return Some(self.now.as_secs()),
                Some(Action::Call(request)) => {
                    let answer = self.serve(request);
                    self.lease.handle_answer(self.now, answer, Standing::Seeking, self.past);
                }
                Some(Action::Listen) => self.lease.claim(self.now, Ok(29_500), self.past),
                Some(_) => {}
                None => {
                    let due =
                        self.lease.poll_timeout(Standing::Seeking).filter(|&due| due <= until);
                    self.now = self.now.max(due?);
                    self.lease.check_expiry(self.now);
                    self.lease.handle_timeout(self.now, Standing::Seeking);
                }
            }
        }
    }

    fn serve(&mut self, request: StoreRequest) -> Result<StoreAnswer, StoreError> {
        let version = self.stored.as_ref().map(|stored| stored.version.clone());
        let answer = (self.store != Store::Down).then(|| match request {
            StoreRequest::Read => StoreAnswer::Found(self.stored.clone().map(Box::new)),
            StoreRequest::Write(expected, _) if expected != version => StoreAnswer::Conflict,
            StoreRequest::Write(_, record) => StoreAnswer::Written(self.write(*record)),
        });
        answer
            .filter(|_| self.store == Store::Up)
            .ok_or(StoreError::Unavailable("no answer".into()))
    }
}

fn leads(action: &Action) -> bool {
    matches!(action, Action::Lead(..))
}

fn resigns(action: &Action) -> bool {
    matches!(action, Action::Resign(_))
}

#[test]
fn a_holder_that_cannot_renew_resigns_before_anyone_can_take_the_lease() {
    let mut node = Node::holder();
    node.store = Store::Down;
    assert_eq!(node.time_of(2 * LEASE, resigns), Some(90));
}

#[test]
fn a_holder_outlasts_an_outage_even_if_its_writes_took_effect() {
    for outage in [Store::Down, Store::Mute] {
        let mut node = Node::holder();
        node.store = outage;
        assert_eq!(node.time_of(85 * SECOND, resigns), None);
        node.store = Store::Up;
        assert_eq!(node.time_of(5 * LEASE, resigns), None);
    }
}

#[test]
fn a_holder_writes_a_deleted_record_again_and_resigns_over_a_replaced_one() {
    let mut node = Node::holder();
    node.stored = None;
    assert_eq!((node.time_of(LEASE, resigns), node.record().holder), (None, OWN));
    node.write(held());
    assert_eq!((node.time_of(LEASE, resigns), node.record().holder), (Some(110), OTHER));
}

#[test]
fn a_round_counts_as_recorded_only_once_the_store_says_so() {
    let is_recorded =
        |action: &Action| matches!(action, Action::Recorded(it) if *it == ROUND.number);
    let mut node = Node::holder();
    node.store = Store::Mute;
    node.lease.record_round(node.now, ROUND);
    assert_eq!(node.time_of(5 * SECOND, is_recorded), None);
    node.store = Store::Up;
    assert_eq!((node.time_of(SECOND, is_recorded), node.record().round), (Some(5), Some(ROUND)));
}

#[test]
fn a_lease_that_is_renewed_is_never_taken() {
    let mut node = Node::new(Some(held()), MEMBER);
    for _ in 0..5 {
        assert_eq!(node.time_of(LEASE - SECOND, leads), None);
        node.write(held());
    }
}

#[test]
fn a_lease_is_seen_to_lapse_once_renewals_are_missed_and_only_while_the_store_answers() {
    let mut node = Node::new(Some(held()), MEMBER);
    let lapses = [(15, Store::Up), (15, Store::Up), (1, Store::Down)].map(|(seconds, store)| {
        node.store = store;
        node.time_of(seconds * SECOND, leads);
        node.lease.is_lapsing(node.now)
    });
    assert_eq!(lapses, [false, true, false]);
}

#[test]
fn a_takeover_waits_until_the_last_round_must_be_over_and_members_go_first() {
    let wait = |needs_holder, past, has_ended: bool| {
        let round = Some(RoundRecord { needs_holder, ..ROUND });
        let mut node = Node::new(Some(Record { round, ..held() }), past);
        node.lease.seek(node.now, has_ended.then_some(TERM));
        node.time_of(5 * LEASE, leads).unwrap()
    };
    assert_eq!([MEMBER, SPARE, None].map(|past| wait(true, past, false)), [100, 101, 152]);
    assert_eq!([MEMBER, SPARE, None].map(|past| wait(false, past, false)), [100, 201, 252]);
    assert_eq!([MEMBER, SPARE].map(|past| wait(true, past, true)), [0, 1]);
    assert_eq!([MEMBER, SPARE].map(|past| wait(false, past, true)), [0, 201]);
}

#[test]
fn a_survivor_carries_the_job_on_and_a_newcomer_begins_another() {
    let claim = |past| {
        let mut node = Node::new(Some(held()), past);
        node.time_of(5 * LEASE, leads);
        (node.record().term, node.record().round)
    };
    assert_eq!(claim(MEMBER), (Term { founder: OTHER, number: 5 }, Some(ROUND)));
    assert_eq!(claim(None), (Term { founder: OWN, number: 5 }, None));
}

#[test]
fn a_new_job_does_not_wait_for_a_record_that_has_ended_or_is_old_by_its_date() {
    let mut node = Node::new(Some(Record { state: LeaseState::Ended(0), ..held() }), None);
    assert_eq!(node.time_of(LEASE, leads), Some(0));

    let mut node = Node::new(Some(held()), None);
    node.stored.as_mut().unwrap().age = 3_600 * SECOND;
    assert_eq!(node.time_of(LEASE, leads), Some(0));
}

#[test]
fn a_node_that_was_out_learns_that_its_job_has_ended_or_has_been_replaced() {
    let mut node = Node::new(Some(Record { state: LeaseState::Ended(3), ..held() }), MEMBER);
    assert_eq!(node.time_of(LEASE, |it| matches!(it, Action::JobEnded(3))), Some(0));

    let term = Term { founder: AgentId([5; _]), ..TERM };
    let mut node = Node::new(Some(Record { term, ..held() }), MEMBER);
    assert_eq!(node.time_of(LEASE, |it| matches!(it, Action::Fail(_))), Some(0));
}

#[test]
fn a_holder_that_leaves_is_needed_until_the_store_has_heard() {
    let mut node = Node::holder();
    node.store = Store::Down;
    node.lease.close(node.now, LeaseState::Released);
    assert_eq!((node.time_of(SECOND, resigns), node.lease.is_closing()), (None, true));
    node.store = Store::Up;
    assert_eq!((node.time_of(SECOND, resigns), node.lease.is_closing()), (None, false));
    assert_eq!(node.record().state, LeaseState::Released);
}
