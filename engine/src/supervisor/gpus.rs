//! Acting on the GPUs' health: a node with a bad GPU leaves the job, which goes on without it if it can.

use std::time::{Duration, Instant};

use muster_core::agent::Input;
use muster_core::types::{Cause, Ending, Round};

use super::Supervisor;
use super::node::Node;
use crate::gpu_watch::GpuWatch;
use crate::observe::{JOB_TARGET, describe_duration};

/// How long a restart waits for the driver to take back the old workers' memory.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(30);
const MEMORY_POLL: Duration = Duration::from_millis(50);
/// How long workers have to fail by themselves after a fatal error, and so to say what they saw.
const FATAL_ERROR_GRACE: Duration = Duration::from_secs(3);

impl Supervisor {
    /// Waits until the GPUs are ready for the round's workers, and leaves the job if one is bad.
    pub(super) fn ready_gpus(&mut self, round: Round) {
        let began = Instant::now();
        self.node.gpus.iter_mut().for_each(|gpus| gpus.refresh(began));
        loop {
            self.run_until(None, |node| {
                !node.is_awaiting_gpus() || node.agent.planning().is_none()
            });
            let Some(gpus) =
                self.node.gpus.as_mut().filter(|_| self.node.agent.planning().is_some())
            else {
                return;
            };
            match (gpus.unfitness(&self.node.host, false), gpus.memory_still_taken()) {
                // No other node can replace this one, so the first attempt is worth a try.
                (Some(problem), _)
                    if round == Round(0) && !self.node.is_elastic && !gpus.has_fatal_error() =>
                {
                    tracing::warn!(target: JOB_TARGET, event = "gpu_bad", "{problem}; if this attempt fails, no other will follow")
                }
                (Some(problem), _) => return self.abort(problem),
                (None, Some(_)) if began.elapsed() < MEMORY_TIMEOUT => {
                    self.run_until(Some(Instant::now() + MEMORY_POLL), |_| false);
                    self.node.gpus.iter_mut().for_each(|gpus| gpus.request(Instant::now()));
                    continue;
                }
                (None, Some((gpu, bytes))) => tracing::warn!(
                    target: JOB_TARGET,
                    event = "gpu_memory_taken",
                    "{} after the last attempt, GPU {gpu} still has {} MiB more in use than before it; starting all the same",
                    describe_duration(MEMORY_TIMEOUT),
                    bytes >> 20
                ),
                (None, None) => {}
            }
            return gpus.begin_attempt();
        }
    }

    pub(super) fn serve_gpus(&mut self, now: Instant) {
        let Node { gpus: Some(gpus), agent, workers, fatal_error_due, host, .. } = &mut self.node
        else {
            return;
        };
        gpus.serve(now);
        let is_running = workers.as_ref().is_some_and(|workers| !workers.is_ending());
        let due = fatal_error_due.unwrap_or(now + FATAL_ERROR_GRACE);
        *fatal_error_due =
            (is_running && gpus.has_fatal_error() && agent.leaving().is_none()).then_some(due);
        if agent.is_spare() || fatal_error_due.take_if(|due| now >= *due).is_some() {
            gpus.unfitness(host, false).into_iter().for_each(|problem| self.abort(problem));
        }
    }
}

impl Node {
    pub(super) fn is_awaiting_gpus(&self) -> bool {
        self.gpus.as_ref().and_then(GpuWatch::deadline).is_some()
    }

    /// Leaves the job if a GPU is bad, before the coordinator can decide on a restart.
    pub(super) fn judge_gpus(&mut self, now: Duration, ending: Ending) {
        let gpus = self
            .gpus
            .as_ref()
            .filter(|_| matches!(ending, Ending::Failed | Ending::Hung | Ending::Aborted));
        if let Some(problem) = gpus.and_then(|gpus| gpus.unfitness(&self.host, true)) {
            self.agent.handle(now, Input::Leave(Cause::aborted(problem)));
        }
    }
}
