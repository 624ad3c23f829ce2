//! The supervisor's end of the probes in one attempt's workers.
//!
//! A probe is a thread in a Python worker. It connects as the interpreter starts, and reports the
//! worker's collectives, its imports and, on request, its stack. A wrapper script may run several
//! Pythons, so a worker may have several probes. A worker without a probe runs as usual, and muster
//! sees only its output and its exit.

mod connection;
mod launch;
mod message;
mod state;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, mem};

use muster_core::agent::Input;
use muster_core::types::{Activity, Call, CallState, ImportStep};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

pub(crate) use connection::halted_activity;
pub(crate) use launch::for_spawning;

use crate::process::Process;
use crate::python;
use connection::Connection;

/// How soon the workers' states are reviewed after a probe's message, and how often without one.
const REVIEW_AFTER_NEWS: Duration = Duration::from_millis(100);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// The coordinator hears of a wait once it has lasted this long.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);
/// How long a probe has to give a stack, and then the fault handler, whose dump has no end marker.
const ANSWER_TIME: Duration = Duration::from_millis(500);
const DUMP_TIME: Duration = Duration::from_millis(200);
/// The listener's key among those of the connections.
const LISTENER: u64 = 0;

/// What the probes know of one worker.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkerView {
    pub(crate) activity: Activity,
    pub(crate) calls: Vec<Call>,
    pub(crate) waiting_shares: Vec<u16>,
    /// The main thread's frames, innermost first.
    pub(crate) stack: Vec<String>,
}

/// The part of a worker's state whose change the coordinator must hear of.
#[derive(Clone, Default, PartialEq)]
struct Outline {
    activity: Activity,
    long_calls: Vec<Call>,
    windows: u32,
}

enum StackRequest {
    Asked { until: Instant },
    Signalled { until: Instant },
}

/// The probes of one attempt. No method blocks.
pub(crate) struct Probes {
    directory: PathBuf,
    listener: UnixListener,
    poller: OwnedFd,
    /// Each probe's connection. Later connections have higher keys.
    connections: BTreeMap<u64, Connection>,
    latest_key: u64,
    outlines: Vec<Outline>,
    /// Whether muster looks for hangs. A debugger must then be noticed even if no probe reports it.
    pub(crate) is_hang_watched: bool,
    has_changed: bool,
    next_review: Option<Instant>,
    stack_request: Option<StackRequest>,
    /// What the agent has yet to be told.
    inputs: Vec<Input>,
}

