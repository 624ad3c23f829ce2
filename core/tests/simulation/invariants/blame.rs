//! That the cause which muster reports is what really went wrong.

use std::time::Duration;

use muster_core::protocol::{CoordinatorMessage, Envelope};
use muster_core::types::{Blame, Cause, Ending, Round, STATUS_ABORTED, Signal};

use super::results::{causes, is_name_of, lost_nodes};
use crate::random::seconds;
use crate::schedule::{Fault, Phase, Schedule};
use crate::trace::{Entry, Injected, NodeId, Outcome, Trace};
use crate::workers::ExitReason;

/// A node that has been dead for this long must not be given ranks.
const TIME_TO_NOTICE_DEATH: Duration = seconds(2);

pub fn every_cause_really_happened(schedule: &Schedule, trace: &Trace) {
    for outcome in trace.results() {
        for blame in causes(outcome.result) {
            let node = outcome.node.hostname();
            assert!(has_happened(blame, outcome, schedule, trace), "{node} makes up {blame:?}");
        }
    }
}

fn has_happened(blame: &Blame, outcome: Outcome<'_>, schedule: &Schedule, trace: &Trace) -> bool {
    let is_blamed = |node: NodeId| blame.node.as_ref().is_none_or(|name| is_name_of(name, node));
    let has_fault = |test: &dyn Fn(Injected) -> bool| trace.faults().any(test);
    let is_elastic = schedule.elasticity.is_some();
    match &blame.cause {
        Cause::Failed(worker) => {
            let is_its_exit = |entry: &Entry| {
                matches!(*entry, Entry::WorkerExited { round, rank, exit, .. }
                    if (rank, exit) == (worker.rank, worker.exit)
                        && (round.number == outcome.round || is_elastic && round.number > outcome.round))
            };
            trace.find(is_its_exit).any(|exit| is_blamed(exit.node))
        }
        Cause::Stopped(Signal::KILL) => {
            has_fault(&|it| it.fault == Fault::GuardDies && is_blamed(it.node))
        }
        Cause::Stopped(signal) => {
            has_fault(&|it| matches!(it.fault, Fault::Signal(sent, _) if sent == *signal))
        }
        Cause::TimedOut => schedule.policy.timeout.is_some_and(|limit| limit <= outcome.at),
        // Workers also fall silent when they die or save, and seem to when their node is cut off.
        Cause::Hung(_) => schedule.policy.hang_timeout.is_some() && has_fault(&|_| true),
        // To the others, a coordinator that hands the job on is as good as lost.
        Cause::Lost(_) | Cause::TooFewNodes(_) if is_elastic => {
            has_fault(&|it| !matches!(it.fault, Fault::Hang { .. })) || schedule.has_tight_limit()
        }
        Cause::TooFewNodes(_) => false,
        Cause::Growing { from, to } => from < to && *to as usize <= trace.nodes().count(),
        Cause::Aborted(_)
            if is_elastic && (outcome.term.is_none() || trace.has_rejoined(outcome.node)) =>
        {
            blame.node.is_none() || has_fault(&|it| is_blamed(it.node))
        }
        // A node that is cut off cannot tell that from the loss of node 0.
        Cause::Lost(_) if blame.node.as_ref().is_some_and(|name| name.index == Some(0)) => {
            trace.is_link_disturbed(outcome.node.host)
        }
        // A node that stops waiting while its hello is on the way is admitted, and then lost.
        Cause::Lost(_) => trace.nodes().any(|node| {
            is_blamed(node) && (trace.is_link_disturbed(node.host) || !trace.has_connected(node))
        }),
        Cause::Absent(_) => schedule.join_timeout <= outcome.at,
        Cause::Aborted(_) if !is_elastic && trace.is_surplus(outcome.node) => true,
        Cause::Aborted(_) => has_fault(&|it| match it.fault {
            Fault::Refusal => is_blamed(it.node),
            Fault::WorkerFails { .. } | Fault::Signal(..) => {
                it.phase == Phase::SettingUp && is_blamed(it.node)
            }
            // The frozen node and its replacement are both alive, so one is refused.
            Fault::Freeze { replaced_after, .. } => replaced_after.is_some(),
            _ => false,
        }),
    }
}

