//! Made-up processes: the workers of one round on one node, or a set-up step.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use muster_core::agent::{Command, Input, Remaining, Summary, WorkerEvent};
use muster_core::types::{Exit, FailedWorker, Signal};

use crate::environment::Environment;
use crate::random::{millis, seconds};
use crate::schedule::WORK_SPREAD;
use crate::trace::{Entry, NodeId, RoundId};

/// How often workers write, if they do. It is well below any hang timeout.
const OUTPUT_INTERVAL: Duration = millis(700);
/// How long a signal takes to kill.
pub const DEATH_TIME: Duration = millis(20);

/// Why a worker really exited, which muster can only infer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Completed,
    Failed,
    PeerDied,
    Signalled,
}

/// What a process does on a stop signal.
#[derive(Clone, Copy)]
enum Reaction {
    Die,
    /// Exit 0 after this long.
    Save(Duration),
    Ignore,
}

struct Process {
    reaction: Reaction,
    /// When and how it will exit. `None` is for never.
    end: Option<(Duration, Exit, ExitReason)>,
    is_running: bool,
}

impl Process {
    /// Makes the process exit at `at`, unless it will have exited by then.
    fn exit_by(&mut self, at: Duration, exit: Exit, reason: ExitReason) {
        if self.end.is_none_or(|(planned, ..)| at < planned) {
            self.end = Some((at, exit, reason));
        }
    }

    fn signal(&mut self, signal: Signal, env: &mut Environment) {
        let (at, exit) = match if signal == Signal::KILL { Reaction::Die } else { self.reaction } {
            Reaction::Die => (env.within(DEATH_TIME), Exit::Signal(signal)),
            Reaction::Save(time) => (env.now + time, Exit::Code(0)),
            Reaction::Ignore => return,
        };
        self.exit_by(at, exit, ExitReason::Signalled);
    }

    /// Whether it is working, and will finish that work if left alone.
    fn is_healthy(&self, now: Duration) -> bool {
        self.end.is_some_and(|(at, _, reason)| at > now && reason == ExitReason::Completed)
    }
}

pub struct Workers {
    node: NodeId,
    /// `None` for a set-up step.
    round: Option<RoundId>,
    ranks: Range<u32>,
    /// One for each rank, and perhaps one more that outlives them as an orphan.
    processes: Vec<Process>,
    next_output: Option<Duration>,
    is_stopping: bool,
    inputs: Vec<Input>,
}

impl Workers {
    pub fn start(
        node: NodeId,
        round: Option<RoundId>,
        ranks: Range<u32>,
        env: &mut Environment,
    ) -> Self {
        let writes = env.schedule.hosts[node.host].writes;
        let work_time = match round {
            Some(_) if writes => env.schedule.work_time + env.random.mostly_short(seconds(5)),
            Some(_) => env.schedule.work_time,
            None => env.random.up_to(seconds(1)),
        };
        let mut processes = Vec::new();
        for _ in ranks.clone() {
            let save = Reaction::Save(env.random.mostly_short(seconds(6)));
            let reaction =
                env.random.pick(&[Reaction::Die, save, save, save, save, Reaction::Ignore]);
            let end = (env.within(WORK_SPREAD) + work_time, Exit::Code(0), ExitReason::Completed);
            processes.push(Process { reaction, end: Some(end), is_running: true });
        }
        if env.random.one_in(10) {
            let reaction = env.random.pick(&[Reaction::Die, Reaction::Ignore]);
            processes.push(Process { reaction, end: None, is_running: true });
        }
        // Output matters only to the hang timeout, which a set-up step does not have.
        let is_watched = round.and(env.schedule.policy.hang_timeout).is_some();
        let next_output = (writes && is_watched).then_some(env.now);
        Self { node, round, ranks, processes, next_output, is_stopping: false, inputs: Vec::new() }
    }

    pub fn has_processes(&self) -> bool {
        self.processes.iter().any(|process| process.is_running)
    }

    pub fn deadline(&self) -> Option<Duration> {
        if !self.inputs.is_empty() {
            return Some(Duration::ZERO);
        }
        let running = self.processes.iter().filter(|process| process.is_running);
        running.filter_map(|process| Some(process.end?.0)).chain(self.next_output).min()
    }

