//! What must hold of every run. Each invariant is a function that reads the trace, and panics with
//! what it found wrong. None looks inside an agent or an endpoint.

mod blame;
mod fencing;
mod membership;
mod recovery;
mod results;
mod rounds;

use crate::schedule::Schedule;
use crate::trace::Trace;

pub fn check(schedule: &Schedule, trace: &Trace) {
    rounds::ranks_are_given_once_each(schedule, trace);
    rounds::rounds_start_with_all_nodes(trace);
    rounds::a_rounds_number_is_used_once(trace);
    rounds::nothing_starts_after_a_stop_signal(trace);
    rounds::payloads_arrive_intact_and_once(trace);
    results::every_node_ends_and_leaves_nothing(trace);
    results::status_0_means_that_every_worker_exited_0(schedule, trace);
    blame::every_cause_really_happened(schedule, trace);
    blame::a_job_that_writes_has_not_hung(schedule, trace);
    recovery::a_passing_fault_touches_no_worker(schedule, trace);
    match &schedule.elasticity {
        None => {
            rounds::only_a_restart_makes_another_round(schedule, trace);
            fencing::rounds_never_overlap(trace);
            results::nodes_that_hear_the_coordinator_agree(trace);
            results::a_node_lost_with_workers_is_named(trace);
            blame::a_healthy_job_succeeds(schedule, trace);
            blame::a_single_fault_has_its_documented_result(schedule, trace);
        }
        Some(rules) => {
            fencing::two_halves_never_both_train(schedule, trace);
            fencing::a_round_waits_for_the_workers_of_the_last(schedule, trace);
            results::nodes_that_stay_share_their_coordinators_result(trace);
            membership::survivors_keep_their_ranks(trace);
            membership::only_a_failure_costs_a_restart(schedule, trace);
            membership::a_bad_node_is_left_out_and_a_bad_script_tries_one_spare(
                schedule, rules, trace,
            );
            membership::a_new_job_inherits_nothing(trace);
            recovery::a_job_with_enough_sound_nodes_succeeds(schedule, rules, trace);
        }
    }
}
