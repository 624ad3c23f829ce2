//! `muster run`, end to end: the real binary with real process trees.

mod failures;
mod flags;
mod leftovers;
mod output;
mod report;
mod restarts;
mod rig;
mod signals;
mod soak;
mod terminal;
