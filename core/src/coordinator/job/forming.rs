//! Forming each round: the first, the one after a loss or a takeover, and a larger one.

use std::time::Duration;

use super::{CurrentRound, Forming, Job, Stage};
use crate::coordinator::Succession;
use crate::coordinator::outbox::{Outbox, Output};
use crate::coordinator::pool::NodePool;
use crate::coordinator::round::{Phase, RoundState};
use crate::protocol::{CoordinatorMessage, Hello, RendezvousConfig};
use crate::rendezvous::{self, Membership};
use crate::types::{AgentId, Blame, Cause, NodeHistory, NodeState, Round, RoundResult, Shortage};

/// How long a job that has just got enough nodes again waits for any that came with the last one.
const SHORT_LAST_CALL: Duration = Duration::from_secs(1);
/// How long a new coordinator waits for the nodes of the old one to find it.
const SURVIVOR_TIMEOUT: Duration = Duration::from_secs(5);

impl Job {
    /// Begins a job with the agents of its rendezvous.
    pub(in crate::coordinator) fn after_rendezvous(
        now: Duration,
        config: &RendezvousConfig,
        members: &Membership,
        outbox: &mut Outbox,
    ) -> Self {
        let mut pool = NodePool::new(config.names.clone(), members.own_id(), Vec::new());
        for (id, member) in members.in_order() {
            pool.insert(id, member.clone(), None);
        }
        let count = members.count();
        let size = config.elasticity.as_ref().and_then(|rules| rules.size_for(count));
        let mut job = Self::new(config, members.own_id(), pool, 0);
        if config.elasticity.is_none() {
            // The port is closed first, so that the framework can have it before any node goes on.
            outbox.push(Output::StopAdmitting);
        }
        job.form_round(now, size.unwrap_or(count), outbox);
        job
    }

    /// Takes over the job of a coordinator that is gone.
    pub(in crate::coordinator) fn take_over(
        now: Duration,
        config: &RendezvousConfig,
        own: &Hello,
        Succession { round, survivors, loss, histories }: Succession,
        outbox: &mut Outbox,
    ) -> Self {
        // Each node counts as lost until it calls the new coordinator.
        let lose = |history: NodeHistory| match history.state {
            NodeState::Active | NodeState::Spare => {
                NodeHistory { state: NodeState::Lost, ..history }
            }
            _ => history,
        };
        let former = histories.into_iter().map(lose).collect();
        let pool = NodePool::new(config.names.clone(), own.id, former);
        let mut job = Self::new(config, own.id, pool, round.restarts);
        (outbox.round, job.next_round) = (round.number, round.number.next());
        job.wait_for_nodes(now, loss, Some((survivors, now + SURVIVOR_TIMEOUT)));
        job.admit(now, None, own.clone(), outbox);
        job
    }

    /// Whether the nodes of an earlier coordinator are still being waited for.
    pub(super) fn is_recovering(&self) -> bool {
        matches!(&self.stage, Stage::Forming(it) if it.survivors.is_some())
    }

    /// Forms the next round at once if it can. `loss` is why it may be short of nodes.
    pub(super) fn form_next_round(&mut self, now: Duration, loss: Blame, outbox: &mut Outbox) {
        let size = match &self.elasticity {
            Some(rules) => self.pool.next_size(now, rules),
            None => Some(self.pool.staying_count()),
        };
        match size {
            _ if self.pool.get(self.own_id).is_none() => {
                self.tell_histories(outbox);
                self.stage = Stage::HandedOver;
            }
            Some(size) => self.form_round(now, size, outbox),
            None => {
                self.tell_histories(outbox);
                self.wait_for_nodes(now, loss, None);
            }
        }
    }

