//! A seeded simulation of whole jobs: the real agents and endpoints of up to five nodes, on a
//! made-up network, store, clock and workers, with faults in every phase.
//!
//! A seed gives a [`schedule`]. A [`cluster`] of [`node`]s runs it, and leaves a [`trace`], which
//! the [`invariants`] check. [`coverage`] checks that the schedules reach what they are meant to.
//!
//! `SIMULATION_SEED` runs that one seed, and prints its trace. With `SIMULATION_COUNT` too, it is
//! the first of that many.

#![expect(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    reason = "the core may not print or have threads, but the program that tests it may"
)]

mod cluster;
mod coverage;
mod environment;
mod invariants;
mod link;
mod network;
mod node;
mod partitions;
mod random;
mod schedule;
mod store;
mod trace;
mod workers;

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use cluster::Cluster;
use coverage::Coverage;
use environment::Environment;

/// How many schedules `cargo test` runs. That is enough to reach every case in [`coverage`].
const DEFAULT_COUNT: u64 = 5_000;

#[test]
fn every_schedule_keeps_the_invariants() {
    let (first_seed, count) = match (setting("SIMULATION_SEED"), setting("SIMULATION_COUNT")) {
        (Some(seed), None) => return replay(seed),
        (seed, count) => (seed.unwrap_or(0), count.unwrap_or(DEFAULT_COUNT)),
    };
    match run_on_all_cores(first_seed, count) {
        Ok(coverage) => {
            println!("{count} schedules from seed {first_seed} kept the invariants. {coverage}");
            let missed = coverage.missed();
            assert!(count < DEFAULT_COUNT || missed.is_empty(), "no schedule reached {missed:#?}");
        }
        Err(seed) => {
            println!("Schedule {} of {count} failed.", seed.wrapping_sub(first_seed) + 1);
            replay(seed);
            panic!("seed {seed} failed, but passes when it is run again");
        }
    }
}

/// Each of these once found a fault that no seed of the usual run reaches.
#[test]
fn schedules_that_once_failed_keep_the_invariants() {
    let successor_beside_a_dropped_round = 21_217_237_474_973;
    let hello_to_a_predecessors_address = 21_217_237_406_377;
    let successor_at_the_last_moment = 21_217_237_442_263;
    [
        successor_beside_a_dropped_round,
        hello_to_a_predecessors_address,
        successor_at_the_last_moment,
    ]
    .into_iter()
    .for_each(|seed| assert!(run(seed).1, "SIMULATION_SEED={seed} replays the failure"));
}

fn setting(name: &str) -> Option<u64> {
    env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Gives what the schedules reached, or a seed that failed.
fn run_on_all_cores(first_seed: u64, count: u64) -> Result<Coverage, u64> {
    let (next, failed_seed) = (AtomicU64::new(0), OnceLock::new());
    let run_some = || {
        let mut coverage = Coverage::new();
        while let offset = next.fetch_add(1, Ordering::Relaxed)
            && offset < count
            && failed_seed.get().is_none()
        {
            let seed = first_seed.wrapping_add(offset);
            match run(seed) {
                (env, true) => coverage.add(&env.schedule, &env.trace),
                (_, false) => _ = failed_seed.set(seed),
            }
        }
        coverage
    };
    let coverage = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(run_some)));
        let parts = threads.into_iter().map(|thread| thread.join().expect("`run` catches panics"));
        parts.fold(Coverage::new(), Coverage::merge)
    });
    failed_seed.into_inner().map_or(Ok(coverage), Err)
}

/// Runs one seed, and says whether it passed. A panic in the core fails it as an invariant does.
fn run(seed: u64) -> (Environment, bool) {
    let mut env = Environment::new(seed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        Cluster::new(&mut env).run();
        invariants::check(&env.schedule, &env.trace);
    }));
    (env, outcome.is_ok())
}

fn replay(seed: u64) {
    let (env, has_passed) = run(seed);
    println!("{:?}\n\n{}", env.schedule, env.trace);
    assert!(has_passed, "seed {seed} breaks an invariant; SIMULATION_SEED={seed} replays it");
}
