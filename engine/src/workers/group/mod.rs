//! The processes of one attempt.

mod account;
mod services;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use muster_core::agent::{Command, Input, Remaining, WorkerEvent};
use muster_core::types::{Exit, Observation, Round, Signal};
use rustix::process::{Pid, WaitOptions, wait};

use super::fork::ForkServer;
use super::pipes::Pipes;
use super::standby::WarmWorker;
use super::starter::{StartError, Starter};
use super::stopping::{self, Delivery, Stopping};
use super::{Worker, stacks};
use crate::output::{Logs, Route, Router, Stream};
use crate::probe::{Probes, WorkerView};
use crate::process::family::Family;
use crate::process::oom::OomWatch;
use crate::process::spawn::{self, Child};
use crate::process::terminal::Terminal;
use crate::process::tree::{self, Tree};
use crate::process::witness::Witness;
use crate::process::{SignalExt, exit_of};
use services::Services;

/// How often a trainer that is not muster's own child is asked whether it has exited.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// For how long a start that waits for the fork server still counts as one step. Workers that fail
/// at once are then judged together, as spawned ones are.
const START_WINDOW: Duration = Duration::from_secs(1);

/// How a group's workers are started and described.
pub(crate) struct GroupSettings {
    pub(crate) round: Round,
    pub(crate) host: String,
    /// A set-up step is always spawned, and all its output goes to stderr.
    pub(crate) is_step: bool,
    pub(crate) may_restart: bool,
    /// Whether the services outlast workers that end by themselves.
    pub(crate) awaits_chief: bool,
    /// Whether muster has to see the output, so that no worker can be given the terminal.
    pub(crate) reads_output: bool,
    pub(crate) logs: Option<Logs>,
    /// The fork server, which outlasts the attempt and is no part of it.
    pub(crate) fork_server: Option<Arc<ForkServer>>,
    /// Takes the secrets out of a quoted line.
    pub(crate) redact: fn(&str) -> String,
}

/// A worker that was started, or could not be.
struct WorkerProcess {
    /// Also the number of its process group.
    pid: Result<Pid, StartError>,
    is_running: bool,
    is_out_of_memory: bool,
}

impl WorkerProcess {
    fn running(&self) -> Option<Pid> {
        self.pid.as_ref().ok().copied().filter(|_| self.is_running)
    }
}

pub(crate) struct WorkerGroup {
    settings: GroupSettings,
    workers: Vec<Worker>,
    /// One for each worker that has been started so far, and for one that failed to start.
    processes: Vec<WorkerProcess>,
    services: Services,
    /// `None` once no more workers will start.
    starter: Option<Starter>,
    /// Until then, the agent hears nothing of workers while others are still starting.
    start_window_ends: Option<Instant>,
    /// Exits that came while a fork's id was still on its way.
    unclaimed_exits: Vec<(Pid, Exit)>,
    pipes: Pipes,
    /// The terminal, if the only worker has it.
    terminal: Option<Terminal>,
    oom: Option<OomWatch>,
    witness: Witness,
    /// The processes that wait to be the first workers, until the start.
    pub(crate) warm: Vec<Option<WarmWorker>>,
    /// The children that are no part of this attempt, such as the standbys for the next.
    pub(crate) bystanders: Vec<Pid>,
    pub(crate) probes: Option<Probes>,
    /// What was known of the workers when the attempt began to end.
    last_views: Option<Vec<WorkerView>>,
    last_observation: Option<Observation>,
    /// The workers that were asked to stop, and still have processes.
    stopping: Vec<Stopping>,
    is_ending: bool,
    is_killing: bool,
    last_check: Instant,
    /// What the agent has yet to be told.
    inputs: Vec<Input>,
}

