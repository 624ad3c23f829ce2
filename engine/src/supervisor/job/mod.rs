//! The loop between the state machine and the system. It decides nothing.

mod relay;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::crew::Crew;
use super::peers::Peers;
use super::stopping::Stopping;
use super::{Attempt, Ending, Options, Outcome, Supervisor, Worker, summary, wait};
use crate::NEWS;
use crate::exchange::{Exchange, Reach, SOCKET_VARIABLE};
use crate::output::Stream;
use crate::policy::{Action, Event, Machine, Notice, Verdict};
use crate::process::Signal;
use crate::process::inbox::Message;
use relay::Heard;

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
    /// That of the latest attempt. It outlasts the crew, since other members' workers may.
    exchange: Option<Exchange>,
    heard: Heard,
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
        let machine = match (&supervisor.peers, purpose) {
            (Some(_), Purpose::Work) => Machine::among_others(options.policy.clone()),
            _ => Machine::new(options.policy.clone()),
        };
        Self {
            machine: machine.under(supervisor.scheduler),
            supervisor,
            purpose,
            options,
            workers,
            crew: None,
            exchange: None,
            heard: Heard::default(),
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
            self.flush_exchange();
            let actions = self.machine.decide(self.clock());
            if actions.is_empty()
                && !self.hear_peers()
                && let Err(error) = self.wait()
            {
                self.sever();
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

        let Supervisor { started, inbox, router, peers, .. } = &mut *self.supervisor;
        let decision = self.machine.deadline().and_then(|after| started.checked_add(after));
        let next_poll = self.crew.as_ref().and_then(Crew::next_poll);
        let deadline = [decision, router.deadline(), next_poll];
        let fds = ([router.waker()].into_iter().chain(inbox.fds()))
            .chain(self.exchange.as_ref().map(Exchange::fd))
            .chain(peers.as_ref().map(|peers| peers.link.as_fd()));
        let pipes = self.crew.as_mut().map(|crew| crew.pipes.watch(router));
        let has_pipes = pipes.is_some();
        let ready =
            wait::readable(pipes.into_iter().chain(fds), deadline.into_iter().flatten().min())?;
        let (pipes_ready, others_ready) = ready.split_at(has_pipes.into());

        let now = Instant::now();
        if let Some(crew) = &mut self.crew {
            if pipes_ready == [true] {
                crew.read_output(router, now);
            }
            crew.poll(now);
        }
        router.tick(now);
        if others_ready[0] {
            router.on_wake();
        }
        if others_ready[1..].contains(&true) {
            self.read_messages();
            self.exchange.iter_mut().for_each(Exchange::serve);
            self.supervisor.peers.iter_mut().for_each(Peers::fetch);
        }
        Ok(())
    }

    fn read_messages(&mut self) {
        let mut messages = mem::take(&mut self.supervisor.unread);
        messages.extend(self.supervisor.inbox.read(Instant::now()));
        for message in messages {
            match message {
                Message::Signal(signal) => self.observe(Event::Signal(signal)),
                Message::Key(signal) => self.observe(Event::Key(signal)),
                Message::Suspended => self.observe(Event::Suspended),
                Message::Resumed => self.observe(Event::Resumed),
                Message::GuardDied => {
                    self.sever();
                    self.observe(Event::GuardDied);
                }
                Message::Child => self.reap(),
            }
        }
    }

    fn reap(&mut self) {
        if let Some(crew) = &mut self.crew {
            crew.reap(&mut self.supervisor.router);
            if self.is_killing {
                crew.kill();
            }
        }
    }

    fn hear_crew(&mut self) {
        let events = self.crew.as_mut().map(Crew::take_events).unwrap_or_default();
        for event in events {
            if let (Event::Exited { worker, exit }, Some(crew), Some(exchange)) =
                (event, &self.crew, &mut self.exchange)
            {
                exchange.on_exit(crew.rank_of(worker), exit);
            }
            self.observe(event);
        }
    }

    fn perform(&mut self, action: Action) {
        self.is_stopping |=
            matches!(action, Action::Stop(_) | Action::Follow(_) | Action::DumpStacks);
        self.is_killing |= action == Action::Kill;
        match (action, &mut self.crew) {
            (Action::Start { attempt }, _) => self.start(attempt),
            (Action::Announce(notice), _) => self.announce(notice),
            (Action::Tell(word), _) => self.tell(word),
            (Action::Conclude(verdict), _) => self.conclude(verdict),
            (Action::Forward(signal), Some(crew)) => crew.forward(signal),
            (Action::Suspend, Some(crew)) => crew.suspend(),
            (Action::Resume, Some(crew)) => crew.resume(),
            (Action::DumpStacks, Some(crew)) => crew.dump_stacks(),
            (Action::Stop(signal), Some(crew)) => crew.stop(signal, Stopping::begin),
            (Action::Follow(signal), Some(crew)) => crew.stop(signal, Stopping::follow),
            (Action::StopStrays, Some(crew)) => crew.signal_all(Signal::TERM),
            (Action::Kill, Some(crew)) => crew.kill(),
            (Action::Finish { .. }, _) | (_, None) => {}
        }
    }

    fn start(&mut self, attempt: u32) {
        match self.assemble(attempt) {
            Ok(crew) => self.crew = Some(crew),
            Err(refusal) => self.abort(refusal),
        }
        // Signals that came meanwhile are about the workers that have just started.
        self.hear_crew();
        self.read_messages();
    }

    fn assemble(&mut self, attempt: u32) -> Result<Crew, String> {
        let give_up = |ending: Ending| {
            tracing::error!(target: NEWS, "{ending}, while muster was planning a restart");
            ending.status_before_start()
        };
        let mut workers = match attempt {
            0 => (self.workers)(attempt)?,
            _ => {
                self.supervisor.watch(&self.options.policy, give_up, || (self.workers)(attempt))?
            }
        };
        let exchange = (self.purpose == Purpose::Work).then(|| self.open_exchange(&mut workers));
        self.exchange = exchange
            .transpose()
            .map_err(|error| format!("cannot open a socket for the workers: {error}"))?;
        Crew::start(attempt, workers, self.purpose, self.options, self.supervisor)
            .map_err(|error| format!("cannot watch the workers' output: {error}"))
    }

    /// Opens the exchange of one attempt, and tells the workers where it is.
    fn open_exchange(&self, workers: &mut [Worker]) -> io::Result<Exchange> {
        let reach = match &self.supervisor.peers {
            Some(peers) => peers.reach,
            None if self.options.has_other_members => Reach::CutOff,
            None => Reach::Hub { world_size: workers.len() as u32 },
        };
        let exchange = Exchange::open(reach, workers.iter().map(|worker| worker.rank))?;
        for worker in workers {
            worker.process.set.push((SOCKET_VARIABLE.into(), exchange.address().into()));
        }
        Ok(exchange)
    }

    fn conclude(&mut self, verdict: Verdict) {
        (self.is_stopping, self.is_killing) = (false, false);
        let Some(crew) = self.crew.take() else { return };
        let onset = verdict.onset.unwrap_or_default();
        let Supervisor { router, redact, .. } = &mut *self.supervisor;
        let attempt = crew.conclude(verdict, &self.options.host, router, redact);
        if let (Some(peers), Some(failure), Purpose::Work) =
            (&self.supervisor.peers, &attempt.failure, self.purpose)
        {
            peers.report_failure(failure, self.clock().saturating_sub(onset));
        }
        self.attempts.push(attempt);
    }

    fn announce(&mut self, notice: Notice) {
        if let Notice::Restarting { .. } = notice {
            self.adopt_verdict();
            self.error = None;
            if let Some(last) = self.attempts.last() {
                tracing::error!(target: NEWS, "{}", summary::of_attempt(last));
            }
        }
        let words = summary::of_notice(notice, &self.options.policy, &self.heard.halt);
        match notice {
            Notice::OthersNotReady | Notice::OthersNotDone => {
                tracing::info!(target: NEWS, "{words}")
            }
            _ => tracing::warn!(target: NEWS, "{words}"),
        }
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

    fn outcome(mut self, ending: Ending, status: u8) -> Outcome {
        self.adopt_verdict();
        Outcome {
            ending,
            status,
            metrics: self.supervisor.router.collect(&[]),
            attempts: self.attempts,
            error: self.error,
            purpose: self.purpose,
        }
    }
}
