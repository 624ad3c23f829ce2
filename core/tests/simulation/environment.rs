//! What all of a simulation's nodes share.

use std::time::Duration;

use crate::network::Network;
use crate::random::Random;
use crate::schedule::Schedule;
use crate::store::Store;
use crate::trace::{Entry, NodeId, Record, Trace};

pub struct Environment {
    pub schedule: Schedule,
    pub now: Duration,
    pub random: Random,
    pub network: Network,
    pub store: Store,
    pub trace: Trace,
}

impl Environment {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let schedule = Schedule::new(&mut random);
        let network = Network::new(&schedule, Random::new(!seed));
        let store = Store::new(&schedule, Random::new(seed.reverse_bits()));
        Self { schedule, now: Duration::ZERO, random, network, store, trace: Trace::default() }
    }

    pub fn record(&mut self, node: NodeId, entry: Entry) {
        self.trace.0.push(Record { at: self.now, node, entry });
    }

    /// A moment from now until `limit` has passed.
    pub fn within(&mut self, limit: Duration) -> Duration {
        self.now + self.random.up_to(limit)
    }
}
