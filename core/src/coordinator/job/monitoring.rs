//! Collects the nodes' observations of a round, both those that they send unasked and their answers
//! to surveys.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::{Job, Stage};
use crate::coordinator::outbox::Outbox;
use crate::coordinator::round::Phase;
use crate::diagnosis::{self, AWAITED_AFTER};
use crate::protocol::{CoordinatorMessage, SURVEY_TIMEOUT, Survey};
use crate::types::{
    AgentId, CallState, Cause, Findings, JobPhase, Milestone, NodeState, NodeView, Observation,
    Overview, Partners, Ranks, RoundResult,
};

/// How often the findings are updated, while new observations come or any rank is waiting.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// When a round ends, any wait that was seen counts.
const ANY_WAIT: Duration = Duration::ZERO;
const MAX_GPU_INCIDENTS: usize = 4;

#[derive(Default)]
pub(super) struct Monitor {
    /// Each member's latest observation in this round, and when it came.
    observations: BTreeMap<AgentId, (Duration, Observation)>,
    findings: Findings,
    next_review: Option<Duration>,
    surveys: u32,
    survey: Option<OpenSurvey>,
}

struct OpenSurvey {
    question: Survey,
    askers: Vec<AgentId>,
    answers: BTreeMap<AgentId, Observation>,
    asked: usize,
    due: Duration,
}

impl Monitor {
    pub(super) fn begin_round(&mut self) {
        (self.observations, self.findings, self.next_review) = Default::default();
    }
}

impl Job {
    pub(super) fn on_observation(
        &mut self,
        now: Duration,
        from: AgentId,
        observation: Observation,
    ) {
        self.monitor.observations.insert(from, (now, observation));
        if self.phase() == Some(Phase::Running) {
            let due = *self.monitor.next_review.get_or_insert(now + REVIEW_INTERVAL);
            self.review_by(due);
        }
    }

    /// Asks every node what it sees. An agent that asks meanwhile shares the answers.
    pub(super) fn on_survey_request(
        &mut self,
        now: Duration,
        from: AgentId,
        wants_stacks: bool,
        outbox: &mut Outbox,
    ) {
        let mut askers = vec![from];
        match self.monitor.survey.take() {
            Some(mut open) if open.question.wants_stacks || !wants_stacks => {
                open.askers.retain(|&asker| asker != from);
                open.askers.push(from);
                self.monitor.survey = Some(open);
                return;
            }
            Some(open) => askers.extend(open.askers.into_iter().filter(|&asker| asker != from)),
            None => {}
        }
        self.monitor.surveys = self.monitor.surveys.wrapping_add(1);
        let question = Survey { number: self.monitor.surveys, wants_stacks };
        let (nodes, due) = (Vec::from_iter(self.pool.ids()), now + SURVEY_TIMEOUT);
        let asked = nodes.len();
        self.monitor.survey =
            Some(OpenSurvey { question, askers, answers: BTreeMap::new(), asked, due });
        outbox.send_to_each(nodes, CoordinatorMessage::Survey(question));
        self.review_by(due);
    }

    pub(super) fn on_survey_answer(
        &mut self,
        from: AgentId,
        number: u32,
        observation: Observation,
        outbox: &mut Outbox,
    ) {
        let Some(open) = self.monitor.survey.as_mut().filter(|it| it.question.number == number)
        else {
            return;
        };
        open.answers.insert(from, observation);
        if open.answers.len() >= open.asked {
            self.close_survey(outbox);
        }
    }

