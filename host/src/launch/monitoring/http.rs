//! The server of `/metrics`. It has threads of its own, so no scraper can hold up the job.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use muster_engine::status::{Question, RunningJob};

use super::exposition;

/// How long a scraper has to send its request, and to take each part of the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_SCRAPERS: usize = 32;
/// How long to pause when no connection can be accepted, as for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Starts the server. If the address cannot be bound, muster only warns, since a job should not
/// fail for its dashboard.
pub fn serve_metrics(job: RunningJob, (host, port): (String, u16)) {
    // Looking the name up may block.
    let serve = move || match TcpListener::bind((host.as_str(), port)) {
        Ok(listener) => accept(&listener, &Arc::new(job)),
        Err(error) => tracing::warn!(
            "going on without --metrics-listen, since muster cannot listen on {host}:{port}: {error}"
        ),
    };
    if let Err(error) = thread::Builder::new().name("metrics".into()).spawn(serve) {
        tracing::warn!("going on without --metrics-listen: {error}");
    }
}

fn accept(listener: &TcpListener, job: &Arc<RunningJob>) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("metrics are at http://{address}/metrics");
    }
    for connection in listener.incoming() {
        match connection {
            // Each scraper's thread holds the job, so this counts them. One too many is turned away.
            Ok(_) if Arc::strong_count(job) > MAX_SCRAPERS => {}
            Ok(stream) => {
                let job = Arc::clone(job);
                drop(
                    thread::Builder::new()
                        .name("scraper".into())
                        .spawn(move || answer(stream, &job)),
                );
            }
            Err(_) => thread::sleep(ACCEPT_RETRY),
        }
    }
}

fn answer(mut stream: TcpStream, job: &RunningJob) -> io::Result<()> {
    let (method, target) = read_request(&mut stream)?;
    let (status, body) = match (method.as_str(), target.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => match job.ask(Question::Local) {
            Ok(status) => ("200 OK", exposition::render(&status.local)),
            Err(error) => ("503 Service Unavailable", format!("{error}\n")),
        },
        _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all((head + if method == "HEAD" { "" } else { &body }).as_bytes())
}

/// Its method and its target.
fn read_request(stream: &mut TcpStream) -> io::Result<(String, String)> {
    let (deadline, mut buffer, mut length) = (Instant::now() + TIMEOUT, [0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error, which ends the wait too.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer[length..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buffer[..length]).map_err(io::Error::other)?.is_complete() {
            return Ok((
                request.method.unwrap_or_default().into(),
                request.path.unwrap_or_default().into(),
            ));
        }
    }
}
