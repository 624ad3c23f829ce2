//! What a real etcd or API server would not do on request. `tests/test_stores.py` uses the real ones.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::SystemTime;

use muster_core::protocol::{LeaseState, Record, Term, Version};
use muster_core::types::AgentId;
use proptest::prelude::*;

use super::value::Unreadable;
use super::*;

const EMPTY: &str = r#"{"header":{"revision":"7"}}"#;
const SUCCEEDED: &str = r#"{"header":{"revision":"8"},"succeeded":true}"#;

fn loopback(port: u16) -> (Host, u16) {
    (IpAddr::from(Ipv4Addr::LOCALHOST).into(), port)
}

fn record() -> Record {
    Record {
        term: Term { founder: AgentId([1; _]), number: 2 },
        holder: AgentId([3; 16]),
        hostname: "node1".into(),
        address: loopback(29400),
        duration: Duration::from_secs(30),
        state: LeaseState::Held,
        round: None,
    }
}

fn write() -> StoreRequest {
    StoreRequest::Write(None, Box::new(record()))
}

/// A server that gives every request this status and body or, for `None`, hangs up.
/// The receiver gets one item for each request.
fn serve(answer: Option<(u16, &str)>) -> ((Host, u16), Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = loopback(listener.local_addr().unwrap().port());
    let answer = answer.map_or(String::new(), |(status, body)| {
        let length = body.len();
        format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
    });
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head = stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
            let length = head
                .filter_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
                .last();
            stream.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            let _ = sender.send(());
            let _ = stream.get_mut().write_all(answer.as_bytes());
        }
    });
    (address, requests)
}

fn config(backend: Backend) -> StoreConfig {
    StoreConfig { job: "job".into(), timeout: Duration::from_secs(60), backend }
}

fn plain(endpoints: &[(Host, u16)]) -> StoreConfig {
    let endpoints = endpoints.to_vec();
    config(Backend::Etcd {
        endpoints,
        is_tls: false,
        prefix: None,
        ca_cert: None,
        cert: None,
        key: None,
    })
}

fn refusal<T>(result: Result<T, StoreError>) -> String {
    match result.err() {
        Some(error @ StoreError::Refused(..)) => error.to_string(),
        other => panic!("not a refusal: {other:?}"),
    }
}

#[test]
fn a_value_has_the_record_and_an_age_that_is_never_negative() {
    let (now, minute) =
        (SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30), Duration::from_secs(60));
    let text = value::encode(&record(), now);
    let read = |at| value::decode(text.as_bytes(), Version("1".into()), at).unwrap();
    assert_eq!((read(now + minute).record, read(now + minute).age), (record(), minute));
    assert_eq!(read(now - minute).age, Duration::ZERO);
}