    /// Ends the wait for nodes, with a round or with the job.
    pub(super) fn form_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Forming(forming), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let staying = self.pool.staying_count();
        // The record may not have counted the latest spares.
        if let Some((awaited, until)) = forming.survivors
            && (awaited > 0 || rules.size_for(staying).is_none())
            && now < until
        {
            return self.review_by(until);
        }
        let has_recovered = forming.survivors.take().is_some();
        let due = if let Some(size) = rules.size_for(staying) {
            let last_call = rules.last_call.min(SHORT_LAST_CALL);
            let due = *forming.last_call_ends.get_or_insert(now + last_call);
            if now >= due || has_recovered || size == rules.largest_size() {
                let size = self.pool.next_size(now, rules).unwrap_or(size);
                return self.form_round(now, size, outbox);
            }
            due
        } else {
            forming.last_call_ends = None;
            let (due, loss) =
                (forming.since.saturating_add(self.replace_wait), forming.loss.clone());
            if self.replace_wait.is_zero() {
                return self.end(RoundResult::of(loss.node, loss.cause), outbox);
            } else if now >= due {
                let missing = self.pool.missing(rules.smallest_size());
                let shortage = Shortage { loss, waited: self.replace_wait, missing };
                return self
                    .end(RoundResult::of(None, Cause::TooFewNodes(shortage.into())), outbox);
            }
            due
        };
        self.review_by(due);
    }

    pub(super) fn announce_shortage(&mut self, outbox: &mut Outbox) {
        let (Stage::Forming(forming), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        // A message to every node for each that comes would take quadratic time.
        let missing = self.pool.missing(rules.smallest_size());
        let is_news =
            forming.announced.is_none_or(|last| missing.count <= last / 2 || missing.count > last);
        if forming.survivors.is_none() && missing.count > 0 && is_news {
            forming.announced = Some(missing.count);
            outbox.broadcast(CoordinatorMessage::Missing(missing));
        }
    }

    /// Stops a running round for the sake of a larger one.
    pub(super) fn grow_if_due(&mut self, now: Duration, outbox: &mut Outbox) {
        let (Stage::Round(current), Some(rules)) = (&mut self.stage, &self.elasticity) else {
            return;
        };
        let from = current.members.len() as u32;
        // If some workers have finished, the others soon will.
        if current.state.phase() != Phase::Running || current.state.is_any_done() {
            return;
        }
        let larger = rules.size_for(self.pool.eligible_count(now)).filter(|&size| size > from);
        let due = current.grows_at.unwrap_or(now.saturating_add(rules.last_call));
        current.grows_at = larger.and(Some(due));
        match larger {
            Some(to) if now >= due || to == rules.largest_size() => {
                current.is_changing = true;
                self.pool.note_growth(now);
                self.stop(
                    now,
                    Some(Blame { node: None, cause: Cause::Growing { from, to } }),
                    outbox,
                );
            }
            _ => {
                let times = current.grows_at.into_iter().chain(self.pool.next_probation_end(now));
                times.for_each(|time| self.review_by(time));
            }
        }
    }

    fn wait_for_nodes(&mut self, now: Duration, loss: Blame, survivors: Option<(u32, Duration)>) {
        let forming =
            Forming { loss, since: now, survivors, last_call_ends: None, announced: None };
        self.stage = Stage::Forming(forming.into());
        self.review_by(now);
    }

    fn form_round(&mut self, now: Duration, size: u32, outbox: &mut Outbox) {
        let (chosen, spares) = self.pool.choose(now, size as usize);
        let is_elastic = self.elasticity.is_some();
        let place = |(index, &id): (u32, &AgentId)| {
            let mut member = self.pool.get(id)?.member.clone();
            member.agent.node_rank = is_elastic.then_some(index).or(member.agent.node_rank);
            Some(member)
        };
        let members: Vec<_> = (0..).zip(&chosen).filter_map(place).collect();
        let (all_ranks, layout) =
            match rendezvous::assign(&Vec::from_iter(&members), &self.pool.names, self.port) {
                Ok(assignment) => assignment,
                Err(error) => {
                    return self.end(RoundResult::of(None, Cause::aborted(error)), outbox);
                }
            };

        let is_first = self.next_round == Round(0);
        outbox.round = self.next_round;
        self.next_round = outbox.round.next();
        let members = chosen.iter().zip(&all_ranks).map(|(&id, own)| (id, own.ranks.clone()));
        self.stage = Stage::Round(Box::new(CurrentRound {
            state: RoundState::new(now, chosen.len()),
            members: members.collect(),
            loss: None,
            is_changing: false,
            is_planned: false,
            grows_at: None,
            probe: None,
        }));
        if is_elastic {
            self.tell_histories(outbox);
        }
        for (&id, own) in chosen.iter().zip(all_ranks) {
            outbox.send(id, CoordinatorMessage::Ranks(own));
        }
        outbox.send_to_each(chosen, CoordinatorMessage::Layout(layout));
        outbox.send_to_each(spares, CoordinatorMessage::Spare);
        // Set-up can take long, and a partition that heals meanwhile must cost nothing.
        if !is_first {
            self.begin_probing(now);
        }
    }
}
