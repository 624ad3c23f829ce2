//! What came of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use muster_core::event::Event;
use muster_core::types::{
    Attempt, Ending, Findings, JobPhase, Line, NodeHistory, NodeState, RoundResult,
};

use super::goodput::{Goodput, LossCause, Span};
use crate::output::Series;

/// Of how many of the latest attempts every node's workers are kept.
const KEPT_OVERVIEWS: usize = 10;

/// What came of a job, or of a set-up step.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How it ended, with the status for muster to exit with.
    pub result: RoundResult,
    /// Every attempt that started on this node, in order.
    pub attempts: Vec<Attempt>,
    /// What has become of the job's nodes. It is empty in a job of one.
    pub nodes: Vec<NodeHistory>,
    /// Where this node's time went.
    pub goodput: Goodput,
    /// What was collected for each metric.
    pub metrics: Vec<Series>,
    /// The date from which the attempts' times count.
    pub epoch: SystemTime,
    /// Whether it is a set-up step's, and not the job's.
    pub is_step: bool,
}

impl Outcome {
    /// The hosts that were left out, as `sbatch --exclude` takes them.
    pub fn hosts_to_exclude(&self) -> Option<String> {
        let left_out = self.nodes.iter().filter(|node| node.state == NodeState::LeftOut);
        let hosts = BTreeSet::from_iter(left_out.map(|node| node.host.as_str()));
        (!hosts.is_empty()).then(|| Vec::from_iter(hosts).join(","))
    }

    pub(crate) fn of_step(step: Attempt, epoch: SystemTime) -> Self {
        let mut result = step.result.clone();
        if let (Ending::Stopped(signal), 0) = (result.ending(), result.status) {
            // Even if the stopped step exited 0, the job has not run.
            result.status = signal.status();
        }
        Self {
            result,
            attempts: vec![step],
            nodes: Vec::new(),
            goodput: Goodput::default(),
            metrics: Vec::new(),
            epoch,
            is_step: true,
        }
    }
}

/// What the events so far add up to.
#[derive(Default)]
pub(crate) struct History {
    attempts: Vec<Attempt>,
    nodes: Vec<NodeHistory>,
    /// When the attempt that is under way began, and when it showed its first sign of training.
    running: Option<(Duration, Option<Duration>)>,
    pub(crate) findings: Findings,
    /// Which nodes the job waits for, if it does.
    pub(crate) absence: Option<Line>,
}

impl History {
    pub(crate) fn record(&mut self, now: Duration, event: Event) {
        match event {
            Event::Waiting(absence) => self.absence = Some(absence.to_string().into()),
            Event::Assigned { .. } | Event::Spare => self.absence = None,
            Event::RoundStarted { .. } => self.running = Some((now, None)),
            Event::Training => self.running.iter_mut().for_each(|(_, first)| *first = Some(now)),
            Event::Findings(findings) => self.findings = findings,
            Event::AttemptEnded(attempt) => {
                (self.running, self.findings) = Default::default();
                // One overview of a large job takes megabytes.
                let older = self.attempts.iter_mut().rev().nth(KEPT_OVERVIEWS - 1);
                older.into_iter().for_each(|attempt| attempt.overview = None);
                self.attempts.push(*attempt);
            }
            Event::Nodes(nodes) => self.nodes = nodes,
            _ => {}
        }
    }

    /// Where the attempt that is under way stands, if one is.
    pub(crate) fn phase(&self) -> Option<JobPhase> {
        self.running
            .map(|(_, first)| if first.is_some() { JobPhase::Training } else { JobPhase::Running })
    }

    pub(crate) fn goodput(&self, now: Duration) -> Goodput {
        let span = |(began, first_step)| Span {
            began,
            first_step,
            stalled: now,
            stopped: now,
            ended: now,
        };
        Goodput::new(&self.attempts, self.running.map(span), now)
    }

    pub(crate) fn restarts(&self) -> BTreeMap<LossCause, u32> {
        let mut counts = BTreeMap::from(LossCause::ALL.map(|cause| (cause, 0)));
        for attempt in self.attempts.iter().filter(|attempt| !attempt.result.is_last()) {
            *counts.entry(LossCause::of(attempt)).or_default() += 1;
        }
        counts
    }

    pub(crate) fn outcome(
        &self,
        result: RoundResult,
        metrics: Vec<Series>,
        (epoch, now): (SystemTime, Duration),
    ) -> Outcome {
        Outcome {
            result,
            attempts: self.attempts.clone(),
            nodes: self.nodes.clone(),
            goodput: self.goodput(now),
            metrics,
            epoch,
            is_step: false,
        }
    }
}
