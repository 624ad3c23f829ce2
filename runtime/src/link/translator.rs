//! Between this API's messages, which name no round, and the protocol's, which all do.

use muster_core::event::Event;
use muster_core::protocol::{AgentMessage, CoordinatorMessage, Envelope, LinkEvent};
use muster_core::types::{Hang, Round};

use super::{Blame, News, Order, Report, Seat, Verdict};

/// Follows one member's conversation with the hub, so that it knows which round the member is in.
#[derive(Default)]
pub(super) struct Translator {
    /// It advances when the member is given a verdict that restarts the job. So a report that the
    /// member made before it knew of the restart is not taken for one about the next attempt.
    round: Round,
}

impl Translator {
    pub(super) fn report(&self, report: Report) -> Envelope<AgentMessage> {
        let message = match report {
            Report::Ready => AgentMessage::Planned,
            Report::Quiet(is_quiet) => AgentMessage::Quiet(is_quiet.then(Hang::default)),
            Report::Failing => AgentMessage::Failing,
            Report::Trouble { cause, age } => {
                AgentMessage::Failure { cause: cause.into_internal(), age }
            }
            // A status of 0 does not say whether the workers finished or were stopped. If all claimed
            // success, the coordinator would leave any reported trouble out of its verdict.
            Report::Done { status } => AgentMessage::Done { status, has_succeeded: false },
        };
        Envelope { round: self.round, message }
    }

    pub(super) fn parcel(&self, parcel: Vec<u8>) -> Envelope<AgentMessage> {
        Envelope { round: self.round, message: AgentMessage::Payload(parcel.into()) }
    }

    /// Leaves out the events that [`News`] has no variant for.
    pub(super) fn news(&mut self, events: Vec<LinkEvent>) -> Vec<News> {
        let translate = |event| match event {
            LinkEvent::Assigned(assignment) if assignment.round == Round(0) => {
                Some(News::Seated(Seat::from_assignment(assignment)))
            }
            // The members of this API's jobs never change, so they keep their first seats.
            LinkEvent::Assigned(_) | LinkEvent::Spare | LinkEvent::Detached { .. } => None,
            LinkEvent::Message(envelope) => self.order(envelope).map(News::Order),
            LinkEvent::Payload { from, bytes, .. } => {
                Some(News::Parcel { from, bytes: bytes.into() })
            }
            LinkEvent::Event(event) => notice(event),
        };
        events.into_iter().filter_map(translate).collect()
    }

    fn order(&mut self, envelope: Envelope<CoordinatorMessage>) -> Option<Order> {
        match envelope.message {
            CoordinatorMessage::Start => Some(Order::Go),
            CoordinatorMessage::Stop(blame) => Some(Order::Halt(blame.map(Blame::from_internal))),
            CoordinatorMessage::Result(result) => {
                if !result.is_last() {
                    self.round = envelope.round.next();
                }
                Some(Order::Verdict(Verdict::from_result(*result)))
            }
            _ => None,
        }
    }
}

fn notice(event: Event) -> Option<News> {
    match event {
        Event::Waiting(absence) => Some(News::Waiting(absence.to_string())),
        Event::StrangerIgnored { address, fault } => Some(News::Warning(format!(
            "ignoring a stranger at {address} on the roll call's port: {fault}"
        ))),
        Event::NodeLeft { node, fault } => {
            Some(News::Warning(format!("{node} has left the roll call: {fault}")))
        }
        _ => None,
    }
}
