//! Meets the other members, and makes sure that they hear of a run that stops early.

use std::time::Duration;

use muster_engine::link::{Meeting, Paragraph};
use muster_engine::supervisor::{Ending, Options, Outcome, Supervisor};

use super::ports::Ports;
use super::{Run, Stop, workers};
use crate::contract::Topology;
use crate::planning::{self, Job, Roster};

/// How long a member that has refused goes on looking for others to tell.
const EXCUSE_TIME: Duration = Duration::from_secs(10);

/// The key under which a platform may say why members would never arrive.
const HINT_KEY: &str = "missing-hint";
const HINT: &str = "Check that every node was started, with the same address and port, and that \
    no firewall is between them. If the others do not run muster, pass --no-roll-call.";

impl Run<'_> {
    /// Finds this member's place in the job.
    pub(super) fn call_roll(&mut self, job: &mut Job, ports: &mut Ports) -> Result<Roster, Stop> {
        if !planning::calls_roll(&job.topology, &job.choices) {
            return Ok(Roster::assume_alike(job, || ports.claim())?);
        }
        let meeting = job.meeting(|| ports.claim())?;
        self.missed_meeting = None;
        let options = workers::supervision(&job.choices, self.planner.node.hostname());
        let seat = (self.supervisor.call_roll(meeting, hint(&job.topology), &options))
            .map_err(|outcome| self.announce_end(*outcome))?;
        Ok(job.take_seat(seat))
    }

    /// Ends the job on the other members too, if they are waiting for this one, and gives the
    /// reason that all of them give.
    pub(super) fn withdraw(&mut self, stop: Stop) -> Stop {
        let (ending, words) = match &stop {
            Stop::Refused(refusal) => (Ending::Aborted, refusal.to_string()),
            Stop::Failed { cause, .. } => (self.report.ending(), cause.clone()),
        };
        let options = workers::supervision(&self.planner.choices, self.planner.node.hostname());
        let Some(outcome) = self.supervisor.withdraw(ending, &words, &options) else { return stop };
        if let Stop::Refused(mut refusal) = stop {
            tracing::warn!("on this node, {words}");
            self.files.append(&mut refusal.files);
        }
        self.announce_end(outcome)
    }

    fn announce_end(&mut self, outcome: Outcome) -> Stop {
        let (cause, status) = (outcome.cause().unwrap_or_default(), outcome.status);
        tracing::error!("{cause}");
        self.report.note_outcome(outcome);
        Stop::Failed { cause, status }
    }
}

/// Tells the members that are waiting at `meeting`, or soon will be, why this one is not coming.
pub fn excuse(supervisor: &mut Supervisor, meeting: Meeting, cause: &str) {
    let join_timeout = meeting.join_timeout.min(EXCUSE_TIME);
    tracing::info!("telling the other nodes, if they can be reached within {join_timeout:?}");
    let meeting = Meeting { excuse: Some(Paragraph::new(cause)), join_timeout, ..meeting };
    // It can only end badly, and this member has its status already.
    let _ = supervisor.call_roll(meeting, "", &Options::default());
}

fn hint(topology: &Topology) -> &str {
    topology.extra.iter().find(|(key, _)| key == HINT_KEY).map_or(HINT, |(_, hint)| hint)
}
