//! One standby's process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use muster_core::types::Signal;
use rustix::process::Pid;

use super::message::{Reply, Request};
use crate::process::spawn::{self, Attachment, Child};
use crate::process::{Channel, SignalExt, priority};
use crate::workers::fork::{ForkServer, Template};

/// Dropping it kills the process, unless that has become a worker or a server.
pub(super) struct Interpreter {
    pid: Pid,
    /// `None` once the process has been handed over as a worker or a server.
    child: Option<Child>,
    channel: Channel,
}

/// A standby that has accepted its order, and waits to be started. Dropping it kills the process.
pub(crate) struct WarmWorker {
    child: Option<Child>,
    channel: Channel,
}

impl Interpreter {
    /// Call this from the main thread. `title` is what `ps` shows.
    pub(super) fn spawn(
        template: &Template,
        cpus: &[usize],
        home: &Path,
        preload: &[String],
        title: &str,
    ) -> io::Result<Self> {
        let (channel, other_end) = Channel::to_child()?;
        let descriptor = other_end.as_raw_fd().to_string();
        let arguments = [home.into(), descriptor.into(), preload.join(",").into(), title.into()];
        let process =
            template.process("_standby.main", &arguments).ok_or(io::ErrorKind::InvalidInput)?;
        let child = spawn::spawn(&process, cpus, Attachment::Pipes).map_err(io::Error::other)?;
        priority::lower(child.pid);
        Ok(Self { pid: child.pid, child: Some(child), channel })
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    pub(super) fn send(&self, request: &Request<'_>, attachment: &[u8]) -> io::Result<()> {
        self.channel.send(&[&serde_json::to_vec(request)?, &b"\n"[..], attachment].concat())
    }

    pub(super) fn read(&mut self) -> Vec<Reply> {
        self.channel
            .read_lines()
            .iter()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// Whether the last read found it gone.
    pub(super) fn has_exited(&self) -> bool {
        self.channel.is_closed()
    }

    /// Hands the process over. The channel stays, for what the worker finds out later.
    pub(super) fn take_worker(&mut self) -> Option<WarmWorker> {
        let channel = self.channel.try_clone_stream().and_then(Channel::new).ok()?;
        // The priority is restored again, for any thread that was being created the first time.
        priority::restore(self.pid);
        Some(WarmWorker { child: self.child.take(), channel })
    }

    pub(super) fn into_server(mut self, template: Template) -> io::Result<ForkServer> {
        let control = self.channel.try_clone_stream()?;
        self.child = None;
        Ok(ForkServer::new(template, control, Some(self.pid)))
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        kill(self.child.take(), &self.channel);
    }
}

impl WarmWorker {
    /// `None` if it has died meanwhile.
    pub(crate) fn start(mut self) -> Option<Child> {
        self.channel.send(b"\n").ok().and_then(|()| self.child.take())
    }
}

impl Drop for WarmWorker {
    fn drop(&mut self) {
        kill(self.child.take(), &self.channel);
    }
}

fn kill(child: Option<Child>, channel: &Channel) {
    if let Some(child) = child.filter(|_| !channel.has_hung_up()) {
        Signal::KILL.send_to_group(child.pid);
    }
}
