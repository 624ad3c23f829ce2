//! Meets the other nodes, and makes sure that they hear of a run that ends early.

use std::rc::Rc;
use std::time::Duration;

use muster_core::protocol::{Assignment, RendezvousConfig};
use muster_core::types::{Cause, Host, Paragraph};
use muster_engine::observe::Outcome;
use muster_engine::store::{self, Store, StoreConfig};
use muster_engine::supervisor::{Options, Supervisor};

use super::ports::Ports;
use super::run::Run;
use super::{Stop, chief, workers};
use crate::contract::lookup;
use crate::log;
use crate::options::Choices;
use crate::planning::{Job, Others, Planner};
use crate::refusal::Refusal;
use crate::surroundings::Live;

/// How long a node that has refused to start goes on looking for others to tell.
const STARTUP_ERROR_TIMEOUT: Duration = Duration::from_secs(10);

/// The key under which a platform may say why nodes would never arrive.
const HINT_KEY: &str = "missing-hint";
const HINT: &str = "Check that every node was started, with the same address and port, and that \
    no firewall is between them. If the others do not run muster, pass --no-roll-call.";
const ELASTIC_HINT: &str = "Check that enough nodes were started, with the same --rdzv-endpoint \
    and --rdzv-id, and that no firewall is between them.";

impl Run<'_> {
    /// Waits for the other nodes. A spare is given no assignment.
    pub(super) fn join(
        &mut self,
        job: &Job,
        ports: &mut Ports,
    ) -> Result<Option<Assignment>, Stop> {
        let store = job.membership.as_ref().and_then(|membership| membership.store.as_ref());
        let opened = store.map(|store| self.serve_while(|_| open_store(store, &job.choices)));
        let (store, route) = opened.transpose()?.unzip();
        let mut config = job.rendezvous_config(route.flatten(), || ports.claim())?;
        config.is_polled = chief::is_polled(job);
        self.progress.is_past_rendezvous = true;
        let options = workers::supervision(&job.choices, self.planner.node.hostname());
        self.supervisor.join(config, store, &options).map_err(|outcome| {
            let is_absence = matches!(outcome.result.cause(), Some(Cause::Absent(_)));
            self.announce_end(*outcome, is_absence.then(|| hint(job)))
        })
    }

    /// Ends the job on the other nodes too, if they are waiting for this one, and gives the reason
    /// that all of them give.
    pub(super) fn leave(&mut self, stop: Stop) -> Stop {
        let cause = match &stop {
            Stop::Refused(refusal) => Cause::aborted(log::mask(&refusal.to_string())),
            Stop::Ended { cause: Some(cause), .. } => cause.clone(),
            Stop::Ended { cause: None, .. } => return stop,
        };
        let Some(outcome) = self.supervisor.leave(cause) else { return stop };
        if let Stop::Refused(mut refusal) = stop {
            tracing::warn!("on this node, {refusal}");
            self.progress.files.append(&mut refusal.files);
        }
        self.announce_end(outcome, None)
    }

    fn announce_end(&mut self, outcome: Outcome, hint: Option<&str>) -> Stop {
        let account = outcome
            .cause()
            .into_iter()
            .chain(hint.map(str::to_owned))
            .collect::<Vec<_>>()
            .join("\n");
        tracing::error!("{account}");
        let (cause, status) = (outcome.result.cause().cloned(), outcome.result.status);
        self.report.note_outcome(outcome);
        Stop::Ended { cause, account, status }
    }
}

/// Finds where the other nodes wait for this one, which has refused to start. The refused option
/// may be the one that says where, so the options are also tried in looser forms.
pub(super) fn find_others(choices: &Choices) -> Option<RendezvousConfig> {
    let node = Rc::new(Live::new(choices.devices.assumed()));
    let locate = |choices: Choices| bare_planner(node.clone(), choices)?.locate_others();
    let as_given = choices.without_plugin_options();
    // Any rank shows where the job meets. This node then goes there without one.
    let mut any_rank = as_given.iter().filter_map(|choices| {
        locate(choices.with_node_rank(1)?).or_else(|| locate_despite_rank_variable(&node, choices))
    });
    match as_given
        .iter()
        .cloned()
        .find_map(locate)
        .or_else(|| any_rank.next().map(Others::unranked))?
    {
        Others::At(config) => Some(*config),
        Others::None => None,
    }
}

/// Where the others are, if what the platform refuses is the variable that gives this node's rank.
fn locate_despite_rank_variable(node: &Rc<Live>, choices: &Choices) -> Option<Others> {
    let name = bare_planner(node.clone(), choices.clone())?.search().outcome.err()?.location;
    let locate_as = |rank: u32| {
        let node = Live::new(choices.devices.assumed()).with_variable(&name, rank.to_string());
        let others = bare_planner(node.into(), choices.clone())?.locate_others()?;
        matches!(&others, Others::At(config) if config.agent.index == Some(rank)).then_some(others)
    };
    // If the rank does not follow the value, this is another variable, such as the port.
    locate_as(0).and_then(|_| locate_as(1))
}

fn bare_planner(node: Rc<Live>, choices: Choices) -> Option<Planner> {
    let catalog = choices.catalog_without_warnings().ok()?;
    Some(Planner { catalog, node, choices, command: None, needs_command: false })
}

/// Tells the nodes that are waiting, or soon will be, why this one is not coming.
pub(super) fn report_startup_error(
    supervisor: &mut Supervisor,
    config: RendezvousConfig,
    cause: &str,
) {
    let join_timeout = config.join_timeout.min(STARTUP_ERROR_TIMEOUT);
    tracing::info!("telling the other nodes, if they can be reached within {join_timeout:?}");
    let config =
        RendezvousConfig { startup_error: Some(Paragraph::new(cause)), join_timeout, ..config };
    // The roll call can only fail now, and this node has its status already.
    let _ = supervisor.join(config, None, &Options::default());
}

fn hint<'a>(job: &'a Job) -> &'a str {
    let is_elastic = job.membership.is_some();
    lookup(&job.topology.extra, HINT_KEY).unwrap_or(if is_elastic { ELASTIC_HINT } else { HINT })
}

/// The store, and the address from which this node reaches it. Both may wait on a file or a name.
fn open_store(
    config: &StoreConfig,
    choices: &Choices,
) -> Result<(Box<dyn Store>, Option<Host>), Refusal> {
    let store = store::open(config)
        .map_err(|error| Refusal::new(choices.origin("rdzv-backend"), error, ""))?;
    let is_named = choices.membership.local_addr.is_some();
    Ok((store, if is_named { None } else { store::local_address(config) }))
}
