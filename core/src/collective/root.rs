//! Combines the calls of all workers. A job has one root, on node 0.

use std::collections::{BTreeMap, HashSet};

use super::MAX_BYTES;
use super::message::{Action, Answer, Call, Label, VALUE_OVERHEAD};

pub(super) struct CollectiveRoot {
    world_size: u32,
    /// The exchange that some workers have joined, and others not yet.
    exchange: Option<Exchange>,
    /// Workers that are out of step never get back in step, so the first refusal stands.
    has_refused: bool,
    left: HashSet<u32>,
}

struct Exchange {
    label: Label,
    opener: u32,
    values: BTreeMap<u32, Vec<u8>>,
    bytes: usize,
}

impl CollectiveRoot {
    pub(super) fn new(world_size: u32) -> Self {
        Self { world_size, exchange: None, has_refused: false, left: HashSet::new() }
    }

    /// Returns what every node is to be told.
    pub(super) fn handle(&mut self, Call { rank, action }: Call) -> Vec<Answer> {
        match action {
            Action::Give { .. } if self.has_refused => Vec::new(),
            Action::Give { label, value } => match self.give(rank, label, value) {
                Ok(answer) => answer.into_iter().collect(),
                Err(reason) => self.refuse(reason).into_iter().collect(),
            },
            Action::Finish => self.leave(rank, "has finished its work"),
            Action::Exit(exit) => self.leave(rank, &exit.to_string()),
        }
    }

    /// Fails this exchange and all later ones, unless that has been done.
    pub(super) fn refuse(&mut self, reason: String) -> Option<Answer> {
        self.exchange = None;
        (!std::mem::replace(&mut self.has_refused, true)).then_some(Answer::Refused(reason))
    }

    fn give(&mut self, rank: u32, label: Label, value: Vec<u8>) -> Result<Option<Answer>, String> {
        let open =
            || Exchange { label: label.clone(), opener: rank, values: BTreeMap::new(), bytes: 0 };
        let mut exchange = self.exchange.take().unwrap_or_else(open);
        if label != exchange.label {
            return Err(format!(
                "rank {rank} called {label}, but rank {} called {}; every worker must make the \
                 same calls in the same order",
                exchange.opener, exchange.label
            ));
        }
        exchange.bytes += if value.is_empty() { 0 } else { value.len() + VALUE_OVERHEAD };
        if exchange.bytes > MAX_BYTES {
            return Err(format!(
                "with that of rank {rank}, the values are over the limit of {} MiB; send large \
                 data through the framework",
                MAX_BYTES >> 20
            ));
        }
        exchange.values.insert(rank, value);
        if exchange.values.len() < self.world_size as usize {
            self.exchange = Some(exchange);
            return Ok(None);
        }
        let values = exchange.values.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(Some(Answer::Values(values.collect())))
    }

    fn leave(&mut self, rank: u32, how: &str) -> Vec<Answer> {
        let is_last = self.left.insert(rank) && self.left.len() == self.world_size as usize;
        let refusal = self.refuse(format!("rank {rank} {how}, so it cannot take part"));
        refusal.into_iter().chain(is_last.then_some(Answer::AllLeft)).collect()
    }
}
