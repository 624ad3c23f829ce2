//! The format of a node's account of its time.

use std::collections::BTreeMap;

use muster_core::types::TimeSpent;
use muster_engine::observe::{Goodput, LossCause};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct TimeSpentJson {
    /// The share of the time that went into `training`, from 0 to 1.
    ratio: f64,
    /// Seconds in each of `setting_up`, `starting`, `training`, `stalled`, `stopping` and `waiting`.
    seconds_by_phase: BTreeMap<&'static str, f64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct GoodputJson {
    #[serde(flatten)]
    time_spent: TimeSpentJson,
    /// From muster's start to the first sign of training. Null if there was no such sign, and then
    /// all the time that the workers ran counts as training.
    first_step_seconds: Option<f64>,
    /// What the restarts cost in all, for each `cause`.
    lost_seconds_by_cause: BTreeMap<&'static str, f64>,
    restarts: Vec<RestartJson>,
}

#[derive(Serialize, JsonSchema)]
struct RestartJson {
    /// The attempt that ended.
    attempt: u32,
    cause: LossCause,
    /// From that attempt's last step to the next one's first.
    lost_seconds: f64,
}

impl From<&TimeSpent> for TimeSpentJson {
    fn from(spent: &TimeSpent) -> Self {
        let seconds_by_phase =
            spent.phases().map(|(phase, time)| (phase, time.as_secs_f64())).into();
        Self { ratio: spent.goodput(), seconds_by_phase }
    }
}

impl From<&Goodput> for GoodputJson {
    fn from(goodput: &Goodput) -> Self {
        let mut lost_seconds_by_cause =
            BTreeMap::from(LossCause::ALL.map(|cause| (cause.name(), 0.0)));
        let mut restarts = Vec::new();
        for restart in &goodput.restarts {
            let lost_seconds = restart.lost.as_secs_f64();
            *lost_seconds_by_cause.entry(restart.cause.name()).or_default() += lost_seconds;
            restarts.push(RestartJson {
                attempt: restart.round.0,
                cause: restart.cause,
                lost_seconds,
            });
        }
        Self {
            time_spent: (&goodput.time_spent).into(),
            first_step_seconds: goodput.first_step.map(|time| time.as_secs_f64()),
            lost_seconds_by_cause,
            restarts,
        }
    }
}
