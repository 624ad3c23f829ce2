//! Giving way to a user who describes the job with muster's own flags.

use muster_sdk::{Answer, Detection, Refusal, Request, Surroundings, Topology};

/// Whether the flags say both how many nodes there are and how this one gets its rank.
pub fn describe_job(request: &Request) -> bool {
    request.option("nnodes").is_some_and(|count| count != "1")
        && (request.option("node-rank").is_some() || request.option("rdzv-endpoint").is_some())
}

/// Amends what a scheduler's variables say where `--nnodes` shows that the user knows better.
pub fn heed(
    node: &dyn Surroundings,
    request: &Request,
    detection: Result<Detection, Refusal>,
) -> Result<Detection, Refusal> {
    match (request.option("nnodes"), detection) {
        (Some("1"), Err(_)) => {
            Ok(Answer::new(Topology::alone("--nnodes", &node.hostname())).into())
        }
        (Some(_), Ok(Detection::Absent(absence))) => Ok(Detection::absent(absence.reason)),
        (_, Ok(Detection::Found(answer)))
            if answer.topology.member_count == 1 && describe_job(request) =>
        {
            Ok(Detection::absent("only one task was started here, and the flags describe the rest"))
        }
        (_, detection) => detection,
    }
}
