//! The processes and pipes of one attempt.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Instant, SystemTime};

use memchr::memmem;
use rustix::io::{Errno, ioctl_fionread};
use rustix::process::{
    Pid, Resource, Rlimit, WaitOptions, getrlimit, prlimit, test_kill_process_group, wait,
};

use super::evidence::Evidence;
use super::job::Purpose;
use super::{Attempt, Failure, Options, Worker, WorkerOutcome};
use crate::output::tail::{TRACEBACK, Tail};
use crate::output::{Route, Router, Stream};
use crate::policy::{Event, Remaining, Verdict};
use crate::process::oom::OomWatch;
use crate::process::spawn::{self, Attachment, Child, SpawnError};
use crate::process::terminal::Terminal;
use crate::process::{Exit, Signal, tree};

/// A pipe's default capacity.
const READ_SIZE: usize = 64 * 1024;

struct Member {
    worker: Worker,
    /// Also the number of its process group.
    started: Result<Pid, SpawnError>,
    is_running: bool,
    /// Whether its group was asked to stop, and is not yet known to be empty.
    is_group_stopping: bool,
    is_out_of_memory: bool,
    stdout: Tail,
    stderr: Tail,
}

struct Pipe {
    /// `None` after the end of file.
    fd: Option<OwnedFd>,
    member: usize,
    stream: Stream,
    /// Its number in the router.
    source: usize,
}

