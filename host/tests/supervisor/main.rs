//! `muster run`, end to end: the real binary with real process trees, under each start method.
#![allow(clippy::duplicate_mod, reason = "the one suite is compiled for each start method")]

mod blocked;
mod rig;

use rig::{Rig, StartMethod};

#[path = "."]
mod spawned {
    mod failures;
    mod flags;
    mod leftovers;
    mod output;
    mod report;
    mod restarts;
    mod signals;
    mod sync;
    mod terminal;
    mod trainers;

    fn new_rig() -> crate::Rig {
        crate::Rig::new(crate::StartMethod::Spawn)
    }
}

#[path = "."]
mod forked {
    mod failures;
    mod flags;
    mod leftovers;
    mod output;
    mod report;
    mod restarts;
    mod signals;
    mod sync;
    mod terminal;
    mod trainers;

    fn new_rig() -> crate::Rig {
        crate::Rig::new(crate::StartMethod::Fork)
    }
}
