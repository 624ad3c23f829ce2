//! The decisions that hold for the whole job, as a pure state machine. Times are durations since
//! the hub started.

use std::mem;
use std::time::Duration;

use super::{Blame, Cause, Line, Order, Report, Verdict};
use crate::policy::Policy;
use crate::policy::blame::{self, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting until every member is ready.
    Gathering,
    Running,
    /// [`Order::Halt`] is out.
    Halting,
    Over,
}

/// The members of which something holds, in this attempt.
struct Tally {
    holds: Vec<bool>,
    count: usize,
}

impl Tally {
    fn new(members: usize) -> Self {
        Self { holds: vec![false; members], count: 0 }
    }

    /// Gives whether that is news.
    fn set(&mut self, member: usize, holds: bool) -> bool {
        let held = mem::replace(&mut self.holds[member], holds);
        self.count = self.count + usize::from(holds) - usize::from(held);
        held != holds
    }

    fn is_unanimous(&self) -> bool {
        self.count == self.holds.len()
    }
}

struct Suspect {
    /// When its trouble began, moved by what its kind says about cause and effect.
    precedence: Duration,
    member: Option<usize>,
    blame: Blame,
}

pub(super) struct Referee {
    policy: Policy,
    names: Vec<Line>,
    phase: Phase,
    attempt: u32,
    ready: Tally,
    quiet: Tally,
    done: Tally,
    /// The members that are done with a status other than 0, in order.
    statuses: Vec<(usize, u8)>,
    suspect: Option<Suspect>,
    /// The first trouble that no restart can follow.
    obstacle: Option<Blame>,
    /// The first member that was lost while it still had workers.
    lost: Option<Blame>,
}

impl Referee {
    pub(super) fn new(policy: Policy, names: Vec<Line>) -> Self {
        let [ready, quiet, done] = [names.len(); 3].map(Tally::new);
        let (phase, statuses) = (Phase::Gathering, Vec::new());
        let (attempt, suspect, obstacle, lost) = (0, None, None, None);
        Self {
            policy,
            names,
            phase,
            attempt,
            ready,
            quiet,
            done,
            statuses,
            suspect,
            obstacle,
            lost,
        }
    }

    pub(super) fn name_of(&self, member: usize) -> Line {
        self.names[member].clone()
    }

    /// Whether the last verdict is out.
    pub(super) fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Takes in one report, and gives the orders for every member.
    pub(super) fn hear(&mut self, now: Duration, member: usize, report: Report) -> Vec<Order> {
        let mut orders = Vec::new();
        match (self.phase, report) {
            (Phase::Over, _) => {}
            // Its wait for the others ran out just as the last of them came.
            (_, Report::Trouble { cause: Cause::Absent(_), .. }) => {}
            (Phase::Gathering, Report::Ready) => orders.extend(self.on_ready(member)),
            (Phase::Gathering, Report::Trouble { cause, .. }) => {
                self.phase = Phase::Over;
                orders.push(Order::Verdict(Verdict::outright(self.blame(Some(member), cause))));
            }
            // These crossed the verdict on the attempt that they were about.
            (Phase::Gathering, _) | (_, Report::Ready) => {}
            (_, Report::Quiet(is_quiet)) => {
                orders.extend(self.on_quiet(now, member, is_quiet));
            }
            (_, Report::Failing) => orders.extend(self.halt(None)),
            (_, Report::Trouble { cause, age }) => {
                orders.extend(self.on_trouble(now.saturating_sub(age), Some(member), cause));
            }
            (_, Report::Done { status }) => {
                if self.done.set(member, true) && status != 0 {
                    self.statuses.push((member, status));
                }
                orders.extend(self.done.is_unanimous().then(|| Order::Verdict(self.conclude())));
            }
        }
        orders
    }

