//! Giving way to a user who describes the job with muster's own flags.

use muster_sdk::{Detection, Request};

use crate::membership;

/// Whether the flags say both how many nodes there are and how this one gets its rank.
pub fn describe_job(request: &Request) -> bool {
    request.option("nnodes").is_some_and(|count| count != "1")
        && (request.option("node-rank").is_some()
            || request.option("rdzv-endpoint").is_some()
            || membership::has_store(request))
}

/// Amends what a scheduler's variables say where `--nnodes` shows that the user knows better.
pub fn heed(request: &Request, detection: Detection) -> Detection {
    give_way(detection, request.option("nnodes").is_some(), describe_job(request))
}

/// The same for a user who `counts_nodes`, and who perhaps `describes_job` in full.
pub fn give_way(detection: Detection, counts_nodes: bool, describes_job: bool) -> Detection {
    match detection {
        // Its warnings would suggest a launcher to someone who chose to do without.
        Detection::Absent(absence) if counts_nodes => Detection::absent(absence.reason),
        Detection::Found(answer) if answer.topology.member_count == 1 && describes_job => {
            Detection::absent("only one task was started here, and the options describe the rest")
        }
        detection => detection,
    }
}
