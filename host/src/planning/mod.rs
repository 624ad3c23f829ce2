//! From the surroundings to a plan. Nothing here acts, so `plan` and `run` decide alike.
//!
//! [`Planner::search`] finds the platform, [`Planner::job`] settles the framework and this
//! member's share, an [`Assignment`] places that share in the whole, and [`Job::plan`] gives the plan.
//! The assignment comes from the rendezvous, or else from the assumption that all members are alike.
//! In a job with a [`Membership`], each round has an assignment of its own.

mod assignment;
mod binding;
mod broken;
mod environment;
mod interpreter;
mod job;
mod membership;
pub mod own_host;
mod plan;
mod reconcile;
mod rendezvous;
mod search;
mod secrets;
mod store;

use std::rc::Rc;

pub use assignment::Assignment;
pub use environment::{Environment, Variable};
pub use interpreter::Interpreter;
pub use job::Job;
pub use membership::Membership;
pub use plan::{Plan, PlannedService, PlannedWorker, RunContext};
pub use reconcile::is_loopback;
pub use rendezvous::Others;
pub use search::{Finding, Search, Verdict};
pub use secrets::addresses;
pub use store::describe as describe_store;

use crate::contract::{Command, Request};
use crate::options::Choices;
use crate::plugin::Catalog;
use crate::surroundings::Surroundings;

/// What the user asked for, and where.
pub struct Planner {
    pub catalog: Catalog,
    pub node: Rc<dyn Surroundings>,
    pub choices: Choices,
    pub command: Option<Command>,
    /// The platform's own command is about to be run.
    pub needs_command: bool,
}

impl Planner {
    fn request(&self, choices: &Choices, command: Option<Command>) -> Request {
        Request {
            command,
            needs_command: self.needs_command,
            python: Interpreter::choose(choices, &*self.node).program,
            options: choices.for_plugins(),
            settings: choices.plugins.set.clone(),
        }
    }
}
