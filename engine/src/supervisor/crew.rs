//! The processes of one attempt.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, WaitOptions, getpid, wait};

use super::evidence::Evidence;
use super::job::Purpose;
use super::pipes::Pipes;
use super::stopping::Stopping;
use super::watchdog::Interrupts;
use super::{Attempt, Ending, Failure, Options, Supervisor, Worker, WorkerOutcome, stacks};
use crate::fork::{ForkError, ForkServer};
use crate::output::printable::printable;
use crate::output::{Route, Router, Stream};
use crate::policy::{Event, Fate, Remaining, Verdict};
use crate::process::family::Family;
use crate::process::oom::OomWatch;
use crate::process::spawn::{self, Attachment, Child, SpawnError};
use crate::process::terminal::Terminal;
use crate::process::tree::{self, Tree};
use crate::process::witness::Witness;
use crate::process::{Exit, Signal};

/// How often a trainer that is not muster's own child is asked whether it has exited.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Member {
    worker: Worker,
    /// Also the number of its process group.
    started: Result<Pid, SpawnError>,
    is_running: bool,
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
    witness: Witness,
    /// The workers that were asked to stop, and still have processes.
    stopping: Vec<Stopping>,
    last_poll: Instant,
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
        supervisor: &mut Supervisor,
    ) -> io::Result<Self> {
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
            pipes: Pipes::new(workers.len())?,
            fork_server: supervisor.fork_server.clone(),
            terminal: may_have_terminal.then(Terminal::in_foreground).flatten(),
            oom: OomWatch::start(),
            witness: Witness::default(),
            stopping: Vec::new(),
            last_poll: Instant::now(),
            events: Vec::new(),
        };
        spawn::make_room_for(workers.len());
        if let Some(server) = &crew.fork_server {
            server.expect(workers.len(), number < options.policy.max_restarts);
        }
        for worker in workers {
            let child = crew.create(&worker, purpose, supervisor.interrupts(&options.policy));
            let started = crew.enlist(child, |stream| {
                supervisor.router.add(&Route {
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
        // Last, so that no worker waits for it.
        crew.witness = Witness::start();
        crew.report_start();
        Ok(crew)
    }

    /// Forks or spawns a child of this process that leads a process group.
    fn create(
        &self,
        worker: &Worker,
        purpose: Purpose,
        mut interrupts: Interrupts,
    ) -> Result<Child, SpawnError> {
        let attachment = match self.terminal {
            Some(_) => Attachment::Terminal,
            None if worker.stays_in_session => Attachment::PipesInSession,
            None => Attachment::Pipes,
        };
        let Worker { process, cpus, rank, .. } = worker;
        if let Some(server) = self.fork_server.as_ref().filter(|_| purpose == Purpose::Work) {
            match server.fork(process, cpus, attachment, &mut || interrupts.check().is_some()) {
                Err(ForkError::Cancelled) => return Err(ForkError::Cancelled.into()),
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
            let worker = workers - 1;
            self.events.push(match error {
                SpawnError::Fork(ForkError::Cancelled) => Event::Cancelled { worker },
                _ => Event::Exited { worker, exit: Exit::Code(error.status()) },
            });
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

    pub(super) fn read_output(&mut self, router: &mut Router, now: Instant) {
        self.pipes.read(router, now, &mut self.events);
    }

    /// Reaps every child that has exited, worker or not.
    pub(super) fn reap(&mut self, router: &mut Router) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let worker = self.members.iter().position(|member| member.running() == Some(pid));
            match (worker, Exit::from_wait(status), &self.terminal, status.stopping_signal()) {
                (Some(worker), Some(exit), ..) => self.on_exit(worker, pid, exit, router),
                (Some(_), _, Some(terminal), Some(signal)) => {
                    terminal.follow_stop(pid, Signal(signal));
                }
                (None, Some(exit), ..) if self.witness.pid() == Some(pid) => {
                    self.on_witness_exit(exit)
                }
                _ => {}
            }
        }
        self.take_census();
    }

    fn on_witness_exit(&mut self, exit: Exit) {
        self.witness.forget();
        if let Exit::Signal(signal) = exit {
            self.events.push(Event::Witnessed(signal));
            self.witness = Witness::start();
        }
    }

    fn on_exit(&mut self, worker: usize, pid: Pid, exit: Exit, router: &mut Router) {
        let member = &mut self.members[worker];
        member.is_running = false;
        // A wrapper script reports its child's SIGKILL as a status.
        member.is_out_of_memory = exit.status() == Signal::KILL.status()
            && self.oom.as_ref().is_some_and(OomWatch::has_struck);
        if let Some(terminal) = &self.terminal {
            terminal.reclaim(pid);
            // The keys went to the worker's group alone, but were meant for the job.
            let key = [Signal::INT, Signal::QUIT].into_iter().find(|k| k.status() == exit.status());
            if let Some(key) = key.filter(|_| self.stopping.is_empty()) {
                self.events.extend([Event::Witnessed(key), Event::Signal(key)]);
            }
        }
        self.pipes.note_exit(worker, exit, router, &mut self.events);
        if exit.status() != 0 && self.evidence_of(worker).is_secondary() {
            self.events.push(Event::Secondary { worker });
        }
        self.events.push(Event::Exited { worker, exit });
    }

    pub(super) fn next_poll(&self) -> Option<Instant> {
        self.stopping.iter().any(Stopping::needs_polling).then(|| self.last_poll + POLL_INTERVAL)
    }

    pub(super) fn poll(&mut self, now: Instant) {
        if self.next_poll().is_some_and(|due| now >= due) {
            self.last_poll = now;
            self.take_census();
        }
    }

    fn take_census(&mut self) {
        self.stopping.iter_mut().for_each(Stopping::advance);
        self.stopping.retain(|stopping| !stopping.is_over());
        let is_anyone_running = self.members.iter().any(|member| member.is_running);
        self.events.push(Event::Remaining(if !self.stopping.is_empty() {
            Remaining::Groups
        } else if is_anyone_running || tree::has_children_but(&self.spared()) {
            Remaining::Strays
        } else {
            Remaining::Nothing
        }));
    }

    pub(super) fn forward(&self, signal: Signal) {
        let tree = Tree::read();
        for worker in self.members.iter().filter_map(Member::running) {
            let targets = Family::read(worker, &tree).map(|it| it.forward_targets(signal));
            targets.unwrap_or(vec![worker]).into_iter().for_each(|target| signal.send(target));
        }
    }

    /// Begins to stop each worker, and each trainer that has outlived its wrapper.
    pub(super) fn stop(
        &mut self,
        signal: Signal,
        begin: fn(Signal, Option<Pid>, &[Family]) -> Stopping,
    ) {
        let tree = Tree::read();
        for worker in self.members.iter().filter_map(Member::running) {
            self.stopping.push(begin(signal, Some(worker), Family::read(worker, &tree).as_slice()));
        }
        let exited = self.members.iter().filter(|member| !member.is_running);
        let exited: Vec<Pid> = exited.filter_map(|it| it.started.as_ref().ok().copied()).collect();
        if !exited.is_empty() {
            let mut orphans = self.orphans(&tree);
            for worker in exited {
                let is_its_own =
                    |it: &mut Family| [it.stat.session, it.stat.group].contains(&Some(worker));
                let left: Vec<_> = orphans.extract_if(.., is_its_own).collect();
                if left.iter().any(|family| family.may_be_saving(signal)) {
                    self.stopping.push(begin(signal, Some(worker), &left));
                }
            }
            // In a session of its own, only a Python is taken for a trainer and not for a daemon.
            let running: Vec<_> =
                self.members.iter().filter_map(Member::running).map(Some).collect();
            orphans
                .retain(|it| it.has_python_handler(signal) && !running.contains(&it.stat.session));
            self.stopping.push(begin(signal, None, &orphans));
        }
        self.take_census();
    }

    /// The children of the supervisor that it did not start itself.
    fn orphans(&self, tree: &Tree) -> Vec<Family> {
        let own: Vec<_> =
            self.members.iter().filter_map(Member::running).chain(self.spared()).collect();
        let orphans = tree.children(getpid()).iter().filter(|child| !own.contains(child));
        orphans.filter_map(|&orphan| Family::read(orphan, tree)).collect()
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
        self.stopping.iter().for_each(Stopping::pause_wrappers);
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
        tree::signal_descendants(signal, &self.spared());
    }

    /// The children that are no part of any worker.
    fn spared(&self) -> Vec<Pid> {
        let fork_server = self.fork_server.as_ref().and_then(|server| server.pid());
        fork_server.into_iter().chain(self.witness.pid()).collect()
    }

    /// The groups that are known to exist. The number of any other may have been reused.
    fn groups(&self) -> impl Iterator<Item = Pid> {
        let running = self.members.iter().filter_map(Member::running);
        running.chain(self.stopping.iter().filter_map(Stopping::group))
    }

    /// Passes on the last of the output, and writes the record.
    pub(super) fn conclude(
        mut self,
        verdict: Verdict,
        host: &str,
        router: &mut Router,
        redact: &dyn Fn(&str) -> String,
    ) -> Attempt {
        let now = Instant::now();
        self.pipes.close(router);
        let fates = verdict.fates.into_iter().enumerate();
        let workers: Vec<_> =
            fates.map(|(index, fate)| self.outcome_of(index, fate, verdict.ending)).collect();
        let failure = verdict
            .culprit
            .map(|index| self.failure_of(index, host, workers[index].clone(), redact));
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
        let dump = (ending == Ending::Hung).then(|| self.pipes.transcript(index).stderr_lines());
        let stack = stacks::main_thread(&dump.unwrap_or_default());
        WorkerOutcome { rank, local_rank, device: device.clone(), fate, stack }
    }

    fn evidence_of(&self, index: usize) -> Evidence {
        Evidence::gather(
            self.pipes.transcript(index),
            self.members[index].worker.error_file.as_deref(),
        )
    }

    fn failure_of(
        &self,
        index: usize,
        host: &str,
        worker: WorkerOutcome,
        redact: &dyn Fn(&str) -> String,
    ) -> Failure {
        let member = &self.members[index];
        let evidence = match &member.started {
            Ok(_) => self.evidence_of(index),
            Err(error) => Evidence {
                message: Some(printable(error.to_string().as_bytes())),
                lines: Vec::new(),
            },
        };
        let Evidence { message, lines } = evidence.redacted(redact);
        let (has_started, is_out_of_memory) = (member.started.is_ok(), member.is_out_of_memory);
        Failure { host: host.into(), worker, has_started, is_out_of_memory, message, lines }
    }
}

impl Member {
    fn new(worker: Worker, started: Result<Pid, SpawnError>) -> Self {
        Self { worker, is_running: started.is_ok(), started, is_out_of_memory: false }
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
