//! Running the workers of one node: nothing is lost, and nothing is left behind.
//!
//! ```no_run
//! use muster_engine::process::Process;
//! use muster_engine::supervisor::{Options, Supervisor, Worker};
//!
//! fn main() -> std::io::Result<std::process::ExitCode> {
//!     let mut supervisor = Supervisor::split()?;
//!     let process = Process { argv: vec!["hostname".into()], ..Process::default() };
//!     let outcome = supervisor.run(&Options::default(), |_attempt| {
//!         Ok((0..8).map(|rank| Worker::new(rank, rank, process.clone())).collect())
//!     });
//!     outcome.announce();
//!     Ok(outcome.status.into())
//! }
//! ```

mod account;
mod crew;
mod evidence;
mod forking;
#[cfg(fuzzing)]
pub mod fuzzing;
mod job;
mod outcome;
mod peers;
mod pipes;
mod stacks;
mod stopping;
mod summary;
mod transcript;
mod wait;
mod watchdog;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::fork::ForkServer;
use crate::output::{Logs, Metric, Router, Stream, Voice};
pub use crate::policy::{Deadline, Ending, Fate, Policy, Scheduler};
use crate::process::inbox::{Inbox, Message};
use crate::process::scratch::Scratch;
use crate::process::{Process, Signal};
pub use forking::Caller;
use job::{Job, Purpose};
pub use outcome::{Attempt, Failure, Outcome, WorkerOutcome};
use peers::Peers;

/// How long a run waits for its output to be written before it returns.
const BRIEF_FLUSH: Duration = Duration::from_millis(100);
/// How long a reader may take nothing before muster exits without it: after a failure, and when
/// muster was told to stop. After a success it waits as long as it takes.
const STALL_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STALL_AFTER_STOP: Duration = Duration::from_secs(1);

/// One process of the job.
#[derive(Clone, Debug)]
pub struct Worker {
    /// Its number in the job. Only rank 0's progress bars are drawn.
    pub rank: u32,
    /// Its number on this node.
    pub local_rank: u32,
    /// What to start.
    pub process: Process,
    /// What to call its device in the summary, such as `GPU 3`.
    pub device: Option<String>,
    /// The CPUs that it may run on. If empty, any that muster may.
    pub cpus: Vec<usize>,
    /// What goes before each of its lines: `[RANK] ` at first. Empty for no tag.
    pub tag: String,
    /// Which of its streams reach the console: both at first.
    pub shown: Vec<Stream>,
    /// A JSON file in which it may describe its own failure.
    pub error_file: Option<PathBuf>,
    /// The signal that makes it print its stacks when the job hangs. Without one, the Pythons
    /// among its processes get SIGABRT, which does that under `PYTHONFAULTHANDLER=1`.
    pub stack_signal: Option<Signal>,
    /// Whether it goes without a session of its own.
    stays_in_session: bool,
}

impl Worker {
    /// A worker whose lines are all shown, tagged with its rank.
    pub fn new(rank: u32, local_rank: u32, process: Process) -> Self {
        Self {
            rank,
            local_rank,
            process,
            device: None,
            cpus: Vec::new(),
            tag: format!("[{rank}] "),
            shown: Stream::BOTH.into(),
            error_file: None,
            stack_signal: None,
            stays_in_session: false,
        }
    }
}

/// How to supervise a job.
///
/// A node's only worker, if untagged, has its bytes passed on as they come. It gets the terminal
/// itself, if there is one and none of these options needs to see its output.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// This node's name, for the summary.
    pub host: String,
    /// When to stop and when to restart.
    pub policy: Policy,
    /// Where to keep the output.
    pub logs: Option<Logs>,
    /// What to collect from the output.
    pub metrics: Vec<Metric>,
    /// Whether the job has workers that another muster supervises.
    pub has_other_members: bool,
}

/// The process that starts and watches all others. Dropping it writes out the remaining output.
///
/// It reaps every child of this process, so nothing else may have one while it runs a job.
pub struct Supervisor {
    started: Instant,
    inbox: Inbox,
    router: Router,
    scratch: Scratch,
    fork_server: Option<Rc<ForkServer>>,
    /// `None` without a roll call.
    peers: Option<Peers>,
    /// Messages that arrived between jobs.
    unread: Vec<Message>,
    /// How long a reader may stall at the end. `None` is for ever.
    stall_limit: Option<Duration>,
    /// When [`Policy::timeout`] runs out.
    deadline: Option<Instant>,
    /// The signal or timeout that ended the latest step or run.
    final_ending: Option<Ending>,
    scheduler: Scheduler,
    /// Takes the secrets out of a text.
    redact: Box<dyn Fn(&str) -> String>,
}

impl Supervisor {
    /// Splits this process into a guard and a supervisor, and returns only in the supervisor.
    /// The guard exits with the supervisor's status.
    ///
    /// Call it from the main thread, before any other thread exists.
    pub fn split() -> io::Result<Self> {
        let started = Instant::now();
        let scratch = Scratch::choose();
        Self::new(started, Inbox::split(&scratch)?, scratch)
    }

