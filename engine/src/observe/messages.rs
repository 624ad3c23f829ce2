//! Each event in words. The `event` field of a message names its kind, for readers of JSON logs.

use muster_core::event::Event;
use muster_core::types::{Attempt, Blame, Cause, Findings, Ranks, Restart, RestartBlocker};
use tracing::{debug, error, info, warn};

use super::JOB_TARGET;
use super::account::describe_attempt;
use super::diagnosis::{describe_hang, describe_straggler};
use super::summary::{clause, describe_duration};

pub(crate) fn log(event: &Event) {
    match event {
        Event::Listening { port } => {
            debug!(event = "listening", "listening for the other nodes on port {port}")
        }
        Event::Connected { is_encrypted } => {
            let how = if *is_encrypted {
                "encrypted"
            } else {
                "not encrypted, since MUSTER_TOKEN is unset"
            };
            debug!(event = "connected", "reached the coordinator; the link is {how}");
        }
        Event::Reconnecting(fault) => {
            debug!(event = "reconnecting", "dialling the coordinator again: {fault}")
        }
        Event::Reconnected => {
            info!(target: JOB_TARGET, event = "reconnected", "the link to the coordinator was interrupted, and works again");
        }
        Event::Waiting(absence) => {
            warn!(target: JOB_TARGET, event = "waiting", "waiting: {absence}")
        }
        Event::StrangerIgnored { address, fault } => {
            warn!(
                event = "stranger_ignored",
                "ignoring a stranger at {address} on the roll call's port: {fault}"
            );
        }
        Event::NodeJoined { node, missing } => {
            debug!(event = "node_joined", "{node} has joined; {missing} still to come")
        }
        Event::NodeProbed { node } => {
            debug!(event = "node_probed", "asking whether {node} is alive")
        }
        Event::NodeLeft { node, fault } => {
            warn!(event = "node_left", "{node} has left the roll call: {fault}")
        }
        Event::NodeLost { node, fault } => {
            debug!(event = "node_lost", "giving up on {node}: {fault}")
        }
        Event::NodeArrived { node } => {
            info!(target: JOB_TARGET, event = "node_arrived", "{node} has joined the running job")
        }
        Event::NodeRefused { reason } => {
            warn!(target: JOB_TARGET, event = "node_refused", "going on without a node: {reason}")
        }
        Event::IdleNodeGone(blame) => {
            warn!(target: JOB_TARGET, event = "idle_node_gone", "{}; it had no workers", describe_exit_of_node(blame));
        }
        Event::NodeLeftOut { node, failures } => {
            warn!(target: JOB_TARGET, event = "node_left_out", "leaving out {node}, which was the first to fail {failures} times in a row");
        }
        Event::NodeCleared { node } => {
            warn!(target: JOB_TARGET, event = "node_cleared", "taking {node} back, since the job fails in the same way without it");
        }
        Event::Nodes(_) => {}
        Event::Assigned { node_rank, nodes, ranks, world_size, is_change } => {
            let ranks = Ranks::from_iter(ranks.clone());
            let place = format!("node {node_rank} of {nodes}, with {ranks} of {world_size}");
            match is_change {
                true => info!(target: JOB_TARGET, event = "assigned", "this is now {place}"),
                false => debug!(event = "assigned", "this is {place}"),
            }
        }
        Event::Spare => {
            info!(target: JOB_TARGET, event = "spare", "this node is a spare, and waits to be needed")
        }
        Event::Rejoining(blame) => {
            warn!(target: JOB_TARGET, event = "rejoining", "{}; trying to join the job again", describe_exit_of_node(blame));
        }
        Event::Elected { is_successor: false } => {
            debug!(event = "elected", "this node holds the lease, and coordinates a new job")
        }
        Event::Elected { is_successor: true } => {
            info!(target: JOB_TARGET, event = "elected", "this node has taken over as the job's coordinator");
        }
        Event::StoreUnavailable { error, time_left } => {
            let left = describe_duration(*time_left);
            warn!(target: JOB_TARGET, event = "store_unavailable", "cannot renew the lease: {error}; the workers go on for up to {left}");
        }
        Event::StoreAvailable => {
            info!(target: JOB_TARGET, event = "store_available", "the lease is renewed again")
        }
        Event::Planning { round } => debug!(event = "planning", "planning attempt {round}"),
        Event::OthersNotReady => {
            info!(target: JOB_TARGET, event = "others_not_ready", "waiting for the other nodes to finish their set-up");
        }
        Event::RoundStarted { round, workers } => {
            debug!(
                event = "attempt_started",
                "every node is ready; starting attempt {round}, with {workers} workers here"
            );
        }
        Event::Training => debug!(event = "training", "the job has begun to train"),
        Event::Findings(Findings { awaited, .. }) => {
            debug!(event = "findings", "ranks awaited: {}", awaited.len())
        }
        Event::WorkerExited { worker, exit } => {
            debug!(event = "worker_exited", "this node's worker {worker} {exit}")
        }
        Event::ChiefFinished => {
            info!(target: JOB_TARGET, event = "chief_finished", "the job's chief has finished; stopping the workers here");
        }
        Event::OthersNotDone => {
            info!(target: JOB_TARGET, event = "others_not_done", "this node's workers have ended; waiting for the others");
        }
        Event::AttemptEnded(attempt) => log_attempt(attempt),
        Event::Restarting { restart: Restart { delay, number }, max_restarts } => {
            let when = if delay.is_zero() {
                "now".into()
            } else {
                format!("in {}", describe_duration(*delay))
            };
            let cost = number.map_or("a change of nodes costs no restart".into(), |number| {
                format!("restart {number} of {max_restarts}")
            });
            warn!(target: JOB_TARGET, event = "restarting", "restarting {when} ({cost})");
        }
        Event::Signalled(signal) => {
            warn!(target: JOB_TARGET, event = "signalled", "received {signal}; stopping the workers")
        }
        Event::SignalPassedOn { signal, was_needed: true } => {
            debug!(event = "signal_passed_on", "passing {signal} on to the trainers")
        }
        Event::SignalPassedOn { signal, was_needed: false } => {
            debug!(
                event = "signal_not_repeated",
                "{signal} went to every process, so muster does not repeat it"
            );
        }
        Event::TimedOut { limit } => {
            warn!(target: JOB_TARGET, event = "timed_out", "--timeout of {} ran out; stopping the workers", describe_duration(*limit));
        }
        Event::Hung(hang) => {
            warn!(target: JOB_TARGET, event = "hung", "{}; stopping the workers", describe_hang(*hang));
        }
        Event::StoppedByOthers(reason) => {
            let reason =
                reason.as_ref().map_or("a worker elsewhere in the job failed".into(), clause);
            warn!(target: JOB_TARGET, event = "stopped_by_others", "{reason}; stopping the workers");
        }
        Event::Fenced(blame) => {
            warn!(target: JOB_TARGET, event = "fenced", "{}; killing the workers, since others may have their ranks", clause(blame));
        }
        Event::StillStopping { grace_left } => {
            let left = describe_duration(*grace_left);
            warn!(target: JOB_TARGET, event = "still_stopping", "waiting up to {left} more for the workers to stop; Ctrl-C kills them now");
        }
        Event::GraceOver { grace } => {
            warn!(target: JOB_TARGET, event = "grace_over", "--shutdown-timeout of {} ran out; sending SIGKILL", describe_duration(*grace));
        }
        Event::InterruptedAgain => {
            warn!(target: JOB_TARGET, event = "interrupted_again", "interrupted again; sending SIGKILL")
        }
        Event::StoppingOrphans => debug!(
            event = "stopping_orphans",
            "sending SIGTERM to the processes that the workers left"
        ),
        Event::Unkillable => warn!(
            target: JOB_TARGET,
            event = "unkillable",
            "some processes outlasted SIGKILL; a device or a mount of this node may be stuck"
        ),
    }
}

