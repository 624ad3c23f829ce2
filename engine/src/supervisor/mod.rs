//! Running the workers of one node: no output is lost, and no process is left behind.
//!
//! ```no_run
//! use muster_engine::process::Process;
//! use muster_engine::supervisor::{Options, Supervisor};
//! use muster_engine::workers::Worker;
//!
//! fn main() -> std::io::Result<std::process::ExitCode> {
//!     let mut supervisor = Supervisor::split()?;
//!     let process = Process { argv: vec!["hostname".into()], ..Process::default() };
//!     let outcome = supervisor.run(&Options::default(), |_round, _assignment| {
//!         Ok((0..8).map(|rank| Worker::new(rank, rank, process.clone())).collect())
//!     });
//!     outcome.announce();
//!     Ok(outcome.result.status.into())
//! }
//! ```
//!
//! Each method of [`Supervisor`] tells the agent what its caller wants, and then turns the one loop
//! of `event_loop` until that has come about.

mod attempt;
mod event_loop;
mod forking;
mod gpus;
mod monitoring;
mod node;
mod serving;
mod wait;

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use muster_core::agent::Input;
use muster_core::protocol::{Assignment, RendezvousConfig};
use muster_core::types::{
    Cause, ChiefRole, Ending, HangRules, Line, Paragraph, Policy, Round, RoundResult, Scheduler,
};
use regex::bytes::Regex;

pub use forking::Caller;

use crate::gpu_watch::{GpuWatch, Target};
use crate::net::Link;
use crate::observe::{self, Outcome};
use crate::output::{LogWriter, Logs, Metric, Router};
use crate::process::Process;
use crate::process::receiver::SignalReceiver;
use crate::process::scratch::Scratch;
use crate::store::Store;
use crate::workers::fork::ForkServer;
use crate::workers::standby::StandbyOptions;
use crate::workers::{Worker, WorkerGroup};
use monitoring::Monitoring;
use node::Node;

/// How long a run waits for its output to be written before it returns.
const BRIEF_FLUSH: Duration = Duration::from_millis(100);
/// How long a reader may take nothing before muster exits without it: after a failure, and when
/// muster was told to stop. After a success it waits as long as it takes.
const STALL_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STALL_AFTER_STOP: Duration = Duration::from_secs(1);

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
    pub has_other_nodes: bool,
    /// This node's part, if the job is finished when its first node is.
    pub chief_role: Option<ChiefRole>,
    /// What counts as a hang, besides the policy's timeout.
    pub hang_rules: HangRules,
    /// The lines that show progress. Without it, any output does.
    pub progress: Option<Regex>,
    /// Whether Python workers get a probe. That needs the scratch directory.
    pub has_probes: bool,
    /// How to keep standbys, if any are wanted. They need probes.
    pub standby: Option<StandbyOptions>,
    /// The GPUs whose health to watch.
    pub gpus: Vec<Target>,
    /// What the first node finds of this one in the overview of each attempt's end.
    pub facts: BTreeMap<Line, Line>,
}

/// The process that starts and watches all others. Dropping it writes out the remaining output.
///
/// It reaps every child of this process, so nothing else may have one while it runs workers.
pub struct Supervisor {
    /// The start of the agent's clock, and its date.
    started: (Instant, SystemTime),
    signals: SignalReceiver,
    router: Router,
    scratch: Scratch,
    fork_server: Option<Arc<ForkServer>>,
    scheduler: Scheduler,
    redact: fn(&str) -> String,
    /// This node's part in the job, which is a job of one until [`Self::join`].
    node: Node,
    monitoring: Monitoring,
    /// A pipe that is closed when the chief has finished.
    chief_notice: Option<PipeReader>,
    /// When to warn if no probe has seen a collective.
    collectives_due: Option<Instant>,
    /// How long a reader may stall at the end. `None` is for ever.
    stall_limit: Option<Duration>,
    /// Whether a stop signal has come since the job ended.
    is_told_to_exit: bool,
}

impl Supervisor {
    /// Splits this process into a guard and a supervisor, and returns only in the supervisor.
    /// The guard exits with the supervisor's status.
    ///
    /// It is an error if this process has a second thread.
    pub fn split() -> io::Result<Self> {
        let (started, scratch) = (Instant::now(), Scratch::choose()?);
        Self::new(started, SignalReceiver::split(&scratch)?, scratch)
    }

    fn new(started: Instant, signals: SignalReceiver, scratch: Scratch) -> io::Result<Self> {
        Ok(Self {
            started: (started, SystemTime::now() - started.elapsed()),
            signals,
            router: Router::new()?,
            scratch,
            fork_server: None,
            scheduler: Scheduler::default(),
            redact: str::to_owned,
            node: Node::alone(Policy::default(), ""),
            monitoring: Monitoring::default(),
            chief_notice: None,
            collectives_due: None,
            stall_limit: Some(STALL_AFTER_FAILURE),
            is_told_to_exit: false,
        })
    }

