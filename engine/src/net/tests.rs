//! Real links on loopback.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{array, iter, thread};

use muster_core::event::Event;
use muster_core::protocol::{
    AgentInfo, AgentMessage, Bytes, CoordinatorMessage, Envelope, LinkEvent, MAX_PAYLOAD_BYTES,
    RendezvousConfig, Token,
};
use muster_core::types::{Absence, Cause, Paragraph, PeerFault, Policy, Round, RoundResult};
use socket2::{Domain, Socket, Type};

use super::{Link, SocketEndpoint};

/// Only there to end a broken run.
const DEADLINE: Duration = Duration::from_secs(120);
const GREETING_BYTES: usize = 40;
const START: LinkEvent =
    LinkEvent::Message(Envelope { round: Round(0), message: CoordinatorMessage::Start });

/// A port that the system gives to nobody else while this lives, though muster can listen on it.
struct Port(Socket);

impl Port {
    fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self(socket)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    /// Connects as something that is not muster, and gives the listener's greeting too.
    fn call(&self) -> (TcpStream, [u8; GREETING_BYTES]) {
        let (mut stream, mut greeting) =
            (wait_for(|| TcpStream::connect(self.address()).ok()), [0; _]);
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.read_exact(&mut greeting).unwrap();
        (stream, greeting)
    }

    /// An agent that meets the others here. It is called `host-INDEX`, and has one worker.
    fn config(&self, index: u32, size: u32) -> RendezvousConfig {
        let alone = RendezvousConfig::alone(Policy::default());
        let (hostname, index) = (format!("host-{index}").into(), Some(index));
        RendezvousConfig {
            port: self.address().port(),
            job: Some("ours".into()),
            size,
            agent: AgentInfo { index, node_rank: index, hostname, ..alone.agent.clone() },
            join_timeout: DEADLINE,
            heartbeat_timeout: DEADLINE,
            ..alone
        }
    }
}

struct Node {
    link: Link,
    unread: VecDeque<LinkEvent>,
}

impl Node {
    fn new(config: RendezvousConfig) -> Self {
        Self { link: Link::open(config, None).unwrap(), unread: VecDeque::new() }
    }

    fn send(&mut self, message: AgentMessage) {
        self.link.send(Envelope { round: Round(0), message });
    }

    /// Skips events until `pick` takes one.
    #[track_caller]
    fn find<T>(&mut self, pick: impl Fn(LinkEvent) -> Option<T>) -> T {
        wait_for(|| {
            self.unread.extend(self.link.receive());
            iter::from_fn(|| self.unread.pop_front()).find_map(&pick)
        })
    }

    /// The next thing that is for the agent, and not just for the operator.
    #[track_caller]
    fn next(&mut self) -> LinkEvent {
        self.find(for_agent)
    }

    #[track_caller]
    fn expect_assignment(&mut self) {
        let event = self.next();
        assert!(matches!(event, LinkEvent::Assigned(_)), "{event:?}");
    }

    #[track_caller]
    fn expect_result(&mut self) -> RoundResult {
        result_of(self.next())
    }

    /// Waits until this node ignores a stranger for this fault.
    #[track_caller]
    fn expect_stranger(&mut self, expected: &PeerFault) {
        self.find(|event| match event {
            LinkEvent::Event(Event::StrangerIgnored { fault, .. }) => {
                (fault == *expected).then_some(())
            }
            _ => None,
        });
    }
}

fn for_agent(event: LinkEvent) -> Option<LinkEvent> {
    Some(event).filter(|event| !matches!(event, LinkEvent::Event(_)))
}

#[track_caller]
fn result_of(event: LinkEvent) -> RoundResult {
    match event {
        LinkEvent::Message(Envelope { message: CoordinatorMessage::Result(result), .. }) => *result,
        other => panic!("{other:?} is no result"),
    }
}

#[track_caller]
fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting");
        thread::sleep(Duration::from_millis(2));
    }
}

fn with_token(token: Option<&str>, config: RendezvousConfig) -> RendezvousConfig {
    RendezvousConfig { token: token.map(|text| Token::new(text.into())), ..config }
}

fn assigned<const N: usize>(token: Option<&str>) -> [Node; N] {
    let port = Port::reserve();
    let node = |index| Node::new(with_token(token, port.config(index as u32, N as u32)));
    let mut nodes = array::from_fn(node);
    nodes.iter_mut().for_each(Node::expect_assignment);
    nodes
}

#[test]
fn the_port_is_free_once_anyone_has_its_assignment_and_the_link_lives_on() {
    let port = Port::reserve();
    let mut nodes = [1, 0].map(|index| Node::new(port.config(index, 2)));
    nodes[0].expect_assignment();
    let _framework = TcpListener::bind(port.address()).unwrap();
    nodes[1].expect_assignment();
    nodes.iter_mut().for_each(|node| node.send(AgentMessage::Planned));
    nodes.iter_mut().for_each(|node| assert_eq!(node.next(), START));
}

