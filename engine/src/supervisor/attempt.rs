//! From a round's plan to a group of workers that is ready to start, with its probes and standbys.

use std::io;
use std::time::{Duration, Instant};

use muster_core::agent::Input;
use muster_core::collective::Reach;
use muster_core::protocol::{AgentMessage, Assignment};
use muster_core::types::{HangRules, Round};

use super::node::Node;
use super::{Options, Supervisor};
use crate::control::{ControlSocket, SOCKET_VARIABLE};
use crate::gpu_watch::GpuWatch;
use crate::probe::Probes;
use crate::process::terminal::Terminal;
use crate::workers::standby::Standbys;
use crate::workers::{GroupSettings, Worker, WorkerGroup, may_take_terminal};

/// How long workers may run without a collective in sight before a stall timeout is called useless.
const NO_COLLECTIVES_NOTICE: Duration = Duration::from_secs(120);

impl Supervisor {
    /// Begins to keep standbys, if they are wanted and can behave exactly as cold workers would.
    pub(super) fn keep_standbys(&mut self, options: &Options) {
        // A caller has done its own imports, and with a seed every attempt must have the same ones.
        let is_possible = self.fork_server.as_ref().is_none_or(|it| it.can_fall_back_to_spawn());
        let wanted = options.standby.clone().filter(|_| is_possible && options.has_probes);
        let (scratch, template) = (self.scratch.path().to_owned(), self.template().cloned());
        self.node.standbys = wanted.map(|it| Standbys::new(it, scratch, template, Instant::now()));
    }

    pub(super) fn accept_plan(&mut self, round: Round, workers: Vec<Worker>, options: &Options) {
        let (services, workers): (Vec<_>, Vec<_>) =
            workers.into_iter().partition(|it| it.service.is_some());
        let count = workers.len();
        self.ready_gpus(round);
        match self.prepare_group(round, workers, services, options) {
            // The round has been called off meanwhile.
            Ok(_) if self.node.is_plan_wanted || self.node.agent.planning().is_none() => {}
            Ok((control, group)) => {
                (self.node.control, self.node.workers) = (Some(control), Some(group));
                self.note_bystanders();
                self.collectives_due = options
                    .hang_rules
                    .stall_timeout
                    .map(|_| Instant::now() + NO_COLLECTIVES_NOTICE);
                self.tell(Input::Planned { workers: count });
            }
            Err(error) => self.abort(format!("cannot open a socket for the workers: {error}")),
        }
    }

    pub(super) fn group_settings(&self, options: &Options, is_step: bool) -> GroupSettings {
        let round = self.node.agent.round();
        GroupSettings {
            round,
            host: options.host.clone(),
            is_step,
            may_restart: self.node.is_elastic || round.0 < options.policy.max_restarts,
            awaits_chief: !is_step && self.node.agent.awaits_chief(),
            reads_output: options.logs.is_some()
                || !options.metrics.is_empty()
                || options.progress.is_some()
                || options.hang_rules.start_timeout.or(options.policy.hang_timeout).is_some(),
            logs: options.logs.clone().filter(|_| !is_step),
            fork_server: self.fork_server.clone(),
            redact: self.redact,
        }
    }

    pub(super) fn serve_probes(&mut self, now: Instant) {
        let Some(probes) = self.node.workers.as_mut().and_then(|it| it.probes.as_mut()) else {
            return;
        };
        probes.serve(now);
        for (worker, steps) in probes.take_imports() {
            self.node.standbys.iter_mut().for_each(|it| it.learn(Some(worker), &steps, now));
        }
        if self.collectives_due.take_if(|due| now >= *due).is_some()
            && !probes.has_seen_collectives()
        {
            tracing::warn!(
                "--stall-timeout has no effect so far, since muster sees no collective on this node\n\
                 For a framework that does not show them, use --hang-timeout with --progress."
            );
        }
    }

    pub(super) fn serve_standbys(&mut self, now: Instant) {
        self.node.standbys.iter_mut().for_each(|standbys| standbys.serve(now));
        self.note_bystanders();
    }

    /// What the first node's workers import, if that has changed since the spares were last told.
    pub(super) fn imports_for_spares(&mut self) -> Option<AgentMessage> {
        let is_wanted = self.node.is_elastic && self.node.workers.is_some() && self.is_first_node();
        let standbys = self.node.standbys.as_mut().filter(|_| is_wanted)?;
        standbys.take_news_for_spares(Instant::now()).map(AgentMessage::Imports)
    }

    /// Tells the workers' group which children are not its own.
    fn note_bystanders(&mut self) {
        let Node { workers: Some(workers), standbys, gpus, .. } = &mut self.node else { return };
        workers.bystanders = standbys
            .iter()
            .flat_map(Standbys::pids)
            .chain(gpus.as_ref().and_then(GpuWatch::pid))
            .collect();
    }

    fn prepare_group(
        &mut self,
        round: Round,
        mut workers: Vec<Worker>,
        services: Vec<Worker>,
        options: &Options,
    ) -> io::Result<(ControlSocket, WorkerGroup)> {
        if let Some(server) = self.node.standbys.as_ref().and_then(Standbys::fork_server) {
            self.fork_server = Some(server);
        }
        let settings = self.group_settings(options, false);
        let has_terminal = may_take_terminal(&workers, settings.reads_output)
            && Terminal::in_foreground().is_some();
        let wants_standbys = self.node.standbys.is_some() && settings.may_restart;
        if wants_standbys && has_terminal {
            tracing::debug!(
                event = "no_standby",
                "restarts will be cold: the worker has the terminal"
            );
        }
        // Standbys are modelled on the workers as planned, without this round's sockets.
        let models = if wants_standbys && !has_terminal { workers.clone() } else { Vec::new() };

        let control = ControlSocket::open(
            round,
            self.reach(workers.len(), options),
            workers.iter().map(|it| it.rank),
        )?;
        for worker in &mut workers {
            worker.process.set.push((SOCKET_VARIABLE.into(), control.address().into()));
        }
        let processes = workers.iter_mut().map(|worker| &mut worker.process);
        let probes = options
            .has_probes
            .then(|| Probes::open(processes, self.scratch.path(), !models.is_empty()));
        let probes = probes.and_then(|opened| {
            opened.inspect_err(|error| tracing::warn!("going on without probes: {error}")).ok()
        });

        self.node.standbys.iter_mut().for_each(|standbys| standbys.order(&workers, Instant::now()));
        self.run_until(None, |node| {
            node.agent.planning().is_none()
                || !node.standbys.as_ref().is_some_and(Standbys::is_ordering)
        });
        let warm =
            self.node.standbys.as_mut().map(|it| it.take_workers(&workers)).unwrap_or_default();
        self.node.standbys.iter_mut().for_each(|standbys| standbys.expect(&models, Instant::now()));

        let mut group = WorkerGroup::new(workers, services, settings)?;
        (group.probes, group.warm) = (probes, warm);
        let HangRules { stall_timeout, start_timeout, .. } = options.hang_rules;
        let limit = options.policy.hang_timeout.or(stall_timeout).or(start_timeout);
        group.probes.iter_mut().for_each(|probes| probes.is_hang_watched = limit.is_some());
        Ok((control, group))
    }

    fn reach(&self, workers: usize, options: &Options) -> Reach {
        match self.node.assignment() {
            Some(Assignment { own, world, .. }) if own.index == 0 => {
                Reach::Root { world_size: world.world_size }
            }
            Some(_) => Reach::Link,
            None if options.has_other_nodes => Reach::CutOff,
            None => Reach::Root { world_size: workers as u32 },
        }
    }
}
