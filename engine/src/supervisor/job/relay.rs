//! Carries words between the state machine and the link, and payloads between it and the exchange.

use super::{Job, Purpose};
use crate::NEWS;
use crate::link::{Blame, News, Order, Report, Verdict};
use crate::policy::{Ending, Event, Word};
use crate::process::Signal;
use crate::supervisor::account;

/// What the hub has said that the state machine has no use for.
#[derive(Default)]
pub(super) struct Heard {
    /// Why the workers were last halted, as a clause.
    pub(super) halt: String,
    /// The verdict that the record has yet to take in.
    verdict: Option<Verdict>,
    /// How many attempts have had theirs.
    judged: usize,
}

impl Job<'_> {
    /// Takes in one item of news, and gives whether there was one. The machine acts on each before
    /// the next, so that whatever follows the order to start finds the workers there.
    pub(super) fn hear_peers(&mut self) -> bool {
        let Some(peers) = &mut self.supervisor.peers else { return false };
        if self.purpose == Purpose::SetUp {
            // The verdict stays unread, for the caller's withdrawal to find.
            let is_news = peers.is_doomed() && self.heard.halt.is_empty();
            if is_news {
                self.heard.halt = "the job has ended on another node".into();
                self.observe(Event::Halted(Ending::Stopped(Signal::TERM)));
            }
            return is_news;
        }
        let Some(news) = peers.next() else { return false };
        match (news, &mut self.exchange) {
            (News::Order(order), _) => self.hear_order(order),
            (News::Parcel { from, bytes }, Some(exchange)) => exchange.on_payload(from, &bytes),
            _ => {}
        }
        true
    }

    fn hear_order(&mut self, order: Order) {
        self.observe(order.event());
        match order {
            Order::Go => {}
            Order::Halt(blame) => self.heard.halt = clause(blame.as_ref()),
            Order::Verdict(verdict) => {
                self.heard.halt = clause(verdict.blame.as_ref());
                self.heard.verdict = Some(verdict);
            }
        }
    }

    pub(super) fn tell(&self, word: Word) {
        let Some(peers) = &self.supervisor.peers else { return };
        match word {
            Word::Ready => peers.link.report(Report::Ready),
            Word::Quiet(is_quiet) => peers.link.report(Report::Quiet(is_quiet)),
            Word::Failing => peers.link.report(Report::Failing),
            Word::Done { status } => peers.link.report(Report::Done { status }),
            Word::Leaving(ending) => {
                let words = self.error.as_deref().unwrap_or("some processes outlasted SIGKILL");
                peers.report_leaving(ending, &(self.supervisor.redact)(words));
            }
        }
    }

    /// Answers the workers that can be answered, and sends on what other members need.
    pub(super) fn flush_exchange(&mut self) {
        for payload in self.exchange.iter_mut().flat_map(|exchange| exchange.flush()) {
            if let Some(peers) = &self.supervisor.peers {
                peers.link.post(payload);
            }
        }
    }

    /// Makes the record say what every other member's says.
    pub(super) fn adopt_verdict(&mut self) {
        let Some(verdict) = self.heard.verdict.take() else { return };
        if let Some(attempt) = self.attempts.get_mut(self.heard.judged) {
            account::adopt(attempt, &verdict);
            self.heard.judged += 1;
        }
        self.error = account::error_of(&verdict);
        if let Some(obstacle) = &verdict.obstacle {
            let had_restart = self.heard.judged <= self.options.policy.max_restarts as usize
                && matches!(verdict.ending(), Ending::Failed | Ending::Hung);
            let lead = if had_restart { "no restart, since" } else { "besides that," };
            tracing::warn!(target: NEWS, "{lead} {}", clause(Some(obstacle)));
        }
    }

    /// Closes the link at once, so that the others take this member for lost.
    pub(super) fn sever(&mut self) {
        self.supervisor.peers = None;
        self.observe(Event::Severed);
    }
}

fn clause(blame: Option<&Blame>) -> String {
    let words = blame.map(account::describe).unwrap_or_default();
    words.lines().next().unwrap_or("a worker elsewhere in the job failed").to_owned()
}