/// Names the ranks that have become stragglers. An awaited rank may only be saving a checkpoint,
/// so it is not worth a warning.
pub(crate) fn log_stragglers(before: &Findings, after: &Findings) {
    let is_new = |rank| before.stragglers.iter().all(|known| known.rank != rank);
    let new = Vec::from_iter(after.stragglers.iter().filter(|it| is_new(it.rank)));
    if let Some(slowest) = new.iter().max_by_key(|straggler| straggler.percent_slower) {
        let others =
            Ranks::from_iter(new.iter().map(|it| it.rank).filter(|&rank| rank != slowest.rank));
        let others =
            if others.is_empty() { String::new() } else { format!("; also slow: {others}") };
        warn!(target: JOB_TARGET, event = "straggler", "{}, and keeps the others waiting{others}", describe_straggler(slowest));
    }
}

/// Says that the job has ended while muster itself was held up.
pub fn announce_blocked(cause: &Cause) -> String {
    let reason = clause(&Blame { node: None, cause: cause.clone() });
    let text = format!("{reason}, while muster was waiting for a file, a lock or a plugin");
    error!(target: JOB_TARGET, event = "blocked", "{text}");
    text
}

/// Logs an attempt's end. The last attempt is logged only in part, because the closing summary
/// describes it.
fn log_attempt(attempt: &Attempt) {
    let (round, result) = (attempt.round, &attempt.result);
    debug!(event = "attempt_ended", "attempt {round} has ended with status {}", result.status);
    match &result.restart_blocker {
        Some(RestartBlocker::Status) => {
            warn!(target: JOB_TARGET, event = "not_restarting", "status {} rules out a restart", result.status);
        }
        Some(RestartBlocker::Cause(blame)) => {
            warn!(target: JOB_TARGET, event = "not_restarting", "no restart, since {}", clause(blame));
        }
        None => {}
    }
    if let Some(lost) = &result.also_lost {
        warn!(target: JOB_TARGET, event = "also_lost", "besides that, {}", clause(lost));
    }
    match &result.blame {
        _ if result.is_last() => {}
        Some(blame @ Blame { cause: Cause::Stopped(_), .. }) => {
            warn!(target: JOB_TARGET, event = "node_departed", "{}", describe_exit_of_node(blame));
        }
        Some(Blame { cause: Cause::Growing { .. }, .. }) => {}
        _ => {
            error!(target: JOB_TARGET, event = "attempt_failed", "{}", describe_attempt(attempt, true))
        }
    }
}

/// Describes the end of a node that a scheduler or an operator has taken out of a job that goes on.
fn describe_exit_of_node(blame: &Blame) -> String {
    match (&blame.node, &blame.cause) {
        (Some(node), Cause::Stopped(signal)) => format!("{node} has left the job on {signal}"),
        _ => clause(blame),
    }
}
