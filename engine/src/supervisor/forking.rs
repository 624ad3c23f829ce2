//! Giving the supervisor a fork server.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use super::{Options, Supervisor};
use crate::observe::Outcome;
use crate::process::receiver::SignalReceiver;
use crate::process::scratch::Scratch;
use crate::workers::Worker;
use crate::workers::fork::{ForkServer, Template};

/// A program that has started muster, as `muster.spawn` does, and stands in for the guard.
#[derive(Debug)]
pub struct Caller {
    /// When its other end closes, the job is killed.
    pub lifeline: UnixStream,
    /// The control socket of a fork server, if this process has one for a child already.
    pub fork_server: Option<UnixStream>,
}

impl Supervisor {
    /// Makes this very process the supervisor. After a split it would not be the ancestor of the
    /// caller's fork server, and could not inherit the workers.
    ///
    /// Call it from the main thread, before any other thread exists.
    pub fn under(caller: Caller) -> io::Result<Self> {
        let started = Instant::now();
        let mut supervisor =
            Self::new(started, SignalReceiver::under(caller.lifeline)?, Scratch::choose()?)?;
        supervisor.fork_server = caller.fork_server.map(ForkServer::of_caller).map(Arc::new);
        Ok(supervisor)
    }

    /// What [`Self::run`] will fork its workers from. Without one, it spawns them.
    pub fn template(&self) -> Option<&Template> {
        self.fork_server.as_deref().map(ForkServer::template)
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
        let (server, process, _inherited) =
            ForkServer::prepare(template, modules, self.scratch.path())?;
        self.fork_server = Some(Arc::new(server));
        // Only a fork in muster's session can be lent the terminal.
        let step = Worker { stays_in_session: true, ..Worker::new(0, 0, process) };
        let outcome = self.run_step(step, options);
        if outcome.result.failed_worker().is_some_and(|failure| !failure.has_started) {
            self.fork_server = None;
            return Ok(None);
        }
        Ok(Some(outcome))
    }
}
