//! Ends an attempt on a node that only serves the job's chief, as a parameter server does.

use std::time::Duration;

use super::{Lifecycle, Phase};
use crate::event::Event;
use crate::types::Ending;

/// How long workers get to end by themselves once the chief has finished.
const GRACE_AFTER_CHIEF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chief {
    /// The job does not end with a chief, or this node is the chief.
    Irrelevant,
    /// The attempt lasts even if the workers succeed, since the chief may need the services.
    Awaited,
    FinishedAt(Duration),
}

impl Chief {
    pub(super) fn stop_at(self) -> Option<Duration> {
        if let Self::FinishedAt(time) = self { Some(time + GRACE_AFTER_CHIEF) } else { None }
    }
}

impl Lifecycle {
    pub(in crate::agent) fn await_chief(&mut self) {
        self.chief = Chief::Awaited;
    }

    /// Takes in that the chief has finished. A worker that fails from here on has only lost its peer.
    pub(in crate::agent) fn follow_chief(&mut self, now: Duration) {
        if self.phase == Phase::Running && self.chief.stop_at().is_none() {
            self.chief = Chief::FinishedAt(now);
            self.exits.mark_stopped();
        }
    }

    /// Whether all workers have exited, and no chief may still need the node's services.
    pub(super) fn is_work_over(&self) -> bool {
        self.exits.have_all_exited() && self.chief == Chief::Irrelevant
    }

    pub(super) fn must_stop_for_chief(&self, now: Duration) -> bool {
        self.chief.stop_at().is_some_and(|time| now >= time || self.exits.have_all_exited())
    }

    pub(super) fn stop_for_chief(&mut self, now: Duration) {
        if !self.exits.have_all_exited() {
            self.emit(Event::ChiefFinished);
        }
        self.ending = Some(Ending::Succeeded);
        self.stop(now);
    }
}
