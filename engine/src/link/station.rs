//! One member's end of the link.
//!
//! Whoever may be member 0 both listens and dials the coordinator's address. If its own call comes
//! in, or another member's, it is the hub. If its call reaches another hub, it joins that one. So
//! members without ranks need not know their own addresses, and two with rank 0 find each other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use super::attendee::Attendee;
use super::connection::{Connection, beat_interval};
use super::dial::{Dialler, UPLINK};
use super::hub::{Delivery, Hub};
use super::message::{Hello, Message, ToHub};
use super::{Cause, Line, Meeting, News, Paragraph, Report, wire};

/// How often a member that is waiting looks at the time.
const TICK: Duration = Duration::from_millis(250);
/// How long member 0 waits for its port, which the end of another job may be about to free.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
/// How long either end waits for the other once the job is lost: the hub to tell members that
/// come late, and a member to hear the hub's list of the missing.
const LINGER: Duration = Duration::from_secs(3);
/// The most sockets served in one turn.
const EVENTS: usize = 256;

enum Uplink {
    Dialling(Dialler),
    Joined {
        connection: Connection,
        next_beat: Instant,
    },
    /// This member is the hub.
    Own,
    Closed,
}

/// One member's end of the link. Call [`Self::turn`] when it can be read, and at its deadline.
pub struct Station {
    meeting: Meeting,
    hello: Hello,
    poller: OwnedFd,
    started: Instant,
    next_tick: Instant,
    attendee: Attendee,
    uplink: Uplink,
    hub: Option<Hub>,
    /// Why this member has no hub, though it may be member 0.
    port_trouble: Option<io::Error>,
    has_given_up: bool,
    /// When the last verdict came.
    ended: Option<Instant>,
}

impl Station {
    /// Begins the roll call.
    pub fn new(meeting: Meeting) -> io::Result<Self> {
        let (hello, now) = (Hello::new(&meeting, wire::nonce()?), Instant::now());
        Ok(Self {
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            started: now,
            next_tick: now,
            attendee: Attendee::new(&meeting),
            uplink: Uplink::Dialling(Dialler::new(hello.clone().encode(), now)),
            hub: None,
            port_trouble: None,
            has_given_up: false,
            ended: None,
            hello,
            meeting,
        })
    }

    /// When the next turn is due if nothing comes.
    pub fn deadline(&self) -> Option<Instant> {
        let uplink = match &self.uplink {
            Uplink::Dialling(dialler) => Some(dialler.deadline),
            Uplink::Joined { next_beat, .. } => Some(*next_beat),
            Uplink::Own | Uplink::Closed => None,
        };
        let tick = self.attendee.is_waiting().then_some(self.next_tick);
        [uplink, tick, self.hub.as_ref().map(Hub::deadline)].into_iter().flatten().min()
    }

    /// Does what can be done without waiting, and gives the news.
    pub fn turn(&mut self) -> Vec<News> {
        // Only now, so that the last verdict was not kept waiting for it.
        if self.ended.is_some() {
            self.uplink = Uplink::Closed;
        }
        let mut events = Vec::with_capacity(EVENTS);
        // Sockets that an interrupted call misses are still ready in the next turn.
        let _ = epoll::wait(&self.poller, spare_capacity(&mut events), Some(&Timespec::default()));
        for key in events.into_iter().map(|event: epoll::Event| event.data.u64()) {
            match &mut self.hub {
                _ if key == UPLINK => self.serve_uplink(),
                Some(hub) => hub.serve(key, &self.poller),
                None => {}
            }
            self.settle();
        }
        self.keep_time(Instant::now());
        self.settle();
        mem::take(&mut self.attendee.news)
    }

    /// Tells the hub. After [`Report::Trouble`] and [`Report::Done`], a verdict is sure to come.
    /// Take a turn afterwards.
    pub fn report(&mut self, report: Report) {
        match (&self.uplink, report) {
            (Uplink::Dialling(_), Report::Trouble { cause, .. }) => {
                self.attendee.give_up(None, cause)
            }
            (_, report) => self.send(ToHub::Report(report)),
        }
        self.settle();
    }

    /// Sends a parcel to member 0, or from member 0 to every other member.
    pub fn post(&mut self, parcel: Vec<u8>) {
        match &mut self.hub {
            Some(hub) => hub.post(parcel, &self.poller),
            None => self.send(ToHub::Parcel(parcel)),
        }
    }

    /// Whether the last verdict has come, and others may still need this station to hear it.
    pub fn is_needed(&self) -> bool {
        let lingers = |ended: Instant| ended.elapsed() < LINGER;
        let has_audience = |hub: &Hub| hub.has_members() || hub.chair.owes_a_refusal();
        self.ended.is_some_and(lingers) && self.hub.as_ref().is_some_and(has_audience)
    }

    fn send(&mut self, message: ToHub) {
        match (&mut self.uplink, &mut self.hub) {
            // A hub that was only frozen must find this member lost, and not done.
            _ if self.attendee.is_over() => {}
            (Uplink::Joined { connection, .. }, _) => {
                connection.send(&message.encode());
                connection.flush(&self.poller);
            }
            (Uplink::Own, Some(hub)) => hub.hear_own(message),
            _ => {}
        }
    }

    fn serve_uplink(&mut self) {
        let mut result = Ok(());
        match &mut self.uplink {
            Uplink::Dialling(dialler) => {
                let Some((connection, answer)) = dialler.listen(&self.poller) else { return };
                (self.hub, self.attendee.missing) = (None, None);
                result = self.attendee.receive(&self.meeting, answer);
                let next_beat = Instant::now() + beat_interval(self.attendee.patience);
                self.uplink = Uplink::Joined { connection, next_beat };
            }
            Uplink::Joined { connection, .. } => {
                connection.flush(&self.poller);
                result = connection.read().map_err(|broken| broken.to_string().into());
            }
            Uplink::Own | Uplink::Closed => {}
        }
        if let Err(how) = result.and_then(|()| self.receive()) {
            self.lose_hub(how);
        }
    }

