//! Times the rendezvous, the spread of a failure, and a new round after the loss of a node, among
//! 4,096 nodes and among 410.
//!
//! Every node is the real link code with a TCP connection of its own, over loopback, with a
//! token. Node 0 runs as it does in a job. The others share one thread, so their work, which a
//! real job spreads over its nodes, is part of every figure.
//!
//! Run it with `cargo bench --bench rendezvous`. It exits 1 if it misses a target.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use muster_core::protocol::{
    AgentInfo, AgentMessage, CoordinatorMessage, Envelope, LinkEvent, Names, RendezvousConfig,
    Token,
};
use muster_core::types::{Cause, Elasticity, Exit, FailedWorker, Policy, Round};
use muster_engine::net::{Link, SocketEndpoint};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZES: [u32; 2] = [410, 4_096];
const TRIALS: usize = 7;
const RENDEZVOUS_TARGET: Duration = Duration::from_secs(2);
const FAILURE_TARGET: Duration = Duration::from_millis(500);
const NEW_ROUND_TARGET: Duration = Duration::from_secs(2);
const GROWTH_TARGET: f64 = 12.0;
/// Only there to end a broken run.
const DEADLINE: Duration = Duration::from_secs(120);

fn main() -> Result<ExitCode> {
    // Both ends of each connection, and each node's epoll.
    allow_files(3 * u64::from(SIZES[1]) + 256)?;
    // The sizes take turns, so that a busy spell of the machine weighs on both.
    let trials = (0..TRIALS).map(|_| Ok([measure(SIZES[0])?, measure(SIZES[1])?]));
    let trials = trials.collect::<Result<Vec<_>>>()?;
    let median = |size: usize, figure: usize| {
        let mut times: Vec<_> = trials.iter().map(|trial| trial[size][figure]).collect();
        times.sort();
        times[TRIALS / 2]
    };
    let [small, large] = [0, 1].map(|size| [0, 1, 2].map(|figure| median(size, figure)));

    println!("  nodes  rendezvous    failure  new round   (medians of {TRIALS})");
    for (size, [rendezvous, failure, new_round]) in SIZES.into_iter().zip([small, large]) {
        println!("{size:7}  {rendezvous:10.1?}  {failure:9.1?}  {new_round:9.1?}");
    }
    let growth = (large[0] + large[1]).div_duration_f64(small[0] + small[1]);
    let round_growth = large[2].div_duration_f64(small[2]);
    println!(
        "ten times the nodes cost {growth:.1} times as much, and a new round {round_growth:.1}"
    );
    let targets = [RENDEZVOUS_TARGET, FAILURE_TARGET, NEW_ROUND_TARGET];
    println!("targets: {targets:?}, and {GROWTH_TARGET} times");
    let is_met = large.iter().zip(targets).all(|(&time, target)| time < target)
        && growth.max(round_growth) < GROWTH_TARGET;
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// From the first call until every node is told to start; from a worker's failure until every node
/// has stopped and holds the result; and in an elastic job, from a node's exit until all the others
/// are told to start again.
fn measure(nodes: u32) -> Result<[Duration; 3]> {
    let (mut job, rendezvous) = Job::start(nodes, None)?;
    let started = Instant::now();
    let last = job.others.last_mut().ok_or("there is no node to fail")?;
    let message = AgentMessage::Failure { cause: failure(nodes - 1), age: Duration::ZERO };
    last.send(Envelope { round: Round(0), message });
    job.run_until(|message| matches!(message, CoordinatorMessage::Result(it) if it.status == 7))?;
    let failure = started.elapsed();
    drop(job);

    let (mut job, _) =
        Job::start(nodes, Some(Elasticity { min_nodes: 1, ..Elasticity::fixed(nodes) }))?;
    let started = Instant::now();
    job.others.pop();
    job.run_until(|message| *message == CoordinatorMessage::Start)?;
    Ok([rendezvous, failure, started.elapsed()])
}

struct Job {
    others: Vec<SocketEndpoint>,
    first: Link,
    poller: OwnedFd,
}

impl Job {
    /// Gives a job whose first round has started, and how long that took.
    fn start(nodes: u32, elasticity: Option<Elasticity>) -> Result<(Self, Duration)> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let config = |index| config(index, nodes, port, elasticity.clone());
        let first = Link::open(config(0), None)?;
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            thread::yield_now();
        }
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut job = Self { first, others: Vec::new(), poller };

        let started = Instant::now();
        job.watch(job.first.fd().ok_or("the link has no descriptor")?, 0)?;
        for index in 1..nodes {
            let mut endpoint = SocketEndpoint::new(config(index), None)?;
            endpoint.turn();
            job.watch(&endpoint, index)?;
            job.others.push(endpoint);
        }
        job.run_until(|message| *message == CoordinatorMessage::Start)?;
        Ok((job, started.elapsed()))
    }

    fn watch(&self, node: impl AsFd, index: u32) -> Result<()> {
        let key = epoll::EventData::new_u64(index.into());
        Ok(epoll::add(&self.poller, node, key, epoll::EventFlags::IN)?)
    }

    /// Plays every node's supervisor until each has had the awaited message.
    fn run_until(&mut self, is_awaited: impl Fn(&CoordinatorMessage) -> bool) -> Result<()> {
        let (started, mut left) = (Instant::now(), self.others.len() + 1);
        while left > 0 {
            if started.elapsed() > DEADLINE {
                return Err(format!("{left} nodes never heard the message").into());
            }
            for index in self.ready()? {
                let mut other = index.checked_sub(1).map(|at| &mut self.others[at]);
                for event in
                    other.as_mut().map_or_else(|| self.first.receive(), |other| other.turn())
                {
                    left -= usize::from(
                        matches!(&event, LinkEvent::Message(it) if is_awaited(&it.message)),
                    );
                    match (reply_to(&event), &mut other) {
                        (Some(reply), Some(other)) => other.send(reply),
                        (Some(reply), None) => self.first.send(reply),
                        (None, _) => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// The nodes that can be read, or all of them after a lull, in case their deadlines are due.
    fn ready(&self) -> Result<Vec<usize>> {
        let mut events = Vec::with_capacity(1_024);
        let lull = Timespec::try_from(Duration::from_millis(200))?;
        Ok(match epoll::wait(&self.poller, spare_capacity(&mut events), Some(&lull))? {
            0 => (0..=self.others.len()).collect(),
            _ => events.into_iter().map(|event: epoll::Event| event.data.u64() as usize).collect(),
        })
    }
}

fn reply_to(event: &LinkEvent) -> Option<Envelope<AgentMessage>> {
    let (round, message) = match event {
        LinkEvent::Assigned(assignment) => (assignment.round, AgentMessage::Planned),
        LinkEvent::Message(Envelope { round, message: CoordinatorMessage::Stop(_) }) => {
            (*round, AgentMessage::Done { status: 0, has_succeeded: false })
        }
        _ => return None,
    };
    Some(Envelope { round, message })
}

fn config(index: u32, nodes: u32, port: u16, elasticity: Option<Elasticity>) -> RendezvousConfig {
    let loopback = std::net::IpAddr::from(Ipv4Addr::LOCALHOST);
    RendezvousConfig {
        port,
        token: Some(Token::new(b"a benchmark's token".into())),
        job: Some("benchmark".into()),
        size: nodes,
        framework_port: elasticity.is_some().then_some(20_000),
        elasticity,
        has_store: false,
        is_polled: false,
        shared_settings: [("the framework".into(), "torch".into())].into(),
        names: Names { noun: "node", hosts: BTreeMap::new() },
        agent: AgentInfo {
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
        startup_error: None,
        join_timeout: DEADLINE,
        heartbeat_timeout: DEADLINE,
        policy: Policy::default(),
    }
}

fn failure(node: u32) -> Cause {
    Cause::Failed(Box::new(FailedWorker {
        service: None,
        host: format!("node-{node}").into(),
        rank: node * 8,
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