#[test]
fn a_value_that_is_foreign_newer_or_damaged_is_told_apart() {
    let why = |text: &str| value::decode(text.as_bytes(), Version("1".into()), SystemTime::now());
    assert_eq!(why(""), Err(Unreadable::Foreign));
    assert_eq!(why(r#"{"leader":"a"}"#), Err(Unreadable::Foreign));
    assert_eq!(why(r#"{"muster_format":2}"#), Err(Unreadable::OtherFormat(2)));
    assert!(matches!(why(r#"{"muster_format":1}"#), Err(Unreadable::Damaged(_))));
}

#[test]
fn a_job_with_a_plain_id_has_a_plain_key_and_lease() {
    assert_eq!(etcd::key(None, "train-7"), "/muster/train-7");
    assert_eq!(etcd::key(Some("/team/"), "train-7"), "/team/train-7");
    assert_eq!(kubernetes::name("train-7"), "muster-train-7");
    assert!(kubernetes::name("Train_7").starts_with("muster-train-7."));
}

proptest! {
    #[test]
    fn every_id_has_a_valid_lease_name_of_its_own(stem in ".{0,80}|a{0,80}", ends in ["[aA_.-]?"; 2]) {
        let names = ends.clone().map(|end| kubernetes::name(&(stem.clone() + &end)));
        prop_assert!(names[0].split('.').all(kubernetes::is_label), "{}", names[0]);
        prop_assert_eq!(names[0] == names[1], ends[0] == ends[1]);
    }
}

#[test]
fn a_read_moves_on_from_a_failed_member_and_stays_with_the_good_one() {
    let (bad, asked) = serve(Some((503, r#"{"message":"etcdserver: no leader"}"#)));
    let mut store = open(&plain(&[bad, serve(Some((200, EMPTY))).0])).unwrap();
    for _ in 0..2 {
        assert_eq!(store.call(&StoreRequest::Read), Ok(StoreAnswer::Found(None)));
    }
    assert_eq!(asked.try_iter().count(), 1);
}

#[test]
fn a_write_that_may_have_arrived_is_not_sent_again() {
    let (good, asked) = serve(Some((200, SUCCEEDED)));
    let mut store = open(&plain(&[serve(None).0, good])).unwrap();
    assert!(matches!(store.call(&write()), Err(StoreError::Unavailable(_))));
    assert_eq!(asked.try_iter().count(), 0);
    assert_eq!(store.call(&write()), Ok(StoreAnswer::Written(Version("8".into()))));
}

#[test]
fn a_write_that_cannot_have_arrived_goes_to_the_next_member() {
    // A socket that is bound and does not listen refuses connections, and keeps its port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    let port = closed.local_addr().unwrap().as_socket().unwrap().port();
    let mut store = open(&plain(&[loopback(port), serve(Some((200, EMPTY))).0])).unwrap();
    assert_eq!(store.call(&write()), Ok(StoreAnswer::Conflict));
}

#[test]
fn a_silent_server_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = plain(&[loopback(listener.local_addr().unwrap().port())]);
    let mut store = open(&StoreConfig { timeout: Duration::from_millis(50), ..silent }).unwrap();
    let error = store.call(&StoreRequest::Read).unwrap_err();
    assert!(matches!(&error, StoreError::Unavailable(why) if why.as_str().ends_with("in time")));
}

#[test]
fn a_server_that_is_not_etcd_is_refused() {
    let huge = " ".repeat(5 << 20);
    for (status, body, expected) in [
        (200, "{}", "not its API's"),
        (200, huge.as_str(), "sent over 4 MiB"),
        (404, "Not Found", "enable-grpc-gateway"),
        (400, r#"{"message":"etcdserver: user name is empty"}"#, "--client-cert-auth"),
    ] {
        let mut store = open(&plain(&[serve(Some((status, body))).0])).unwrap();
        let said = refusal(store.call(&StoreRequest::Read));
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_bad_file_is_refused_by_name_and_is_not_quoted() {
    let directory = tempfile::tempdir().unwrap();
    let service_account = directory.path().to_owned();
    let lease =
        config(Backend::Kubernetes { server: loopback(1), namespace: None, service_account });
    for (file, text, expected) in [
        ("other", "", "/token: No such file"),
        ("token", "secret\nsecret", "/token does not hold one word"),
        ("token", "secret\n", "/namespace: No such file"),
        ("namespace", "a/../b", "`a/../b` is not the name of a namespace"),
        ("namespace", "default", "/ca.crt: No such file"),
        ("ca.crt", "secret", "/ca.crt holds no certificate in PEM"),
        ("ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "no valid"),
    ] {
        fs::write(directory.path().join(file), text).unwrap();
        let said = refusal(open(&lease));
        assert!(said.contains(expected) && !said.contains("secret"), "{said}");
    }
}

#[test]
fn certificates_are_not_silently_ignored_over_http() {
    let mut config = plain(&[loopback(1)]);
    let Backend::Etcd { ca_cert, .. } = &mut config.backend else { unreachable!() };
    *ca_cert = Some("ca.pem".into());
    assert!(refusal(open(&config)).contains("protocol=https"));
}

#[test]
fn the_route_to_a_local_store_starts_at_loopback() {
    assert_eq!(local_address(&plain(&[loopback(1)])), Some(loopback(1).0));
}
