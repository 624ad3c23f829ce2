//! The protocol and the decisions of a muster job, with no sockets, clock, threads or printing.
//!
//! **This crate is internal to muster.** Any release may change any of it.
//!
//! Each node runs two state machines. Its [`agent::Agent`] takes the node's workers through the
//! job's rounds. Its [`endpoint::Endpoint`] carries the agent's messages to and from the
//! coordinator, and on one node it holds the coordinator too. A job of one node runs the same two
//! machines, and opens no socket.
//!
//! Both have the same shape. A driver calls `handle(now, input)` for whatever has happened, carries
//! out what `poll_output()` returns, and gives a `Tick` after each batch of inputs and at
//! `poll_timeout()`. Times are durations since a moment of the driver's choice. `muster-engine`
//! drives the machines with real sockets and processes, and the simulation with made-up ones.
//!
//! Each module imports only from those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`types`] | Signals, exits, policies, results, and the rule that picks a root cause |
//! | [`diagnosis`] | Which rank the others wait for, and which is slow |
//! | [`event`] | What the machines tell their operator |
//! | [`protocol`] | The messages, and the encrypted channel that carries them |
//! | [`agent`], [`collective`] | A node's part in each round, and in its workers' exchanges |
//! | [`rendezvous`] | Gathering the first members, and laying out ranks |
//! | [`coordinator`] | Who is in each round, when it starts and ends, who is to blame, and whether another follows |
//! | [`endpoint`] | Dialling, listening, sessions that outlast connections, and finding out which node coordinates |

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

pub mod agent;
pub mod collective;
pub mod coordinator;
pub mod diagnosis;
pub mod endpoint;
pub mod event;
pub mod protocol;
pub mod rendezvous;
#[cfg(test)]
mod testing;
pub mod types;