    /// All that the agent has yet to hear.
    pub fn take_inputs(&mut self, env: &mut Environment) -> Vec<Input> {
        if self.next_output.take_if(|at| *at <= env.now).is_some()
            && self.processes.iter().any(|process| process.is_healthy(env.now))
        {
            self.next_output = Some(env.now + OUTPUT_INTERVAL);
            self.inputs.push(Input::Output);
            env.record(self.node, Entry::WorkersWrote);
        }
        for index in 0..self.processes.len() {
            if let Process { end: Some((at, exit, reason)), is_running: true, .. } =
                self.processes[index]
                && at <= env.now
            {
                self.reap(index, exit, reason, env);
            }
        }
        mem::take(&mut self.inputs)
    }

    pub fn perform(&mut self, command: Command, env: &mut Environment) {
        let (workers, all) = (self.ranks.len(), self.processes.len());
        let (count, signal) = match command {
            Command::Stop(signal) => (workers, signal),
            Command::Follow(signal) => (0, signal),
            Command::DumpStacks => (workers, Signal::ABRT),
            Command::StopOrphans => (all, Signal::TERM),
            Command::Kill => (all, Signal::KILL),
            Command::Conclude(summary) => return self.conclude(summary),
            other => panic!("nothing in a schedule calls for {other:?}"),
        };
        self.is_stopping = true;
        self.processes[..count].iter_mut().for_each(|process| process.signal(signal, env));
        self.report_remaining();
    }

    /// A scheduler sends `signal` to every process.
    pub fn signal_all(&mut self, signal: Signal, env: &mut Environment) {
        self.processes.iter_mut().for_each(|process| process.signal(signal, env));
        self.tell(WorkerEvent::Witnessed(signal));
    }

    /// Makes one worker fail, and returns whether any was still working.
    pub fn fail_one(&mut self, exit: Exit, lag: Duration, env: &mut Environment) -> bool {
        let index = env.random.below(self.ranks.len());
        if !self.processes[index].is_healthy(env.now) {
            return false;
        }
        let end = Some((env.now + lag, exit, ExitReason::Failed));
        self.processes[index] = Process { reaction: Reaction::Die, end, is_running: true };
        if matches!(exit, Exit::Code(_)) && env.random.one_in(2) {
            self.tell(WorkerEvent::Traceback(index));
        }
        true
    }

    /// A worker has died somewhere, and those here find their connections to it closed.
    pub fn lose_peer(&mut self, env: &mut Environment) {
        for process in &mut self.processes {
            if self.round.is_some() && process.is_healthy(env.now) {
                process.exit_by(env.within(millis(500)), Exit::Code(1), ExitReason::PeerDied);
            }
        }
    }

    /// Returns whether any worker was still working. A set-up step is never made to hang, since
    /// it has no hang timeout.
    pub fn hang(&mut self, now: Duration) -> bool {
        let mut working = self
            .processes
            .iter_mut()
            .filter(|it| self.round.is_some() && it.is_healthy(now))
            .peekable();
        let has_effect = working.peek().is_some();
        working.for_each(|process| process.end = None);
        has_effect
    }

    fn reap(&mut self, index: usize, exit: Exit, reason: ExitReason, env: &mut Environment) {
        self.processes[index].is_running = false;
        if let Some(rank) = self.ranks.clone().nth(index) {
            if reason == ExitReason::PeerDied {
                self.tell(WorkerEvent::Secondary(index));
            }
            self.tell(WorkerEvent::Exited(index, exit));
            if let Some(round) = self.round {
                env.record(self.node, Entry::WorkerExited { round, rank, exit, reason });
            }
        }
        if !self.has_processes() {
            env.record(self.node, Entry::ProcessesGone);
        }
        self.report_remaining();
    }

    fn report_remaining(&mut self) {
        let has_workers = self.processes[..self.ranks.len()].iter().any(|it| it.is_running);
        self.tell(WorkerEvent::Remaining(if has_workers && self.is_stopping {
            Remaining::Stopping
        } else if self.has_processes() {
            Remaining::Orphans
        } else {
            Remaining::Nothing
        }));
    }

    fn conclude(&mut self, summary: Summary) {
        let failure = summary.first_failed.map(|index| {
            let (_, exit, reason) = self.processes[index].end.expect("the first_failed has exited");
            let message = if reason == ExitReason::PeerDied {
                "connection closed by peer"
            } else {
                "bad batch"
            };
            Box::new(FailedWorker {
                service: None,
                host: self.node.hostname().into(),
                rank: self.ranks.start + index as u32,
                local_rank: index as u32,
                device: None,
                exit,
                has_started: true,
                is_out_of_memory: false,
                message: Some(message.into()),
                lines: Default::default(),
            })
        });
        self.inputs.push(Input::Concluded { summary, workers: Vec::new(), failure });
    }

    fn tell(&mut self, event: WorkerEvent) {
        self.inputs.push(Input::Worker(event));
    }
}
