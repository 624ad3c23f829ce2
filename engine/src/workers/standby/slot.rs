//! The standby for one worker, or for the fork server, from one attempt to the next.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::types::ImportStep;
use rustix::process::Pid;
use tracing::debug;

use super::imports::LearntImports;
use super::interpreter::{Interpreter, WarmWorker};
use super::message::{Reply, Request};
use crate::process::priority;
use crate::process::spawn::Attachment;
use crate::process::stat::Stat;
use crate::workers::Worker;
use crate::workers::fork::{ForkServer, Template, Unforkable, request};

/// How long an order waits for a standby that is doing nothing, and for one that is importing. The
/// second is time that a cold start would spend on the same import.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
const BUSY_LIMIT: Duration = Duration::from_secs(10);
/// After this many have died in one attempt, no more are started.
const MAX_DEATHS: u32 = 3;
/// The endings and beginnings of variables that compiled libraries read as they are loaded.
const LOAD_TIME_SUFFIXES: [&str; 2] = ["_THREADS", "_VISIBLE_DEVICES"];
const LOAD_TIME_PREFIXES: [&str; 4] = ["OMP_", "GOMP_", "KMP_", "LC_"];

/// What a standby is started as.
pub(super) struct Model {
    pub(super) template: Template,
    /// `None` for the fork server.
    pub(super) rank: Option<u32>,
    pub(super) cpus: Vec<usize>,
    /// The variables that will differ, so that no import may read them.
    pub(super) varying: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    Importing,
    /// The standby has been asked to become a worker. `blames_module` is false if the order is for
    /// another rank, since a refusal then says nothing about this slot's imports.
    Ordered {
        since: Instant,
        last_busy: Instant,
        blames_module: bool,
    },
    Accepted,
    BecomingServer,
}

struct Standby {
    interpreter: Interpreter,
    stage: Stage,
    /// What it has been told to import.
    steps: Vec<ImportStep>,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) model: Option<Model>,
    pub(super) imports: LearntImports,
    standby: Option<Standby>,
    /// The standby that is now the worker, and may yet find an import unfit.
    worker: Option<Interpreter>,
    /// The standby that is now a fork server, and what it has imported.
    server: Option<(Arc<ForkServer>, Vec<ImportStep>)>,
    deaths: u32,
    /// Why there is no standby, if there could have been one.
    loss: Option<String>,
}

impl Slot {
    pub(super) fn has_standby(&self) -> bool {
        self.standby.is_some()
    }

    pub(super) fn wants_standby(&self) -> bool {
        let ahead = self.imports.ahead();
        let is_served =
            self.server.as_ref().is_some_and(|(server, steps)| steps == ahead && server.is_fit());
        self.model.is_some()
            && self.standby.is_none()
            && !ahead.is_empty()
            && !is_served
            && self.deaths < MAX_DEATHS
    }

    pub(super) fn server(&self) -> Option<&Arc<ForkServer>> {
        self.server.as_ref().map(|(server, _)| server)
    }

    pub(super) fn pids(&self) -> impl Iterator<Item = Pid> {
        let standby = self.standby.as_ref().map(|it| it.interpreter.pid());
        standby.into_iter().chain(self.server().and_then(|server| server.pid()))
    }

