//! Finds dead members quickly after a round has failed, without waiting for the heartbeat timeout.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::{Job, Stage};
use crate::coordinator::outbox::Outbox;
use crate::protocol::CoordinatorMessage;
use crate::rendezvous::PROBE_TIMEOUT;
use crate::types::{AgentId, PeerFault};

/// How long a round may wait for its members before they are asked whether they are alive.
const PROBE_DELAY: Duration = Duration::from_millis(500);

/// A check on whether the members that a round waits for are still alive.
pub(super) struct Probe {
    /// When the answers are due, and the next question is asked.
    due: Duration,
    unanswered: BTreeSet<AgentId>,
    /// When they were asked, if they have been.
    asked: Option<Duration>,
    /// The earliest time at which the members that have not answered may have fallen silent.
    onset: Duration,
}

impl Probe {
    /// Any message from a member counts as its answer.
    pub(super) fn note_answer(&mut self, from: AgentId) {
        self.unanswered.remove(&from);
    }
}

impl Job {
    pub(super) fn begin_probing(&mut self, now: Duration) {
        let due = now + PROBE_DELAY;
        if let Some(current) = self.current().filter(|current| current.probe.is_none()) {
            let onset = current.state.started();
            current.probe = Some(Probe { due, unanswered: BTreeSet::new(), asked: None, onset });
            self.review_by(due);
        }
    }

    /// Gives up on members that do not answer, if the job need not wait for them.
    pub(super) fn probe_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Round(current), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let Some(probe) = &mut current.probe else { return };
        if now < probe.due {
            let due = probe.due;
            return self.review_by(due);
        }
        let mut silent = mem::take(&mut probe.unanswered);
        silent.retain(|&id| self.pool.get(id).is_some());
        let others = self.pool.eligible_count(now).saturating_sub(silent.len() as u32);
        let (age, can_do_without) = (now - probe.onset, rules.size_for(others).is_some());

        let members = current.members.iter().enumerate();
        let awaited = members.filter(|&(index, _)| current.state.waits_for(index));
        probe.unanswered =
            awaited.map(|(_, &(id, _))| id).filter(|&id| id != self.own_id).collect();
        probe.onset = probe.asked.filter(|_| silent.is_empty()).unwrap_or(probe.onset);
        (probe.asked, probe.due) = (Some(now), now + PROBE_TIMEOUT);
        outbox.send_to_each(probe.unanswered.iter().copied().collect(), CoordinatorMessage::Probe);
        self.review_by(now + PROBE_TIMEOUT);
        if can_do_without && self.blocker.is_none() {
            silent
                .into_iter()
                .for_each(|id| self.lose(now, id, PeerFault::Unresponsive, age, outbox));
        }
    }
}
