//! What a member makes of the hub's messages, and what it says while it waits. Times are
//! durations since it began to.

use std::mem;
use std::time::Duration;

use super::message::ToMember;
use super::{Blame, Cause, Line, Meeting, News, Order, Place, Seat, Verdict};

/// A roll call that is quicker than this passes in silence. So much also parts two notices.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
/// How often a notice is repeated while nothing changes.
const REMINDER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    Waiting,
    Placed(Place),
    Seated {
        workers_of_hub: u32,
    },
    /// The last verdict has been passed on.
    Over,
}

pub(super) struct Attendee {
    stage: Stage,
    /// The hub's, once it has said.
    pub(super) patience: Duration,
    /// The hub's latest word on who is missing.
    pub(super) missing: Option<Line>,
    last_notice: (Duration, Line),
    pub(super) owes_beat: bool,
    pub(super) news: Vec<News>,
}

impl Attendee {
    pub(super) fn new(meeting: &Meeting) -> Self {
        Self {
            stage: Stage::Waiting,
            patience: meeting.patience,
            missing: None,
            last_notice: Default::default(),
            owes_beat: false,
            news: Vec::new(),
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.stage == Stage::Waiting
    }

    pub(super) fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    /// The error is a clause about a hub that makes no sense.
    pub(super) fn receive(&mut self, meeting: &Meeting, message: ToMember) -> Result<(), Line> {
        match (&self.stage, message) {
            (Stage::Over, _) | (_, ToMember::Beat) => {}
            (_, ToMember::Probe) => self.owes_beat = true,
            (_, ToMember::Order(Order::Verdict(verdict))) if !verdict.restarts => self.end(verdict),
            (Stage::Waiting, ToMember::Admitted { patience }) => self.patience = patience,
            (Stage::Waiting, ToMember::Missing(missing)) => self.missing = Some(missing),
            (Stage::Waiting, ToMember::Refused(reason)) => {
                self.give_up(None, Cause::Aborted(reason))
            }
            (Stage::Waiting, ToMember::Place(place)) => self.stage = Stage::Placed(place),
            (Stage::Placed(place), ToMember::Table(table)) => {
                let seat = Seat { place: place.clone(), table };
                if !seat.answers(&meeting.card, meeting.members) {
                    return Err("it gave this member a place that cannot be its own".into());
                }
                self.stage = Stage::Seated { workers_of_hub: seat.table.workers_of_hub };
                self.news.push(News::Seated(seat));
            }
            (Stage::Seated { .. }, ToMember::Order(order)) => self.news.push(News::Order(order)),
            (&Stage::Seated { workers_of_hub }, ToMember::Parcel(bytes)) => {
                self.news.push(News::Parcel { from: 0..workers_of_hub, bytes });
            }
            _ => return Err("it sent a message out of turn".into()),
        }
        Ok(())
    }

    /// Ends the job for this member without the hub's word.
    pub(super) fn give_up(&mut self, member: Option<Line>, cause: Cause) {
        self.end(Verdict::outright(Blame { member, cause }));
    }

    /// Passes on who is missing, unless it is too soon to say so again.
    pub(super) fn remark(&mut self, now: Duration, absence: Line) {
        let (said_at, said) = &self.last_notice;
        if now >= *said_at + if absence == *said { REMINDER } else { NOTICE_DELAY } {
            self.news.push(News::Waiting(absence.to_string()));
            self.last_notice = (now, absence);
        }
    }

    fn end(&mut self, verdict: Verdict) {
        if mem::replace(&mut self.stage, Stage::Over) != Stage::Over {
            self.news.push(News::Order(Order::Verdict(verdict)));
        }
    }
}
