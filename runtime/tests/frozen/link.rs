//! A `Station` and a `Link` that talk to each other on loopback.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use muster_runtime::link::{
    Blame, Card, Cause, Culprit, Host, Link, Meeting, Names, News, Order, Paragraph, Place, Report,
    Seat, Station, Table, Token, Verdict,
};
use muster_runtime::policy::{Ending, Policy};
use muster_runtime::process::{Exit, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub const TESTS: crate::Tests = &[
    ("members_fail_restart_and_succeed_together", members_fail_restart_and_succeed_together),
    ("a_stop_rules_out_a_restart", a_stop_rules_out_a_restart),
    ("a_clean_stop_is_still_a_stop", a_clean_stop_is_still_a_stop),
    ("a_dropped_link_is_lost", a_dropped_link_is_lost),
];

/// Ends a test that would otherwise hang.
pub const LIMIT: Duration = Duration::from_secs(120);

pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// For one of two members, each with one worker.
pub fn meeting(index: u32, port: u16) -> Meeting {
    Meeting {
        port,
        token: Some(Token::new(b"a token for the test".into())),
        job: Some("frozen".into()),
        members: 2,
        terms: BTreeMap::from([("framework".into(), "none".into())]),
        names: Names { noun: "node", hosts: BTreeMap::new() },
        card: Card {
            index: Some(index),
            node_rank: Some(index),
            local_index: 0,
            local_count: 1,
            hostname: format!("host-{index}").into(),
            address: None,
            coordinator: Host::try_from("127.0.0.1".to_owned()).unwrap(),
            workers: 1,
            devices: 0,
            ports: Vec::new(),
            spare_ports: Vec::new(),
        },
        excuse: None,
        join_timeout: LIMIT,
        patience: LIMIT,
        policy: Policy { max_restarts: 1, timeout: Some(LIMIT), ..Policy::default() },
    }
}

/// The answer to [`meeting`].
pub fn seat(index: u32) -> Seat {
    let table = Table {
        node_count: 2,
        world_size: 2,
        workers_of_hub: 1,
        peers: Vec::new(),
        spare_ports: Vec::new(),
        imbalance: None,
    };
    Seat { place: Place { index, node_rank: index, ranks: index..index + 1 }, table }
}

pub fn culprit() -> Culprit {
    Culprit {
        host: "host-1".into(),
        rank: 1,
        local_rank: 0,
        device: Some("GPU 0".into()),
        exit: Exit::Code(3),
        has_started: true,
        is_out_of_memory: false,
        message: Some("KeyError".into()),
        lines: Paragraph::new("a\nb"),
    }
}

/// Member 0 is the station, and member 1 is the link.
struct Pair {
    station: Station,
    link: Option<Link>,
    unread: [VecDeque<News>; 2],
}

impl Pair {
    /// Two members in their first attempt.
    fn start() -> Self {
        let port = free_port();
        let station = Station::new(meeting(0, port)).unwrap();
        let link = Some(Link::open(meeting(1, port)).unwrap());
        let mut pair = Self { station, link, unread: Default::default() };
        assert_eq!([pair.next(0), pair.next(1)], [0, 1].map(seat).map(News::Seated));
        pair.both_report(Report::Ready);
        pair.both_hear(Order::Go);
        pair
    }

    fn link(&self) -> &Link {
        self.link.as_ref().unwrap()
    }

    fn both_report(&mut self, report: Report) {
        self.station.report(report.clone());
        self.link().report(report);
    }

    #[track_caller]
    fn both_hear(&mut self, order: Order) {
        assert_eq!([self.next(0), self.next(1)], [order.clone(), order].map(News::Order));
    }

    /// A member's next news, besides who is missing, which only a slow machine gets to hear.
    fn next(&mut self, member: usize) -> News {
        let limit = Instant::now() + LIMIT;
        loop {
            self.unread[0].extend(self.station.turn());
            self.unread[1].extend(self.link.iter().flat_map(Link::news));
            self.unread[member].retain(|news| !matches!(news, News::Waiting(_)));
            if let Some(news) = self.unread[member].pop_front() {
                return news;
            }
            assert!(Instant::now() < limit, "member {member} has no news");
            let mut fds = vec![PollFd::new(&self.station, PollFlags::IN)];
            fds.extend(self.link.iter().map(|link| PollFd::new(link, PollFlags::IN)));
            let left =
                self.station.deadline().unwrap_or(limit).saturating_duration_since(Instant::now());
            poll(&mut fds, Some(&Timespec::try_from(left).unwrap())).unwrap();
        }
    }
}

fn trouble(cause: Cause) -> Report {
    Report::Trouble { cause, age: Duration::ZERO }
}

fn on_node_1(cause: Cause) -> Option<Blame> {
    Some(Blame { member: Some("node 1 (host-1)".into()), cause })
}

fn verdict(blame: Option<Blame>, status: u8) -> Verdict {
    Verdict { blame, status, restarts: false, obstacle: None }
}

fn members_fail_restart_and_succeed_together() {
    let (mut pair, cause) = (Pair::start(), Cause::Failed(culprit().into()));
    pair.link().report(Report::Failing);
    pair.both_hear(Order::Halt(None));
    pair.link().report(trouble(cause.clone()));
    pair.both_report(Report::Done { status: 3 });
    pair.both_hear(Order::Verdict(Verdict { restarts: true, ..verdict(on_node_1(cause), 3) }));

    pair.both_report(Report::Ready);
    pair.both_hear(Order::Go);
    pair.link().post(b"up".into());
    assert_eq!(pair.next(0), News::Parcel { from: 1..2, bytes: b"up".into() });
    pair.station.post(b"down".into());
    assert_eq!(pair.next(1), News::Parcel { from: 0..1, bytes: b"down".into() });
    assert!(!pair.station.is_needed());
    pair.both_report(Report::Done { status: 0 });
    pair.both_hear(Order::Verdict(verdict(None, 0)));
    assert_eq!(verdict(None, 0).ending(), Ending::Succeeded);
}

fn a_stop_rules_out_a_restart() {
    let (mut pair, hang) = (Pair::start(), Some(Blame { member: None, cause: Cause::Hung }));
    pair.both_report(Report::Quiet(true));
    pair.both_hear(Order::Halt(hang.clone()));
    pair.link().report(trouble(Cause::Stopped(Signal::TERM)));
    pair.both_report(Report::Done { status: 143 });
    let obstacle = on_node_1(Cause::Stopped(Signal::TERM));
    pair.both_hear(Order::Verdict(Verdict { obstacle, ..verdict(hang, 124) }));
}

fn a_clean_stop_is_still_a_stop() {
    let (mut pair, cause) = (Pair::start(), Cause::Stopped(Signal::TERM));
    pair.link().report(trouble(cause.clone()));
    pair.both_hear(Order::Halt(on_node_1(cause.clone())));
    pair.both_report(Report::Done { status: 0 });
    pair.both_hear(Order::Verdict(verdict(on_node_1(cause), 0)));
}

fn a_dropped_link_is_lost() {
    let mut pair = Pair::start();
    pair.link = None;
    let news = pair.next(0);
    let News::Order(Order::Halt(Some(Blame { cause: cause @ Cause::Lost(_), .. }))) = news else {
        panic!("{news:?}");
    };
    pair.station.report(Report::Done { status: 143 });
    assert_eq!(pair.next(0), News::Order(Order::Verdict(verdict(on_node_1(cause), 125))));
}
