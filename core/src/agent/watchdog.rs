//! The clocks by which one node notices that the job may have hung.
//!
//! Often only rank 0 prints, and a rank on another node may be at a debugger's prompt. So a node only
//! reports what its clocks say, and the coordinator decides.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use crate::protocol::AgentMessage;
use crate::types::{Hang, HangKind, HangRules, Milestone};

#[derive(Default)]
pub(super) struct Watchdog {
    pub(super) hang_timeout: Option<Duration>,
    pub(super) rules: HangRules,
    /// When a worker last wrote, or the clock last started.
    quiet_since: Duration,
    /// Since when the worker that has waited longest has been in its call.
    waiting_since: Option<Duration>,
    /// When the workers last came out of a pause.
    resumed: Duration,
    pauses: BTreeSet<Pause>,
    reached: BTreeSet<Milestone>,
    /// What the coordinator was last told in this round.
    reported: Reading,
}

/// A reason why the workers cannot go on, and have not hung.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pause {
    Suspended,
    OutputBlocked,
    Debugger,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    quiet: Option<Hang>,
    stalled: Option<Hang>,
    is_paused: bool,
}

impl Watchdog {
    pub(super) fn begin_round(&mut self, now: Duration) {
        (self.quiet_since, self.waiting_since) = (now, None);
        (self.reached, self.reported) = Default::default();
    }

    pub(super) fn note_output(&mut self, now: Duration) {
        self.quiet_since = now;
    }

    pub(super) fn note_waiting(&mut self, since: Option<Duration>) {
        self.waiting_since = since;
    }

    /// Starts the clocks anew, since the workers have been held up.
    pub(super) fn restart(&mut self, now: Duration) {
        (self.quiet_since, self.resumed) = (now, now);
    }

    pub(super) fn set_pause(&mut self, now: Duration, pause: Pause, holds: bool) {
        if holds {
            self.pauses.insert(pause);
        } else if self.pauses.remove(&pause) {
            self.restart(now);
        }
    }

    /// Records a milestone, and returns whether this is the first time.
    pub(super) fn reach(&mut self, now: Duration, milestone: Milestone) -> bool {
        let is_news = self.reached.insert(milestone);
        if is_news && milestone == Milestone::FirstLine {
            self.quiet_since = now;
        }
        is_news
    }

    /// When [`Self::report`] next has something to say, if nothing happens.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let quiet = self.silence().filter(|_| self.reported.quiet.is_none());
        let stalled = self.stall().filter(|_| self.reported.stalled.is_none());
        quiet.into_iter().chain(stalled).map(|(deadline, _)| deadline).min()
    }

    /// What has changed since the last report. The clocks count only if `is_counting`.
    pub(super) fn report(&mut self, now: Duration, is_counting: bool) -> Vec<AgentMessage> {
        let if_due = |(deadline, hang)| (is_counting && now >= deadline).then_some(hang);
        let reading = Reading {
            quiet: self.silence().and_then(if_due),
            stalled: self.stall().and_then(if_due),
            is_paused: is_counting && !self.pauses.is_empty() && self.rules.stall_timeout.is_some(),
        };
        let last = mem::replace(&mut self.reported, reading);
        let messages = [
            (reading.is_paused != last.is_paused)
                .then_some(AgentMessage::Paused(reading.is_paused)),
            (reading.quiet != last.quiet).then_some(AgentMessage::Quiet(reading.quiet)),
            (reading.stalled != last.stalled).then_some(AgentMessage::Stalled(reading.stalled)),
        ];
        messages.into_iter().flatten().collect()
    }

    fn silence(&self) -> Option<(Duration, Hang)> {
        let hang = match self.rules.start_timeout {
            Some(limit) if !self.reached.contains(&Milestone::FirstLine) => {
                Hang { kind: HangKind::NoStart, limit }
            }
            _ if self.rules.has_progress_pattern => {
                Hang { kind: HangKind::NoProgress, limit: self.hang_timeout? }
            }
            _ => Hang { kind: HangKind::Silent, limit: self.hang_timeout? },
        };
        self.deadline_of(hang, self.quiet_since)
    }

    fn stall(&self) -> Option<(Duration, Hang)> {
        let hang = Hang { kind: HangKind::Stalled, limit: self.rules.stall_timeout? };
        self.deadline_of(hang, self.waiting_since?.max(self.resumed))
    }

    fn deadline_of(&self, hang: Hang, since: Duration) -> Option<(Duration, Hang)> {
        Some((since.checked_add(hang.limit).filter(|_| self.pauses.is_empty())?, hang))
    }
}
