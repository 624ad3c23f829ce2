//! The programs that run beside one attempt's workers, and have no rank.
//!
//! A service starts before the workers, and lasts until the last of them has gone, so that none
//! loses it while it saves. It may exit with status 0 at any time. Any other end fails the attempt.

use muster_core::agent::WorkerEvent;
use muster_core::types::{Exit, FailedWorker, Signal};
use rustix::process::Pid;

use super::WorkerGroup;
use crate::output::{Route, Router, Stream};
use crate::process::SignalExt;
use crate::process::spawn::{self, Attachment};
use crate::workers::Worker;
use crate::workers::evidence::Evidence;

pub(super) struct Services {
    planned: Vec<Worker>,
    /// The process of each one that the workers may still need, and its place in the plan.
    running: Vec<(Pid, usize)>,
    failure: Option<Failure>,
}

struct Failure {
    index: usize,
    exit: Exit,
    start_error: Option<String>,
}

impl Services {
    pub(super) fn new(planned: Vec<Worker>) -> Self {
        Self { planned, running: Vec::new(), failure: None }
    }

    pub(super) fn needed(&self) -> impl Iterator<Item = Pid> {
        self.running.iter().map(|(pid, _)| *pid)
    }

    pub(super) fn has(&self, pid: Pid) -> bool {
        self.needed().any(|own| own == pid)
    }

    /// From here on the services are orphans of the attempt, and are killed if they linger.
    pub(super) fn stop(&mut self) {
        self.running.drain(..).for_each(|(group, _)| Signal::TERM.send_to_group(group));
    }
}

impl WorkerGroup {
    pub(super) fn start_services(&mut self, router: &mut Router) {
        for index in 0..self.services.planned.len() {
            let service = &self.services.planned[index];
            let child = match spawn::spawn(&service.process, &[], Attachment::Pipes) {
                Ok(child) => child,
                Err(error) => {
                    let (exit, start_error) = (Exit::Code(error.status()), Some(error.to_string()));
                    return self.fail_for(Failure { index, exit, start_error });
                }
            };
            for (fd, stream) in child.pipes.into_iter().flatten().zip(Stream::BOTH) {
                let source = router.add(&Route {
                    attempt: self.settings.round.0,
                    rank: service.rank,
                    name: service.service.as_deref(),
                    stream,
                    // The job's stdout is the workers' alone.
                    console: Some(Stream::Stderr),
                    tag: Some(&service.tag),
                    logs: self.settings.logs.as_ref(),
                });
                self.pipes.add(fd, self.workers.len() + index, stream, source);
            }
            self.services.running.push((child.pid, index));
        }
    }

    pub(super) fn on_service_exit(&mut self, pid: Pid, exit: Exit, router: &mut Router) {
        let ended = self.services.running.extract_if(.., |(own, _)| *own == pid).next();
        let Some((_, index)) = ended else { return };
        self.pipes.note_exit(self.workers.len() + index, exit, router, &mut self.inputs);
        if exit.status() != 0 && !self.is_ending {
            self.fail_for(Failure { index, exit, start_error: None });
        }
    }

    fn fail_for(&mut self, failure: Failure) {
        if self.services.failure.is_none() {
            self.tell(WorkerEvent::ServiceFailed(failure.exit));
            self.services.failure = Some(failure);
        }
    }

    pub(super) fn failed_service(&self) -> Option<FailedWorker> {
        let Failure { index, exit, start_error } = self.services.failure.as_ref()?;
        let service = &self.services.planned[*index];
        let evidence = match start_error {
            Some(error) => Evidence { message: Some(error.clone()), lines: Vec::new() },
            None => Evidence::gather(self.pipes.transcript(self.workers.len() + index), None),
        };
        let (message, lines) = evidence.quote(self.settings.redact);
        Some(FailedWorker {
            host: self.settings.host.as_str().into(),
            service: service.service.as_deref().map(Into::into),
            rank: service.rank,
            local_rank: service.local_rank,
            device: None,
            exit: *exit,
            has_started: start_error.is_none(),
            is_out_of_memory: false,
            message,
            lines,
        })
    }
}
