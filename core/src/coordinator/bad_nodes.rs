//! Telling a bad node from a bad script.
//!
//! A node is suspected when it alone is the first to fail in several rounds in a row. A fault in
//! the script can look the same, if it follows one rank or if one node always reaches it first. So
//! leaving a node out is a trial. If the failure comes back without it, the node is taken back, and
//! no other is suspected for as long as that failure lasts. A bad script thus tries one spare.

use std::time::Duration;

use crate::types::AgentId;

/// How many rounds in a row a node must be the first to fail in.
pub(super) const FAILURES_TO_LEAVE_OUT: u32 = 3;
/// A failure has come back if it takes at most twice as long as before, and this much more.
const RECURRENCE_MARGIN: Duration = Duration::from_secs(30);

/// A round that a failed worker has ended.
pub(super) struct Failure {
    /// The worker's node, unless others failed of their own accord too.
    pub(super) node: Option<AgentId>,
    pub(super) status: u8,
    pub(super) duration: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Leave this node out, if the job can do without it.
    Suspect(AgentId),
    /// Take this node back.
    Cleared(AgentId),
}

/// How the failures of a streak looked.
#[derive(Clone, Copy)]
struct Symptom {
    status: u8,
    longest_round: Duration,
}

impl Symptom {
    /// Whether a round of this length has outlasted the time at which those failures came.
    fn is_outlasted_by(self, duration: Duration) -> bool {
        duration > self.longest_round.saturating_mul(2).saturating_add(RECURRENCE_MARGIN)
    }
}

#[derive(Default)]
pub(super) struct BadNodes {
    /// The node that failed first in the latest rounds, and in how many.
    streak: Option<(AgentId, u32, Symptom)>,
    /// The failure for which a node was left out, kept until a round outlasts it. If the failure
    /// comes back without that node, the node is cleared from this record and the script is to
    /// blame.
    trial: Option<(Option<AgentId>, Symptom)>,
}

impl BadNodes {
    pub(super) fn note_failure(&mut self, failure: &Failure) -> Option<Finding> {
        let &Failure { node, status, duration } = failure;
        self.note_progress(duration);
        if let Some((suspect, symptom)) = &mut self.trial
            && symptom.status == status
        {
            // The job takes a node that it has left out if it has no other, and that proves nothing.
            return suspect.take_if(|suspect| node != Some(*suspect)).map(Finding::Cleared);
        }
        let (count, longest_round) = match self.streak.take() {
            Some((last, count, symptom)) if Some(last) == node => {
                (count + 1, symptom.longest_round.max(duration))
            }
            _ => (1, duration),
        };
        self.streak = Some((node?, count, Symptom { status, longest_round }));
        node.filter(|_| count >= FAILURES_TO_LEAVE_OUT).map(Finding::Suspect)
    }

    /// Takes in that a round has run for this long.
    pub(super) fn note_progress(&mut self, duration: Duration) {
        self.trial.take_if(|(_, symptom)| symptom.is_outlasted_by(duration));
    }

    /// The suspect has been left out. Gives how many rounds in a row it had failed.
    pub(super) fn begin_trial(&mut self) -> u32 {
        let Some((node, count, symptom)) = self.streak.take() else { return 0 };
        self.trial = Some((Some(node), symptom));
        count
    }
}
