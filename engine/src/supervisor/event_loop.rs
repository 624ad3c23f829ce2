//! The one loop between the agent and the system. It decides nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use muster_core::agent::Input;
use muster_core::types::{Cause, Policy};

use super::node::Node;
use super::{Supervisor, wait};
use crate::control::ControlSocket;
use crate::gpu_watch::GpuWatch;
use crate::net::Link;
use crate::process::receiver::Received;
use crate::workers::WorkerGroup;
use crate::workers::standby::Standbys;

impl Supervisor {
    pub(super) fn tell(&mut self, input: Input) {
        self.node.agent.handle(self.clock(), input);
    }

    /// Turns the loop until `is_done`, or until `deadline`.
    pub(super) fn run_until(&mut self, deadline: Option<Instant>, is_done: impl Fn(&Node) -> bool) {
        self.dispatch();
        while !is_done(&self.node) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.turn(deadline, None);
        }
    }

    /// Turns the loop until the output is written, for `limit` at most. Gives how much is left.
    pub(super) fn flush_for(&mut self, limit: Duration) -> usize {
        let deadline = Instant::now() + limit;
        loop {
            self.router.on_wake();
            let backlog = self.router.backlog();
            if backlog == 0 || Instant::now() >= deadline {
                return backlog;
            }
            self.turn(Some(deadline), None);
        }
    }

    pub(super) fn serve_without_waiting(&mut self) {
        self.read_signals();
        self.dispatch();
    }

    /// Sleeps until something happens, `deadline` passes or `other` can be read, and then does all
    /// that follows from it. Says whether `other` can be read.
    pub(super) fn turn(
        &mut self,
        deadline: Option<Instant>,
        other: Option<BorrowedFd<'_>>,
    ) -> bool {
        let is_other_ready = self.wait(deadline, other).unwrap_or_else(|error| {
            self.tell(Input::Leave(Cause::aborted(format!(
                "cannot wait for the workers: {error}"
            ))));
            self.read_signals();
            true
        });
        self.dispatch();
        is_other_ready
    }

    fn dispatch(&mut self) {
        // Both sides run each time, since either may give the other work.
        while self.node.dispatch(self.clock(), &mut self.router) | self.monitor() {}
    }

    fn wait(
        &mut self,
        deadline: Option<Instant>,
        other: Option<BorrowedFd<'_>>,
    ) -> io::Result<bool> {
        let is_ending = self.node.workers.as_ref().is_some_and(WorkerGroup::is_ending);
        let is_blocked = self.router.check_queues(is_ending);
        self.tell(Input::OutputBlocked(is_blocked));

        let Node { agent, link, workers, control, standbys, gpus, fatal_error_due, .. } =
            &mut self.node;
        let control_deadline = control.as_ref().and_then(ControlSocket::deadline);
        let probes_deadline = workers.as_ref().and_then(|it| it.probes.as_ref()?.deadline());
        let standbys_deadline = standbys.as_ref().and_then(Standbys::deadline);
        let gpus_deadline =
            gpus.as_ref().and_then(GpuWatch::deadline).into_iter().chain(*fatal_error_due).min();
        let deadlines = [
            gpus_deadline,
            probes_deadline,
            standbys_deadline,
            self.monitoring.deadline(),
            link.as_ref().and_then(Link::deadline),
            deadline,
            agent.poll_timeout().and_then(|time| self.started.0.checked_add(time)),
            workers.as_ref().and_then(|workers| workers.deadline(Instant::now())),
            control_deadline,
            self.router.deadline(),
        ];
        let mut sources = wait::Sources::default();
        sources.add(Source::Other, other);
        sources.add(Source::Output, [self.router.waker()]);
        sources.add(Source::Signals, self.signals.fds());
        sources.add(Source::Control, control.as_ref().map(ControlSocket::fd));
        sources.add(Source::Link, link.as_ref().and_then(Link::fd));
        sources.add(Source::Gpus, gpus.as_ref().and_then(GpuWatch::fd));
        let chief_notice = self.chief_notice.as_ref().filter(|_| workers.is_some());
        sources.add(Source::Chief, chief_notice.map(AsFd::as_fd));
        sources.add(Source::Status, self.monitoring.fd());
        sources.add(Source::Standbys, standbys.iter().flat_map(Standbys::fds));
        workers.iter_mut().for_each(|workers| workers.watch(&self.router));
        sources.add(Source::Workers, workers.iter().flat_map(WorkerGroup::fds));
        sources.add(Source::Probes, workers.iter().filter_map(|it| Some(it.probes.as_ref()?.fd())));
        let ready = sources.wait(deadlines.into_iter().flatten().min())?;

        let now = Instant::now();
        let is_due = |source, deadline: Option<Instant>| {
            ready.contains(&source) || deadline.is_some_and(|at| at <= now)
        };
        workers.iter_mut().for_each(|workers| workers.serve(&mut self.router, now));
        self.router.tick(now);
        if ready.contains(&Source::Output) {
            self.router.on_wake();
        }
        if is_due(Source::Control, control_deadline) {
            control.iter_mut().for_each(ControlSocket::serve);
        }
        if is_due(Source::Probes, probes_deadline) {
            self.serve_probes(now);
        }
        if is_due(Source::Standbys, standbys_deadline) {
            self.serve_standbys(now);
        }
        if is_due(Source::Gpus, gpus_deadline) {
            self.serve_gpus(now);
        }
        if is_due(Source::Status, self.monitoring.deadline()) {
            self.serve_status(now);
        }
        if self.chief_notice.take_if(|_| ready.contains(&Source::Chief)).is_some() {
            self.tell(Input::ChiefFinished);
        }
        if ready.contains(&Source::Signals) {
            self.read_signals();
        }
        Ok(ready.contains(&Source::Other))
    }

    fn read_signals(&mut self) {
        for received in self.signals.read(Instant::now()) {
            let input = match received {
                Received::Signal { signal, is_typed } => {
                    // With no workers left to pass it on to, any of the usual four means "exit".
                    let is_stop = Policy::default().stop_signals.contains(&signal);
                    self.is_told_to_exit |= is_stop && self.node.is_finished();
                    Input::Signal { signal, is_typed }
                }
                Received::Suspended => Input::Suspended,
                Received::Resumed => Input::Resumed,
                Received::GuardDied => {
                    self.is_told_to_exit = true;
                    Input::GuardDied
                }
                Received::Child => {
                    self.node.workers.iter_mut().for_each(|workers| workers.reap(&mut self.router));
                    continue;
                }
            };
            self.tell(input);
        }
    }
}

/// What a descriptor that the loop waits on belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Other,
    Output,
    Signals,
    Control,
    Link,
    Chief,
    Workers,
    Probes,
    Standbys,
    Gpus,
    Status,
}
