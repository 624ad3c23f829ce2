//! Tracks which of one node's workers are waiting in a collective, and answers them.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::ops::Range;

use super::Reach;
use super::message::{Action, Answer, Call};
use super::root::CollectiveRoot;
use crate::types::Exit;

const CUT_OFF: &str = "this node's muster has no link to the others: the job has no roll \
    call (see --no-roll-call)";
const UNREADABLE: &str = "muster cannot read the call; install the same version of its Python \
    package and its binary";

/// One connection from a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller(pub u64);

/// Something for the driver to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// The answer to these callers.
    Answer(Vec<Caller>, Answer),
    /// A payload for the link.
    Send(Vec<u8>),
}

/// One node's part in the exchanges of one round.
pub struct LocalCollective {
    reach: Reach,
    root: Option<CollectiveRoot>,
    ranks: HashSet<u32>,
    /// The workers that wait for everyone's values, by rank.
    givers: BTreeMap<u32, Caller>,
    /// Those that wait for everyone to leave.
    finishers: Vec<Caller>,
    /// Why no exchange can succeed any more.
    refusal: Option<String>,
    have_all_left: bool,
    effects: Vec<Effect>,
}

impl LocalCollective {
    /// For the workers with these ranks.
    pub fn new(reach: Reach, ranks: impl IntoIterator<Item = u32>) -> Self {
        Self {
            reach,
            root: match reach {
                Reach::Root { world_size } => Some(CollectiveRoot::new(world_size)),
                Reach::Link | Reach::CutOff => None,
            },
            ranks: ranks.into_iter().collect(),
            givers: BTreeMap::new(),
            finishers: Vec::new(),
            refusal: (reach == Reach::CutOff).then(|| CUT_OFF.into()),
            have_all_left: false,
            effects: Vec::new(),
        }
    }

    /// Takes in a worker's call.
    pub fn on_call(&mut self, caller: Caller, message: &[u8]) {
        let call = Call::decode(message).ok_or_else(|| Answer::Refused(UNREADABLE.into()));
        match call.and_then(|call| self.admit(caller, call)) {
            Ok(call) => self.tell_root(call),
            Err(answer) => self.effects.push(Effect::Answer(vec![caller], answer)),
        }
    }

    /// Takes in a worker's exit.
    pub fn on_exit(&mut self, rank: u32, exit: Exit) {
        self.tell_root(Call { rank, action: Action::Exit(exit) });
    }

    /// Takes in a payload from the node whose workers have these ranks.
    pub fn on_payload(&mut self, sender: Range<u32>, payload: &[u8]) {
        let damaged = || format!("the muster of rank {} sent a damaged message", sender.start);
        let Some(root) = &mut self.root else {
            return self
                .deliver(Answer::decode(payload).unwrap_or_else(|| Answer::Refused(damaged())));
        };
        let answers = match Call::decode(payload).filter(|call| sender.contains(&call.rank)) {
            Some(call) => root.handle(call),
            None => root.refuse(damaged()).into_iter().collect(),
        };
        self.publish(answers);
    }

    /// The effects that have been queued since the last call.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// Records that the caller waits for the root's answer, or answers it at once if the root is
    /// not needed.
    fn admit(&mut self, caller: Caller, call: Call) -> Result<Call, Answer> {
        let rank = call.rank;
        let refuse = |reason: String| Err(Answer::Refused(reason));
        match (&call.action, &self.refusal) {
            _ if !self.ranks.contains(&rank) => {
                return refuse(format!("MUSTER_RANK is {rank}, which is no worker of this node"));
            }
            (Action::Exit(_), _) => return refuse(UNREADABLE.into()),
            (Action::Finish, _) if self.have_all_left => return Err(Answer::AllLeft),
            (Action::Finish, _) if self.reach == Reach::CutOff => return refuse(CUT_OFF.into()),
            (Action::Finish, _) => self.finishers.push(caller),
            (Action::Give { .. }, Some(reason)) => return refuse(reason.clone()),
            (Action::Give { .. }, None) if self.givers.contains_key(&rank) => {
                return refuse(format!(
                    "rank {rank} is in an exchange already; call from one thread of one process"
                ));
            }
            (Action::Give { .. }, None) => drop(self.givers.insert(rank, caller)),
        }
        Ok(call)
    }

    fn tell_root(&mut self, call: Call) {
        match &mut self.root {
            Some(root) => {
                let answers = root.handle(call);
                self.publish(answers);
            }
            None if self.reach == Reach::Link => self.effects.push(Effect::Send(call.encode())),
            None => {}
        }
    }

    fn publish(&mut self, answers: Vec<Answer>) {
        for answer in answers {
            self.effects.push(Effect::Send(answer.encode()));
            self.deliver(answer);
        }
    }

    fn deliver(&mut self, answer: Answer) {
        if let Answer::Refused(reason) = &answer {
            self.refusal.get_or_insert_with(|| reason.clone());
        }
        let callers = if answer == Answer::AllLeft {
            self.have_all_left = true;
            mem::take(&mut self.finishers)
        } else {
            mem::take(&mut self.givers).into_values().collect()
        };
        self.effects.push(Effect::Answer(callers, answer));
    }
}
