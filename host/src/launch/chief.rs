//! Jobs that are finished when their first node, the chief, is.
//!
//! Members hear of that over the link. A task outside the rendezvous, such as a parameter server,
//! has no link, so it keeps dialling the coordinator's port. The chief's muster takes that port
//! back for a moment when the job has succeeded, and says so to every caller.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use muster_core::types::ChiefRole;
use muster_engine::supervisor::Supervisor;

use crate::contract::{Place, lookup};
use crate::planning::{Assignment, Job};

/// A key of a framework's preferences' `extra`.
const ENDS_WITH_CHIEF: &str = "ends-with-chief";
/// Its value where the job also has tasks outside the group that must be told.
const WITH_OUTSIDERS: &str = "all";

const FINISHED: &[u8] = b"muster: the chief has finished\n";
const DIAL_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for every task to dial twice, even if its first call goes unanswered.
const ANNOUNCEMENT_TIME: Duration = Duration::from_secs(4);

fn scope<'a>(job: &'a Job) -> Option<&'a str> {
    lookup(&job.preferences.extra, ENDS_WITH_CHIEF)
}

pub fn role(job: &Job) -> Option<ChiefRole> {
    scope(job)?;
    let is_first = matches!(&job.topology.place, Place::Member(position) if position.index == 0);
    Some(if is_first { ChiefRole::Chief } else { ChiefRole::Follower })
}

/// Whether any of the job's tasks has no link, and so will [`watch`] the chief's port.
pub fn is_polled(job: &Job) -> bool {
    scope(job).is_some_and(|scope| scope == WITH_OUTSIDERS || !job.needs_rendezvous())
}

/// Has the supervisor told when the chief has finished, if no link will bring that news.
pub fn watch(job: &Job, supervisor: &mut Supervisor) {
    let is_unlinked = role(job) == Some(ChiefRole::Follower) && !job.needs_rendezvous();
    if !is_unlinked || job.topology.coordinator.is_none() {
        return;
    }
    let (host, port) = Assignment::coordinator_address(&job.topology);
    let host = host.to_owned();
    let started = io::pipe().and_then(|(reader, writer)| {
        thread::Builder::new().name("chief".into()).spawn(move || {
            // An answer that is there from the start is that of the job before this one.
            for is_awaited in [false, true] {
                while has_finished(&host, port) != is_awaited {
                    thread::sleep(DIAL_INTERVAL);
                }
            }
            drop(writer);
        })?;
        Ok(reader)
    });
    match started {
        Ok(reader) => supervisor.set_chief_notice(reader),
        Err(error) => tracing::warn!("this task will not end when its chief does: {error}"),
    }
}

fn has_finished(host: &str, port: u16) -> bool {
    let ask = |address: SocketAddr| {
        let mut stream = TcpStream::connect_timeout(&address, DIAL_INTERVAL)?;
        stream.set_read_timeout(Some(DIAL_INTERVAL))?;
        let mut answer = [0; FINISHED.len()];
        stream.read_exact(&mut answer).map(|()| answer == FINISHED)
    };
    let mut addresses = (host, port).to_socket_addrs().into_iter().flatten();
    addresses.any(|address| ask(address).unwrap_or(false))
}

/// Tells the tasks that [`watch`] this node that the job has succeeded. It blocks meanwhile.
pub fn announce(job: &Job) {
    if role(job) != Some(ChiefRole::Chief) || !is_polled(job) || job.topology.coordinator.is_none()
    {
        return;
    }
    let (_, port) = Assignment::coordinator_address(&job.topology);
    let anywhere: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let started = TcpListener::bind(&anywhere[..]).and_then(|listener| {
        thread::Builder::new().name("chief".into()).spawn(move || {
            for mut caller in listener.incoming().flatten() {
                // A caller that has hung up will call again.
                let _ = caller.write_all(FINISHED);
            }
        })
    });
    match started {
        Ok(_) => thread::sleep(ANNOUNCEMENT_TIME),
        Err(error) => tracing::warn!(
            "cannot tell the job's other tasks on port {port} that it has finished: {error}"
        ),
    }
}
