//! Reports on the job to the coordinator, to `muster status` and to the file of events.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, mem};

use muster_core::collective::Caller;
use muster_core::diagnosis::{self, AWAITED_AFTER};
use muster_core::event::Event;
use muster_core::protocol::{AgentMessage, SURVEY_TIMEOUT};
use muster_core::types::{
    GpuStatus, JobPhase, MetricSummary, NodeState, NodeView, Observation, Overview, Round,
};

use super::Supervisor;
use crate::observe::{self, EventKind, EventRecord};
use crate::output::{Journal, Series};
use crate::status::{LocalStatus, Question, RunningJob, Status, StatusSocket};
use crate::workers::WorkerGroup;

/// How long the coordinator's overview may take, beyond its own wait for the nodes.
const OVERVIEW_MARGIN: Duration = Duration::from_millis(450);

#[derive(Default)]
pub(super) struct Monitoring {
    host: String,
    socket: Option<StatusSocket>,
    journal: Option<Journal>,
    /// The round of the latest event, which the agent may be ahead of.
    round: Round,
    /// The callers that the survey under way is for, what they want, and when they get this node's
    /// own answer instead.
    surveying: Option<(Vec<Caller>, Question, Instant)>,
    /// Those that want more than that survey gives.
    queued: Vec<(Caller, Question)>,
}

impl Monitoring {
    /// Readable when there is a caller.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(StatusSocket::fd)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let retry = self.socket.as_ref().and_then(StatusSocket::deadline);
        retry.into_iter().chain(self.surveying.as_ref().map(|&(.., due)| due)).min()
    }

    /// Gives the last events a moment to reach their file.
    pub(super) fn close(&mut self) {
        (self.socket, self.journal) = (None, None);
    }
}

impl Supervisor {
    /// Answers `muster status` from now on, as `host`. Gives the job, for another thread to ask.
    pub fn open_status_socket(&mut self, host: &str) -> io::Result<RunningJob> {
        let socket = StatusSocket::open(self.make_scratch_directory()?)?;
        self.monitoring.host = host.into();
        Ok(self.monitoring.socket.insert(socket).job())
    }

    /// Keeps the job's events from now on, as `host`, for [`Self::write_events_to`].
    pub fn keep_events(&mut self, host: &str) {
        if self.monitoring.journal.is_none() {
            (self.monitoring.host, self.monitoring.journal) =
                (host.into(), Some(self.router.open_journal()));
            self.record(EventKind::JobStarted);
        }
    }

    /// Appends the events to this file. Only the first call counts.
    pub fn write_events_to(&mut self, path: PathBuf) {
        self.monitoring.journal.iter_mut().for_each(|journal| journal.name(path.clone()));
    }

    /// Records the last event. `message` must have no secrets.
    pub fn record_end(&mut self, status: u8, message: Option<String>) {
        self.record(EventKind::JobEnded { status, message });
    }

    /// Passes on what is new. Says whether the coordinator was told anything.
    pub(super) fn monitor(&mut self) -> bool {
        mem::take(&mut self.node.events).into_iter().for_each(|event| self.on_event(event));
        if let Some(overview) = self.node.overview.take() {
            self.answer_callers(Some(*overview));
        }
        let messages =
            [self.next_question(), self.survey_answer(), self.change(), self.imports_for_spares()];
        messages.into_iter().flatten().map(|message| self.node.send(message)).count() > 0
    }

    pub(super) fn serve_status(&mut self, now: Instant) {
        for (caller, question) in
            self.monitoring.socket.iter_mut().flat_map(StatusSocket::serve).collect::<Vec<_>>()
        {
            match &mut self.monitoring.surveying {
                _ if question == Question::Local => {
                    let status = Status { local: self.local_status(), ..Status::default() };
                    self.monitoring.socket.iter_mut().for_each(|it| it.answer(&[caller], &status));
                }
                Some((callers, asked, _)) if question <= *asked => callers.push(caller),
                _ => self.monitoring.queued.push((caller, question)),
            }
        }
        if self.monitoring.surveying.as_ref().is_some_and(|&(.., due)| now >= due) {
            self.answer_callers(None);
        }
    }

    fn on_event(&mut self, event: Event) {
        match &event {
            &Event::Planning { round } => self.monitoring.round = round,
            Event::Training => {
                self.node.standbys.iter_mut().for_each(|it| it.note_training(Instant::now()))
            }
            // Every node gets the findings, and only the first logs them.
            Event::Findings(findings) if self.is_first_node() => {
                observe::log_stragglers(&self.node.history.findings, findings)
            }
            _ => {}
        }
        if self.monitoring.journal.is_some() {
            EventKind::of(&event).into_iter().for_each(|kind| self.record(kind));
        }
        let now = self.clock();
        self.node.history.record(now, event);
    }

    fn record(&mut self, kind: EventKind) {
        if let Some(journal) = &mut self.monitoring.journal {
            journal.write(EventRecord::line(kind, &self.monitoring.host, self.monitoring.round));
        }
    }

    pub(super) fn is_first_node(&self) -> bool {
        !self.node.agent.is_spare()
            && self.node.agent.assignment().is_some_and(|it| it.own.index == 0)
    }

