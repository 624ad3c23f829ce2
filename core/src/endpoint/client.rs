//! What a node makes of the coordinator's messages, whether they come over a connection or from
//! its own server.

use std::mem;
use std::time::Duration;

use super::Outputs;
use crate::event::Event;
use crate::protocol::{
    AgentRanks, Assignment, CoordinatorMessage, Envelope, LinkEvent, RendezvousConfig,
};
use crate::types::{Absence, Cause, MissingNodes, NodeName, PeerFault, Round, RoundResult};

/// A rendezvous that is quicker than this passes in silence. Two notices are this far apart too.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
/// How often a notice is repeated while nothing changes.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

enum Stage {
    Joining,
    /// The first half of the assignment has come.
    Ranked(AgentRanks),
    Assigned {
        first_agents_workers: u32,
    },
    /// The last result has been delivered.
    Over,
}

pub(super) struct Client {
    stage: Stage,
    round: Round,
    /// The coordinator's, once it has said.
    heartbeat_timeout: Duration,
    missing: Option<MissingNodes>,
    last_notice: (Duration, Option<Absence>),
}

impl Client {
    pub(super) fn new(config: &RendezvousConfig) -> Self {
        Self {
            stage: Stage::Joining,
            round: Round::default(),
            heartbeat_timeout: config.heartbeat_timeout,
            missing: None,
            last_notice: (Duration::ZERO, None),
        }
    }

    pub(super) fn is_joining(&self) -> bool {
        matches!(self.stage, Stage::Joining)
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// The latest round that the coordinator has named.
    pub(super) fn round(&self) -> Round {
        self.round
    }

    pub(super) fn heartbeat_timeout(&self) -> Duration {
        self.heartbeat_timeout
    }

    /// The coordinator's latest word on who is missing.
    pub(super) fn missing(&self) -> Option<&MissingNodes> {
        self.missing.as_ref()
    }

    pub(super) fn handle(
        &mut self,
        config: &RendezvousConfig,
        Envelope { round, message }: Envelope<CoordinatorMessage>,
        outputs: &mut Outputs,
    ) -> Result<(), PeerFault> {
        use CoordinatorMessage as Message;
        self.round = round;
        match (&self.stage, message) {
            (Stage::Over, _) | (_, Message::Heartbeat) => {}
            (_, Message::Result(result)) if result.is_last() => self.end(*result, outputs),
            (Stage::Joining, Message::Admitted { heartbeat_timeout }) => {
                (self.heartbeat_timeout, self.missing) = (heartbeat_timeout, None);
            }
            (Stage::Joining, Message::Missing(missing)) => self.missing = Some(missing),
            (Stage::Joining, Message::Refused(reason)) => {
                self.give_up(None, Cause::Aborted(reason), outputs)
            }
            (Stage::Joining, Message::Ranks(own)) => self.stage = Stage::Ranked(own),
            (Stage::Ranked(own), Message::Layout(world)) => {
                let assignment = Assignment { own: own.clone(), world };
                if !assignment.fits(&config.agent, config.size) {
                    return Err(PeerFault::ImpossibleAssignment);
                }
                self.stage =
                    Stage::Assigned { first_agents_workers: assignment.world.first_agents_workers };
                outputs.deliver(LinkEvent::Assigned(assignment));
            }
            (
                Stage::Assigned { .. },
                message @ (Message::Start | Message::Stop(_) | Message::Result(_)),
            ) => {
                outputs.deliver(LinkEvent::Message(Envelope { round, message }));
            }
            (&Stage::Assigned { first_agents_workers }, Message::Payload(bytes)) => {
                outputs.deliver(LinkEvent::Payload { round, from: 0..first_agents_workers, bytes });
            }
            _ => return Err(PeerFault::OutOfTurn),
        }
        Ok(())
    }

    /// Ends the job for this node without the coordinator's word.
    pub(super) fn give_up(&mut self, node: Option<NodeName>, cause: Cause, outputs: &mut Outputs) {
        self.end(RoundResult::of(node, cause), outputs);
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

    fn end(&mut self, result: RoundResult, outputs: &mut Outputs) {
        if !matches!(mem::replace(&mut self.stage, Stage::Over), Stage::Over) {
            let message = CoordinatorMessage::Result(result.into());
            outputs.deliver(LinkEvent::Message(Envelope { round: self.round, message }));
        }
    }
}