    /// The time on the agent's clock, which started with muster.
    pub fn clock(&self) -> Duration {
        self.started.0.elapsed()
    }

    /// Takes account of what the platform does to the job, from the next call on.
    pub fn set_scheduler(&mut self, scheduler: Scheduler) {
        self.scheduler = scheduler;
    }

    /// Treats the closing of this pipe as the news that the chief has finished. A node that has not
    /// joined the others has no link on which to get that news.
    pub fn set_chief_notice(&mut self, pipe: PipeReader) {
        self.chief_notice = Some(pipe);
    }

    /// Has `redact` take the secrets out of the lines that are quoted from a worker, and out of all
    /// that the other nodes are told. It is called only on the thread that calls this supervisor.
    pub fn set_redactor(&mut self, redact: fn(&str) -> String) {
        self.redact = redact;
    }

    /// What a `tracing` subscriber should write through. One that wrote to stderr itself could
    /// block the supervisor, or tear a worker's line.
    pub fn log_writer(&self) -> LogWriter {
        self.router.log_writer()
    }

    /// Holds back stop signals for the agent to act on, so that the caller gets an [`Outcome`].
    /// Until this or the first step, they simply kill muster, whatever it is stuck in.
    pub fn hold_signals(&mut self) -> io::Result<()> {
        self.signals.listen()
    }

    /// Makes a private directory that is removed when muster ends, even by SIGKILL.
    pub fn make_scratch_directory(&mut self) -> io::Result<&Path> {
        self.hold_signals()?;
        self.scratch.make()
    }

    /// Waits for the other nodes, and says meanwhile who is missing. From then on, all nodes start,
    /// stop and restart together. Gives this node's first place, or `None` if it begins as a spare.
    pub fn join(
        &mut self,
        config: RendezvousConfig,
        store: Option<Box<dyn Store>>,
        options: &Options,
    ) -> Result<Option<Assignment>, Box<Outcome>> {
        self.prepare(options);
        if self.node.agent.leaving().is_none() {
            let (is_elastic, job) = (config.elasticity.is_some(), config.identity());
            match Link::open(config, store) {
                Ok(link) => {
                    self.node = Node::among_others(link, options.policy.clone(), self.scheduler);
                    (self.node.is_elastic, self.node.job) = (is_elastic, Some(job));
                }
                Err(error) => self.abort(format!("cannot wait for the other nodes: {error}")),
            }
        }
        self.run_until(None, |node| node.is_finished() || node.has_joined());
        match self.node.has_joined() {
            true => Ok(self.node.assignment().cloned()),
            false => Err(self.finish().into()),
        }
    }

    /// Runs one set-up step, with all its output on stderr. It is neither restarted nor taken for
    /// hung. The job should go on only after [`Ending::Succeeded`].
    pub fn set_up(&mut self, process: Process, options: &Options) -> Outcome {
        self.run_step(Worker::new(0, 0, process), options)
    }

    /// Runs the job to its end. `plan` is asked for each round's workers, once all processes of the
    /// round before are gone, and is given this node's place if it has joined others. It may block:
    /// the loop goes on meanwhile, as in [`Self::serve_while`].
    pub fn run(
        &mut self,
        options: &Options,
        mut plan: impl FnMut(Round, Option<&Assignment>) -> Result<Vec<Worker>, Paragraph>,
    ) -> Outcome {
        self.prepare(options);
        self.router.collect(&options.metrics);
        self.router.progress.clone_from(&options.progress);
        self.node.agent.set_hang_rules(options.hang_rules);
        self.node.agent.set_chief_role(options.chief_role);
        self.keep_standbys(options);
        (self.node.host, self.node.facts) = (options.host.clone(), options.facts.clone());
        self.node.gpus = (!options.gpus.is_empty()).then(|| GpuWatch::new(options.gpus.clone()));
        self.node.gpus.iter_mut().for_each(|gpus| gpus.refresh(Instant::now()));
        self.tell(Input::Begin);
        loop {
            self.run_until(None, |node| node.is_finished() || node.is_plan_wanted);
            if !mem::take(&mut self.node.is_plan_wanted) {
                return self.finish();
            }
            let Some(assignment) = self.node.agent.planning().cloned() else { continue };
            let place = Some(&assignment).filter(|_| self.node.has_peers);
            let give_up = |cause: &Cause| {
                observe::announce_blocked(cause);
                cause.status()
            };
            match self.serve_meanwhile(give_up, || plan(assignment.round, place)) {
                // The round has been called off meanwhile.
                _ if self.node.is_plan_wanted || self.node.agent.planning().is_none() => {}
                Ok(workers) => self.accept_plan(assignment.round, workers, options),
                Err(refusal) => self.abort(refusal),
            }
        }
    }

