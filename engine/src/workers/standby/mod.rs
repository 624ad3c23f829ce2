//! Warm standby: interpreters that do the next attempt's slow imports while this one runs.
//!
//! The probes say what the workers import. Each spawned worker gets a standby that is started as it
//! was, imports the same, and waits. With the fork method, one standby does that and becomes the next
//! fork server. A standby checks for itself that a cold start would give the same modules. Whatever
//! goes wrong with it, the worker is spawned as if there had been none.

mod imports;
mod interpreter;
mod message;
mod slot;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::mem;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::types::ImportStep;
use rustix::process::{Pid, getpid};
use rustix::thread::gettid;
use tracing::debug;

pub(crate) use interpreter::WarmWorker;

use super::Worker;
use super::fork::{ForkServer, Template};
use crate::process::memory;
use crate::python;
use slot::{Model, Slot};

/// Standbys start when the workers train, or else when they have imported nothing for this long.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// How often a standby that has not answered its order is asked whether it is at work.
const ORDER_POLL: Duration = Duration::from_millis(20);
/// What one standby is expected to take.
const EXPECTED_BYTES: u64 = 512 << 20;
const SHORT_OF_MEMORY: &str = "the node is short of memory";

/// How to keep standbys.
#[derive(Clone, Debug, Default)]
pub struct StandbyOptions {
    /// The interpreter that was chosen, whatever its name.
    pub python: OsString,
    /// What the fork server imports in any case.
    pub preload: Vec<String>,
    /// On a spare, the workers that it would have.
    pub expected: Vec<Worker>,
}

/// This node's standbys. No method blocks. Dropping it kills them.
pub(crate) struct Standbys {
    options: StandbyOptions,
    scratch: PathBuf,
    /// The fork server's, if the workers are forked.
    template: Option<Template>,
    slots: Vec<Slot>,
    /// When the workers are through with their start, so that standbys may start.
    settled_at: Instant,
    is_training: bool,
    next_review: Option<Instant>,
    /// Whether no standby may start before the next attempt does.
    is_paused: bool,
    /// What the spares have been told of the first worker's imports.
    shared: Vec<ImportStep>,
    /// Why there can be no standbys, as last logged.
    obstacle: Option<String>,
}

impl Standbys {
    pub(crate) fn new(
        mut options: StandbyOptions,
        scratch: PathBuf,
        template: Option<Template>,
        now: Instant,
    ) -> Self {
        let expected = mem::take(&mut options.expected);
        if template.is_none() {
            options.preload.clear();
        }
        let mut standbys = Self {
            options,
            scratch,
            template,
            slots: Vec::new(),
            settled_at: now,
            is_training: false,
            next_review: None,
            is_paused: false,
            shared: Vec::new(),
            obstacle: None,
        };
        standbys.expect(&expected, now);
        standbys
    }

    /// Makes the next standbys for workers such as these. Without any, no more are made.
    pub(crate) fn expect(&mut self, workers: &[Worker], now: Instant) {
        let models = self.models(workers).unwrap_or_else(|reason| {
            if self.obstacle.replace(reason.clone()).as_ref() != Some(&reason) {
                debug!(event = "no_standby", "restarts will be cold: {reason}");
            }
            Vec::new()
        });
        self.slots.resize_with(models.len(), Slot::default);
        self.slots.iter_mut().zip(models).for_each(|(slot, model)| slot.model = Some(model));
        (self.settled_at, self.is_paused) = (now + SETTLING_TIME, false);
        (self.is_training, self.next_review) = (false, Some(self.settled_at));
    }

    /// Takes in what this node's worker has imported, or on a spare what the job's first has.
    pub(crate) fn learn(&mut self, worker: Option<usize>, steps: &[ImportStep], now: Instant) {
        let is_concerned = |&(index, _): &(usize, _)| worker.is_none_or(|worker| worker == index);
        self.slots
            .iter_mut()
            .enumerate()
            .filter(is_concerned)
            .for_each(|(_, slot)| slot.imports.learn(steps));
        self.settled_at =
            if worker.is_some() && !self.is_training { now + SETTLING_TIME } else { now };
        self.next_review = Some(now);
    }

    pub(crate) fn note_training(&mut self, now: Instant) {
        (self.is_training, self.settled_at, self.next_review) = (true, now, Some(now));
    }

