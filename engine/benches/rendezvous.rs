//! Times the roll call, and the spread of a failure, among 4,096 members and among 410.
//!
//! Every member is the real link code with a TCP connection of its own, over loopback, with a
//! token. Member 0 runs as it does in a job. The others share one thread, so their work, which a
//! real job spreads over its nodes, is part of every figure.
//!
//! Run it with `cargo bench --bench roll_call`. It exits 1 if it misses a target.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use muster_engine::link::{
    Card, Cause, Culprit, Link, Meeting, Names, News, Order, Report, Station, Token,
};
use muster_engine::policy::Policy;
use muster_engine::process::Exit;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZES: [u32; 2] = [410, 4_096];
const ROUNDS: usize = 7;
const ROLL_CALL_TARGET: Duration = Duration::from_secs(2);
const FAILURE_TARGET: Duration = Duration::from_millis(500);
const GROWTH_TARGET: f64 = 12.0;
/// Only there to end a broken run.
const DEADLINE: Duration = Duration::from_secs(120);

fn main() -> Result<ExitCode> {
    // Both ends of each connection, and each member's epoll.
    allow_files(3 * u64::from(SIZES[1]) + 256)?;
    // The sizes take turns, so that a busy spell of the machine weighs on both.
    let rounds = (0..ROUNDS).map(|_| Ok([measure(SIZES[0])?, measure(SIZES[1])?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let median = |size: usize, figure: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[size][figure]).collect();
        times.sort();
        times[ROUNDS / 2]
    };
    let [small, large] = [0, 1].map(|size| [0, 1].map(|figure| median(size, figure)));

    println!("members  roll call    failure   (medians of {ROUNDS})");
    for (size, [roll_call, failure]) in SIZES.into_iter().zip([small, large]) {
        println!("{size:7}  {roll_call:9.1?}  {failure:9.1?}");
    }
    let growth = (large[0] + large[1]).div_duration_f64(small[0] + small[1]);
    println!("ten times the members cost {growth:.1} times as much");
    println!("targets: {ROLL_CALL_TARGET:?}, {FAILURE_TARGET:?}, {GROWTH_TARGET} times");
    let is_met = large[0] < ROLL_CALL_TARGET && large[1] < FAILURE_TARGET && growth < GROWTH_TARGET;
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// From the first call until every member is told to start, and from a worker's failure until
/// every member has stopped and holds the verdict.
fn measure(members: u32) -> Result<[Duration; 2]> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let hub = Link::open(meeting(0, members, port))?;
    while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
        thread::yield_now();
    }
    let mut job =
        Job { hub, others: Vec::new(), poller: epoll::create(epoll::CreateFlags::CLOEXEC)? };

    let started = Instant::now();
    job.watch(&job.hub, 0)?;
    for index in 1..members {
        let mut station = Station::new(meeting(index, members, port))?;
        station.turn();
        job.watch(&station, index)?;
        job.others.push(station);
    }
    job.run_until(|order| *order == Order::Go)?;
    let roll_call = started.elapsed();

    let started = Instant::now();
    let last = job.others.last_mut().ok_or("there is no member to fail")?;
    last.report(Report::Trouble { cause: failure(members - 1), age: Duration::ZERO });
    job.run_until(|order| matches!(order, Order::Verdict(verdict) if verdict.status == 7))?;
    Ok([roll_call, started.elapsed()])
}

struct Job {
    others: Vec<Station>,
    hub: Link,
    poller: OwnedFd,
}

impl Job {
    fn watch(&self, member: impl std::os::fd::AsFd, index: u32) -> Result<()> {
        let key = epoll::EventData::new_u64(index.into());
        Ok(epoll::add(&self.poller, member, key, epoll::EventFlags::IN)?)
    }

    /// Plays every member's supervisor until each has had the awaited order.
    fn run_until(&mut self, is_awaited: impl Fn(&Order) -> bool) -> Result<()> {
        let (started, mut left) = (Instant::now(), self.others.len() + 1);
        while left > 0 {
            if started.elapsed() > DEADLINE {
                return Err(format!("{left} members never heard the order").into());
            }
            for index in self.ready()? {
                let mut other = index.checked_sub(1).map(|at| &mut self.others[at]);
                for news in other.as_mut().map_or_else(|| self.hub.news(), |other| other.turn()) {
                    left -= usize::from(matches!(&news, News::Order(order) if is_awaited(order)));
                    match (reply_to(&news), &mut other) {
                        (Some(report), Some(other)) => other.report(report),
                        (Some(report), None) => self.hub.report(report),
                        (None, _) => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// The members that can be read, or all of them after a lull, in case their deadlines are due.
    fn ready(&self) -> Result<Vec<usize>> {
        let mut events = Vec::with_capacity(1_024);
        let lull = Timespec::try_from(Duration::from_millis(200))?;
        Ok(match epoll::wait(&self.poller, spare_capacity(&mut events), Some(&lull))? {
            0 => (0..=self.others.len()).collect(),
            _ => events.into_iter().map(|event: epoll::Event| event.data.u64() as usize).collect(),
        })
    }
}

fn reply_to(news: &News) -> Option<Report> {
    match news {
        News::Seated(_) => Some(Report::Ready),
        News::Order(Order::Halt(_)) => Some(Report::Done { status: 0 }),
        _ => None,
    }
}

fn meeting(index: u32, members: u32, port: u16) -> Meeting {
    let loopback = std::net::IpAddr::from(Ipv4Addr::LOCALHOST);
    Meeting {
        port,
        token: Some(Token::new(b"a benchmark's token".into())),
        job: Some("benchmark".into()),
        members,
        terms: [("the framework".into(), "torch".into())].into(),
        names: Names { noun: "node", hosts: BTreeMap::new() },
        card: Card {
            index: Some(index),
            node_rank: Some(index),
            local_index: 0,
            local_count: 1,
            hostname: format!("node-{index}").into(),
            address: None,
            coordinator: loopback.into(),
            workers: 8,
            devices: 8,
            ports: Vec::new(),
            spare_ports: Vec::new(),
        },
        excuse: None,
        join_timeout: DEADLINE,
        patience: DEADLINE,
        policy: Policy::default(),
    }
}

fn failure(member: u32) -> Cause {
    Cause::Failed(Box::new(Culprit {
        host: format!("node-{member}").into(),
        rank: member * 8,
        local_rank: 0,
        device: Some("GPU 0".into()),
        exit: Exit::Code(7),
        has_started: true,
        is_out_of_memory: false,
        message: Some("KeyError: 'label'".into()),
        lines: vec!["  File \"train.py\", line 80, in step".to_owned(); 20].into(),
    }))
}

fn allow_files(needed: u64) -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = |limit: Option<u64>| limit.map(|limit| limit.max(needed));
    setrlimit(Resource::Nofile, Rlimit { current: raised(current), maximum: raised(maximum) })
        .map_err(|_| format!("this needs {needed} open files: raise `ulimit -Hn` as root").into())
}
