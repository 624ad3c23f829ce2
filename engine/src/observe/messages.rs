//! Each event in words. The `event` field of a message names its kind, for readers of JSON logs.

use muster_core::event::Event;
use muster_core::types::{Attempt, Blame, Cause, RestartBlocker};
use tracing::{debug, error, info, warn};

use super::NEWS;
use super::summary::{describe_attempt, describe_blame, describe_duration};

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
        Event::Waiting(absence) => warn!(target: NEWS, event = "waiting", "waiting: {absence}"),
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
        Event::Assigned { node_rank, first_rank, workers, world_size } => debug!(
            event = "assigned",
            "all nodes have joined; this is node {node_rank}, with {workers} of {world_size} ranks from rank {first_rank}"
        ),
        Event::Planning { round } => debug!(event = "planning", "planning attempt {round}"),
        Event::OthersNotReady => {
            info!(target: NEWS, event = "others_not_ready", "waiting for the other nodes to finish their set-up");
        }
        Event::RoundStarted { round, workers } => {
            debug!(
                event = "attempt_started",
                "every node is ready; starting attempt {round}, with {workers} workers here"
            );
        }
        Event::WorkerExited { worker, exit } => {
            debug!(event = "worker_exited", "this node's worker {worker} {exit}")
        }
        Event::OthersNotDone => {
            info!(target: NEWS, event = "others_not_done", "this node's workers have ended; waiting for the others");
        }
        Event::AttemptEnded(attempt) => log_attempt(attempt),
        Event::Restarting { round, max_restarts, delay } => {
            let when = if delay.is_zero() {
                "now".into()
            } else {
                format!("in {}", describe_duration(*delay))
            };
            warn!(target: NEWS, event = "restarting", "restarting {when} (restart {round} of {max_restarts})");
        }
        Event::Signalled(signal) => {
            warn!(target: NEWS, event = "signalled", "received {signal}; stopping the workers")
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
            warn!(target: NEWS, event = "timed_out", "--timeout of {} ran out; stopping the workers", describe_duration(*limit));
        }
        Event::Hung { limit } => {
            warn!(target: NEWS, event = "hung", "no output for {}; stopping the workers", describe_duration(*limit));
        }
        Event::StoppedByOthers(reason) => {
            let reason =
                reason.as_ref().map_or("a worker elsewhere in the job failed".into(), clause);
            warn!(target: NEWS, event = "stopped_by_others", "{reason}; stopping the workers");
        }
        Event::StillStopping { grace_left } => {
            let left = describe_duration(*grace_left);
            warn!(target: NEWS, event = "still_stopping", "waiting up to {left} more for the workers to stop; Ctrl-C kills them now");
        }
        Event::GraceOver { grace } => {
            warn!(target: NEWS, event = "grace_over", "--shutdown-timeout of {} ran out; sending SIGKILL", describe_duration(*grace));
        }
        Event::InterruptedAgain => {
            warn!(target: NEWS, event = "interrupted_again", "interrupted again; sending SIGKILL")
        }
        Event::StoppingOrphans => debug!(
            event = "stopping_orphans",
            "sending SIGTERM to the processes that the workers left"
        ),
        Event::Unkillable => warn!(
            target: NEWS,
            event = "unkillable",
            "some processes outlasted SIGKILL; a device or a mount of this node may be stuck"
        ),
    }
}

/// Says that the job has ended while muster itself was held up.
pub fn announce_blocked(cause: &Cause) -> String {
    let reason = clause(&Blame { node: None, cause: cause.clone() });
    let text = format!("{reason}, while muster was waiting for a file, a lock or a plugin");
    error!(target: NEWS, event = "blocked", "{text}");
    text
}

/// The last attempt is told in the closing summary, and so only in part here.
fn log_attempt(attempt: &Attempt) {
    let (round, result) = (attempt.round, &attempt.result);
    debug!(event = "attempt_ended", "attempt {round} has ended with status {}", result.status);
    match &result.restart_blocker {
        Some(RestartBlocker::Status) => {
            warn!(target: NEWS, event = "not_restarting", "status {} rules out a restart", result.status);
        }
        Some(RestartBlocker::Cause(blame)) => {
            warn!(target: NEWS, event = "not_restarting", "no restart, since {}", clause(blame));
        }
        None => {}
    }
    if let Some(lost) = &result.also_lost {
        warn!(target: NEWS, event = "also_lost", "besides that, {}", clause(lost));
    }
    if !result.is_last() {
        error!(target: NEWS, event = "attempt_failed", "{}", describe_attempt(attempt, true));
    }
}

/// The first line of a blame, to go inside a sentence.
fn clause(blame: &Blame) -> String {
    describe_blame(blame).lines().next().unwrap_or_default().to_owned()
}
