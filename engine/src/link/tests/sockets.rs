//! Real links on loopback.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::meeting;
use crate::link::wire::{Channel, Payload, Side};
use crate::link::{
    Cause, Link, Meeting, News, Order, PARCEL_BYTES, Paragraph, Report, Station, Token,
};

const DEADLINE: Duration = Duration::from_secs(120);

struct Member {
    link: Link,
    unread: VecDeque<News>,
}

impl Member {
    fn new(meeting: Meeting, port: u16) -> Self {
        Self { link: Link::open(Meeting { port, ..meeting }).unwrap(), unread: VecDeque::new() }
    }

    /// Skips news until `pick` takes some.
    #[track_caller]
    fn expect<T>(&mut self, pick: impl Fn(News) -> Option<T>) -> T {
        wait_for(|| {
            self.unread.extend(self.link.news());
            std::iter::from_fn(|| self.unread.pop_front()).find_map(&pick)
        })
    }

    #[track_caller]
    fn hears(&mut self, phrase: &str) {
        self.expect(|news| format!("{news:?}").contains(phrase).then_some(()));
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

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn seated<const N: usize>() -> [Member; N] {
    let port = free_port();
    let mut members = std::array::from_fn(|at| Member::new(meeting(at as u32, N as u32), port));
    members.iter_mut().for_each(|member: &mut Member| member.hears("Seated"));
    members
}

#[test]
fn the_port_is_free_once_anyone_is_seated_and_the_link_lives_on() {
    let port = free_port();
    let mut members = [1, 0].map(|index| Member::new(meeting(index, 2), port));
    members[0].hears("Seated");
    let _framework = TcpListener::bind(("127.0.0.1", port)).unwrap();
    members.iter().for_each(|member| member.link.report(Report::Ready));
    members.iter_mut().for_each(|member| member.hears("Order(Go)"));
}

#[test]
fn the_largest_parcel_goes_up_and_comes_down() {
    let mut members = seated::<3>();
    let sent = b"\n{\0".repeat(PARCEL_BYTES / 3);
    let parcel =
        |news| if let News::Parcel { from, bytes } = news { Some((from, bytes)) } else { None };
    members[2].link.post(sent.clone());
    assert!(members[0].expect(parcel) == (2..3, sent.clone()));
    members[0].link.post(sent.clone());
    assert!(members[1..].iter_mut().all(|member| member.expect(parcel) == (0..1, sent.clone())));
}

#[test]
fn idle_strangers_are_turned_out_to_make_room() {
    let port = free_port();
    let mut hub = Member::new(meeting(0, 2), port);
    let greeted = || {
        let mut stranger = wait_for(|| TcpStream::connect(("127.0.0.1", port)).ok());
        stranger.read_exact(&mut [0; 40]).unwrap();
        stranger
    };
    let mut crowd: Vec<_> = (0..100).map(|_| greeted()).collect();
    crowd[99].write_all(b"GET / HTTP/1.1\r\n").unwrap();
    hub.hears("does not speak muster's protocol");
    crowd[0].set_nonblocking(true).unwrap();
    assert_eq!(crowd[0].read(&mut [0]).unwrap(), 0);
    Member::new(meeting(1, 2), port).hears("Seated");
}

#[test]
fn another_version_of_the_protocol_is_refused_at_both_ends() {
    let port = free_port();
    let mut hub = Member::new(meeting(0, 2), port);
    let mut socket = wait_for(|| TcpStream::connect(("127.0.0.1", port)).ok());
    let (mut channel, mut greeting) = (Channel::new(Side::Dialler, None, [0; 32]), [0; 40]);
    socket.read_exact(&mut greeting).unwrap();
    channel.feed(&greeting);
    channel.open().unwrap();
    let hello = b"{\"protocol\": 99, \"job\": \"ours\", \"hostname\": \"new\"}\n";
    let header = channel.seal(&Payload::new(hello.into()));
    socket.write_all(&[channel.greeting(), &header, hello].concat()).unwrap();

    let (both, mut answer) = ("has 2, but new (from 127.0.0.1) has 99", Vec::new());
    hub.hears(both);
    socket.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains(both));
}

#[test]
fn a_hub_with_an_excuse_stays_until_everyone_has_heard_it() {
    let port = free_port();
    let excuse = Some(Paragraph::new("GPU 3 is bad"));
    let mut hub = Member::new(Meeting { excuse, ..meeting(0, 3) }, port);
    let words = "node 0 (host-0) cannot take part: GPU 3 is bad";
    Member::new(meeting(1, 3), port).hears(words);
    assert_eq!(hub.link.news(), []);
    Member::new(meeting(2, 3), port).hears(words);
    hub.hears(words);
}

#[test]
fn only_a_member_with_the_token_is_admitted() {
    let port = free_port();
    let member = |index, token: &str| {
        Member::new(Meeting { token: Some(Token::new(token.into())), ..meeting(index, 2) }, port)
    };
    let (mut hub, mut guesser) = (member(0, "right"), member(1, "wrong"));
    hub.hears("MUSTER_TOKEN differs");
    guesser.hears("MUSTER_TOKEN differs");
    member(1, "right").hears("Seated");
}

#[test]
fn a_member_that_stops_taking_turns_is_lost_and_learns_it_on_waking() {
    let port = free_port();
    let mut hub = Member::new(Meeting { patience: Duration::from_secs(2), ..meeting(0, 2) }, port);
    let mut frozen = Station::new(Meeting { port, ..meeting(1, 2) }).unwrap();
    wait_for(|| frozen.turn().into_iter().find(|news| matches!(news, News::Seated(_))));
    let verdict = |news| if let News::Order(Order::Verdict(it)) = news { Some(it) } else { None };
    let at_hub = hub.expect(verdict);
    assert!(matches!(at_hub.blame.as_ref().unwrap().cause, Cause::Lost(_)));
    assert_eq!(wait_for(|| frozen.turn().into_iter().find_map(verdict)), at_hub);
}
