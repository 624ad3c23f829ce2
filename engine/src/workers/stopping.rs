//! Stopping one worker in two steps: first its trainer, and then all that the trainer needed.

use muster_core::types::Signal;
use rustix::process::{Pid, getpid, test_kill_process_group};

use crate::process::SignalExt;
use crate::process::family::{Family, StopTargets};
use crate::process::stat::Stat;
use crate::process::tree::Tree;

/// Who gives the workers the stop signal.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    ByMuster,
    /// Every process has had it from somebody else.
    Done,
}

/// Begins to stop each running worker, and each trainer that has outlived an `exited` one. The
/// `spared` children of the supervisor are no part of any worker.
pub(super) fn stop_all(
    signal: Signal,
    delivery: Delivery,
    running: &[Pid],
    exited: &[Pid],
    spared: &[Pid],
) -> Vec<Stopping> {
    let begin = match delivery {
        Delivery::ByMuster => Stopping::begin,
        Delivery::Done => Stopping::follow,
    };
    let tree = Tree::read();
    let stop = |&worker: &Pid| begin(signal, Some(worker), Family::read(worker, &tree).as_slice());
    let mut all: Vec<_> = running.iter().map(stop).collect();
    if exited.is_empty() {
        return all;
    }
    let orphans =
        tree.children(getpid()).iter().filter(|it| !running.contains(it) && !spared.contains(it));
    let mut orphans: Vec<_> = orphans.filter_map(|&orphan| Family::read(orphan, &tree)).collect();
    let belongs_to = |orphan: &Family, worker: Pid| {
        [orphan.stat.session, orphan.stat.group].contains(&Some(worker))
    };
    for &worker in exited {
        let left: Vec<_> = orphans.extract_if(.., |orphan| belongs_to(orphan, worker)).collect();
        if left.iter().any(|family| family.may_be_saving(signal)) {
            all.push(begin(signal, Some(worker), &left));
        }
    }
    // In a session of its own, only a Python is taken for a trainer and not for a daemon.
    orphans.retain(|it| {
        it.has_python_handler(signal) && !running.iter().any(|&worker| belongs_to(it, worker))
    });
    all.push(begin(signal, None, &orphans));
    all
}

/// A worker that has been asked to stop.
pub(super) struct Stopping {
    signal: Signal,
    /// The worker's process group, until it is known to be empty.
    group: Option<Pid>,
    /// The processes that have had the signal, and may be saving their work.
    awaited: Vec<Stat>,
    /// The wrappers that are paused meanwhile. `None` once the second step has been taken.
    paused: Option<Vec<Stat>>,
}

impl Stopping {
    /// Sends `signal` to the trainers among `families`.
    fn begin(signal: Signal, group: Option<Pid>, families: &[Family]) -> Self {
        let (mut awaited, mut paused) = (Vec::new(), Vec::new());
        for family in families {
            let StopTargets { trainers, wrappers } = family.stop_targets(signal);
            awaited.extend(trainers);
            paused.extend(wrappers);
        }
        paused.iter().for_each(|wrapper| Signal::STOP.send(wrapper.pid));
        awaited.iter().for_each(|trainer| deliver(signal, trainer.pid));
        Self::with(signal, group, awaited, paused)
    }

    /// Only waits, since every process has had `signal` from somebody else.
    fn follow(signal: Signal, group: Option<Pid>, families: &[Family]) -> Self {
        let awaited = families.iter().flat_map(|family| family.survivors(signal)).collect();
        Self::with(signal, group, awaited, Vec::new())
    }

    fn with(signal: Signal, group: Option<Pid>, awaited: Vec<Stat>, paused: Vec<Stat>) -> Self {
        let mut stopping = Self { signal, group, awaited, paused: Some(paused) };
        stopping.advance();
        stopping
    }

    /// Takes the second step, if the trainers have exited.
    pub(super) fn advance(&mut self) {
        self.awaited.retain(Stat::is_alive);
        self.group = self.group.filter(|&group| test_kill_process_group(group).is_ok());
        let Some(paused) = self.paused.take_if(|_| self.awaited.is_empty()) else { return };
        self.awaited.extend(paused.into_iter().filter(|wrapper| wrapper.group != self.group));
        self.awaited.retain(Stat::is_alive);
        self.awaited.iter().for_each(|wrapper| deliver(self.signal, wrapper.pid));
        if let Some(group) = self.group {
            self.signal.send_to_group(group);
            Signal::CONT.send_to_group(group);
        }
    }

    /// Pauses the wrappers again, after the whole group was resumed.
    pub(super) fn pause_wrappers(&self) {
        let paused = self.paused.iter().flatten().filter(|wrapper| wrapper.is_alive());
        paused.for_each(|wrapper| Signal::STOP.send(wrapper.pid));
    }

    pub(super) fn group(&self) -> Option<Pid> {
        self.group
    }

    /// Whether it waits for a process whose exit may bring no SIGCHLD, and so must be polled.
    pub(super) fn needs_polling(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn is_over(&self) -> bool {
        self.group.is_none() && self.awaited.is_empty()
    }
}

fn deliver(signal: Signal, process: Pid) {
    signal.send(process);
    // A stopped process would not act on it.
    Signal::CONT.send(process);
}
