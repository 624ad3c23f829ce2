//! torchrun's options, each given by its flag or else by its `PET_*` variable.
//!
//! A plugin that uses this module declares the `PET_*` variables that describe the nodes.

use muster_sdk::{Answer, Request, Surroundings};

use crate::Variable;

/// Where the nodes meet under `c10d` if the endpoint has no port.
pub const C10D_PORT: u16 = 29_400;

/// The option with this long flag, given without its dashes.
pub fn option(node: &dyn Surroundings, request: &Request, name: &str) -> Option<Variable> {
    match request.option(name) {
        Some(_) => Variable::flag(request, name),
        None => Variable::read(node, &format!("PET_{}", name.replace('-', "_").to_uppercase())),
    }
}

/// Whether the options say both how many nodes there are and how this one gets its rank.
pub fn describes_job(node: &dyn Surroundings, request: &Request) -> bool {
    let given = |name| option(node, request, name);
    given("nnodes").is_some_and(|count| !matches!(&*count.value, "1" | "1:1"))
        && (given("node-rank").is_some() || given("rdzv-endpoint").is_some())
}

/// Whether the options choose the `c10d` rendezvous.
pub fn is_c10d(node: &dyn Surroundings, request: &Request) -> bool {
    option(node, request, "rdzv-backend").is_some_and(|backend| backend.value == "c10d")
}

/// The endpoint, if the rendezvous there numbers the nodes.
///
/// torchrun then ignores `--node-rank` and `--master-addr`, so working scripts pass any value.
pub fn c10d_endpoint(node: &dyn Surroundings, request: &Request) -> Option<Variable> {
    let calls_roll = request.option("no-roll-call") != Some("true");
    option(node, request, "rdzv-endpoint").filter(|_| calls_roll && is_c10d(node, request))
}

/// Tells muster of a `c10d` that a variable chose, so that it holds `--node-rank` to nothing.
pub fn pass_on_backend(node: &dyn Surroundings, request: &Request, answer: &mut Answer) {
    if is_c10d(node, request) {
        answer.suggest("rdzv-backend", "c10d");
    }
}
