//! Where a node's time has gone, and what each restart has cost.
//!
//! muster sees no steps. It counts an attempt as training from its first sign of that until it
//! stalls or begins to end, so steps that are done again after a restart count as training.

use std::time::Duration;

use muster_core::types::{Attempt, Cause, Round, TimeSpent};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why the workers had to start again.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    /// A worker failed.
    Failed,
    /// The job hung, or a collective timed out.
    Hung,
    /// A node died, froze, was cut off or left.
    NodeLost,
    /// The job took in more nodes.
    Resized,
}

impl LossCause {
    /// Every cause.
    pub const ALL: [Self; 4] = [Self::Failed, Self::Hung, Self::NodeLost, Self::Resized];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Hung => "hung",
            Self::NodeLost => "node_lost",
            Self::Resized => "resized",
        }
    }

    pub(super) fn of(attempt: &Attempt) -> Self {
        match attempt.result.cause() {
            Some(Cause::Failed(_)) if attempt.result.diagnosis.is_none() => Self::Failed,
            Some(Cause::Failed(_) | Cause::Hung(_)) => Self::Hung,
            Some(Cause::Growing { .. }) | None => Self::Resized,
            Some(_) => Self::NodeLost,
        }
    }
}

/// The time from the last step of one attempt to the first step of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RestartCost {
    /// The attempt that ended.
    pub round: Round,
    /// Why it did.
    pub cause: LossCause,
    /// Until the next attempt trained, or stalled or ended without having done so.
    pub lost: Duration,
}

/// A node's account of its time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goodput {
    /// All of it, by phase.
    pub time_spent: TimeSpent,
    /// From muster's start to the first sign of training. `None` if there was no such sign, and then
    /// all the time that the workers ran counts as training.
    pub first_step: Option<Duration>,
    /// One for each attempt that another followed.
    pub restarts: Vec<RestartCost>,
}

/// One attempt, by the agent's clock.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) began: Duration,
    pub(super) first_step: Option<Duration>,
    pub(super) stalled: Duration,
    pub(super) stopped: Duration,
    pub(super) ended: Duration,
}

impl Span {
    fn of(attempt: &Attempt) -> Self {
        let Attempt { began, duration, ran_for, first_step, .. } = *attempt;
        Self {
            began,
            first_step: first_step.map(|after| began + after),
            stalled: began + ran_for.saturating_sub(attempt.result.stalled_for),
            stopped: began + ran_for,
            ended: began + duration,
        }
    }
}

impl Goodput {
    pub(super) fn new(attempts: &[Attempt], running: Option<Span>, now: Duration) -> Self {
        let spans = Vec::from_iter(attempts.iter().map(Span::of).chain(running));
        let first_step = spans.iter().find_map(|span| span.first_step);
        let training_from = |span: &Span| match first_step {
            Some(_) => span.first_step.unwrap_or(span.stalled).min(span.stalled),
            None => span.began,
        };
        let mut spent = TimeSpent {
            setting_up: spans.first().map_or(now, |first| first.began),
            ..TimeSpent::default()
        };
        for span in &spans {
            spent.starting += training_from(span) - span.began;
            spent.training += span.stalled - training_from(span);
            spent.stalled += span.stopped - span.stalled;
            spent.stopping += span.ended.saturating_sub(span.stopped);
        }
        spent.waiting = now.saturating_sub(spent.total());
        let cost = |(attempt, pair): (&Attempt, &[Span])| RestartCost {
            round: attempt.round,
            cause: LossCause::of(attempt),
            lost: training_from(&pair[1]).saturating_sub(pair[0].stalled),
        };
        Self {
            time_spent: spent,
            first_step,
            restarts: attempts.iter().zip(spans.windows(2)).map(cost).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_core::types::{Blame, Hang, RoundResult};

    use super::*;

    const fn s(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn attempt(began: u64, first_step: Option<u64>, cause: Option<Cause>) -> Attempt {
        Attempt {
            round: Round(0),
            began: s(began),
            duration: s(32),
            ran_for: s(30),
            first_step: first_step.map(s),
            overview: None,
            result: RoundResult::last(cause.map(|cause| Blame { node: None, cause }), 0),
            workers: Vec::new(),
        }
    }

    #[test]
    fn every_second_goes_to_one_phase_and_a_restart_costs_from_step_to_step() {
        let hang = Cause::Hung(Hang { limit: s(10), ..Hang::default() });
        let attempts = [attempt(1, Some(5), Some(hang)), attempt(36, Some(2), None)];
        let Goodput { time_spent, first_step, restarts } = Goodput::new(&attempts, None, s(68));
        assert_eq!(time_spent.phases().map(|(_, time)| time.as_secs()), [1, 7, 43, 10, 4, 3]);
        assert_eq!(first_step, Some(s(6)));
        assert_eq!(
            restarts,
            [RestartCost { round: Round(0), cause: LossCause::Hung, lost: s(17) }]
        );
    }

    #[test]
    fn an_attempt_without_a_sign_of_training_trained_only_if_no_other_gave_one() {
        let silent = attempt(0, None, None);
        let training =
            |attempts: &[Attempt]| Goodput::new(attempts, None, s(64)).time_spent.training;
        assert_eq!(training(std::slice::from_ref(&silent)), s(30));
        assert_eq!(training(&[silent, attempt(32, Some(10), None)]), s(20));
    }
}
