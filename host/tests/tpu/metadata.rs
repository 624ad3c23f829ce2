//! How muster asks the metadata service, and what it makes of a bad one.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::machine::{Machine, Server, describe, reply};
use crate::support::{Finished, finish};

const PLAN: &[&str] = &["plan", "--json", "train.py"];

/// Plans against a server that gives every request this answer, and expects a refusal.
fn refusal(answer: impl Fn(&mut TcpStream) + Send + Sync + 'static) -> (Finished, usize) {
    let machine = Machine::new(4, Server::new(move |_, _, stream| answer(stream)));
    let finished =
        finish(&mut machine.muster(PLAN)).exited(125).said(&["worker-network-endpoints"]);
    (finished, machine.server.requests().len())
}

#[test]
fn requests_carry_the_flavour_and_pass_by_proxies() {
    let proxy = Server::new(|_, _, stream| reply(stream, "502 Bad Gateway", b""));
    let machine = Machine::new(4, Server::of_worker(1));
    let proxies =
        ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let proxies = proxies.map(|name| (name, format!("http://{}", proxy.address)));
    assert_eq!(finish(machine.muster(PLAN).envs(proxies)).json()["topology"]["node_rank"], 1);

    let requests = machine.server.requests();
    assert_eq!((requests.len(), proxy.requests().len()), (3, 0));
    for request in requests {
        assert!(request.starts_with("GET /computeMetadata/v1/instance/attributes/"), "{request}");
        assert!(request.lines().any(|line| line == "metadata-flavor: Google"), "{request}");
    }
}

#[test]
fn the_other_variable_gives_the_address_too() {
    let machine = Machine::new(4, Server::of_worker(1));
    let mut command = machine.muster(PLAN);
    command
        .env_remove("GCE_METADATA_HOST")
        .env("GCE_METADATA_IP", machine.server.address.to_string());
    assert_eq!(finish(&mut command).json()["platform"], "tpu-vm");
}

#[test]
fn nothing_is_asked_without_chips_or_when_the_user_says_so() {
    let plain = Machine::new(0, Server::of_worker(1));
    assert_eq!(finish(&mut plain.muster(PLAN)).json()["platform"], "local");
    finish(&mut plain.muster(&["plan", "--platform", "tpu-vm"])).exited(125).said(&["no TPU"]);
    finish(&mut plain.muster(&["capture"])).exited(0);

    let skipping = Machine::new(4, Server::of_worker(1));
    let plan = finish(skipping.muster(PLAN).env("TPU_SKIP_MDS_QUERY", "0")).json();
    assert_eq!(plan["topology"]["world_size"], 4);
    finish(skipping.muster(&["capture"]).env("TPU_SKIP_MDS_QUERY", "0")).exited(0);
    assert_eq!(plain.server.requests().len() + skipping.server.requests().len(), 0);
}

#[test]
fn passing_faults_are_retried() {
    let server = Server::new(|number, key, stream| match number {
        0 => reply(stream, "503 Service Unavailable", b""),
        1 => {}
        3 => reply(stream, "429 Too Many Requests", b""),
        4 => _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nWORKER_ID: '0'"),
        _ => describe(1, key, stream),
    });
    let machine = Machine::new(4, server);
    assert_eq!(finish(&mut machine.muster(PLAN)).json()["topology"]["node_rank"], 1);
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Server::of_worker(0);
    let status =
        format!("302 Found\r\nLocation: http://{}/worker-network-endpoints", elsewhere.address);
    let (finished, tries) = refusal(move |stream| reply(stream, &status, b""));
    finished.said(&["302"]);
    assert_eq!((tries, elsewhere.requests().len()), (1, 0));
}

#[test]
fn a_server_that_is_down_is_an_error_not_one_host() {
    // A connected socket holds its port without listening on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let deaf = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = deaf.local_addr().unwrap().to_string();
    let machine = Machine::new(4, Server::of_worker(0));
    finish(machine.muster(PLAN).env("GCE_METADATA_HOST", &address)).exited(125).said(&[
        &address,
        "refused",
        "TPU_SKIP_MDS_QUERY",
    ]);

    refusal(|stream| reply(stream, "500 Internal Server Error", b"")).0.said(&["500"]);
}

#[test]
fn a_silent_server_is_given_up_on() {
    refusal(|stream| _ = stream.read(&mut [0])).0.said(&["did not answer in time"]);
}

#[test]
fn a_server_that_never_finishes_is_given_up_on() {
    let (finished, _) = refusal(|stream| {
        _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(b"a").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    finished.said(&["did not answer in time"]);
}

#[test]
fn nonsense_is_refused_at_the_first_try() {
    type Answer = fn(&mut TcpStream);
    let answers: [(Answer, &str); 5] = [
        (|stream| reply(stream, "403 Forbidden", b""), "403"),
        (|stream| reply(stream, "200 OK", b"<html>Sign in</html>"), "<html>"),
        (|stream| reply(stream, "200 OK", b"\x80\x81"), "not text"),
        (|stream| reply(stream, "200 OK", &vec![b'a'; 17 << 20]), "16 MiB"),
        (|stream| _ = stream.write_all(b"220 mail ready\r\n\r\n"), "HTTP"),
    ];
    for (answer, phrase) in answers {
        let (finished, tries) = refusal(answer);
        finished.said(&[phrase]);
        assert_eq!(tries, 1, "{phrase}");
    }
}
