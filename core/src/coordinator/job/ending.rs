//! What comes after a round: another, or the job's last result.

use std::time::Duration;

use super::{Job, Stage};
use crate::coordinator::bad_nodes::{Failure, Finding};
use crate::coordinator::outbox::{Outbox, Output};
use crate::coordinator::round::{Conclusion, Phase};
use crate::protocol::CoordinatorMessage;
use crate::types::{AgentId, Blame, Cause, NodeState, Restart, RestartBlocker, RoundResult};

impl Job {
    pub(super) fn conclude_if_done(&mut self, now: Duration, outbox: &mut Outbox) {
        let Some(current) = self.current().filter(|it| it.state.are_all_done()) else { return };
        let (conclusion, loss) = (current.state.conclude(now), current.loss.clone());
        let is_changing = current.is_changing;
        let blamed = conclusion.blamed.map(|index| current.members[index].0);

        let blocker = self.blocker.clone().or(loss.clone().filter(|_| !self.can_go_on()));
        let mut result = match (conclusion.result.cause(), blocker.clone()) {
            (Some(Cause::Growing { .. }), Some(blocker)) => {
                RoundResult::of(blocker.node, blocker.cause)
            }
            _ => conclusion.result.clone(),
        };
        // A worker whose collective timed out is not to blame. The awaited rank is.
        let suspect = match (self.add_observations(&mut result, outbox), &result.diagnosis) {
            (awaited, Some(_)) => awaited.map(|id| (id, true)),
            (_, None) => blamed
                .filter(|_| conclusion.result.failed_worker().is_some())
                .map(|id| (id, !conclusion.has_failed_on_several)),
        };
        let is_failure = result.cause().is_some_and(Cause::allows_restart);
        let is_hopeless =
            is_failure && !is_changing && self.restarts.is_never_retried(result.status);
        self.bad_nodes.note_progress(conclusion.duration);
        let has_left_one_out = !is_changing
            && !is_hopeless
            && self.judge_nodes(now, &conclusion, suspect, blocker.is_none(), outbox);
        let is_free = result.blame.is_some() && is_changing || has_left_one_out;

        if is_free || is_failure && self.restarts.is_any_left() {
            match blocker {
                _ if is_hopeless => result.restart_blocker = Some(RestartBlocker::Status),
                Some(blocker) if result.blame.as_ref() == Some(&blocker) => {}
                Some(blocker) => result.restart_blocker = Some(RestartBlocker::Cause(blocker)),
                None if is_free => result.restart = Some(Restart::default()),
                None => {
                    result.restart =
                        Some(self.restarts.take(conclusion.duration, conclusion.has_trained))
                }
            }
        }
        let is_named = |lost: &Blame| {
            result.blame.as_ref() == Some(lost)
                || matches!(&result.restart_blocker, Some(RestartBlocker::Cause(it)) if it == lost)
        };
        result.also_lost = conclusion.lost.filter(|lost| !is_named(lost));
        match (result.is_last(), loss.or(result.blame.clone())) {
            (false, Some(loss)) => self.go_on(now, result, loss, outbox),
            _ => self.end(result, outbox),
        }
    }

    /// Calls off a round that has not started, because of the member that `loss` tells of.
    pub(super) fn cancel_round(&mut self, now: Duration, loss: Blame, outbox: &mut Outbox) {
        let mut result = RoundResult::of(loss.node.clone(), loss.cause.clone());
        if self.blocker.is_none() && self.can_go_on() {
            outbox.broadcast(CoordinatorMessage::IdleNodeGone(loss.clone()));
            result.restart = Some(Restart::default());
            return self.go_on(now, result, loss, outbox);
        }
        // A lone node that is stopped in a crash loop exits with the status of its last crash.
        if matches!(loss.cause, Cause::Stopped(_)) && self.is_alone() {
            result.status = self.last_status.unwrap_or(result.status);
        }
        self.end(result, outbox);
    }

    pub(super) fn end(&mut self, result: RoundResult, outbox: &mut Outbox) {
        self.tell_histories(outbox);
        // A node that was out of the job learns only this number, and takes 0 for finished work.
        self.stage = Stage::Ended(match (result.status, result.cause()) {
            (0, Some(cause)) => cause.status(),
            (status, _) => status,
        });
        outbox.push(Output::StopAdmitting);
        outbox.broadcast(CoordinatorMessage::Result(result.into()));
    }

    /// Gives a node that has asked to leave its own last result.
    pub(super) fn release(&mut self, now: Duration, id: AgentId, outbox: &mut Outbox) {
        let Some(Blame { node, cause }) = self.pool.departures.get(&id).map(|it| it.blame.clone())
        else {
            return;
        };
        let mut result = RoundResult::of(node, cause);
        if let (Stage::Round(current), Some(index)) = (&self.stage, self.index_of(id))
            && current.state.phase() != Phase::Planning
            && matches!(result.cause(), Some(Cause::Stopped(_)))
        {
            result.status = current.state.status_of(index);
        }
        self.pool.remove(now, id, NodeState::Departed);
        outbox.dismiss(id, CoordinatorMessage::Result(result.into()));
    }

    /// Whether the nodes that stay are enough for a round, or may wait for more.
    pub(super) fn can_go_on(&self) -> bool {
        let staying = self.pool.staying_count();
        let may_wait = staying > 0 && !self.replace_wait.is_zero() || self.is_recovering();
        self.elasticity.as_ref().is_some_and(|rules| may_wait || rules.size_for(staying).is_some())
    }

    pub(super) fn tell_histories(&self, outbox: &mut Outbox) {
        if !self.is_alone() {
            outbox.broadcast(CoordinatorMessage::Nodes(self.pool.histories()));
        }
    }

    fn go_on(&mut self, now: Duration, result: RoundResult, loss: Blame, outbox: &mut Outbox) {
        for id in Vec::from_iter(self.pool.departures.keys().copied()) {
            self.release(now, id, outbox);
        }
        self.last_status = Some(result.status);
        outbox.broadcast(CoordinatorMessage::Result(result.into()));
        self.form_next_round(now, loss, outbox);
    }

    /// Counts a failure against the `suspect` node. The flag beside it says whether it was the only
    /// node to fail. Returns whether the node is now left out.
    fn judge_nodes(
        &mut self,
        now: Duration,
        conclusion: &Conclusion,
        suspect: Option<(AgentId, bool)>,
        may_leave_out: bool,
        outbox: &mut Outbox,
    ) -> bool {
        let Some((id, is_alone)) = suspect else { return false };
        self.pool.get_mut(id).into_iter().for_each(|node| node.failures += 1);
        let Some(rules) = &self.elasticity else { return false };
        let failure = Failure {
            node: is_alone.then_some(id),
            status: conclusion.result.status,
            duration: conclusion.duration,
        };
        match self.bad_nodes.note_failure(&failure) {
            Some(Finding::Cleared(id)) => {
                let name = self.pool.take_back(id);
                name.into_iter().for_each(|it| outbox.broadcast(CoordinatorMessage::Cleared(it)));
            }
            Some(Finding::Suspect(id)) if may_leave_out => {
                let others = self.pool.eligible_count(now).saturating_sub(1);
                if let (Some(name), Some(node)) = (self.pool.name_of(id), self.pool.get_mut(id))
                    && !node.is_left_out
                    && rules.size_for(others).is_some()
                {
                    node.is_left_out = true;
                    outbox
                        .broadcast(CoordinatorMessage::LeftOut(name, self.bad_nodes.begin_trial()));
                    return true;
                }
            }
            Some(Finding::Suspect(_)) | None => {}
        }
        false
    }
}
