//! The processes of one attempt.

use std::rc::Rc;
use std::time::{Instant, SystemTime};

use rustix::process::{Pid, WaitOptions, test_kill_process_group, wait};

use super::evidence::Evidence;
use super::job::Purpose;
use super::pipes::Pipes;
use super::{Attempt, Ending, Failure, Options, Supervisor, Worker, WorkerOutcome, stacks};
use crate::fork::ForkServer;
use crate::output::{Route, Router, Stream};
use crate::policy::{Event, Fate, Remaining, Verdict};
use crate::process::oom::OomWatch;
use crate::process::spawn::{self, Attachment, Child, SpawnError};
use crate::process::terminal::Terminal;
use crate::process::tree::{self, Tree};
use crate::process::{Exit, Signal};

struct Member {
    worker: Worker,
    /// Also the number of its process group.
    started: Result<Pid, SpawnError>,
    is_running: bool,
    /// Whether its group was asked to stop, and is not yet known to be empty.
    is_group_stopping: bool,
    is_out_of_memory: bool,
}

pub(super) struct Crew {
    number: u32,
    started: (SystemTime, Instant),
    members: Vec<Member>,
    pub(super) pipes: Pipes,
    /// It outlasts the attempt, and is no part of it.
    fork_server: Option<Rc<ForkServer>>,
    /// The terminal, if the only member has it.
    terminal: Option<Terminal>,
    oom: Option<OomWatch>,
    /// What the state machine has yet to be told.
    events: Vec<Event>,
}

impl Crew {
    /// Starts the workers, up to the first that cannot be started.
    pub(super) fn start(
        number: u32,
        workers: Vec<Worker>,
        purpose: Purpose,
        options: &Options,
        Supervisor { router, fork_server, .. }: &mut Supervisor,
    ) -> Self {
        let lone = match &workers[..] {
            [only] if only.tag.is_empty() => Some(only),
            _ => None,
        };
        let is_tagged = lone.is_none();
        let may_have_terminal = lone.is_some_and(|only| only.shown == Stream::BOTH)
            && purpose == Purpose::Work
            && !options.reads_output();
        let mut crew = Self {
            number,
            started: (SystemTime::now(), Instant::now()),
            members: Vec::new(),
            pipes: Pipes::new(),
            fork_server: fork_server.clone(),
            terminal: may_have_terminal.then(Terminal::in_foreground).flatten(),
            oom: OomWatch::start(),
            events: Vec::new(),
        };
        spawn::make_room_for(workers.len());
        if let Some(server) = fork_server {
            server.expect(workers.len(), number < options.policy.max_restarts);
        }
        for worker in workers {
            let child = crew.create(&worker, purpose);
            let started = crew.enlist(child, |stream| {
                router.add(&Route {
                    attempt: number,
                    rank: worker.rank,
                    stream,
                    console: worker.shown.contains(&stream).then(|| purpose.console_for(stream)),
                    tag: is_tagged.then_some(&worker.tag),
                    logs: options.logs.as_ref(),
                })
            });
            let has_failed = started.is_err();
            crew.members.push(Member::new(worker, started));
            if has_failed {
                break;
            }
        }
        crew.report_start();
        crew
    }

    /// Forks or spawns a child of this process that leads a process group.
    fn create(&self, worker: &Worker, purpose: Purpose) -> Result<Child, SpawnError> {
        let attachment = match self.terminal {
            Some(_) => Attachment::Terminal,
            None if worker.stays_in_session => Attachment::PipesInSession,
            None => Attachment::Pipes,
        };
        let Worker { process, cpus, rank, .. } = worker;
        if let Some(server) = self.fork_server.as_ref().filter(|_| purpose == Purpose::Work) {
            match server.fork(process, cpus, attachment) {
                Err(error) if server.is_dispensable() => {
                    tracing::warn!("spawning rank {rank}, since {error}");
                }
                forked => return Ok(forked?),
            }
        }
        spawn::spawn(process, cpus, attachment)
    }

    /// Takes the next member's pipes. From here on, it does not matter how it was started.
    fn enlist(
        &mut self,
        child: Result<Child, SpawnError>,
        mut route: impl FnMut(Stream) -> usize,
    ) -> Result<Pid, SpawnError> {
        let child = child?;
        for (fd, stream) in child.pipes.into_iter().flatten().zip(Stream::BOTH) {
            self.pipes.add(fd, self.members.len(), stream, route(stream));
        }
        Ok(child.pid)
    }

    fn report_start(&mut self) {
        let workers = self.members.len();
        self.events.push(Event::Started { workers });
        if let Some(Err(error)) = self.members.last().map(|member| &member.started) {
            let exit = Exit::Code(error.status());
            self.events.push(Event::Exited { worker: workers - 1, exit });
            self.terminal.take().inspect(Terminal::reclaim_from_anyone);
            self.take_census();
        }
    }

