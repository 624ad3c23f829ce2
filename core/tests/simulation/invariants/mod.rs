//! What must hold of every run. Each invariant is a function that reads the trace, and panics with
//! what it found wrong. None looks inside an agent or an endpoint.

mod blame;
mod results;
mod rounds;

use crate::schedule::Schedule;
use crate::trace::Trace;

pub fn check(schedule: &Schedule, trace: &Trace) {
    rounds::ranks_are_given_once_each(schedule, trace);
    rounds::rounds_start_with_all_nodes(schedule, trace);
    rounds::rounds_never_overlap(trace);
    rounds::nothing_starts_after_a_stop_signal(trace);
    rounds::payloads_arrive_intact(schedule, trace);
    results::every_node_ends_and_leaves_nothing(trace);
    results::nodes_that_hear_the_coordinator_agree(trace);
    results::status_0_means_that_every_worker_exited_0(trace);
    results::a_node_lost_with_workers_is_named(trace);
    blame::every_cause_really_happened(schedule, trace);
    blame::a_job_that_writes_has_not_hung(schedule, trace);
    blame::a_healthy_job_succeeds(schedule, trace);
    blame::a_single_fault_has_its_documented_result(schedule, trace);
}