pub fn a_job_that_writes_has_not_hung(schedule: &Schedule, trace: &Trace) {
    let Some(limit) = schedule.policy.hang_timeout else { return };
    let is_hang = |entry: &Entry| {
        matches!(entry, Entry::Received(Envelope { message: CoordinatorMessage::Stop(Some(blame)), .. })
            if matches!(blame.cause, Cause::Hung(_)))
    };
    for hang in trace.find(is_hang).filter(|hang| hang.node.is_node_0() && schedule.store.is_none())
    {
        for write in trace.find(|entry| matches!(entry, Entry::WorkersWrote)) {
            let is_recent = write.at < hang.at && hang.at < write.at + limit;
            // The coordinator cannot know of output if the news of it is held up.
            let may_be_late = trace.faults().any(|it| {
                matches!(
                    it.fault,
                    Fault::Cut { .. }
                        | Fault::Partition(..)
                        | Fault::Split { .. }
                        | Fault::Freeze { .. }
                )
            });
            assert!(
                !is_recent || may_be_late,
                "the job is called hung, though {} writes",
                write.node.hostname()
            );
        }
    }
}

pub fn a_healthy_job_succeeds(schedule: &Schedule, trace: &Trace) {
    if trace.faults().next().is_none() && !schedule.has_tight_limit() {
        assert_succeeds(trace, Round(0));
    }
}

pub fn a_single_fault_has_its_documented_result(schedule: &Schedule, trace: &Trace) {
    let [injected] = trace.faults().collect::<Vec<_>>()[..] else { return };
    if schedule.has_tight_limit() {
        return;
    }
    let Injected { node, fault, phase, .. } = injected;
    match fault {
        Fault::WorkerFails { .. } if phase == Phase::SettingUp => assert_aborts(trace, node),
        Fault::Refusal => assert_aborts(trace, node),
        Fault::WorkerFails { exit, .. } => {
            let failed = trace.0.iter().find_map(|record| match record.entry {
                Entry::WorkerExited { rank, reason: ExitReason::Failed, .. } => Some(rank),
                _ => None,
            });
            for Outcome { result, .. } in trace.results().filter(|it| it.round == Round(0)) {
                let blamed = result.failed_worker().map(|worker| worker.rank);
                assert!(blamed.is_some() && blamed == failed, "the wrong worker is blamed");
                assert_eq!(result.status, exit.status());
            }
            if schedule.policy.max_restarts > 0 && exit.status() != 127 {
                assert_succeeds(trace, Round(1));
            }
        }
        Fault::Hang { .. } => {
            for Outcome { result, .. } in trace.results().filter(|it| it.round == Round(0)) {
                assert_eq!(result.ending(), Ending::Hung);
            }
            if schedule.policy.max_restarts > 0 {
                assert_succeeds(trace, Round(1));
            }
        }
        Fault::Signal(signal, _) => {
            for outcome in trace.outcomes().filter(|it| trace.is_assigned(it.node)) {
                // The signal may have come when the work was done, or all but done.
                let endings = [Ending::Stopped(signal), Ending::Succeeded];
                assert!(endings.contains(&outcome.result.ending()), "a stop is not called one");
            }
        }
        Fault::Crash { replaced_after: Some(_), .. } if phase == Phase::Joining => {
            assert_replacement_is_admitted(trace, injected);
        }
        Fault::Crash { .. } | Fault::GuardDies => {
            let survivors =
                trace.outcomes().filter(|it| it.node != node && trace.is_assigned(it.node));
            for Outcome { result, .. } in survivors.filter(|it| it.result.blame.is_some()) {
                assert!(
                    lost_nodes(result).any(|name| is_name_of(name, node)),
                    "the loss is not named"
                );
                assert_eq!(result.status, STATUS_ABORTED);
            }
        }
        // `recovery` has what must hold after the others.
        _ => {}
    }
}

fn assert_succeeds(trace: &Trace, last_round: Round) {
    for Outcome { node, round, result, .. } in trace.outcomes() {
        let seen = (round, result.ending(), result.status);
        assert_eq!(seen, (last_round, Ending::Succeeded, 0), "{} should succeed", node.hostname());
    }
}

fn assert_aborts(trace: &Trace, culprit: NodeId) {
    for Outcome { result, .. } in trace.outcomes() {
        let Some(Blame { node, cause: Cause::Aborted(_) }) = &result.blame else {
            panic!("the refusal of {} is not reported", culprit.hostname());
        };
        assert!(node.as_ref().is_none_or(|name| is_name_of(name, culprit)));
    }
}

/// The job runs with the replacement, unless the rendezvous ended before the death could be noticed.
fn assert_replacement_is_admitted(trace: &Trace, crash: Injected) {
    let completed = trace.find(|entry| matches!(entry, Entry::Assigned(..))).next();
    let is_dead_node_member =
        trace.outcomes().any(|it| lost_nodes(it.result).any(|name| is_name_of(name, crash.node)));
    if !(is_dead_node_member && completed.is_some_and(|it| it.at < crash.at + TIME_TO_NOTICE_DEATH))
    {
        assert_succeeds(trace, Round(0));
    }
}
