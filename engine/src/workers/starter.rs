//! Starting an attempt's workers in order, without ever waiting for the fork server.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::types::STATUS_ABORTED;
use rustix::process::Pid;

use super::Worker;
use super::fork::{ForkCounts, ForkError, ForkServer, PendingFork};
use super::standby::WarmWorker;
use crate::probe;
use crate::process::spawn::{self, Attachment, Child, SpawnError};
use crate::process::stat::Stat;

/// The longest that the first forked or warm worker runs before the next starts. It usually serves what
/// the others connect to, and a client that comes too early backs off for longer than all the rest
/// of a restart takes.
const HEAD_START: Duration = Duration::from_millis(50);
/// How often that worker is asked whether it has begun to wait.
const HEAD_START_POLL: Duration = Duration::from_millis(1);

/// Why a worker did not start.
#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error(transparent)]
    Spawn(#[from] SpawnError),
    #[error("cannot fork it: {0}")]
    Fork(#[from] ForkError),
}

impl StartError {
    /// The exit status that stands for it, as in a shell.
    pub(super) fn status(&self) -> u8 {
        match self {
            Self::Spawn(error) => error.status(),
            Self::Fork(_) => STATUS_ABORTED,
        }
    }
}

pub(super) enum Wait {
    Fork(PendingFork),
    HeadStart { worker: Pid, until: Instant },
}

pub(super) struct Starter {
    pub(super) fork_server: Option<Arc<ForkServer>>,
    /// For each of the first workers, the process that waits to be it.
    pub(super) warm: Vec<Option<WarmWorker>>,
    /// Where a spawned worker finds the probe, if it is to have one.
    pub(super) probe_directory: Option<PathBuf>,
    pub(super) has_terminal: bool,
    pub(super) may_restart: bool,
    pub(super) wait: Option<Wait>,
}

impl Starter {
    /// Goes on with `workers[index]`, and gives its process or its error once there is one. The
    /// process is a child of this one, and leads a process group.
    pub(super) fn poll(
        &mut self,
        workers: &[Worker],
        index: usize,
        now: Instant,
    ) -> Option<Result<Child, StartError>> {
        let Worker { process, cpus, rank, stays_in_session, .. } = &workers[index];
        let attachment = match (self.has_terminal, stays_in_session) {
            (true, _) => Attachment::Terminal,
            (false, true) => Attachment::PipesInSession,
            (false, false) => Attachment::Pipes,
        };
        if matches!(self.wait, Some(Wait::HeadStart { worker, until }) if now < until && is_busy(worker))
        {
            return None;
        }
        let head_start = |child: &Child| {
            (index == 0).then_some(Wait::HeadStart { worker: child.pid, until: now + HEAD_START })
        };
        let warm = self.warm.get_mut(index).and_then(Option::take).filter(|_| !self.has_terminal);
        if let Some(child) = warm.and_then(WarmWorker::start) {
            self.wait = head_start(&child);
            return Some(Ok(child));
        }
        let spawn = || {
            let probed = self.probe_directory.as_ref().map(|it| probe::for_spawning(process, it));
            Some(
                spawn::spawn(probed.as_ref().unwrap_or(process), cpus, attachment)
                    .map_err(StartError::from),
            )
        };
        let wait = self.wait.take();
        let Some(server) = &self.fork_server else { return spawn() };
        let request = match wait {
            Some(Wait::Fork(request)) => Ok(request),
            _ => {
                let for_restart = if self.may_restart { workers.len() as u32 } else { 0 };
                let counts =
                    ForkCounts { to_come: (workers.len() - index - 1) as u32, for_restart };
                server.request(process, cpus, attachment, counts)
            }
        };
        match request.and_then(|mut request| Ok((request.poll(server, now)?, request))) {
            Ok((None, request)) => {
                self.wait = Some(Wait::Fork(request));
                None
            }
            Ok((Some(child), _)) => {
                self.wait = head_start(&child);
                Some(Ok(child))
            }
            Err(error) if server.can_fall_back_to_spawn() => {
                tracing::warn!("spawning rank {rank}, since {error}");
                spawn()
            }
            Err(error) => Some(Err(error.into())),
        }
    }

    /// A descriptor that can be read when [`Self::poll`] can go on.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        if let Some(Wait::Fork(request)) = &self.wait { Some(request.fd()) } else { None }
    }

    /// When to call [`Self::poll`] if the descriptor stays silent.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        Some(match self.wait.as_ref()? {
            Wait::Fork(request) => request.deadline(now),
            Wait::HeadStart { .. } => now + HEAD_START_POLL,
        })
    }
}

fn is_busy(process: Pid) -> bool {
    Stat::read(process).is_some_and(|stat| stat.is_busy)
}
