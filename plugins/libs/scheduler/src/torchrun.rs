//! torchrun's options, each given by its flag or else by its `PET_*` variable.
//!
//! A plugin that uses this module declares the `PET_*` variables that describe the nodes.

use muster_sdk::{Answer, Detection, Refusal, Request, Surroundings};

use crate::{Variable, flags, membership};

/// Where the nodes meet under `c10d` if the endpoint has no port.
pub const C10D_PORT: u16 = 29_400;

/// The option with this long flag, given without its dashes.
pub fn option(node: &dyn Surroundings, request: &Request, name: &str) -> Option<Variable> {
    match request.option(name) {
        Some(_) => Variable::flag(request, name),
        None => variable(node, name),
    }
}

fn variable(node: &dyn Surroundings, option: &str) -> Option<Variable> {
    Variable::read(node, &format!("PET_{}", option.replace('-', "_").to_uppercase()))
}

/// The endpoint, if it is node 0's and not a store's.
pub fn endpoint(node: &dyn Surroundings, request: &Request) -> Option<Variable> {
    let backend = option(node, request, "rdzv-backend");
    let is_stores = backend.is_some_and(|it| membership::STORES.contains(&&*it.value));
    option(node, request, "rdzv-endpoint").filter(|_| !is_stores)
}

/// Whether the options say both how many nodes there are and how this one gets its rank.
pub fn describes_job(node: &dyn Surroundings, request: &Request) -> bool {
    let given = |name| option(node, request, name);
    given("nnodes").is_some_and(|count| !matches!(&*count.value, "1" | "1:1"))
        && (given("node-rank").is_some()
            || given("rdzv-endpoint").is_some()
            || membership::has_store(request))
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

/// Whether the job's nodes may change.
pub fn is_elastic(node: &dyn Surroundings, request: &Request) -> bool {
    membership::is_elastic(request, option(node, request, "nnodes").as_ref())
}

/// The request as muster would have made it, had a flag chosen the store that `PET_RDZV_BACKEND`
/// does. It names the store, and no longer the endpoint, which is not node 0's.
pub fn adopt_store(node: &dyn Surroundings, request: &Request) -> Request {
    let mut request = request.clone();
    let store = option(node, &request, "rdzv-backend")
        .filter(|backend| membership::STORES.contains(&&*backend.value));
    if let Some(store) = store.filter(|_| !has_left_the_job(node, &request)) {
        request.options.retain(|(name, _)| name != "rdzv-endpoint" && name != "rdzv-backend");
        request.options.push(("rdzv-backend".into(), store.value));
    }
    request
}

/// Whether a flag has this node run alone, although the variables place it in a larger job.
fn has_left_the_job(node: &dyn Surroundings, request: &Request) -> bool {
    let is_larger = |count: Variable| !matches!(&*count.value, "1" | "1:1");
    request.option("standalone") == Some("true")
        || request.option("nnodes") == Some("1")
            && Variable::read(node, "PET_NNODES").is_some_and(is_larger)
}

/// Hands muster the variables that it acts on itself, as defaults for their options.
pub fn pass_on(node: &dyn Surroundings, request: &Request, answer: &mut Answer) {
    let mut names = vec!["rdzv-id", "rdzv-conf"];
    if membership::has_store(request) || is_c10d(node, request) {
        names.push("rdzv-backend");
    }
    if membership::has_store(request) {
        names.extend(["rdzv-endpoint", "local-addr"]);
    }
    let range = variable(node, "nnodes").and_then(|nodes| membership::node_range(&nodes).ok());
    if let Some(range) = range.filter(|range| range.start() < range.end()) {
        answer.suggest_node_range(range);
    }
    for name in names {
        if let Some(given) = variable(node, name) {
            answer.suggest(name, given.value);
        }
    }
}

/// Runs a platform's `detect` with these options honoured, whether flags or variables give them.
/// A job of one member gives way to options that describe a larger one.
pub fn heed(
    node: &dyn Surroundings,
    request: &Request,
    detect: fn(&dyn Surroundings, &Request) -> Result<Detection, Refusal>,
) -> Result<Detection, Refusal> {
    let request = &adopt_store(node, request);
    let mut detection = detect(node, request)?;
    if let Detection::Found(answer) = &mut detection {
        pass_on(node, request, answer);
    }
    let counts_nodes = option(node, request, "nnodes").is_some();
    Ok(flags::give_way(detection, counts_nodes, describes_job(node, request)))
}