    pub(super) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.standby.iter().map(|it| &it.interpreter).chain(&self.worker).map(Interpreter::fd)
    }

    pub(super) fn spawn(&mut self, home: &Path, preload: &[String]) {
        let Some(Model { template, cpus, .. }) = &self.model else { return };
        match Interpreter::spawn(template, cpus, home, preload, &format!("muster: {}", self.name()))
        {
            Ok(interpreter) => {
                self.standby = Some(Standby { interpreter, stage: Stage::Idle, steps: Vec::new() })
            }
            Err(error) => self.count_death(format!("it cannot be started: {error}")),
        }
    }

    /// Takes in what the standby has said, and gives it its next task.
    pub(super) fn serve(&mut self, now: Instant) {
        for reply in self.worker.as_mut().map(Interpreter::read).unwrap_or_default() {
            self.on_reply(reply, true);
        }
        self.worker.take_if(|worker| worker.has_exited());
        let Some(standby) = &mut self.standby else { return };
        let blames_module = !matches!(standby.stage, Stage::Ordered { blames_module: false, .. });
        for reply in standby.interpreter.read() {
            self.on_reply(reply, blames_module);
        }
        let Some(standby) = &mut self.standby else { return };
        let is_ordered = matches!(standby.stage, Stage::Ordered { .. } | Stage::Accepted);
        if standby.interpreter.has_exited() {
            self.count_death("it has exited".into());
        } else if standby.is_overdue(now) {
            self.give_up("it does not answer".into());
        } else if !is_ordered && !self.imports.ahead().starts_with(&standby.steps) {
            self.give_up("the worker's imports have changed".into());
        } else if standby.stage == Stage::Idle && self.give_task().is_err() {
            self.count_death("it takes no requests".into());
        }
    }

    /// Asks the standby to become this worker.
    pub(super) fn order(&mut self, worker: &Worker, now: Instant) {
        let (Some(model), Some(standby)) = (&self.model, &mut self.standby) else { return };
        let sent = model.order_for(worker).and_then(|order| {
            priority::restore(standby.interpreter.pid());
            standby
                .interpreter
                .send(&Request::Order(order.len()), &order)
                .map_err(|error| error.to_string())
        });
        let blames_module = model.rank == Some(worker.rank);
        standby.stage = Stage::Ordered { since: now, last_busy: now, blames_module };
        sent.unwrap_or_else(|reason| self.give_up(reason));
    }

    pub(super) fn is_ordering(&self) -> bool {
        self.standby.as_ref().is_some_and(|it| matches!(it.stage, Stage::Ordered { .. }))
    }

    /// The worker for `rank`, if the standby has accepted its order.
    pub(super) fn take_worker(&mut self, rank: u32) -> Option<WarmWorker> {
        let (standby, loss) =
            (self.standby.take().filter(|it| it.stage == Stage::Accepted), self.loss.take());
        let imported = standby.as_ref().map_or(0, |standby| standby.steps.len());
        (self.worker, self.deaths) = (standby.map(|standby| standby.interpreter), 0);
        let warm = self.worker.as_mut().and_then(Interpreter::take_worker);
        if warm.is_some() {
            debug!(event = "warm_start", "rank {rank} starts warm, with {imported} imports done");
            return warm;
        }
        if self.model.is_some() {
            let reason = loss.unwrap_or("no standby was ready".into());
            debug!(event = "cold_start", "rank {rank} starts cold: {reason}");
        }
        self.imports.forget_steps();
        None
    }

    /// Ends the standby, if there is one, and keeps the reason for the next start.
    pub(super) fn give_up(&mut self, reason: String) {
        if self.standby.take().is_some() {
            debug!(event = "standby_ended", "giving up the {}: {reason}", self.name());
        }
        self.loss = Some(reason);
    }

    fn count_death(&mut self, reason: String) {
        self.deaths += 1;
        self.give_up(format!("its standby was lost: {reason}"));
    }

    fn on_reply(&mut self, reply: Reply, blames_module: bool) {
        let stage = self.standby.as_mut().map(|standby| &mut standby.stage);
        match (reply, stage) {
            (Reply::Imported, Some(stage @ Stage::Importing)) => {
                *stage = Stage::Idle;
                if self.standby.as_ref().is_some_and(|it| it.steps == self.imports.ahead()) {
                    let last = self.imports.ahead().last().map_or("", |step| &step.module);
                    debug!(event = "standby_ready", "the {} is warm, up to {last}", self.name());
                }
            }
            (Reply::Accepted, Some(stage @ Stage::Ordered { .. })) => *stage = Stage::Accepted,
            (Reply::Serving, Some(Stage::BecomingServer)) => self.adopt_server(),
            (Reply::Unfit { module: None, reason }, _) => self.give_up(reason.to_string()),
            (Reply::Unfit { module: Some(module), reason }, stage) => {
                let is_importing = stage.is_some_and(|stage| *stage == Stage::Importing);
                let reason = format!("{module} cannot be imported ahead, since {reason}");
                debug!(event = "import_unfit", "{reason}");
                if blames_module {
                    self.imports.rule_out(module);
                }
                if is_importing
                    && !self
                        .standby
                        .as_ref()
                        .is_some_and(|it| self.imports.ahead().starts_with(&it.steps))
                {
                    self.give_up(reason);
                }
            }
            _ => {}
        }
    }

    fn give_task(&mut self) -> std::io::Result<()> {
        let (Some(model), Some(standby)) = (&self.model, &mut self.standby) else { return Ok(()) };
        match self.imports.ahead().get(standby.steps.len()) {
            Some(step) => {
                standby.stage = Stage::Importing;
                standby.steps.push(step.clone());
                standby.interpreter.send(&Request::Import { step, varying: &model.varying }, &[])
            }
            None if model.rank.is_none() => {
                standby.stage = Stage::BecomingServer;
                priority::restore(standby.interpreter.pid());
                standby.interpreter.send(&Request::Serve {}, &[])
            }
            None => Ok(()),
        }
    }

    fn adopt_server(&mut self) {
        let (Some(model), Some(Standby { interpreter, steps, .. })) =
            (&self.model, self.standby.take())
        else {
            return;
        };
        match interpreter.into_server(model.template.clone()) {
            Ok(server) => {
                debug!(
                    event = "standby_serving",
                    "the next attempt is forked with {} more imports done",
                    steps.len()
                );
                self.server = Some((server.into(), steps));
            }
            Err(error) => self.count_death(error.to_string()),
        }
    }

    fn name(&self) -> String {
        let rank = self.model.as_ref().and_then(|model| model.rank);
        rank.map_or("standby fork server".into(), |rank| format!("standby for rank {rank}"))
    }
}

impl Standby {
    fn is_overdue(&mut self, now: Instant) -> bool {
        let Stage::Ordered { since, last_busy, .. } = &mut self.stage else { return false };
        if Stat::read(self.interpreter.pid()).is_some_and(|stat| stat.is_busy) {
            *last_busy = now;
        }
        now - *last_busy >= IDLE_LIMIT || now - *since >= BUSY_LIMIT
    }
}

impl Model {
    /// The request that makes this worker of the standby, or why there can be none.
    fn order_for(&self, Worker { process, cpus, .. }: &Worker) -> Result<Vec<u8>, String> {
        let changed = |name: &OsStr| {
            format!("{} has changed, and is read as a process starts", name.display())
        };
        let difference = self.template.difference(process).map_err(|why| match why {
            Unforkable::StartUpVariable(name) => changed(&name),
            Unforkable::NotPython(_) | Unforkable::Unlike => "its command has changed".into(),
        })?;
        if self.template.command() != Some(&difference.command) || *cpus != self.cpus {
            return Err("its arguments or its CPUs have changed".into());
        }
        match difference.changes.keys().find(|name| is_read_at_load(&name.to_string_lossy())) {
            Some(name) => Err(changed(name)),
            None => Ok(request::encode(&process.argv, &difference, None, &[], Attachment::Pipes)),
        }
    }
}

fn is_read_at_load(name: &str) -> bool {
    LOAD_TIME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || LOAD_TIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