    /// The first worker's imports, if they have changed since the last call and have settled.
    pub(crate) fn take_news_for_spares(&mut self, now: Instant) -> Option<Vec<ImportStep>> {
        let ahead = self.slots.first()?.imports.ahead();
        (now >= self.settled_at && !ahead.is_empty() && ahead != self.shared).then(|| {
            self.shared = ahead.to_vec();
            self.shared.clone()
        })
    }

    /// Asks each standby to become its worker. Call [`Self::take_workers`] once
    /// [`Self::is_ordering`] no longer holds.
    pub(crate) fn order(&mut self, workers: &[Worker], now: Instant) {
        if self.template.is_none() {
            self.slots.iter_mut().zip(workers).for_each(|(slot, worker)| slot.order(worker, now));
            // No standby starts until `expect` has said what the next are to be.
            (self.is_paused, self.next_review) = (true, Some(now));
        }
    }

    pub(crate) fn is_ordering(&self) -> bool {
        self.slots.iter().any(Slot::is_ordering)
    }

    /// For each of the first of these workers, its warm process if it has one.
    pub(crate) fn take_workers(&mut self, workers: &[Worker]) -> Vec<Option<WarmWorker>> {
        let slots = self.slots.iter_mut().filter(|_| self.template.is_none());
        slots.zip(workers).map(|(slot, worker)| slot.take_worker(worker.rank)).collect()
    }

    /// The latest fork server that a standby has become.
    pub(crate) fn fork_server(&self) -> Option<Arc<ForkServer>> {
        self.slots.first()?.server().filter(|server| server.is_fit()).cloned()
    }

    /// The children that are no part of any attempt.
    pub(crate) fn pids(&self) -> Vec<Pid> {
        self.slots.iter().flat_map(Slot::pids).collect()
    }

    /// The descriptors that can be read when [`Self::serve`] has work to do.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.slots.iter().flat_map(Slot::fds)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.next_review
    }

    pub(crate) fn serve(&mut self, now: Instant) {
        self.slots.iter_mut().for_each(|slot| slot.serve(now));
        if self.next_review.is_none_or(|due| now >= due) {
            self.review(now);
        }
        let is_active =
            |slot: &Slot| slot.has_standby() || slot.wants_standby() || slot.server().is_some();
        let interval = if self.is_ordering() { ORDER_POLL } else { REVIEW_INTERVAL };
        let next = self.next_review.filter(|&due| due > now).unwrap_or(now + interval);
        self.next_review = self.slots.iter().any(is_active).then_some(next);
    }

    /// Starts the standbys that are missing, as far as memory allows.
    fn review(&mut self, now: Instant) {
        if self.is_paused {
            return;
        }
        let headroom = memory::headroom();
        let mut wanting = Vec::from_iter(
            self.slots.iter_mut().filter(|slot| headroom == 0 || slot.wants_standby()),
        );
        if headroom < EXPECTED_BYTES * wanting.len() as u64 {
            self.is_paused = headroom == 0;
            return wanting.iter_mut().for_each(|slot| slot.give_up(SHORT_OF_MEMORY.into()));
        }
        // A child's parent-death signal follows the thread that started it.
        if wanting.is_empty() || now < self.settled_at || gettid() != getpid() {
            return;
        }
        let home = python::install_servers(&self.scratch);
        for slot in wanting {
            match &home {
                Ok(home) => slot.spawn(home, &self.options.preload),
                Err(error) => {
                    slot.give_up(format!("a standby's sources cannot be written: {error}"))
                }
            }
            slot.serve(now);
        }
    }

    fn models(&self, workers: &[Worker]) -> Result<Vec<Model>, String> {
        let Some(template) = self.template.clone().filter(|_| !workers.is_empty()) else {
            return workers.iter().map(|worker| self.model_of(worker)).collect();
        };
        let differences =
            workers.iter().filter_map(|worker| template.difference(&worker.process).ok());
        let varying: BTreeSet<_> = differences.flat_map(|it| it.changes.into_keys()).collect();
        let varying = varying.iter().map(|name| name.to_string_lossy().into_owned()).collect();
        Ok(vec![Model { template, rank: None, cpus: Vec::new(), varying }])
    }

    fn model_of(&self, Worker { process, rank, cpus, .. }: &Worker) -> Result<Model, String> {
        let template =
            Template::of(&[process], &self.options.python).map_err(|why| why.to_string())?;
        if template.command().is_some_and(|command| command.ignores_search_path()) {
            return Err("under -E, -I or -S no probe learns what the workers import".into());
        }
        Ok(Model { template, rank: Some(*rank), cpus: cpus.clone(), varying: Vec::new() })
    }
}
