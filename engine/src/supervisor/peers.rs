//! The other members of the job: meeting them, and sharing their fate outside an attempt.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::job::Purpose;
use super::{Ending, Failure, Options, Outcome, Supervisor, account, wait};
use crate::NEWS;
use crate::exchange::Reach;
use crate::link::{Blame, Cause, Link, Meeting, News, Order, Paragraph, Report, Seat, Verdict};
use crate::process::Signal;

/// How long a member that is leaving waits for a hub that does not answer.
const FAREWELL: Duration = Duration::from_secs(3);

pub(super) struct Peers {
    pub(super) link: Link,
    pub(super) reach: Reach,
    unread: VecDeque<News>,
    /// Whether the last verdict has been taken.
    is_over: bool,
}

impl Peers {
    /// Takes in what the link has brought.
    pub(super) fn fetch(&mut self) {
        self.unread.extend(self.link.news());
    }

    pub(super) fn next(&mut self) -> Option<News> {
        let news = self.unread.pop_front()?;
        self.is_over |= is_last(&news);
        Some(news)
    }

    /// Whether the job has ended, though that news has not been taken yet.
    pub(super) fn is_doomed(&self) -> bool {
        self.unread.iter().any(is_last)
    }

    /// `words` say why muster cannot go on, if that is the ending.
    pub(super) fn report_leaving(&self, ending: Ending, words: &str) -> Cause {
        let cause = Cause::of_leaving(ending, words);
        self.link.report(Report::Trouble { cause: cause.clone(), age: Duration::ZERO });
        cause
    }

    pub(super) fn report_failure(&self, failure: &Failure, age: Duration) {
        let cause = Cause::Failed(Box::new(account::culprit_of(failure)));
        self.link.report(Report::Trouble { cause, age });
    }
}

fn is_last(news: &News) -> bool {
    matches!(news, News::Order(Order::Verdict(verdict)) if !verdict.restarts)
}

impl Supervisor {
    /// Waits for the other members, and says meanwhile who is missing. From then on, steps and
    /// runs share their fate. `hint` is what to suggest if some never come.
    pub fn call_roll(
        &mut self,
        meeting: Meeting,
        hint: &str,
        options: &Options,
    ) -> Result<Seat, Box<Outcome>> {
        let link = self.hold_signals().and_then(|()| Link::open(meeting));
        let result = link.map_err(broken).and_then(|link| {
            let unread = VecDeque::new();
            self.peers = Some(Peers { link, reach: Reach::Spoke, unread, is_over: false });
            self.await_seat(options, None)
        });
        let seat = result.map_err(|verdict| {
            let mut outcome = self.outcome_of(&verdict, options);
            if let (Some(Blame { cause: Cause::Absent(_), .. }), Some(error)) =
                (verdict.blame, &mut outcome.error)
            {
                *error = format!("{error}\n{hint}");
            }
            outcome
        })?;
        if let Some(peers) = self.peers.as_mut().filter(|_| seat.place.index == 0) {
            peers.reach = Reach::Hub { world_size: seat.table.world_size };
        }
        Ok(seat)
    }

    /// Has `censor` take the secrets out of the lines that are quoted from a failed worker, and
    /// out of all that the other members are told, from now on.
    pub fn censor_with(&mut self, censor: impl Fn(&str) -> String + 'static) {
        self.redact = Box::new(censor);
    }

    /// Ends the job for every member, after the roll call and before [`Self::run`]. `words` say
    /// why. Gives the job's outcome, unless those words are all there is to say.
    pub fn withdraw(&mut self, ending: Ending, words: &str, options: &Options) -> Option<Outcome> {
        let peers = self.peers.as_ref().filter(|peers| !peers.is_over)?;
        let cause = peers.report_leaving(ending, &(self.redact)(words));
        let verdict = self.await_seat(options, Some(cause.clone())).err()?;
        let is_own = matches!(cause, Cause::Aborted(_))
            && verdict.blame.as_ref().is_some_and(|blame| blame.cause == cause);
        (!is_own).then(|| self.outcome_of(&verdict, options))
    }

    /// Waits for a seat or the last verdict, and for the verdict alone once there is a reason for
    /// `leaving`.
    fn await_seat(
        &mut self,
        options: &Options,
        leaving: Option<Cause>,
    ) -> Result<Seat, Box<Verdict>> {
        let mut leaving = leaving.map(|cause| (cause, Instant::now() + FAREWELL));
        let timeout = options.policy.timeout.and_then(|limit| self.started.checked_add(limit));
        loop {
            let now = Instant::now();
            let signal = self.stop_signal(options);
            let (Some(peers), false) = (&mut self.peers, signal == Some(Signal::KILL)) else {
                self.peers = None;
                return Err(alone(Cause::Stopped(Signal::KILL)));
            };
            let is_late = timeout.is_some_and(|timeout| now >= timeout);
            if let Some(ending) =
                signal.map(Ending::Stopped).or(is_late.then_some(Ending::TimedOut))
            {
                leaving.get_or_insert_with(|| (peers.report_leaving(ending, ""), now + FAREWELL));
            }
            peers.fetch();
            while let Some(news) = peers.next() {
                match news {
                    News::Waiting(who) => tracing::warn!(target: NEWS, "waiting: {who}"),
                    News::Warning(warning) => tracing::warn!("{warning}"),
                    News::Seated(seat) if leaving.is_none() => return Ok(seat),
                    News::Order(Order::Verdict(verdict)) => return Err(Box::new(verdict)),
                    _ => {}
                }
            }
            if let Some((cause, _)) = leaving.take_if(|(_, until)| now >= *until) {
                self.peers = None;
                return Err(alone(cause));
            }
            let deadline = leaving.as_ref().map(|(_, until)| *until).or(timeout);
            let fds = self.inbox.fds().chain([peers.link.as_fd(), self.router.waker()]);
            wait::readable(fds, deadline).map_err(broken)?;
            self.router.on_wake();
        }
    }

    /// The first request to stop that has come. The guard's death counts as SIGKILL.
    fn stop_signal(&mut self, options: &Options) -> Option<Signal> {
        let mut messages = mem::take(&mut self.unread);
        messages.extend(self.inbox.read(Instant::now()));
        messages.into_iter().find_map(|message| message.stop_signal(&options.policy.stop_signals))
    }

    fn outcome_of(&mut self, verdict: &Verdict, options: &Options) -> Outcome {
        let outcome = Outcome {
            ending: verdict.ending(),
            status: verdict.status,
            attempts: Vec::new(),
            metrics: Vec::new(),
            error: verdict.blame.as_ref().map(account::describe),
            purpose: Purpose::Work,
        };
        self.prepare_to_exit(&outcome, options);
        outcome
    }
}

/// The end of a job, as this member sees it without the hub's word.
fn alone(cause: Cause) -> Box<Verdict> {
    Box::new(Verdict::outright(Blame { member: None, cause }))
}

fn broken(error: io::Error) -> Box<Verdict> {
    alone(Cause::Aborted(Paragraph::new(&format!("cannot wait for the other nodes: {error}"))))
}
