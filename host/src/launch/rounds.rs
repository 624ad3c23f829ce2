//! Plans each round from that round's assignment, and keeps the secrets and the report in step.

use std::collections::BTreeSet;

use muster_core::protocol;
use muster_core::types::Round;
use muster_engine::workers::Worker;

use super::report::Report;
use super::run::Progress;
use super::{files, workers};
use crate::contract::{Effects, Moment};
use crate::planning::{Assignment, Job, Plan, RunContext};
use crate::refusal::Refusal;
use crate::{log, present, text};

pub(super) struct Rounds<'a> {
    /// The job as it was before the rendezvous.
    job: &'a Job<'a>,
    context: &'a RunContext,
    /// The plan that the set-up was run from, and the assignment that it was made for.
    first: &'a Plan<'a>,
    joined: Option<&'a protocol::Assignment>,
    is_announced: bool,
    /// The notes and warnings that have been shown already.
    told: BTreeSet<String>,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(
        job: &'a Job<'a>,
        context: &'a RunContext,
        first: &'a Plan<'a>,
        joined: Option<&'a protocol::Assignment>,
    ) -> Self {
        Self { job, context, first, joined, is_announced: false, told: BTreeSet::new() }
    }

    /// Takes note of the first plan. A spare's has ranks that are not its own, so it is not shown.
    pub(super) fn begin(&mut self, is_spare: bool, report: &mut Report, progress: &mut Progress) {
        let plan = self.first;
        learn(plan, progress);
        if is_spare {
            let job = plan.job;
            tracing::info!("{} on {}: a spare", job.framework.name(), job.platform.name());
            self.tell(&job.effects);
        } else {
            report.note_plan(plan, &progress.secrets);
            self.announce(plan, progress);
        }
    }

    /// This node's workers in `round`. Without a rendezvous, nothing is `assigned`.
    pub(super) fn plan(
        &mut self,
        round: Round,
        assigned: Option<&protocol::Assignment>,
        report: &mut Report,
        progress: &mut Progress,
    ) -> Result<Vec<Worker>, Refusal> {
        if round == first_round(self.joined) && assigned == self.joined {
            report.note_round(round, self.first, &progress.secrets);
            return Ok(workers::processes(self.first));
        }
        let (job, assignment): (Job, Assignment) = match assigned {
            Some(assigned) => self.job.accept(assigned)?,
            None => (self.first.job.clone(), self.first.assignment.clone()),
        };
        let plan = job.plan(&assignment, self.context, round.0)?;
        learn(&plan, progress);
        report.note_round(round, &plan, &progress.secrets);
        self.announce(&plan, progress);
        files::write(&plan.effects.files, Moment::Start, None)?;
        Ok(workers::processes(&plan))
    }

    /// Shows the node's first real plan in full. Of later plans it shows only new warnings.
    fn announce(&mut self, plan: &Plan, progress: &Progress) {
        if std::mem::replace(&mut self.is_announced, true) {
            return plan.all_effects().into_iter().for_each(|effects| self.warn(effects));
        }
        let (framework, platform) = (plan.job.framework.name(), plan.job.platform.name());
        tracing::info!("{framework} on {platform}: {}", present::headline(plan));
        if let Some(worker) = plan.workers.first() {
            tracing::info!("running {}", text::quoted(&progress.secrets.mask_words(&worker.argv)));
        }
        plan.all_effects().into_iter().for_each(|effects| self.tell(effects));
    }

    fn tell(&mut self, effects: &Effects) {
        let new = effects.notes.iter().filter(|note| self.told.insert(note.to_string()));
        new.for_each(|note| tracing::info!("{note}"));
        self.warn(effects);
    }

    fn warn(&mut self, effects: &Effects) {
        let new = effects.warnings.iter().filter(|warning| self.told.insert(warning.to_string()));
        new.for_each(|warning| tracing::warn!("{warning}"));
    }
}

/// The round of a node's first plan. One that comes late joins a later one than 0.
pub(super) fn first_round(joined: Option<&protocol::Assignment>) -> Round {
    joined.map_or(Round(0), |assigned| assigned.round)
}

/// Adds a round's secrets. None is forgotten, since an earlier round's may still be in the report.
fn learn(plan: &Plan, progress: &mut Progress) {
    let secrets = plan.secrets();
    log::add_secrets(secrets.clone());
    progress.secrets.merge(secrets);
    progress.files = plan.all_effects().into_iter().flat_map(|it| it.files.clone()).collect();
}