    pub(super) fn monitor_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        match self.monitor.survey.as_ref().map(|open| open.due) {
            Some(due) if now < due => self.review_by(due),
            Some(_) => self.close_survey(outbox),
            None => {}
        }
        if self.monitor.next_review.take_if(|due| now >= *due).is_some() {
            self.review_findings(now, outbox);
        }
        self.monitor.next_review.into_iter().for_each(|due| self.review_by(due));
    }

    /// Adds the members' last observations to a round's result, and sends the full overview to the
    /// member that will report the round. Returns the member that holds all the awaited ranks, if
    /// one does.
    pub(super) fn add_observations(
        &mut self,
        result: &mut RoundResult,
        outbox: &mut Outbox,
    ) -> Option<AgentId> {
        let mut observations = mem::take(&mut self.monitor.observations);
        let is_there = |id: &AgentId| observations.contains_key(id) && self.pool.get(*id).is_some();
        // A node that leaves the job is not given the round's result.
        let reporter = self
            .members()
            .map(|(id, _)| id)
            .filter(is_there)
            .min_by_key(|id| self.pool.departures.contains_key(id))?;
        let incidents = observations
            .values()
            .flat_map(|(_, it)| &it.gpu_incidents)
            .filter(|_| result.blame.is_some());
        let mut incidents = Vec::from_iter(incidents);
        incidents.sort_by_key(|incident| !incident.is_bad_gpu);
        result.gpu_incidents = incidents.into_iter().take(MAX_GPU_INCIDENTS).cloned().collect();
        let nodes = self.views(|id| observations.remove(&id).map(|(_, observation)| observation));
        let mut overview = diagnosis::overview(outbox.round, JobPhase::Stopping, nodes, ANY_WAIT);

        let workers = || overview.nodes.iter().flat_map(NodeView::workers);
        let calls = || workers().flat_map(|worker| &worker.calls);
        let has_timed_out = calls().any(|call| call.state == CallState::TimedOut);
        let longest_wait =
            calls().filter(|it| it.state != CallState::Left).map(|it| it.waited).max();
        let involves_waiting = match result.cause() {
            Some(Cause::Hung(_)) => true,
            Some(Cause::Failed(_)) => has_timed_out,
            _ => false,
        };
        if involves_waiting || matches!(result.cause(), Some(Cause::Lost(_))) {
            result.stalled_for = result.stalled_for.max(longest_wait.unwrap_or_default());
        }
        overview.diagnosis.take_if(|_| !involves_waiting);
        result.diagnosis = overview.diagnosis.clone().map(Box::new);
        result.reporter = self.pool.name_of(reporter).filter(|_| self.members().count() > 1);
        outbox.send(reporter, CoordinatorMessage::FinalOverview(without_members(overview)));

        let awaited = &result.diagnosis.as_ref()?.awaited;
        let first = awaited.iter().next()?;
        let (id, ranks) = self.members().find(|(_, ranks)| ranks.contains(&first))?;
        awaited.iter().all(|rank| ranks.contains(&rank)).then_some(id)
    }

    fn review_findings(&mut self, now: Duration, outbox: &mut Outbox) {
        if self.phase() != Some(Phase::Running) {
            return;
        }
        let mut is_anyone_waiting = false;
        let nodes = self.views(|id| {
            let (came, mut observation) = self.monitor.observations.get(&id)?.clone();
            let calls = observation.workers.iter_mut().flat_map(|worker| &mut worker.calls);
            for call in calls.filter(|call| call.state == CallState::Pending) {
                call.waited = call.waited.saturating_add(now - came);
                is_anyone_waiting |= call.waited < AWAITED_AFTER;
            }
            Some(observation)
        });
        let findings = Findings {
            awaited: diagnosis::diagnose(&nodes, &[], AWAITED_AFTER)
                .map(|it| it.awaited)
                .unwrap_or_default(),
            stragglers: diagnosis::stragglers(&nodes),
        };
        let slow =
            |findings: &Findings| Ranks::from_iter(findings.stragglers.iter().map(|it| it.rank));
        let last = &self.monitor.findings;
        if findings.awaited != last.awaited || slow(&findings) != slow(last) {
            outbox.broadcast(CoordinatorMessage::Findings(findings.clone()));
            self.monitor.findings = findings;
        }
        self.monitor.next_review = is_anyone_waiting.then_some(now + REVIEW_INTERVAL);
    }

    fn close_survey(&mut self, outbox: &mut Outbox) {
        let Some(OpenSurvey { mut askers, mut answers, .. }) = self.monitor.survey.take() else {
            return;
        };
        let phase = match &self.stage {
            Stage::Round(current) => match current.state.phase() {
                Phase::Planning => JobPhase::Preparing,
                Phase::Running if current.state.has_reached(Milestone::Training) => {
                    JobPhase::Training
                }
                Phase::Running => JobPhase::Running,
                Phase::Stopping => JobPhase::Stopping,
            },
            _ => JobPhase::WaitingForNodes,
        };
        let mut nodes = self.views(|id| answers.remove(&id));
        for id in self.pool.ids().filter(|&id| self.index_of(id).is_none()) {
            let is_left_out = self.pool.get(id).is_some_and(|node| node.is_left_out);
            nodes.push(NodeView {
                host: self.pool.host_by_id(id),
                index: None,
                state: if is_left_out { NodeState::LeftOut } else { NodeState::Spare },
                ranks: 0..0,
                observation: answers.remove(&id).map(|_| Observation::default()),
            });
        }
        let overview = diagnosis::overview(outbox.round, phase, nodes, AWAITED_AFTER);
        askers.retain(|&asker| self.pool.get(asker).is_some());
        outbox.send_to_each(askers, CoordinatorMessage::Overview(without_members(overview)));
    }

    fn views(&self, mut observe: impl FnMut(AgentId) -> Option<Observation>) -> Vec<NodeView> {
        let view = |(index, (id, ranks)): (u32, (AgentId, Range<u32>))| {
            let observation = observe(id);
            // A job of one meets itself before it knows how many workers it has.
            let observed = observation.as_ref().map_or(0, |it| it.workers.len() as u32);
            NodeView {
                host: self.pool.host_by_id(id),
                index: Some(index),
                state: if self.pool.get(id).is_some() {
                    NodeState::Active
                } else {
                    NodeState::Lost
                },
                ranks: ranks.start..ranks.end.max(ranks.start.saturating_add(observed)),
                observation,
            }
        };
        (0..).zip(self.members()).map(view).collect()
    }
}

/// Leaves out who is in each call's group, which only the diagnosis needed.
fn without_members(mut overview: Overview) -> Box<Overview> {
    let observations = overview.nodes.iter_mut().filter_map(|node| node.observation.as_mut());
    for call in observations.flat_map(|it| &mut it.workers).flat_map(|worker| &mut worker.calls) {
        if let Partners::Members { ranks, .. } = &mut call.partners {
            *ranks = Ranks::default();
        }
    }
    overview.into()
}
