//! Describes a group's workers, while they run and when they are gone.

use std::time::Instant;

use muster_core::agent::{Input, Summary};
use muster_core::diagnosis::group_stacks;
use muster_core::types::{
    Activity, Ending, Exit, FailedWorker, Line, Observation, Paragraph, Signal, WorkerExit,
    WorkerOutcome, WorkerState,
};

use super::WorkerGroup;
use crate::output::Router;
use crate::probe::{WorkerView, halted_activity};
use crate::process::stat::Stat;
use crate::python::stack;
use crate::workers::Worker;
use crate::workers::evidence::Evidence;

/// How many of a worker's innermost frames are kept for the description of an attempt.
const FRAMES: usize = 12;

impl WorkerGroup {
    /// The workers as they are now.
    pub(crate) fn observe(&self, with_stacks: bool) -> Observation {
        let views = self.views();
        let stack_of = |(worker, view): (&Worker, &WorkerView)| {
            ([worker.rank], Paragraph::from(self.redacted(&view.stack)))
        };
        let stacks =
            group_stacks(self.workers.iter().zip(&views).filter(|_| with_stacks).map(stack_of));
        Observation { workers: self.states(views), stacks, ..Observation::default() }
    }

    /// The workers as they were when the attempt began to end, once it has ended.
    pub(crate) fn take_last_observation(&mut self) -> Option<Observation> {
        self.last_observation.take()
    }

    /// Keeps what the probes know, before stopping the workers changes it.
    pub(super) fn freeze_views(&mut self) {
        if self.last_views.is_none() {
            self.probes.iter_mut().for_each(|probes| probes.serve(Instant::now()));
            self.last_views = Some(self.views());
        }
    }

    /// Passes on the last of the output, and describes what came of each worker.
    pub(super) fn conclude(&mut self, summary: Summary, router: &mut Router) {
        self.pipes.close(router);
        self.freeze_views();
        let exits = summary.exits.iter().take(self.processes.len()).enumerate();
        let workers: Vec<_> =
            exits.map(|(index, &end)| self.outcome_of(index, end, summary.ending)).collect();
        let failure = summary.first_failed.and_then(|index| match index < self.workers.len() {
            true => Some(self.failure_of(index, summary.exits[index])),
            false => self.failed_service(),
        });
        let failure = failure.map(Box::new);
        self.last_observation = (!self.settings.is_step).then(|| self.observe_end(&workers));
        self.inputs.push(Input::Concluded { summary, workers, failure });
    }

    fn outcome_of(&self, index: usize, end: WorkerExit, ending: Ending) -> WorkerOutcome {
        let Worker { rank, local_rank, ref device, .. } = self.workers[index];
        let mut stack = if ending == Ending::Hung { self.last_stack(index) } else { Vec::new() };
        stack.truncate(FRAMES);
        WorkerOutcome { rank, local_rank, device: device.clone(), end, stack }
    }

    pub(super) fn evidence_of(&self, index: usize) -> Evidence {
        Evidence::gather(self.pipes.transcript(index), self.workers[index].error_file.as_deref())
    }

    fn failure_of(&self, index: usize, end: WorkerExit) -> FailedWorker {
        let (worker, process) = (&self.workers[index], &self.processes[index]);
        let evidence = match &process.pid {
            Ok(_) => self.evidence_of(index),
            Err(error) => Evidence { message: Some(error.to_string()), lines: Vec::new() },
        };
        let (message, lines) = evidence.quote(self.settings.redact);
        FailedWorker {
            host: self.settings.host.as_str().into(),
            service: None,
            rank: worker.rank,
            local_rank: worker.local_rank,
            device: worker.device.as_ref().map(Line::from),
            exit: end.exit.unwrap_or(Exit::Signal(Signal::KILL)),
            has_started: process.pid.is_ok(),
            is_out_of_memory: process.is_out_of_memory,
            message,
            lines,
        }
    }

    fn observe_end(&self, outcomes: &[WorkerOutcome]) -> Observation {
        let views = self.last_views.clone().unwrap_or_default();
        let stack_of = |(outcome, view): (&WorkerOutcome, &WorkerView)| {
            let frames = if outcome.stack.is_empty() {
                self.redacted(&view.stack)
            } else {
                outcome.stack.clone()
            };
            ([outcome.rank], Paragraph::from(Vec::from_iter(frames.into_iter().take(FRAMES))))
        };
        let stacks = group_stacks(outcomes.iter().zip(&views).map(stack_of));
        let mut workers = self.states(views);
        workers.iter_mut().zip(outcomes).for_each(|(state, outcome)| state.end = Some(outcome.end));
        Observation { workers, stacks, ..Observation::default() }
    }

    /// One for each worker that has been started.
    fn views(&self) -> Vec<WorkerView> {
        let mut views = self.probes.as_ref().map(|it| it.views(Instant::now())).unwrap_or_default();
        views.resize_with(self.processes.len(), WorkerView::default);
        for (view, process) in views.iter_mut().zip(&self.processes) {
            view.activity = match (process.running(), view.activity) {
                (None, _) => Activity::Exited,
                (Some(pid), Activity::Unobserved) => {
                    Stat::read(pid).as_ref().and_then(halted_activity).unwrap_or_default()
                }
                (_, activity) => activity,
            };
        }
        views
    }

    fn states(&self, views: Vec<WorkerView>) -> Vec<WorkerState> {
        let workers = self.workers.iter().zip(&self.processes).zip(views);
        let states = workers.map(|((worker, process), view)| WorkerState {
            rank: worker.rank,
            local_rank: worker.local_rank,
            pid: process.pid.as_ref().ok().map(|pid| pid.as_raw_pid().cast_unsigned()),
            device: worker.device.as_ref().map(Line::from),
            gpus: worker.gpus.clone(),
            throttled_by: None,
            activity: view.activity,
            calls: view.calls,
            waiting_shares: view.waiting_shares,
            end: None,
        });
        states.collect()
    }

    /// What a hung worker printed as it was aborted, or else what its probe knew.
    fn last_stack(&self, index: usize) -> Vec<String> {
        let printed = stack::main_thread(&self.pipes.transcript(index).stderr_lines());
        match self.last_views.as_ref().and_then(|views| views.get(index)) {
            Some(view) if printed.is_empty() => self.redacted(&view.stack),
            _ => self.redacted(&printed),
        }
    }

    fn redacted(&self, frames: &[String]) -> Vec<String> {
        stack::of_program(frames).map(|frame| (self.settings.redact)(frame)).collect()
    }
}
