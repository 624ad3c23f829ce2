//! Giving way to a user who describes the job with muster's own flags.

use muster_sdk::{Detection, Request};

/// Whether the flags say both how many nodes there are and how this one gets its rank.
pub fn describe_job(request: &Request) -> bool {
    request.option("nnodes").is_some_and(|count| count != "1")
        && (request.option("node-rank").is_some() || request.option("rdzv-endpoint").is_some())
}

/// Amends what a scheduler's variables say where `--nnodes` shows that the user knows better.
pub fn heed(request: &Request, detection: Detection) -> Detection {
    match detection {
        // Its warnings would suggest a launcher to someone who chose to do without.
        Detection::Absent(absence) if request.option("nnodes").is_some() => {
            Detection::absent(absence.reason)
        }
        Detection::Found(answer) if answer.topology.member_count == 1 && describe_job(request) => {
            Detection::absent("only one task was started here, and the flags describe the rest")
        }
        detection => detection,
    }
}