    fn new(started: Instant, inbox: Inbox, scratch: Scratch) -> io::Result<Self> {
        let router = Router::new()?;
        let stall_limit = Some(STALL_AFTER_FAILURE);
        Ok(Self {
            started,
            inbox,
            router,
            scratch,
            fork_server: None,
            peers: None,
            unread: Vec::new(),
            stall_limit,
            deadline: None,
            final_ending: None,
            scheduler: Scheduler::default(),
            redact: Box::new(str::to_owned),
        })
    }

    /// Runs one set-up step, with all its output on stderr. It is neither restarted nor taken for
    /// hung. The job should go on only after [`Ending::Succeeded`].
    pub fn set_up(&mut self, process: Process, options: &Options) -> Outcome {
        self.step(Worker::new(0, 0, process), options)
    }

    fn step(&mut self, step: Worker, options: &Options) -> Outcome {
        let policy = Policy { max_restarts: 0, hang_timeout: None, ..options.policy.clone() };
        let options = Options { host: options.host.clone(), policy, ..Options::default() };
        let step = Worker { tag: String::new(), ..step };
        let mut outcome = self.supervise(Purpose::SetUp, &options, &mut |_| Ok(vec![step.clone()]));
        if let (Ending::Stopped(signal), 0) = (outcome.ending, outcome.status) {
            // However politely the step left, the job has not run.
            outcome.status = signal.status();
        }
        outcome
    }

    /// Runs the job to its end. `workers` is asked for each attempt's workers, by the attempt's
    /// number, once all processes of the attempt before are gone.
    pub fn run(
        &mut self,
        options: &Options,
        mut workers: impl FnMut(u32) -> Result<Vec<Worker>, String>,
    ) -> Outcome {
        self.supervise(Purpose::Work, options, &mut workers)
    }

    /// Takes account of what the platform does to the job. A [`Deadline::After`] counts from now.
    #[doc(hidden)]
    pub fn set_scheduler(&mut self, mut scheduler: Scheduler) {
        if let Deadline::After(left) = &mut scheduler.deadline {
            *left = left.saturating_add(self.started.elapsed());
        }
        self.scheduler = scheduler;
    }

    /// What a `tracing` subscriber should write through. One that wrote to stderr itself could
    /// block the supervisor, or tear a worker's line.
    pub fn voice(&self) -> Voice {
        self.router.voice()
    }

    /// Holds back stop signals for the next step or run to act on, so that the caller gets an
    /// [`Outcome`]. Until this or the first step, they simply kill muster, whatever it is stuck in.
    pub fn hold_signals(&mut self) -> io::Result<()> {
        self.inbox.listen()
    }

    /// Makes a private directory that is removed when muster ends, even by SIGKILL.
    pub fn make_scratch_directory(&mut self) -> io::Result<&Path> {
        self.hold_signals()?;
        self.scratch.make()
    }

    fn supervise(
        &mut self,
        purpose: Purpose,
        options: &Options,
        workers: &mut dyn FnMut(u32) -> Result<Vec<Worker>, String>,
    ) -> Outcome {
        let outcome = Job::new(self, purpose, options, workers).run();
        self.prepare_to_exit(&outcome, options);
        outcome
    }

    /// Settles how long the output may take, should this outcome be the last.
    fn prepare_to_exit(&mut self, outcome: &Outcome, options: &Options) {
        self.deadline = options.policy.timeout.and_then(|limit| self.started.checked_add(limit));
        self.final_ending =
            Some(outcome.ending).filter(|it| matches!(it, Ending::Stopped(_) | Ending::TimedOut));
        self.stall_limit = match outcome.ending {
            Ending::Succeeded if outcome.purpose == Purpose::Work => None,
            Ending::Stopped(_) | Ending::TimedOut => Some(STALL_AFTER_STOP),
            _ => Some(STALL_AFTER_FAILURE),
        };
        self.flush_until(Instant::now() + BRIEF_FLUSH);
    }

    /// Waits for the output to be written, until `deadline` at most. Returns what is left.
    fn flush_until(&mut self, deadline: Instant) -> usize {
        loop {
            self.router.on_wake();
            let backlog = self.router.backlog();
            if backlog == 0 || Instant::now() >= deadline {
                return backlog;
            }
            let fds = self.inbox.fds().chain([self.router.waker()]);
            if wait::readable(fds, Some(deadline)).is_err() {
                return backlog;
            }
            self.unread.extend(self.inbox.read(Instant::now()));
        }
    }

    fn is_told_to_leave(&self) -> bool {
        let stop_signals = Policy::default().stop_signals;
        self.unread.iter().any(|message| message.stop_signal(&stop_signals).is_some())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.fork_server = None;
        self.scratch.remove();
        let (mut backlog, mut moved) = (usize::MAX, Instant::now());
        while backlog > 0 {
            let left = self.flush_until(Instant::now() + STALL_AFTER_STOP / 4);
            if left < backlog {
                moved = Instant::now();
            }
            backlog = left;
            if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.stall_limit = Some(STALL_AFTER_STOP);
            }
            let is_stalled = self.stall_limit.is_some_and(|limit| moved.elapsed() >= limit);
            if backlog > 0 && (is_stalled || self.is_told_to_leave()) {
                let kib = backlog.div_ceil(1024);
                tracing::warn!("leaving {kib} KiB of output that nothing has read");
                self.flush_until(Instant::now() + BRIEF_FLUSH);
                return;
            }
        }
    }
}