    /// Starts a survey for the callers that wait for one.
    fn next_question(&mut self) -> Option<AgentMessage> {
        let Monitoring { surveying: surveying @ None, queued, .. } = &mut self.monitoring else {
            return None;
        };
        let question = queued.iter().map(|&(_, question)| question).max()?;
        let callers = queued.drain(..).map(|(caller, _)| caller).collect();
        *surveying = Some((callers, question, Instant::now() + SURVEY_TIMEOUT + OVERVIEW_MARGIN));
        let agent = &self.node.agent;
        if self.node.is_finished() || agent.assignment().is_none() && !agent.is_spare() {
            self.answer_callers(None);
            return None;
        }
        Some(AgentMessage::WantsSurvey { wants_stacks: question == Question::Stacks })
    }

    fn survey_answer(&mut self) -> Option<AgentMessage> {
        let is_collecting = self.node.probes().is_some_and(|probes| probes.is_collecting_stacks());
        let survey = self.node.survey.take_if(|survey| !(survey.wants_stacks && is_collecting))?;
        let observation = self.observe(survey.wants_stacks);
        self.node
            .probes()
            .filter(|_| !is_collecting)
            .into_iter()
            .for_each(|probes| probes.forget_answers());
        Some(AgentMessage::Surveyed(survey.number, observation.into()))
    }

    fn change(&mut self) -> Option<AgentMessage> {
        let has_changed = self.node.probes()?.take_change();
        let workers = self.node.workers.as_ref().filter(|it| has_changed && !it.is_ending())?;
        Some(AgentMessage::Observed(self.with_throttling(workers.observe(false)).into()))
    }

    fn with_throttling(&self, mut observation: Observation) -> Observation {
        for (worker, gpus) in observation.workers.iter_mut().zip(self.node.gpus.iter().cycle()) {
            worker.throttled_by = gpus.throttled_by(&worker.gpus, Instant::now());
        }
        observation
    }

    fn gpu_statuses(&self) -> Vec<GpuStatus> {
        self.node.gpus.as_ref().map(|gpus| gpus.statuses(Instant::now())).unwrap_or_default()
    }

    fn observe(&self, with_stacks: bool) -> Observation {
        self.with_throttling(Observation {
            gpus: self.gpu_statuses(),
            metrics: self.metrics(),
            time_spent: self
                .is_first_node()
                .then(|| self.node.history.goodput(self.clock()).time_spent),
            ..self.node.workers.as_ref().map(|it| it.observe(with_stacks)).unwrap_or_default()
        })
    }

    fn metrics(&self) -> Vec<MetricSummary> {
        let summary = |series: &Series| {
            Some(MetricSummary {
                name: series.name.as_str().into(),
                rank: series.rank?,
                last: (self.redact)(series.last.as_deref()?).into(),
                sparkline: series.sparkline(Series::SPARKLINE_WIDTH).into(),
            })
        };
        self.router.series().filter_map(summary).collect()
    }

    /// Answers the waiting callers. Without the coordinator's `overview`, they get one of this node
    /// alone.
    fn answer_callers(&mut self, overview: Option<Overview>) {
        let Some((callers, question, _)) = self.monitoring.surveying.take() else { return };
        let (local, is_whole) = (self.local_status(), overview.is_some());
        let overview = overview.unwrap_or_else(|| {
            let own = self.node.agent.assignment().filter(|_| !local.is_spare).map(|it| &it.own);
            let view = NodeView {
                host: local.host.clone(),
                index: own.map(|own| own.index),
                state: if local.is_spare { NodeState::Spare } else { NodeState::Active },
                ranks: own.map_or(0..0, |own| own.ranks.clone()),
                observation: Some(self.observe(question == Question::Stacks)),
            };
            // One node cannot tell who is awaited.
            Overview {
                diagnosis: None,
                ..diagnosis::overview(local.round, local.phase, vec![view], AWAITED_AFTER)
            }
        });
        let status = Status { local, overview, is_whole };
        self.monitoring.socket.iter_mut().for_each(|socket| socket.answer(&callers, &status));
    }

    fn local_status(&self) -> LocalStatus {
        let (agent, history) = (&self.node.agent, &self.node.history);
        let phase = match history.phase() {
            _ if self.node.workers.as_ref().is_some_and(WorkerGroup::is_ending) => {
                JobPhase::Stopping
            }
            Some(phase) => phase,
            None if history.absence.is_some()
                || agent.assignment().is_none() && !agent.is_spare() =>
            {
                JobPhase::WaitingForNodes
            }
            None => JobPhase::Preparing,
        };
        let world = self.node.assignment().map(|assignment| &assignment.world);
        let own_count = self.node.workers.as_ref().map_or(0, |workers| workers.len() as u32);
        LocalStatus {
            host: self.monitoring.host.as_str().into(),
            job: self.node.job.clone(),
            round: agent.round(),
            phase,
            is_spare: agent.is_spare(),
            nodes: world.map_or(u32::from(!self.node.has_peers), |world| world.node_count),
            world_size: world.map_or(own_count, |world| world.world_size),
            absence: history.absence.clone(),
            findings: history.findings.clone(),
            time_spent: history.goodput(self.clock()).time_spent,
            restarts: history.restarts(),
            gpus: self.gpu_statuses(),
            metrics: self.metrics(),
        }
    }
}
