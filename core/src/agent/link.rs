//! How an agent handles the coordinator's messages, and the loss of its link.

use std::mem;
use std::time::Duration;

use super::{Agent, State};
use crate::event::Event;
use crate::protocol::{Assignment, CoordinatorMessage, Envelope, LinkEvent};
use crate::types::Blame;

impl Agent {
    pub(super) fn on_link_event(&mut self, now: Duration, event: LinkEvent) {
        match event {
            LinkEvent::Event(event) => self.emit(event),
            _ if !self.is_connected || self.result.is_some() => {}
            LinkEvent::Assigned(assignment) => self.on_assigned(assignment),
            LinkEvent::Spare => {
                self.next_assignment = None;
                // The next round does not wait for workers that are still stopping here.
                if let Some(blame) = self.detached_by.clone() {
                    self.workers.iter_mut().for_each(|it| it.fence(now, blame.clone()));
                }
                if !mem::replace(&mut self.is_spare, true) {
                    self.emit(Event::Spare);
                }
            }
            LinkEvent::Detached { blame, may_be_replaced } => {
                self.on_detached(now, blame, may_be_replaced)
            }
            LinkEvent::Message(envelope) => self.on_message(now, envelope),
            LinkEvent::Payload { .. } => {}
        }
    }

    fn on_assigned(&mut self, assignment: Assignment) {
        let Assignment { own, world, .. } = &assignment;
        let is_change = mem::take(&mut self.is_spare)
            || self
                .assignment()
                .is_some_and(|last| last.own != *own || last.world.world_size != world.world_size);
        if self.has_peers {
            self.emit(Event::Assigned {
                node_rank: own.node_rank,
                nodes: world.node_count,
                ranks: own.ranks.clone(),
                world_size: world.world_size,
                is_change,
            });
        }
        self.next_assignment = Some(assignment);
    }

    fn on_detached(&mut self, now: Duration, blame: Blame, may_be_replaced: bool) {
        self.next_assignment = None;
        match (self.state, &mut self.workers) {
            (State::Working, Some(workers)) => {
                match may_be_replaced {
                    true => workers.fence(now, blame.clone()),
                    false => workers.halt(now, Some(blame.clone())),
                }
                let is_suspended = workers.is_suspended();
                self.note_suspended(now, is_suspended);
                self.detached_by = Some(blame);
            }
            (State::Planning | State::AwaitingStart(_) | State::AwaitingResult, _) => {
                self.detached_by = Some(blame)
            }
            _ => {}
        }
        if self.leaving.is_some() {
            self.disconnect();
        }
    }

    fn on_message(
        &mut self,
        now: Duration,
        Envelope { round, message }: Envelope<CoordinatorMessage>,
    ) {
        // A round that is cancelled need not be planned. After a last result the place stays, for a
        // driver that has yet to read it.
        if matches!(&message, CoordinatorMessage::Result(result) if !result.is_last()) {
            self.next_assignment.take_if(|next| next.round == round);
        }
        match (message, self.state) {
            // A last result comes before `Done` only if the job cannot go on, as after a loss.
            (CoordinatorMessage::Result(result), _) if result.is_last() => {
                self.halt(now, result.blame.clone());
                self.result = Some(*result);
            }
            _ if round != self.round() || self.detached_by.is_some() => {}
            (CoordinatorMessage::Start, State::AwaitingStart(workers)) => {
                (self.state, self.notice_at) = (State::Working, None);
                self.first_step = None;
                self.watchdog.begin_round(now);
                self.emit(Event::RoundStarted { round, workers });
                self.start_workers(now, workers);
            }
            (CoordinatorMessage::Reached(milestone), State::Working | State::AwaitingResult) => {
                self.reach(now, milestone);
            }
            (CoordinatorMessage::FinalOverview(overview), _)
                if let Some(attempt) = &mut self.attempt =>
            {
                attempt.overview = Some(overview)
            }
            (CoordinatorMessage::Stop(reason), State::Working) => self.halt(now, reason),
            (
                CoordinatorMessage::Result(result),
                State::Planning | State::AwaitingStart(_) | State::AwaitingResult,
            ) => {
                let restart = result.restart.unwrap_or_default();
                if self.await_next_round(now, *result) {
                    self.emit(Event::Restarting {
                        restart,
                        max_restarts: self.policy.max_restarts,
                    });
                }
            }
            _ => {}
        }
    }

    fn halt(&mut self, now: Duration, reason: Option<Blame>) {
        if let Some(workers) = &mut self.workers {
            workers.halt(now, reason);
            let is_suspended = workers.is_suspended();
            self.note_suspended(now, is_suspended);
        }
    }
}
