//! Running the workers of one node: no output is lost, and no process is left behind.
//!
//! ```no_run
//! # #![allow(deprecated)]
//! use muster_runtime::process::Process;
//! use muster_runtime::supervisor::{Options, Supervisor, Worker};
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

mod censor;
mod outcome;

use std::path::Path;
use std::{io, mem};

use muster_core::types::Cause;
use muster_engine::{observe, supervisor as engine};

pub use muster_engine::supervisor::Caller;
pub use muster_engine::workers::Worker;

pub use crate::policy::{Ending, Fate, Policy};
pub use outcome::{Attempt, Failure, Outcome, WorkerOutcome};

use crate::fork::Template;
use crate::link::{Meeting, Paragraph, Seat};
use crate::output::{Logs, Metric, Voice};
use crate::process::Process;
use censor::Censor;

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

impl Options {
    fn to_internal(&self) -> engine::Options {
        let Self { host, policy, logs, metrics, has_other_members } = self.clone();
        engine::Options {
            host,
            policy,
            logs,
            metrics,
            has_other_nodes: has_other_members,
            ..Default::default()
        }
    }
}

/// The process that starts and watches all others. Dropping it writes out the remaining output.
///
/// It reaps every child of this process, so nothing else may have one while it runs a job.
pub struct Supervisor {
    engine: engine::Supervisor,
    /// Whether a roll call has begun a job of several members, and that job has yet to end.
    has_peers: bool,
    censor: Censor,
}

impl Supervisor {
    /// Splits this process into a guard and a supervisor, and returns only in the supervisor.
    /// The guard exits with the supervisor's status.
    ///
    /// Call it from the main thread, before any other thread exists.
    pub fn split() -> io::Result<Self> {
        engine::Supervisor::split().map(Self::new)
    }

    /// Makes this very process the supervisor. After a split it would not be the ancestor of the
    /// caller's fork server, and could not inherit the workers.
    ///
    /// Call it from the main thread, before any other thread exists.
    pub fn under(caller: Caller) -> io::Result<Self> {
        engine::Supervisor::under(caller).map(Self::new)
    }

    fn new(mut engine: engine::Supervisor) -> Self {
        engine.set_redactor(censor::apply);
        Self { engine, has_peers: false, censor: Censor::default() }
    }

    /// What a `tracing` subscriber should write through. One that wrote to stderr itself could
    /// block the supervisor, or tear a worker's line.
    pub fn voice(&self) -> Voice {
        self.engine.log_writer()
    }

    /// Holds back stop signals for the next step or run to act on, so that the caller gets an
    /// [`Outcome`]. Until this or the first step, they simply kill muster, whatever it is stuck in.
    pub fn hold_signals(&mut self) -> io::Result<()> {
        self.engine.hold_signals()
    }

    /// Makes a private directory that is removed when muster ends, even by SIGKILL.
    pub fn make_scratch_directory(&mut self) -> io::Result<&Path> {
        self.engine.make_scratch_directory()
    }

    /// Waits for the other members, and says meanwhile who is missing. From then on, all members
    /// start, stop and restart together. `hint` is what to suggest if some never come.
    pub fn call_roll(
        &mut self,
        meeting: Meeting,
        hint: &str,
        options: &Options,
    ) -> Result<Seat, Box<Outcome>> {
        self.has_peers = true;
        let joined = self.engine.join(meeting.into_config(), None, &options.to_internal());
        let seat = |place: Option<_>| {
            Seat::from_assignment(place.expect("only an elastic job has spares"))
        };
        joined.map(seat).map_err(|outcome| {
            let is_absence = matches!(outcome.result.cause(), Some(Cause::Absent(_)));
            let mut outcome = self.end_job(*outcome);
            if let Some(error) = outcome.error.as_mut().filter(|_| is_absence) {
                *error = format!("{error}\n{hint}");
            }
            outcome.into()
        })
    }

    /// Has `censor` take the secrets out of all that the other members are told from now on.
    pub fn censor_with(&mut self, censor: impl Fn(&str) -> String + 'static) {
        if self.has_peers {
            self.censor.set(censor);
        }
    }

    /// Runs one set-up step, with all its output on stderr. It is neither restarted nor taken for
    /// hung. The job should go on only after [`Ending::Succeeded`].
    pub fn set_up(&mut self, process: Process, options: &Options) -> Outcome {
        Outcome::from_internal(self.engine.set_up(process, &options.to_internal()), self.has_peers)
    }

    /// Starts a fork server that has imported `modules`, and waits for it as for a set-up step.
    /// The scratch directory must have been made.
    ///
    /// `None` if the interpreter cannot be executed. [`Self::run`] then fails to spawn it too, and
    /// ends as it would have without a server.
    pub fn preload(
        &mut self,
        template: Template,
        modules: &[String],
        options: &Options,
    ) -> io::Result<Option<Outcome>> {
        let outcome = self.engine.preload(template, modules, &options.to_internal())?;
        Ok(outcome.map(|outcome| Outcome::from_internal(outcome, self.has_peers)))
    }

    /// What [`Self::run`] will fork its workers from. Without one, it spawns them.
    pub fn template(&self) -> Option<&Template> {
        self.engine.template()
    }

    /// Runs the job to its end. `workers` is asked for each attempt's workers, by the attempt's
    /// number, once all processes of the attempt before are gone.
    pub fn run(
        &mut self,
        options: &Options,
        mut workers: impl FnMut(u32) -> Result<Vec<Worker>, String>,
    ) -> Outcome {
        let mut refusal = None;
        let outcome = self.engine.run(&options.to_internal(), |round, _| {
            workers(round.0).map_err(|words| censored(refusal.insert(words)))
        });
        let is_alone = !self.has_peers;
        let mut outcome = self.end_job(outcome);
        // The engine bounds and cleans a refusal. A job of one gives its caller's own words back.
        if is_alone && refusal.is_some() {
            outcome.error = refusal;
        }
        outcome
    }

    /// Ends the job for every member, after the roll call and before [`Self::run`]. `words` say
    /// why. Gives the job's outcome, unless those words are all there is to say.
    pub fn withdraw(&mut self, ending: Ending, words: &str, _options: &Options) -> Option<Outcome> {
        let cause = match ending {
            Ending::Stopped(signal) => Cause::Stopped(signal),
            Ending::TimedOut => Cause::TimedOut,
            _ => Cause::Aborted(censored(words)),
        };
        let outcome = self.engine.leave(cause).map(|outcome| self.end_job(outcome));
        self.has_peers = false;
        outcome
    }

    fn end_job(&mut self, outcome: observe::Outcome) -> Outcome {
        Outcome::from_internal(outcome, mem::take(&mut self.has_peers))
    }
}

/// Censors `words` before a paragraph cuts them, since half of a secret would not be found.
fn censored(words: &str) -> Paragraph {
    Paragraph::new(&censor::apply(words))
}
