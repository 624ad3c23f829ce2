//! The loop between the state machine and the system. It decides nothing.

use std::time::{Duration, Instant};
use std::{io, mem};

use super::crew::Crew;
use super::{Attempt, Ending, Options, Outcome, Supervisor, Worker, summary, wait};
use crate::exchange::{Exchange, Reach, SOCKET_VARIABLE};
use crate::output::Stream;
use crate::policy::{Action, Event, Machine, Notice};
use crate::process::Signal;
use crate::process::inbox::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    SetUp,
    Work,
}

impl Purpose {
    /// stdout is for the workers alone.
    pub(super) fn console_for(self, stream: Stream) -> Stream {
        if self == Self::SetUp { Stream::Stderr } else { stream }
    }
}

pub(super) struct Job<'a> {
    supervisor: &'a mut Supervisor,
    purpose: Purpose,
    options: &'a Options,
    workers: &'a mut dyn FnMut(u32) -> Result<Vec<Worker>, String>,
    machine: Machine,
    /// The attempt that is under way.
    crew: Option<Crew>,
    is_stopping: bool,
    is_killing: bool,
    attempts: Vec<Attempt>,
    /// Why muster could not go on.
    error: Option<String>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        supervisor: &'a mut Supervisor,
        purpose: Purpose,
        options: &'a Options,
        workers: &'a mut dyn FnMut(u32) -> Result<Vec<Worker>, String>,
    ) -> Self {
        Self {
            supervisor,
            purpose,
            options,
            workers,
            machine: Machine::new(options.policy.clone()),
            crew: None,
            is_stopping: false,
            is_killing: false,
            attempts: Vec::new(),
            error: None,
        }
    }

    pub(super) fn run(mut self) -> Outcome {
        self.supervisor.router.collect(&self.options.metrics);
        if let Err(error) = self.supervisor.inbox.listen() {
            self.abort(format!("cannot handle signals: {error}"));
        }
        self.read_messages();
        loop {
            self.hear_crew();
            let actions = self.machine.decide(self.clock());
            if actions.is_empty()
                && let Err(error) = self.wait()
            {
                self.abort(format!("cannot wait for the workers: {error}"));
            }
            for action in actions {
                if let Action::Finish { ending, status } = action {
                    return self.outcome(ending, status);
                }
                self.perform(action);
            }
        }
    }

    /// Sleeps until something happens, and tells the machine.
    fn wait(&mut self) -> io::Result<()> {
        let is_blocked = self.supervisor.router.check_queues(self.is_stopping);
        self.observe(Event::OutputBlocked(is_blocked));

        let Supervisor { started, inbox, router, .. } = &mut *self.supervisor;
        let decision = self.machine.deadline().and_then(|after| started.checked_add(after));
        let deadline = decision.into_iter().chain(router.deadline()).min();
        let pipes = self.crew.as_ref().map(|crew| crew.pipes.wanted(router)).unwrap_or_default();
        let (pipes, fds): (Vec<usize>, Vec<_>) = pipes.into_iter().unzip();
        let exchange = self.crew.as_ref().and_then(|crew| crew.exchange.as_ref()).map(Exchange::fd);
        let fds = fds.into_iter().chain([router.waker()]).chain(inbox.fds()).chain(exchange);
        let ready = wait::readable(fds, deadline)?;
        let (pipes_ready, others_ready) = ready.split_at(pipes.len());

        let now = Instant::now();
        if let Some(crew) = &mut self.crew {
            for (&pipe, _) in pipes.iter().zip(pipes_ready).filter(|&(_, &is_ready)| is_ready) {
                let events = crew.pipes.read(pipe, router, now);
                events.into_iter().for_each(|event| self.machine.observe(now - *started, event));
            }
        }
        router.tick(now);
        if others_ready[0] {
            router.on_wake();
        }
        if others_ready[1..].contains(&true) {
            self.read_messages();
            self.serve_exchange();
        }
        Ok(())
    }

    /// Also after a reaping, since an exit fails the exchange that others wait in.
    fn serve_exchange(&mut self) {
        if let Some(exchange) = self.crew.as_mut().and_then(|crew| crew.exchange.as_mut()) {
            exchange.serve();
            exchange.flush();
        }
    }

    fn read_messages(&mut self) {
        let mut messages = mem::take(&mut self.supervisor.unread);
        messages.extend(self.supervisor.inbox.read(Instant::now()));
        for message in messages {
            match message {
                Message::Signal(signal) => self.observe(Event::Signal(signal)),
                Message::Suspended => self.observe(Event::Suspended),
                Message::Resumed => self.observe(Event::Resumed),
                Message::GuardDied => self.observe(Event::GuardDied),
                Message::Child => self.reap(),
            }
        }
    }

    fn reap(&mut self) {
        if let Some(crew) = &mut self.crew {
            crew.reap();
            if self.is_killing {
                crew.kill();
            }
        }
    }

    fn hear_crew(&mut self) {
        let events = self.crew.as_mut().map(Crew::take_events).unwrap_or_default();
        events.into_iter().for_each(|event| self.observe(event));
    }

    fn perform(&mut self, action: Action) {
        self.is_stopping |= matches!(action, Action::Stop(_) | Action::DumpStacks);
        self.is_killing |= action == Action::Kill;
        match (action, &mut self.crew) {
            (Action::Start { attempt }, _) => self.start(attempt),
            (Action::Announce(notice), _) => self.announce(notice),
            (Action::Forward(signal), Some(crew)) => crew.forward(signal),
            (Action::Suspend, Some(crew)) => crew.suspend(),
            (Action::Resume, Some(crew)) => crew.resume(),
            (Action::DumpStacks, Some(crew)) => crew.dump_stacks(),
            (Action::Stop(signal), Some(crew)) => crew.stop(signal),
            (Action::StopStrays, Some(crew)) => crew.signal_all(Signal::TERM),
            (Action::Kill, Some(crew)) => crew.kill(),
            (Action::Conclude(verdict), crew) => {
                let router = &mut self.supervisor.router;
                self.attempts.extend(crew.take().map(|crew| crew.conclude(verdict, router)));
                (self.is_stopping, self.is_killing) = (false, false);
            }
            (Action::Finish { .. }, _) | (_, None) => {}
        }
    }

    fn start(&mut self, attempt: u32) {
        match self.assemble(attempt) {
            Ok(crew) => self.crew = Some(crew),
            Err(refusal) => self.abort(refusal),
        }
    }

    fn assemble(&mut self, attempt: u32) -> Result<Crew, String> {
        let mut workers = (self.workers)(attempt)?;
        let exchange = (self.purpose == Purpose::Work).then(|| self.open_exchange(&mut workers));
        let exchange = exchange
            .transpose()
            .map_err(|error| format!("cannot open a socket for the workers: {error}"))?;
        Ok(Crew::start(attempt, workers, exchange, self.purpose, self.options, self.supervisor))
    }

    /// Opens the exchange of one attempt, and tells the workers where it is.
    fn open_exchange(&self, workers: &mut [Worker]) -> io::Result<Exchange> {
        let reach = match self.options.has_other_members {
            true => Reach::CutOff,
            false => Reach::Hub { world_size: workers.len() as u32 },
        };
        let exchange = Exchange::open(reach, workers.iter().map(|worker| worker.rank))?;
        for worker in workers {
            worker.process.set.push((SOCKET_VARIABLE.into(), exchange.address().into()));
        }
        Ok(exchange)
    }

    fn announce(&mut self, notice: Notice) {
        if let (Notice::Restarting { .. }, Some(attempt)) = (notice, self.attempts.last()) {
            self.supervisor.say(&summary::of_attempt(attempt, &self.options.host));
        }
        self.supervisor.say(&summary::of_notice(notice, &self.options.policy));
    }

    fn abort(&mut self, error: String) {
        self.error.get_or_insert(error);
        self.observe(Event::Aborted);
    }

    fn observe(&mut self, event: Event) {
        self.machine.observe(self.clock(), event);
    }

    fn clock(&self) -> Duration {
        self.supervisor.started.elapsed()
    }

    fn outcome(self, ending: Ending, status: u8) -> Outcome {
        Outcome {
            ending,
            status,
            host: self.options.host.clone(),
            metrics: self.supervisor.router.collect(&[]),
            attempts: self.attempts,
            error: self.error,
            purpose: self.purpose,
        }
    }
}