    /// Gives up on a member that has not been heard for `silence`.
    pub(super) fn lose(
        &mut self,
        now: Duration,
        member: usize,
        how: Line,
        silence: Duration,
    ) -> Vec<Order> {
        let cause = Cause::Lost(how);
        if matches!(self.phase, Phase::Running | Phase::Halting) && self.done.holds[member] {
            // Its part is done, so this attempt can end without it. No other can begin.
            self.obstacle.get_or_insert(self.blame(Some(member), cause));
            return Vec::from_iter(self.on_quiet(now, member, true));
        }
        self.lost.get_or_insert(self.blame(Some(member), cause.clone()));
        let reports = [Report::Trouble { cause, age: silence }, Report::Done { status: 0 }];
        reports.into_iter().flat_map(|report| self.hear(now, member, report)).collect()
    }

    fn on_ready(&mut self, member: usize) -> Option<Order> {
        self.ready.set(member, true);
        self.ready.is_unanimous().then(|| {
            [self.ready, self.quiet, self.done] = [self.names.len(); 3].map(Tally::new);
            self.phase = Phase::Running;
            Order::Go
        })
    }

    fn on_quiet(&mut self, now: Duration, member: usize, is_quiet: bool) -> Option<Order> {
        self.quiet.set(member, is_quiet);
        let has_hung = self.phase == Phase::Running && self.quiet.is_unanimous();
        has_hung.then(|| self.on_trouble(now, None, Cause::Hung))?
    }

    fn on_trouble(&mut self, at: Duration, member: Option<usize>, cause: Cause) -> Option<Order> {
        let precedence = blame::precedence(at, kind_of(&cause));
        let blame = self.blame(member, cause);
        if !matches!(blame.cause, Cause::Failed(_) | Cause::Hung) {
            self.obstacle.get_or_insert_with(|| blame.clone());
        }
        if self.suspect.as_ref().is_none_or(|suspect| precedence < suspect.precedence) {
            self.suspect = Some(Suspect { precedence, member, blame: blame.clone() });
        }
        // The first failure to be reported need not be the first, so nobody hears of it yet.
        self.halt(Some(blame).filter(|blame| !matches!(blame.cause, Cause::Failed(_))))
    }

    fn halt(&mut self, reason: Option<Blame>) -> Option<Order> {
        let was = mem::replace(&mut self.phase, Phase::Halting);
        (was == Phase::Running).then_some(Order::Halt(reason))
    }

    fn conclude(&mut self) -> Verdict {
        let (suspect, statuses) = (self.suspect.take(), mem::take(&mut self.statuses));
        let own =
            statuses.iter().find(|(m, _)| Some(*m) == suspect.as_ref().and_then(|s| s.member));
        let of_workers = own.or(statuses.first()).map_or(0, |&(_, status)| status);
        let (mut blame, mut lost) = (suspect.map(|suspect| suspect.blame), self.lost.take());
        // A stop whose workers did not all get to save must not pass for a clean one.
        if blame.as_ref().is_some_and(|blame| matches!(blame.cause, Cause::Stopped(_))) {
            blame = lost.take().or(blame);
        }
        let (status, would_restart) = match blame.as_ref().map(|blame| &blame.cause) {
            None | Some(Cause::Stopped(_)) => (of_workers, false),
            Some(cause) => {
                let status = cause.status();
                let may = self.policy.has_restart_after(self.attempt, cause.ending());
                (status, may && !self.policy.rules_out_restart(status))
            }
        };
        let obstacle = self.obstacle.take().filter(|_| would_restart);
        let restarts = would_restart && obstacle.is_none();
        let obstacle = lost.filter(|lost| blame.as_ref() != Some(lost)).or(obstacle);
        self.attempt += 1;
        self.phase = if restarts { Phase::Gathering } else { Phase::Over };
        Verdict { blame, status, restarts, obstacle }
    }

    fn blame(&self, member: Option<usize>, cause: Cause) -> Blame {
        Blame { member: member.map(|member| self.name_of(member)), cause }
    }
}

fn kind_of(cause: &Cause) -> Kind {
    match cause {
        Cause::Lost(_) => Kind::Primary,
        Cause::Failed(culprit) => {
            let last_words = culprit.message.as_ref().or(culprit.lines.last());
            let is_secondary = last_words.is_some_and(|it| blame::is_secondary(&it.to_string()));
            Kind::of_worker(culprit.exit, is_secondary)
        }
        _ => Kind::Ordinary,
    }
}