impl WorkerGroup {
    /// A group that starts its workers on [`Command::Start`].
    pub(crate) fn new(
        workers: Vec<Worker>,
        services: Vec<Worker>,
        settings: GroupSettings,
    ) -> io::Result<Self> {
        Ok(Self {
            pipes: Pipes::new(workers.len(), services.len())?,
            services: Services::new(services),
            settings,
            workers,
            processes: Vec::new(),
            starter: None,
            start_window_ends: None,
            unclaimed_exits: Vec::new(),
            terminal: None,
            oom: None,
            witness: Witness::default(),
            warm: Vec::new(),
            bystanders: Vec::new(),
            probes: None,
            last_views: None,
            last_observation: None,
            stopping: Vec::new(),
            is_ending: false,
            is_killing: false,
            last_check: Instant::now(),
            inputs: Vec::new(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.workers.len()
    }

    pub(crate) fn rank_of(&self, worker: usize) -> u32 {
        self.workers[worker].rank
    }

    /// Whether the workers have been asked to stop, or for their stacks.
    pub(crate) fn is_ending(&self) -> bool {
        self.is_ending
    }

    pub(crate) fn take_inputs(&mut self) -> Vec<Input> {
        self.inputs.splice(..0, self.probes.iter_mut().flat_map(Probes::take_inputs));
        if self.start_window_ends.is_some() { Vec::new() } else { mem::take(&mut self.inputs) }
    }

    /// Call this from the main thread, as [`Self::serve`]: the parent-death signal of a worker
    /// follows the thread that started it.
    pub(crate) fn perform(&mut self, command: Command, router: &mut Router) {
        if matches!(
            command,
            Command::DumpStacks | Command::Stop(_) | Command::Follow(_) | Command::Kill
        ) {
            self.is_ending = true;
            self.freeze_views();
            self.cancel_starts();
        }
        match command {
            Command::Start => self.start(router),
            Command::Forward(signal) => self.forward(signal),
            Command::Suspend => self.groups().for_each(|group| Signal::STOP.send_to_group(group)),
            Command::Resume => self.resume(),
            Command::DumpStacks => self.dump_stacks(),
            Command::Stop(signal) => self.stop(signal, Delivery::ByMuster),
            Command::Follow(signal) => self.stop(signal, Delivery::Done),
            Command::StopOrphans => tree::signal_descendants(Signal::TERM, &self.spared()),
            Command::Kill => self.kill(),
            Command::Conclude(summary) => self.conclude(summary, router),
        }
    }

    /// Has [`Self::fds`] leave out the pipes whose output has nowhere to go.
    pub(crate) fn watch(&mut self, router: &Router) {
        self.pipes.watch(router);
    }

    /// The descriptors that can be read when [`Self::serve`] has work to do.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.pipes.fd()].into_iter().chain(self.starter.as_ref().and_then(Starter::fd))
    }

    /// When to call [`Self::serve`] if they stay silent.
    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        let start = self.starter.as_ref().and_then(|starter| starter.deadline(now));
        [start, self.start_window_ends, self.next_check()].into_iter().flatten().min()
    }

    pub(crate) fn serve(&mut self, router: &mut Router, now: Instant) {
        self.pipes.read(router, now, &mut self.inputs);
        self.start_more(router, now);
        if self.start_window_ends.is_some_and(|end| now >= end) {
            self.end_start_window();
        }
        if self.next_check().is_some_and(|due| now >= due) {
            self.check_remaining();
        }
    }

    /// Reaps every child that has exited, worker or not.
    pub(crate) fn reap(&mut self, router: &mut Router) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let worker = self.processes.iter().position(|process| process.running() == Some(pid));
            let stop = status.stopping_signal().and_then(|number| Signal::try_from(number).ok());
            match (worker, exit_of(status), self.terminal.as_ref().zip(stop)) {
                (Some(worker), Some(exit), _) => self.on_exit(worker, pid, exit, router),
                (Some(_), None, Some((terminal, signal))) => terminal.follow_stop(pid, signal),
                (None, Some(exit), _) if self.services.has(pid) => {
                    self.on_service_exit(pid, exit, router)
                }
                (None, Some(exit), _) if self.witness.pid() == Some(pid) => {
                    self.on_witness_exit(exit)
                }
                (None, Some(exit), _) if self.starter.is_some() => {
                    self.unclaimed_exits.push((pid, exit))
                }
                _ => {}
            }
        }
        self.check_remaining();
        if self.is_killing {
            self.kill();
        }
    }

    fn start(&mut self, router: &mut Router) {
        let GroupSettings { is_step, may_restart, reads_output, .. } = self.settings;
        let may_have_terminal = !is_step && may_take_terminal(&self.workers, reads_output);
        self.terminal = may_have_terminal.then(Terminal::in_foreground).flatten();
        self.oom = OomWatch::start();
        spawn::make_room_for(self.workers.len());
        self.starter = Some(Starter {
            fork_server: self.settings.fork_server.clone().filter(|_| !is_step),
            warm: mem::take(&mut self.warm),
            probe_directory: self.probes.as_ref().map(|probes| probes.directory().into()),
            has_terminal: self.terminal.is_some(),
            may_restart,
            wait: None,
        });
        self.start_window_ends = Some(Instant::now() + START_WINDOW);
        self.start_services(router);
        self.start_more(router, Instant::now());
    }

    fn start_more(&mut self, router: &mut Router, now: Instant) {
        while let Some(starter) = &mut self.starter {
            let index = self.processes.len();
            if index == self.workers.len() {
                self.starter = None;
                return self.end_start_window();
            }
            match starter.poll(&self.workers, index, now) {
                None => return,
                Some(Ok(child)) => self.on_started(index, child, router),
                Some(Err(error)) => {
                    self.tell(WorkerEvent::Exited(index, Exit::Code(error.status())));
                    self.processes.push(WorkerProcess {
                        pid: Err(error),
                        is_running: false,
                        is_out_of_memory: false,
                    });
                    self.terminal.take().inspect(Terminal::reclaim_from_anyone);
                    self.cancel_starts();
                }
            }
        }
    }

    /// Records a started worker. From here on, spawned, forked and warm workers are treated alike.
    fn on_started(&mut self, index: usize, child: Child, router: &mut Router) {
        let (worker, settings) = (&self.workers[index], &self.settings);
        let tag = lone_worker(&self.workers).is_none().then_some(worker.tag.as_str());
        for (fd, stream) in child.pipes.into_iter().flatten().zip(Stream::BOTH) {
            let console = if settings.is_step { Stream::Stderr } else { stream };
            let source = router.add(&Route {
                attempt: settings.round.0,
                rank: worker.rank,
                name: None,
                stream,
                console: worker.shown.contains(&stream).then_some(console),
                tag,
                logs: settings.logs.as_ref(),
            });
            self.pipes.add(fd, index, stream, source);
        }
        self.processes.push(WorkerProcess {
            pid: Ok(child.pid),
            is_running: true,
            is_out_of_memory: false,
        });
        if let Some((pid, exit)) =
            mem::take(&mut self.unclaimed_exits).into_iter().find(|&(pid, _)| pid == child.pid)
        {
            self.on_exit(index, pid, exit, router);
            self.check_remaining();
        }
    }

    /// The witness starts only now, so that no worker waits for it.
    fn end_start_window(&mut self) {
        if self.start_window_ends.take().is_some() {
            self.witness = Witness::start();
        }
    }

    fn cancel_starts(&mut self) {
        self.start_window_ends = None;
        if self.starter.take().is_some() {
            (self.processes.len()..self.workers.len())
                .for_each(|index| self.tell(WorkerEvent::Cancelled(index)));
            self.check_remaining();
        }
    }

    fn on_witness_exit(&mut self, exit: Exit) {
        self.witness.forget();
        if let Exit::Signal(signal) = exit {
            self.tell(WorkerEvent::Witnessed(signal));
            self.witness = Witness::start();
        }
    }

    fn on_exit(&mut self, worker: usize, pid: Pid, exit: Exit, router: &mut Router) {
        let process = &mut self.processes[worker];
        process.is_running = false;
        // A wrapper script reports its child's SIGKILL as a status.
        process.is_out_of_memory = exit.status() == Signal::KILL.status()
            && self.oom.as_ref().is_some_and(OomWatch::has_struck);
        if let Some(terminal) = &self.terminal {
            terminal.reclaim(pid);
            // The keys went to the worker's group alone, but were meant for the job.
            let key = Signal::from_status(exit.status())
                .filter(|it| it.is_interrupt() && !self.is_ending);
            if let Some(signal) = key {
                self.tell(WorkerEvent::Witnessed(signal));
                self.inputs.push(Input::Signal { signal, is_typed: false });
            }
        }
        self.pipes.note_exit(worker, exit, router, &mut self.inputs);
        if exit.status() != 0 && self.evidence_of(worker).is_secondary() {
            self.tell(WorkerEvent::Secondary(worker));
        }
        self.tell(WorkerEvent::Exited(worker, exit));
    }

    fn next_check(&self) -> Option<Instant> {
        self.stopping.iter().any(Stopping::needs_polling).then(|| self.last_check + POLL_INTERVAL)
    }

    fn check_remaining(&mut self) {
        self.last_check = Instant::now();
        self.stopping.iter_mut().for_each(Stopping::advance);
        self.stopping.retain(|stopping| !stopping.is_over());
        let is_any_running = self.running().next().is_some();
        let is_held = self.settings.awaits_chief && !self.is_ending;
        if !is_any_running && !is_held && self.starter.is_none() && self.stopping.is_empty() {
            self.services.stop();
        }
        self.tell(WorkerEvent::Remaining(if !self.stopping.is_empty() {
            Remaining::Stopping
        } else if is_any_running || is_held || tree::has_children_but(&self.spared()) {
            Remaining::Orphans
        } else {
            Remaining::Nothing
        }));
    }

    fn forward(&self, signal: Signal) {
        let tree = Tree::read();
        for worker in self.running() {
            let targets = Family::read(worker, &tree).map(|it| it.forward_targets(signal));
            targets.unwrap_or(vec![worker]).into_iter().for_each(|target| signal.send(target));
        }
    }

    fn stop(&mut self, signal: Signal, delivery: Delivery) {
        let exited = self.processes.iter().filter(|process| !process.is_running);
        let exited: Vec<_> =
            exited.filter_map(|process| process.pid.as_ref().ok().copied()).collect();
        let running: Vec<_> = self.running().collect();
        self.stopping = stopping::stop_all(signal, delivery, &running, &exited, &self.spared());
        self.check_remaining();
    }

    fn resume(&self) {
        for group in self.groups() {
            if let Some(terminal) = &self.terminal {
                terminal.lend(group);
            }
            Signal::CONT.send_to_group(group);
        }
        self.stopping.iter().for_each(Stopping::pause_wrappers);
    }

    fn dump_stacks(&mut self) {
        self.pipes.forget_last_lines();
        let tree = Tree::read();
        let ask = |(process, worker): &(&WorkerProcess, &Worker)| {
            process.running().is_some_and(|pid| stacks::request(pid, worker.stack_signal, &tree))
        };
        if self.processes.iter().zip(&self.workers).filter(ask).count() == 0 {
            self.tell(WorkerEvent::NoStacks);
        }
    }

    fn kill(&mut self) {
        self.is_killing = true;
        self.services.stop();
        // A whole group dies at once, however fast it forks.
        self.groups().for_each(|group| Signal::KILL.send_to_group(group));
        tree::signal_descendants(Signal::KILL, &self.spared());
    }

    fn running(&self) -> impl Iterator<Item = Pid> {
        self.processes.iter().filter_map(WorkerProcess::running)
    }

    /// The children that are no part of any worker.
    fn spared(&self) -> Vec<Pid> {
        let fork_server = self.settings.fork_server.as_ref().and_then(|server| server.pid());
        fork_server
            .into_iter()
            .chain(self.witness.pid())
            .chain(self.bystanders.iter().copied())
            .chain(self.services.needed())
            .collect()
    }

    /// The process groups that are known to exist. The number of any other may have been reused.
    fn groups(&self) -> impl Iterator<Item = Pid> {
        self.running().chain(self.stopping.iter().filter_map(Stopping::group))
    }

    fn tell(&mut self, event: WorkerEvent) {
        self.inputs.push(Input::Worker(event));
    }
}

/// Whether the only worker gets the terminal, if muster is in the foreground of one.
pub(crate) fn may_take_terminal(workers: &[Worker], reads_output: bool) -> bool {
    !reads_output && lone_worker(workers).is_some_and(|it| it.shown == Stream::BOTH)
}

/// A node's only worker, if it is untagged, has its bytes passed on as they come.
fn lone_worker(workers: &[Worker]) -> Option<&Worker> {
    workers.first().filter(|only| workers.len() == 1 && only.tag.is_empty())
}