#[test]
fn nodes_without_ranks_find_each_other_by_a_host_name() {
    let port = Port::reserve();
    let mut nodes = [0, 1, 2].map(|number| {
        let mut config = port.config(number, 3);
        (config.agent.index, config.agent.node_rank) = (None, None);
        config.agent.coordinator = "localhost".to_owned().try_into().unwrap();
        Node::new(config)
    });
    let mut node_ranks = nodes.each_mut().map(|node| match node.next() {
        LinkEvent::Assigned(assignment) => assignment.own.node_rank,
        other => panic!("{other:?} is no assignment"),
    });
    node_ranks.sort();
    assert_eq!(node_ranks, [0, 1, 2]);
}

#[test]
fn the_largest_payload_goes_up_and_comes_down() {
    let sent = Bytes::from(b"\n{\0".repeat(MAX_PAYLOAD_BYTES / 3));
    let from = |from: Range<u32>| LinkEvent::Payload { round: Round(0), from, bytes: sent.clone() };
    for token in [None, Some("open sesame")] {
        let mut nodes = assigned::<3>(token);
        nodes[2].send(AgentMessage::Payload(sent.clone()));
        assert!(nodes[0].next() == from(2..3));
        nodes[0].send(AgentMessage::Payload(sent.clone()));
        assert!(nodes[1..].iter_mut().all(|node| node.next() == from(0..1)));
    }
}

#[test]
fn idle_strangers_are_turned_out_to_make_room() {
    let port = Port::reserve();
    let mut first = Node::new(port.config(0, 2));
    let mut crowd: Vec<_> = (0..100).map(|_| port.call().0).collect();
    crowd[99].write_all(b"GET / HTTP/1.1\r\n").unwrap();
    first.expect_stranger(&PeerFault::NotMuster);
    crowd[0].set_nonblocking(true).unwrap();
    assert_eq!(crowd[0].read(&mut [0]).unwrap(), 0);
    Node::new(port.config(1, 2)).expect_assignment();
}

#[test]
fn a_later_version_of_the_protocol_is_refused_at_both_ends() {
    let port = Port::reserve();
    let mut first = Node::new(port.config(0, 2));
    // Without a token, the listener's own greeting will do for the dialler's.
    let (mut stream, greeting) = port.call();
    let hello = b"{\"protocol\": 99, \"job\": \"ours\", \"hostname\": \"new\"}\n";
    let length = (hello.len() as u32).to_be_bytes();
    stream.write_all(&[&greeting[..], &length, hello].concat()).unwrap();

    let Some(Cause::Aborted(reason)) = first.expect_result().cause().cloned() else { panic!() };
    assert!(reason[0].as_str().ends_with("has 3, but new (from 127.0.0.1) has 99"), "{reason}");
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let answer: Envelope<_> = serde_json::from_slice(&answer[length.len()..]).unwrap();
    assert_eq!(CoordinatorMessage::Refused(reason), answer.message);
}

#[test]
fn a_coordinator_with_a_startup_error_stays_until_everyone_has_heard_it() {
    let port = Port::reserve();
    let startup_error = Some(Paragraph::new("GPU 3 is bad"));
    let mut first = Node::new(RendezvousConfig { startup_error, ..port.config(0, 3) });
    let refusal =
        RoundResult::of(None, Cause::aborted("node 0 (host-0) cannot take part: GPU 3 is bad"));
    assert_eq!(Node::new(port.config(1, 3)).expect_result(), refusal);
    assert_eq!(first.link.receive().into_iter().find_map(for_agent), None);
    assert_eq!(Node::new(port.config(2, 3)).expect_result(), refusal);
    assert_eq!(first.expect_result(), refusal);
}

#[test]
fn only_a_node_with_the_token_is_admitted() {
    let port = Port::reserve();
    let node = |index, token| Node::new(with_token(Some(token), port.config(index, 2)));
    let (mut first, mut mistaken) = (node(0, "right"), node(1, "wrong"));
    first.expect_stranger(&PeerFault::WrongToken);
    mistaken.find(|event| match event {
        LinkEvent::Event(Event::Waiting(Absence::Coordinator { fault, .. })) => {
            (fault == PeerFault::WrongToken).then_some(())
        }
        _ => None,
    });
    let mut second = node(1, "right");
    assert!(second.find(|event| match event {
        LinkEvent::Event(Event::Connected { is_encrypted }) => Some(is_encrypted),
        _ => None,
    }));
    second.expect_assignment();
}

#[test]
fn a_node_that_stops_taking_turns_is_lost_and_learns_it_on_waking() {
    let port = Port::reserve();
    let heartbeat_timeout = Duration::from_secs(2);
    let mut first = Node::new(RendezvousConfig { heartbeat_timeout, ..port.config(0, 2) });
    let mut frozen = SocketEndpoint::new(port.config(1, 2), None).unwrap();
    let mut next_of_frozen = || wait_for(|| frozen.turn().into_iter().find_map(for_agent));
    assert!(matches!(next_of_frozen(), LinkEvent::Assigned(_)));
    first.expect_assignment();
    let result = first.expect_result();
    assert_eq!(result.cause(), Some(&Cause::Lost(PeerFault::Silent(heartbeat_timeout))));
    assert_eq!(result_of(next_of_frozen()), result);
}