    pub(super) fn rank_of(&self, worker: usize) -> u32 {
        self.members[worker].worker.rank
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Reaps every child that has exited, worker or not.
    pub(super) fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let worker = self.members.iter().position(|member| member.running() == Some(pid));
            match (worker, Exit::from_wait(status), &self.terminal, status.stopping_signal()) {
                (Some(worker), Some(exit), ..) => self.on_exit(worker, pid, exit),
                (Some(_), _, Some(terminal), Some(signal)) => {
                    terminal.follow_stop(pid, Signal(signal));
                }
                _ => {}
            }
        }
        self.take_census();
    }

    fn on_exit(&mut self, worker: usize, pid: Pid, exit: Exit) {
        let member = &mut self.members[worker];
        member.is_running = false;
        // A wrapper script reports its child's SIGKILL as a status.
        member.is_out_of_memory = exit.status() == Signal::KILL.status()
            && self.oom.as_ref().is_some_and(OomWatch::has_struck);
        if let Some(terminal) = &self.terminal {
            terminal.reclaim(pid);
            // The keys went to the worker alone, but were meant for the job.
            let key = [Signal::INT, Signal::QUIT].into_iter().find(|k| k.status() == exit.status());
            self.events.extend(key.filter(|_| !member.is_group_stopping).map(Event::Signal));
        }
        if exit.status() != 0 && self.evidence_of(worker).is_echo() {
            self.events.push(Event::Echo { worker });
        }
        self.events.push(Event::Exited { worker, exit });
    }

    fn take_census(&mut self) {
        for member in self.members.iter_mut().filter(|member| member.is_group_stopping) {
            let is_alive = |&group: &Pid| test_kill_process_group(group).is_ok();
            member.is_group_stopping = member.started.as_ref().is_ok_and(is_alive);
        }
        let is_anyone_running = self.members.iter().any(|member| member.is_running);
        let has_children = is_anyone_running || tree::has_children_but(self.spared().as_slice());
        self.events.push(Event::Remaining(if !has_children {
            Remaining::Nothing
        } else if self.members.iter().any(|member| member.is_group_stopping) {
            Remaining::Groups
        } else {
            Remaining::Strays
        }));
    }

    pub(super) fn forward(&self, signal: Signal) {
        self.members.iter().filter_map(Member::running).for_each(|pid| signal.send(pid));
    }

    pub(super) fn stop(&mut self, signal: Signal) {
        for member in &mut self.members {
            if let Some(group) = member.running() {
                member.is_group_stopping = true;
                signal.send_to_group(group);
                // A stopped process would not act on it.
                Signal::CONT.send_to_group(group);
            }
        }
    }

    pub(super) fn suspend(&self) {
        self.groups().for_each(|group| Signal::STOP.send_to_group(group));
    }

    pub(super) fn resume(&self) {
        for group in self.groups() {
            if let Some(terminal) = &self.terminal {
                terminal.lend(group);
            }
            Signal::CONT.send_to_group(group);
        }
    }

    pub(super) fn dump_stacks(&mut self) {
        self.pipes.forget_last_lines();
        let tree = Tree::read();
        let ask = |m: &&Member| {
            m.running().is_some_and(|pid| stacks::request(pid, m.worker.stack_signal, &tree))
        };
        if self.members.iter().filter(ask).count() == 0 {
            self.events.push(Event::NoStacks);
        }
    }

    pub(super) fn kill(&self) {
        // A whole group dies at once, however fast it forks.
        self.groups().for_each(|group| Signal::KILL.send_to_group(group));
        self.signal_all(Signal::KILL);
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        tree::signal_descendants(signal, self.spared().as_slice());
    }

    fn spared(&self) -> Option<Pid> {
        self.fork_server.as_ref()?.pid()
    }

    /// The groups that are known to exist. The number of any other may have been reused.
    fn groups(&self) -> impl Iterator<Item = Pid> {
        let alive = self.members.iter().filter(|m| m.is_running || m.is_group_stopping);
        alive.filter_map(|member| member.started.as_ref().ok().copied())
    }

    /// Passes on the last of the output, and writes the record.
    pub(super) fn conclude(mut self, verdict: Verdict, host: &str, router: &mut Router) -> Attempt {
        let now = Instant::now();
        self.pipes.drain(router, now);
        let fates = verdict.fates.into_iter().enumerate();
        let workers: Vec<_> =
            fates.map(|(index, fate)| self.outcome_of(index, fate, verdict.ending)).collect();
        let failure =
            verdict.culprit.map(|index| self.failure_of(index, host, workers[index].clone()));
        Attempt {
            number: self.number,
            started: self.started.0,
            duration: now - self.started.1,
            ending: verdict.ending,
            status: verdict.status,
            failure,
            error: None,
            workers,
        }
    }

    fn outcome_of(&self, index: usize, fate: Fate, ending: Ending) -> WorkerOutcome {
        let Worker { rank, local_rank, ref device, .. } = self.members[index].worker;
        let dump = (ending == Ending::Hung).then(|| self.pipes.last_lines(index, Stream::Stderr));
        let stack = stacks::main_thread(&dump.unwrap_or_default());
        WorkerOutcome { rank, local_rank, device: device.clone(), fate, stack }
    }

    fn evidence_of(&self, index: usize) -> Evidence {
        let [stdout, stderr] = Stream::BOTH.map(|stream| self.pipes.last_lines(index, stream));
        Evidence::gather(stdout, stderr, self.members[index].worker.error_file.as_deref())
    }

    fn failure_of(&self, index: usize, host: &str, worker: WorkerOutcome) -> Failure {
        let member = &self.members[index];
        let Evidence { message, lines } = match &member.started {
            Ok(_) => self.evidence_of(index),
            Err(error) => Evidence { message: Some(error.to_string()), lines: Vec::new() },
        };
        let (has_started, is_out_of_memory) = (member.started.is_ok(), member.is_out_of_memory);
        Failure { host: host.into(), worker, has_started, is_out_of_memory, message, lines }
    }
}

impl Member {
    fn new(worker: Worker, started: Result<Pid, SpawnError>) -> Self {
        Self {
            worker,
            is_running: started.is_ok(),
            started,
            is_group_stopping: false,
            is_out_of_memory: false,
        }
    }

    fn running(&self) -> Option<Pid> {
        self.started.as_ref().ok().copied().filter(|_| self.is_running)
    }
}

impl Options {
    fn reads_output(&self) -> bool {
        self.logs.is_some() || !self.metrics.is_empty() || self.policy.hang_timeout.is_some()
    }
}
