//! The supervisor's end of one probe.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use muster_core::types::{Activity, ImportStep};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, geteuid};

use super::message::Message;
use super::state::ProbeState;
use crate::process::Channel;
use crate::process::stat::Stat;

pub(super) struct Connection {
    /// `None` once the process has closed it.
    channel: Option<Channel>,
    process: Pid,
    /// The worker's number and the probe's thread, once the probe has said.
    identity: Option<(usize, i32)>,
    has_stack_signal: bool,
    pub(super) state: ProbeState,
    pub(super) has_trained: bool,
    /// The imports that the probe has reported, and that have not been taken yet.
    pub(super) imports: Vec<ImportStep>,
}

impl Connection {
    /// An abstract socket has no permissions, so the caller's user is checked here.
    pub(super) fn new(stream: UnixStream, now: Instant) -> io::Result<Self> {
        let peer = socket_peercred(&stream)?;
        if peer.uid != geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self {
            channel: Some(Channel::new(stream)?),
            process: peer.pid,
            identity: None,
            has_stack_signal: true,
            state: ProbeState::new(now),
            has_trained: false,
            imports: Vec::new(),
        })
    }

    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(Channel::as_fd)
    }

    pub(super) fn worker(&self) -> Option<usize> {
        self.identity.map(|(worker, _)| worker)
    }

    pub(super) fn read(&mut self, now: Instant) {
        for line in self.channel.as_mut().map(Channel::read_lines).unwrap_or_default() {
            match serde_json::from_str(&line) {
                Ok(Message::Hello { worker, thread }) => self.identity = Some((worker, thread)),
                Ok(Message::Sample(sample)) => {
                    self.has_trained |= sample.has_trained;
                    self.state.on_sample(now, sample);
                }
                Ok(Message::Stack(frames)) => self.state.answer = Some(frames),
                Ok(Message::Debugging(holds)) => self.state.is_debugging = holds,
                Ok(Message::StackSignal(holds)) => self.has_stack_signal = holds,
                Ok(Message::Imports(steps)) => self.imports.extend(steps),
                Err(_) => self.state.on_dump_line(line),
            }
        }
        if self.channel.take_if(|channel| channel.is_closed()).is_some() {
            self.state.on_exit(now);
        }
    }

    /// What the process is doing. If its probe is silent, `/proc` says whether it is stopped or
    /// traced.
    pub(super) fn activity(&self, now: Instant) -> Activity {
        match self.state.activity(now) {
            silent @ (Activity::Unobserved | Activity::Unresponsive) => {
                Stat::read(self.process).and_then(|stat| halted_activity(&stat)).unwrap_or(silent)
            }
            activity => activity,
        }
    }

    pub(super) fn request_stack(&mut self) {
        self.state.answer = None;
        // A probe that does not read its requests is signalled next.
        let _ = self.channel.as_ref().map(|channel| channel.send(b"?"));
    }

    /// Has the fault handler write the stacks, which it can while another thread holds the GIL.
    /// Only the probe's thread gets the signal, so that it cuts short no call of the script's.
    pub(super) fn signal_for_stack(&mut self) {
        let Some((_, thread)) =
            self.identity.filter(|_| self.has_stack_signal && self.channel.is_some())
        else {
            return;
        };
        self.state.forget_dump();
        // SAFETY: `tgkill` takes three integers, and fails unless the thread is that process's.
        unsafe { libc::syscall(libc::SYS_tgkill, self.process.as_raw_pid(), thread, libc::SIGURG) };
    }
}

/// Why a process cannot run, if it cannot.
pub(crate) fn halted_activity(stat: &Stat) -> Option<Activity> {
    stat.is_stopped.then_some(Activity::Stopped).or(stat.is_traced.then_some(Activity::Debugged))
}