    fn receive(&mut self) -> Result<(), Line> {
        while let Uplink::Joined { connection, .. } = &mut self.uplink
            && let Some(message) = connection.next_message()?
        {
            self.attendee.receive(&self.meeting, message)?;
        }
        if mem::take(&mut self.attendee.owes_beat) {
            self.send(ToHub::Beat);
        }
        Ok(())
    }

    /// During the roll call another hub may yet come. After it, links never reconnect.
    fn lose_hub(&mut self, how: Line) {
        if self.attendee.is_waiting() {
            let mut dialler = Dialler::new(self.hello.clone().encode(), Instant::now() + TICK);
            dialler.trouble = how;
            (self.uplink, self.has_given_up) = (Uplink::Dialling(dialler), false);
        } else {
            self.attendee.give_up(Some(self.name_of_hub().into()), Cause::Lost(how));
        }
    }

    /// Lets the hub act, and draws the consequences for the uplink.
    fn settle(&mut self) {
        if let Some(hub) = &mut self.hub {
            if hub.chair.is_confirmed && self.ended.is_none() {
                self.uplink = Uplink::Own;
            }
            for delivery in hub.act(&self.poller) {
                match delivery {
                    Delivery::News(news) => self.attendee.news.push(news),
                    Delivery::Message(message) => {
                        if let Err(how) = self.attendee.receive(&self.meeting, message) {
                            self.lose_hub(how);
                        }
                    }
                }
            }
        }
        if self.attendee.is_over() {
            self.ended.get_or_insert_with(Instant::now);
        }
    }

    fn keep_time(&mut self, now: Instant) {
        if self.attendee.is_waiting() && now >= self.next_tick {
            self.next_tick = now + TICK;
            self.offer_to_be_hub(now);
            self.mind_the_wait(now - self.started);
        }
        match &mut self.uplink {
            Uplink::Dialling(dialler) if now >= dialler.deadline => {
                dialler.advance(&self.meeting, &self.poller, now);
                if let Some(hub) = &mut self.hub {
                    hub.own_call = dialler.calling_from().or(hub.own_call);
                }
            }
            Uplink::Joined { connection, next_beat } if now >= *next_beat => {
                *next_beat = now + beat_interval(self.attendee.patience);
                match connection.count_beat(self.attendee.patience) {
                    Ok(()) => self.send(ToHub::Beat),
                    Err(how) => self.lose_hub(how),
                }
            }
            _ => {}
        }
        if let Some(hub) = &mut self.hub {
            hub.keep_time(now, &self.poller);
        }
    }

    fn offer_to_be_hub(&mut self, now: Instant) {
        let Uplink::Dialling(dialler) = &self.uplink else { return };
        if self.hub.is_some() || self.meeting.card.index.is_some_and(|index| index != 0) {
            return;
        }
        match Hub::open(&self.meeting, self.hello.clone(), &self.poller) {
            Ok(hub) => (self.hub, self.port_trouble) = (Some(hub), None),
            Err(_) if self.meeting.card.index.is_none() => {}
            Err(error) if now - self.started < PORT_PATIENCE => self.port_trouble = Some(error),
            Err(error) => {
                let reason = format!(
                    "{}\nEnd the program that has it, or choose another with --master-port.",
                    self.cannot_listen(&error, &dialler.trouble)
                );
                self.attendee.give_up(None, Cause::Aborted(Paragraph::new(&reason)));
            }
        }
    }

    fn mind_the_wait(&mut self, waited: Duration) {
        let absence = self.absence();
        if waited < self.meeting.join_timeout {
            // A member with an excuse is not waiting for anything that its operator wants.
            let absence = absence.filter(|_| self.meeting.excuse.is_none());
            absence.into_iter().for_each(|absence| self.attendee.remark(waited, absence));
        } else if !mem::replace(&mut self.has_given_up, true) {
            let cause = Cause::Absent(absence.unwrap_or_default());
            self.report(Report::Trouble { cause, age: Duration::ZERO });
        } else if waited - self.meeting.join_timeout >= LINGER {
            self.attendee.give_up(None, Cause::Absent(absence.unwrap_or_default()));
        }
    }

    /// Who is missing, as far as this member can tell.
    fn absence(&self) -> Option<Line> {
        let Uplink::Dialling(Dialler { trouble, .. }) = &self.uplink else {
            return self.attendee.missing.clone();
        };
        let Meeting { card, port, .. } = &self.meeting;
        let address = card.coordinator.with_port(*port);
        let text = match (&self.port_trouble, &self.attendee.missing) {
            (Some(error), _) => self.cannot_listen(error, trouble),
            (None, Some(missing)) if card.index == Some(0) => {
                format!("{missing}; they will look for this node at {address}, but {trouble}")
            }
            _ => format!("{} is missing at {address}: {trouble}", self.name_of_hub()),
        };
        Some(text.into())
    }

    fn cannot_listen(&self, error: &io::Error, trouble: &Line) -> String {
        let (hub, port) = (self.name_of_hub(), self.meeting.port);
        format!("{hub} cannot listen on port {port}: {error}; when that port is called, {trouble}")
    }

    fn name_of_hub(&self) -> String {
        self.meeting.names.of(Some(0), Some(&self.meeting.card.coordinator.as_str().into()))
    }
}

impl AsFd for Station {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