    /// Ends the job for every node, after [`Self::join`] and in place of [`Self::run`]. Gives the
    /// job's outcome, unless `cause` is all there is to say.
    pub fn leave(&mut self, cause: Cause) -> Option<Outcome> {
        if !self.node.has_peers || self.node.is_reported {
            return None;
        }
        let cause = match cause {
            Cause::Aborted(reason) => Cause::aborted((self.redact)(&reason.to_string())),
            cause => cause,
        };
        // If the job has ended already, the caller may only be repeating another node's cause.
        let was_running = !self.node.is_finished();
        self.tell(Input::Leave(cause.clone()));
        let outcome = self.finish();
        let is_own = was_running
            && matches!(cause, Cause::Aborted(_))
            && outcome.result.cause() == Some(&cause);
        (!is_own).then_some(outcome)
    }

    /// Readies the agent for a call that may start processes.
    fn prepare(&mut self, Options { policy, host, .. }: &Options) {
        // A job of one starts afresh, so that its coordinator has this policy, unless it must stop.
        let is_unused = !self.node.has_peers && self.node.agent.leaving().is_none();
        if is_unused || self.node.is_reported {
            self.node = Node::alone(policy.clone(), host);
        }
        self.node.agent.configure(policy.clone(), self.scheduler);
        if let Err(error) = self.hold_signals() {
            self.abort(format!("cannot handle signals: {error}"));
        }
        self.serve_without_waiting();
    }

    fn run_step(&mut self, step: Worker, options: &Options) -> Outcome {
        self.prepare(options);
        if self.node.agent.leaving().is_none() && !self.node.is_finished() {
            let settings = self.group_settings(options, true);
            match WorkerGroup::new(
                vec![Worker { tag: String::new(), ..step }],
                Vec::new(),
                settings,
            ) {
                Ok(group) => {
                    self.node.workers = Some(group);
                    self.tell(Input::StartStep);
                }
                Err(error) => self.abort(format!("cannot start a set-up step: {error}")),
            }
        }
        self.run_until(None, |node| node.is_finished() || node.step.is_some());
        let Some(step) = self.node.step.take() else { return self.outcome_of_job() };
        let outcome = Outcome::of_step(*step, self.started.1);
        self.prepare_to_exit(&outcome);
        outcome
    }

    fn abort(&mut self, reason: impl ToString) {
        self.tell(Input::Leave(Cause::aborted((self.redact)(&reason.to_string()))));
    }

    /// Waits for the job's last result, and hands it to the caller.
    fn finish(&mut self) -> Outcome {
        let outcome = self.outcome_of_job();
        self.node.is_reported = true;
        outcome
    }

    fn outcome_of_job(&mut self) -> Outcome {
        self.run_until(None, Node::is_finished);
        (self.node.workers, self.node.control, self.node.standbys, self.node.gpus) =
            Default::default();
        let unknown = || RoundResult::of(None, Cause::aborted("the job has no result"));
        let result = self.node.agent.result().cloned().unwrap_or_else(unknown);
        let outcome = self.node.history.outcome(
            result,
            self.router.collect(&[]),
            (self.started.1, self.clock()),
        );
        self.prepare_to_exit(&outcome);
        outcome
    }

    /// Sets how long muster will wait for a stalled reader of its output, in case this outcome is
    /// the last.
    fn prepare_to_exit(&mut self, outcome: &Outcome) {
        self.stall_limit = match outcome.result.ending() {
            Ending::Succeeded if !outcome.is_step => None,
            Ending::Stopped(_) | Ending::TimedOut => Some(STALL_AFTER_STOP),
            _ => Some(STALL_AFTER_FAILURE),
        };
        self.flush_for(BRIEF_FLUSH);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        (self.node.workers, self.node.standbys, self.fork_server) = (None, None, None);
        self.monitoring.close();
        self.scratch.remove();
        let (mut backlog, mut moved) = (usize::MAX, Instant::now());
        while backlog > 0 {
            let left = self.flush_for(STALL_AFTER_STOP / 4);
            if left < backlog {
                moved = Instant::now();
            }
            backlog = left;
            if matches!(self.node.agent.leaving(), Some(Cause::TimedOut | Cause::Stopped(_))) {
                self.stall_limit = Some(STALL_AFTER_STOP);
            }
            let is_stalled = self.stall_limit.is_some_and(|limit| moved.elapsed() >= limit);
            if backlog > 0 && (is_stalled || self.is_told_to_exit) {
                let kib = backlog.div_ceil(1024);
                tracing::warn!("leaving {kib} KiB of output that nothing has read");
                self.flush_for(BRIEF_FLUSH);
                return;
            }
        }
    }
}