pub(super) struct Crew {
    number: u32,
    started: (SystemTime, Instant),
    members: Vec<Member>,
    pipes: Vec<Pipe>,
    /// The terminal, if the only member has it.
    terminal: Option<Terminal>,
    oom: Option<OomWatch>,
    buffer: Vec<u8>,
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
        router: &mut Router,
    ) -> Self {
        let is_lone = matches!(&workers[..], [only] if only.tag.is_empty());
        let may_have_terminal = is_lone && purpose == Purpose::Work && !options.reads_output();
        let may_have_terminal = may_have_terminal && workers[0].shown == Stream::BOTH;
        let mut crew = Self {
            number,
            started: (SystemTime::now(), Instant::now()),
            members: Vec::new(),
            pipes: Vec::new(),
            terminal: may_have_terminal.then(Terminal::in_foreground).flatten(),
            oom: OomWatch::start(),
            buffer: vec![0; READ_SIZE],
            events: Vec::new(),
        };
        spawn::make_room_for(workers.len());
        let attachment = crew.terminal.as_ref().map_or(Attachment::Pipes, |_| Attachment::Terminal);
        for worker in workers {
            let started = spawn::spawn(&worker.process, &worker.cpus, attachment);
            let route = |stream| Route {
                attempt: number,
                rank: worker.rank,
                stream,
                console: worker.shown.contains(&stream).then(|| purpose.console_for(stream)),
                tag: (!is_lone).then_some(&worker.tag),
                logs: options.logs.as_ref(),
            };
            let started = started.map(|child| crew.connect(child, |s| router.add(&route(s))));
            let has_failed = started.is_err();
            crew.members.push(Member::new(worker, started));
            if has_failed {
                break;
            }
        }
        crew.report_start();
        crew
    }

    /// Takes over the pipes of the next member.
    fn connect(&mut self, child: Child, mut source: impl FnMut(Stream) -> usize) -> Pid {
        for (fd, stream) in child.pipes.into_iter().flatten().zip(Stream::BOTH) {
            let member = self.members.len();
            self.pipes.push(Pipe { fd: Some(fd), member, stream, source: source(stream) });
        }
        child.pid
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

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// The open pipes whose output has somewhere to go, by number.
    pub(super) fn pipes_to_read(&self, router: &Router) -> Vec<(usize, BorrowedFd<'_>)> {
        let wanted = self.pipes.iter().enumerate().filter(|(_, pipe)| router.has_room(pipe.source));
        wanted.filter_map(|(index, pipe)| Some((index, pipe.fd.as_ref()?.as_fd()))).collect()
    }

    /// Reads once from a pipe that is ready. Returns how much it got.
    pub(super) fn read(&mut self, index: usize, router: &mut Router, now: Instant) -> usize {
        let pipe = &mut self.pipes[index];
        let Some(fd) = &pipe.fd else { return 0 };
        let data = match rustix::io::read(fd, &mut self.buffer[..]) {
            Err(Errno::INTR) => return 0,
            Ok(0) | Err(_) => {
                pipe.fd = None;
                router.close(pipe.source, now);
                return 0;
            }
            Ok(length) => &self.buffer[..length],
        };
        router.write(pipe.source, data, now);
        self.events.push(Event::Output);
        let member = &mut self.members[pipe.member];
        match pipe.stream {
            Stream::Stdout => member.stdout.push(data),
            Stream::Stderr => member.stderr.push(data),
        }
        if pipe.stream == Stream::Stderr && memmem::find(data, TRACEBACK.as_bytes()).is_some() {
            self.events.push(Event::Traceback { worker: pipe.member });
        }
        data.len()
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
        self.events.push(Event::Exited { worker, exit });
    }

    fn take_census(&mut self) {
        for member in self.members.iter_mut().filter(|member| member.is_group_stopping) {
            let is_alive = |&group: &Pid| test_kill_process_group(group).is_ok();
            member.is_group_stopping = member.started.as_ref().is_ok_and(is_alive);
        }
        self.events.push(Event::Remaining(if !tree::has_children() {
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

    pub(super) fn dump_stacks(&self) {
        for member in &self.members {
            if let Some((pid, signal)) = member.running().zip(member.worker.stack_signal) {
                // The stacks are wanted, not a core file of every worker. Failing that, both.
                let no_core = Rlimit { current: Some(0), ..getrlimit(Resource::Core) };
                let _ = prlimit(Some(pid), Resource::Core, no_core);
                signal.send(pid);
                Signal::CONT.send(pid);
            }
        }
    }

    pub(super) fn kill(&self) {
        // A whole group dies at once, however fast it forks.
        self.groups().for_each(|group| Signal::KILL.send_to_group(group));
        tree::signal_descendants(Signal::KILL);
    }

    /// The groups that are known to exist. The number of any other may have been reused.
    fn groups(&self) -> impl Iterator<Item = Pid> {
        let alive = self.members.iter().filter(|m| m.is_running || m.is_group_stopping);
        alive.filter_map(|member| member.started.as_ref().ok().copied())
    }

    /// Takes what is left in the pipes, however full the queues are, and writes the record.
    pub(super) fn conclude(mut self, verdict: Verdict, router: &mut Router) -> Attempt {
        let now = Instant::now();
        for index in 0..self.pipes.len() {
            // Only what is there now: a process outside the job may hold the pipe open.
            let waiting = self.pipes[index].fd.as_ref().and_then(|fd| ioctl_fionread(fd).ok());
            let mut left = waiting.unwrap_or(0) as usize;
            while left > 0 {
                left = left.saturating_sub(self.read(index, router, now).max(1));
            }
        }
        router.close_all(now);
        let fates = self.members.iter().zip(verdict.fates);
        let workers: Vec<_> = fates.map(|(m, fate)| WorkerOutcome::new(&m.worker, fate)).collect();
        let failure = verdict.culprit.map(|index| self.members[index].failure(&workers[index]));
        Attempt {
            number: self.number,
            started: self.started.0,
            duration: now - self.started.1,
            ending: verdict.ending,
            status: verdict.status,
            failure,
            workers,
        }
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
            stdout: Tail::default(),
            stderr: Tail::default(),
        }
    }

    fn running(&self) -> Option<Pid> {
        self.started.as_ref().ok().copied().filter(|_| self.is_running)
    }

    fn failure(&self, worker: &WorkerOutcome) -> Failure {
        let evidence = match &self.started {
            Ok(_) => {
                let error_file = self.worker.error_file.as_deref();
                Evidence::gather(self.stdout.lines(), self.stderr.lines(), error_file)
            }
            Err(error) => Evidence { message: Some(error.to_string()), lines: Vec::new() },
        };
        Failure {
            worker: worker.clone(),
            has_started: self.started.is_ok(),
            is_out_of_memory: self.is_out_of_memory,
            message: evidence.message,
            lines: evidence.lines,
        }
    }
}

impl Options {
    fn reads_output(&self) -> bool {
        self.logs.is_some() || !self.metrics.is_empty() || self.policy.hang_timeout.is_some()
    }
}