impl Probes {
    /// Listens for the probes of these processes, and tells each where to connect.
    pub(crate) fn open<'a>(
        processes: impl ExactSizeIterator<Item = &'a mut Process>,
        scratch: &Path,
        learns_imports: bool,
    ) -> io::Result<Self> {
        let directory = python::install_probe(scratch)?;
        let name = format!("muster/probe/{:016x}", getrandom::u64()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // Edge-triggered, so that a want of descriptors does not keep the loop turning.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&poller, &listener, epoll::EventData::new_u64(LISTENER), flags)?;
        let outlines = vec![Outline::default(); processes.len()];
        for (worker, process) in processes.enumerate() {
            launch::add_setting(process, &name, worker, learns_imports, &directory);
        }
        Ok(Self {
            directory,
            listener,
            poller,
            connections: BTreeMap::new(),
            latest_key: LISTENER,
            outlines,
            is_hang_watched: false,
            has_changed: false,
            next_review: None,
            stack_request: None,
            inputs: Vec::new(),
        })
    }

    /// What [`for_spawning`] takes.
    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Readable when [`Self::serve`] has work to do.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let stacks = self
            .stack_request
            .as_ref()
            .map(|(StackRequest::Asked { until } | StackRequest::Signalled { until })| *until);
        self.next_review.into_iter().chain(stacks).min()
    }

    pub(crate) fn serve(&mut self, now: Instant) {
        let mut ready: Vec<epoll::Event> = Vec::with_capacity(self.connections.len() + 1);
        // What an interrupted call misses is still ready at the next.
        let _ = epoll::wait(&self.poller, spare_capacity(&mut ready), Some(&Timespec::default()));
        for key in ready.iter().map(|event| event.data.u64()) {
            match self.connections.get_mut(&key) {
                Some(connection) => {
                    let had_trained = connection.has_trained;
                    connection.read(now);
                    self.inputs.extend(
                        (connection.has_trained && !had_trained).then_some(Input::Training),
                    );
                }
                None => self.accept(now),
            }
            let soon = now + REVIEW_AFTER_NEWS;
            self.next_review = Some(self.next_review.map_or(soon, |due| due.min(soon)));
        }
        if self.next_review.is_some_and(|due| now >= due) {
            self.review(now);
        }
        self.follow_stack_request(now);
    }

    pub(crate) fn take_inputs(&mut self) -> Vec<Input> {
        mem::take(&mut self.inputs)
    }

    /// Whether the coordinator should hear of the workers again.
    pub(crate) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }

    /// What the workers have imported since the last call.
    pub(crate) fn take_imports(&mut self) -> impl Iterator<Item = (usize, Vec<ImportStep>)> {
        let connections = self.connections.values_mut().filter(|it| !it.imports.is_empty());
        connections.filter_map(|it| Some((it.worker()?, mem::take(&mut it.imports))))
    }

    pub(crate) fn has_seen_collectives(&self) -> bool {
        self.connections.values().any(|it| it.state.has_collectives)
    }

    /// Asks every probe for its stack. [`Self::views`] has them once [`Self::is_collecting_stacks`]
    /// no longer holds.
    pub(crate) fn request_stacks(&mut self, now: Instant) {
        self.connections.values_mut().for_each(Connection::request_stack);
        self.stack_request = Some(StackRequest::Asked { until: now + ANSWER_TIME });
        self.follow_stack_request(now);
    }

    pub(crate) fn is_collecting_stacks(&self) -> bool {
        self.stack_request.is_some()
    }

    /// Forgets the stacks that were asked for, which are soon out of date.
    pub(crate) fn forget_answers(&mut self) {
        for state in self.connections.values_mut().map(|it| &mut it.state) {
            state.answer = None;
            if !state.has_collectives {
                state.forget_dump();
            }
        }
    }

    /// What the probes know of each worker, in the workers' order.
    pub(crate) fn views(&self, now: Instant) -> Vec<WorkerView> {
        let view = |it: &Connection| WorkerView {
            activity: it.activity(now),
            calls: it.state.calls(now),
            waiting_shares: it.state.waiting_shares.clone(),
            stack: it.state.stack(),
        };
        self.main_keys()
            .iter()
            .map(|key| key.map(|key| view(&self.connections[&key])).unwrap_or_default())
            .collect()
    }

    fn accept(&mut self, now: Instant) {
        while let Ok((stream, _)) = self.listener.accept() {
            let Ok(connection) = Connection::new(stream, now) else { continue };
            self.latest_key += 1;
            let key = epoll::EventData::new_u64(self.latest_key);
            if connection
                .fd()
                .is_some_and(|fd| epoll::add(&self.poller, fd, key, epoll::EventFlags::IN).is_ok())
            {
                self.connections.insert(self.latest_key, connection);
            }
        }
    }

    /// For each worker, the probe that stands for it: the living one with collectives, if it has one.
    fn main_keys(&self) -> Vec<Option<u64>> {
        let mut best = vec![None; self.outlines.len()];
        for (&key, connection) in &self.connections {
            let state = &connection.state;
            if let Some(best) = connection.worker().and_then(|worker| best.get_mut(worker)) {
                *best = Some((!state.has_exited(), state.has_collectives, key)).max(*best);
            }
        }
        best.into_iter().map(|best| best.map(|(.., key)| key)).collect()
    }

    fn review(&mut self, now: Instant) {
        let keys = self.main_keys();
        self.connections.retain(|&key, it| {
            let is_main = it.worker().is_some_and(|worker| keys.get(worker) == Some(&Some(key)));
            !it.state.has_exited() || !it.imports.is_empty() || is_main && it.state.has_collectives
        });
        let (mut longest_wait, mut is_debugging) = (None, false);
        for (key, last) in keys.into_iter().zip(&mut self.outlines) {
            let Some(connection) = key.and_then(|key| self.connections.get_mut(&key)) else {
                continue;
            };
            let activity = connection.activity(now);
            match activity {
                Activity::Observed => {
                    longest_wait = longest_wait.max(connection.state.longest_wait(now))
                }
                Activity::Debugged => is_debugging = true,
                // An unresponsive worker may be killed before anyone asks for its stack.
                Activity::Unresponsive
                    if last.activity != activity && !connection.state.has_dump() =>
                {
                    connection.signal_for_stack()
                }
                _ => {}
            }
            let is_long =
                |call: &Call| call.state != CallState::Left && call.waited >= NOTABLE_WAIT;
            let calls = connection.state.calls(now).into_iter().filter(is_long);
            let long_calls = calls.map(|call| Call { waited: Duration::ZERO, ..call }).collect();
            let outline = Outline { activity, long_calls, windows: connection.state.windows };
            self.has_changed |= mem::replace(last, outline.clone()) != outline;
        }
        self.inputs.extend([Input::Waiting(longest_wait), Input::Debugging(is_debugging)]);
        let is_watched = |it: &Connection| {
            !it.state.has_exited() && (it.state.has_collectives || self.is_hang_watched)
        };
        self.next_review =
            self.connections.values().any(is_watched).then_some(now + REVIEW_INTERVAL);
    }

    fn follow_stack_request(&mut self, now: Instant) {
        let is_silent = |it: &&mut Connection| !it.state.has_exited() && it.state.answer.is_none();
        let mut silent = self.connections.values_mut().filter(is_silent).peekable();
        match self.stack_request {
            None => {}
            Some(_) if silent.peek().is_none() => self.stack_request = None,
            Some(StackRequest::Asked { until }) if now >= until => {
                silent.for_each(Connection::signal_for_stack);
                self.stack_request = Some(StackRequest::Signalled { until: now + DUMP_TIME });
            }
            Some(StackRequest::Signalled { until }) if now >= until => self.stack_request = None,
            Some(_) => {}
        }
    }
}
