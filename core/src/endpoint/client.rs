//! What a node makes of the coordinator's messages, whether they come over a connection or from
//! its own server.

use std::mem;
use std::time::Duration;

use super::Outputs;
use crate::event::Event;
use crate::protocol::{
    AgentRanks, Assignment, CoordinatorMessage, Envelope, LinkEvent, Past, RendezvousConfig, Term,
};
use crate::types::{
    Absence, AgentId, Blame, Cause, MissingNodes, NodeHistory, NodeName, NodeState, PeerFault,
    Round, RoundResult,
};

/// A rendezvous that is quicker than this passes in silence. Two notices are this far apart too.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
/// How often a notice is repeated while nothing changes.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Client {
    /// The term of the latest coordinator to admit this node.
    term: Option<Term>,
    past: Option<Past>,
    /// This node's own part of an assignment, kept until the layout follows.
    ranks: Option<AgentRanks>,
    /// Whether the last result has been delivered.
    is_over: bool,
    round: Round,
    missing: Option<MissingNodes>,
    histories: Vec<NodeHistory>,
    /// Why the latest round ended.
    last_blame: Option<Blame>,
    last_notice: (Duration, Option<Absence>),
}

impl Client {
    /// Whether this node has yet to get a place, or to be made a spare.
    pub(super) fn is_joining(&self) -> bool {
        self.past.is_none() && !self.is_over
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(super) fn term(&self) -> Option<Term> {
        self.term
    }

    pub(super) fn past(&self) -> Option<Past> {
        self.past
    }

    /// The latest round that the coordinator has named.
    pub(super) fn round(&self) -> Round {
        self.round
    }

    /// The coordinator's latest list of missing nodes.
    pub(super) fn missing(&self) -> Option<&MissingNodes> {
        self.missing.as_ref()
    }

    /// The coordinator's latest history of each node.
    pub(super) fn histories(&self) -> &[NodeHistory] {
        &self.histories
    }

    /// What the node `id` gave as its reason, if the latest round ended because it left the job.
    pub(super) fn departure_of(&self, id: AgentId) -> Option<&Blame> {
        let node =
            self.histories.iter().find(|it| it.id == id && it.state == NodeState::Departed)?;
        self.last_blame.as_ref().filter(|blame| {
            matches!(blame.cause, Cause::Stopped(_) | Cause::Aborted(_))
                && blame.node.as_ref().is_some_and(|name| name.index == node.index)
        })
    }

    pub(super) fn begin_session(&mut self, term: Term) {
        (self.term, self.ranks, self.missing) = (Some(term), None, None);
    }

    pub(super) fn handle(
        &mut self,
        config: &RendezvousConfig,
        Envelope { round, message }: Envelope<CoordinatorMessage>,
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        use CoordinatorMessage as Message;
        self.round = round;
        if let Message::Result(result) = &message {
            self.last_blame = result.blame.clone();
        }
        match (message, self.ranks.take()) {
            _ if self.is_over => {}
            (Message::Result(result), _) if result.is_last() => self.end(*result, outputs),
            (Message::Refused(reason), _) => self.give_up(None, Cause::Aborted(reason), outputs),
            (Message::Missing(missing), None) if self.is_joining() => self.missing = Some(missing),
            (Message::Missing(missing), None) => {
                outputs.event(Event::Waiting(Absence::Nodes(missing)))
            }
            (Message::Ranks(own), None) => self.ranks = Some(own),
            (Message::Layout(world), Some(own)) => {
                let assignment = Assignment { round, own, world };
                if !assignment.fits(config) {
                    return Err(PeerFault::ImpossibleAssignment);
                }
                self.note_place(Some(assignment.own.index));
                outputs.deliver(LinkEvent::Assigned(assignment));
            }
            (Message::Spare, None) if config.elasticity.is_some() => {
                self.note_place(None);
                outputs.deliver(LinkEvent::Spare);
            }
            (Message::Nodes(histories), None) => {
                self.histories = histories.clone();
                outputs.event(Event::Nodes(histories));
            }
            _ if self.is_joining() => return Err(PeerFault::OutOfTurn),
            (Message::IdleNodeGone(blame), None) => outputs.event(Event::IdleNodeGone(blame)),
            (Message::LeftOut(node, failures), None) => {
                outputs.event(Event::NodeLeftOut { node, failures })
            }
            (Message::Cleared(node), None) => outputs.event(Event::NodeCleared { node }),
            (Message::Findings(findings), None) => outputs.event(Event::Findings(findings)),
            (
                message @ (Message::Start
                | Message::Stop(_)
                | Message::Result(_)
                | Message::Reached(_)
                | Message::Survey(_)
                | Message::Overview(_)
                | Message::FinalOverview(_)
                | Message::Imports(_)),
                None,
            ) => {
                outputs.deliver(LinkEvent::Message(Envelope { round, message }));
            }
            (Message::Payload { from, bytes }, None) => {
                outputs.deliver(LinkEvent::Payload { round, from, bytes });
            }
            _ => return Err(PeerFault::OutOfTurn),
        }
        Ok(())
    }

    /// Ends the job on this node without a result from the coordinator.
    pub(super) fn give_up(&mut self, node: Option<NodeName>, cause: Cause, outputs: &mut Outputs) {
        self.end(RoundResult::of(node, cause), outputs);
    }

    pub(super) fn end(&mut self, result: RoundResult, outputs: &mut Outputs) {
        if !mem::replace(&mut self.is_over, true) {
            let message = CoordinatorMessage::Result(result.into());
            outputs.deliver(LinkEvent::Message(Envelope { round: self.round, message }));
        }
    }

    /// Says who is missing, unless it is too soon to say so again.
    pub(super) fn report_absence(
        &mut self,
        now: Duration,
        absence: Absence,
        outputs: &mut Outputs,
    ) {
        let (said_at, said) = &self.last_notice;
        let interval =
            if said.as_ref() == Some(&absence) { REMINDER_INTERVAL } else { NOTICE_DELAY };
        if now >= *said_at + interval {
            outputs.event(Event::Waiting(absence.clone()));
            self.last_notice = (now, Some(absence));
        }
    }

    /// Restarts the delay before the first notice of missing nodes.
    pub(super) fn reset_notice(&mut self, now: Duration) {
        self.last_notice = (now, None);
    }

    fn note_place(&mut self, index: Option<u32>) {
        self.past = self.term.map(|term| Past { founder: term.founder, round: self.round, index });
    }
}
