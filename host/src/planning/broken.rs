//! Decides whether a job can go on without the configured plugins that could not be loaded.

use super::{Finding, Planner, Search};
use crate::plugin::{Broken, Kind, Plugin};
use crate::refusal::Refusal;

impl Planner {
    /// Refuses if a broken entry may be this job's platform, and otherwise warns of each.
    pub(super) fn heed_broken_entries(&self, search: &mut Search) {
        for entry in self.catalog.broken() {
            let yields = search.yields_to_group();
            let Ok((winner, finding)) = &search.outcome else { return };
            match self.may_need(entry, winner, finding, yields) {
                Some(reason) => {
                    let remedy = format!("{}\n{reason}", entry.refusal.remedy);
                    search.outcome = Err(Refusal { remedy, ..entry.refusal.clone() });
                }
                None => search.warnings.push(format!(
                    "going on without a plugin that cannot be loaded: {}: {}",
                    entry.refusal.location, entry.refusal.cause
                )),
            }
        }
    }

    /// Why the job may need the entry's plugin, as a sentence. A `winner` that `yields` gives way to
    /// a platform that is asked later.
    fn may_need(
        &self,
        entry: &Broken,
        winner: &Plugin,
        finding: &Finding,
        yields: bool,
    ) -> Option<String> {
        if entry.may_be(Kind::Platform, winner.name()) {
            return Some(format!("It may be meant to replace {winner}, which this job uses."));
        }
        let is_lone = matches!(finding, Finding::Answer(it) if it.topology.member_count == 1);
        let is_decided = self.choices.plugins.platform.is_some()
            || is_lone && self.choices.job.node_count() == Some(1);
        if is_decided || entry.highest_priority() < winner.priority() && !yields {
            return None;
        }
        let alone = "To run this node alone, pass --nnodes 1.";
        match &entry.summary {
            Some(summary) if summary.kind == Kind::Framework => None,
            Some(summary) => self.trigger(&summary.detection).ok().map(|sign| {
                format!("This job may need platform {}, because {sign}. {alone}", summary.name)
            }),
            None if !is_lone && self.is_last_resort(winner) => None,
            None => Some(format!(
                "Nothing says which jobs need it, so this one may. To go on without it, pass \
                 --platform {}.",
                winner.name()
            )),
        }
    }
}
