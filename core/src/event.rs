//! What happens in a job, as typed values. The text log, the JSON log and the report are all
//! readers of this one stream, and the engine puts events into words.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use crate::types::{
    Absence, Attempt, Blame, Exit, Findings, Hang, Line, NodeHistory, NodeName, PeerFault, Restart,
    Round, Signal,
};

/// Something that happened in the job, as one node saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields' names and types say what they are")]
pub enum Event {
    /// This node listens on the coordinator's port, since it may be node 0.
    Listening { port: u16 },
    /// This node has reached the coordinator.
    Connected { is_encrypted: bool },
    /// The connection to the coordinator has broken or fallen silent, and this node dials again.
    Reconnecting(PeerFault),
    /// It has reached the coordinator again, and no message was lost.
    Reconnected,
    /// The rendezvous is taking a while, or the job waits for nodes.
    Waiting(Absence),
    /// Something that is not of this job has connected to the coordinator.
    StrangerIgnored { address: IpAddr, fault: PeerFault },
    /// The coordinator has admitted a node.
    NodeJoined { node: NodeName, missing: u32 },
    /// The coordinator has asked a silent node whether it is alive.
    NodeProbed { node: NodeName },
    /// A node has dropped out of the rendezvous, and is missing again.
    NodeLeft { node: NodeName, fault: PeerFault },
    /// The coordinator has given up on a node of the running job.
    NodeLost { node: NodeName, fault: PeerFault },
    /// The coordinator has admitted a node to the running job.
    NodeArrived { node: NodeName },
    /// The coordinator has refused a node, and the job goes on without it.
    NodeRefused { reason: Line },
    /// A node that had no workers is lost or has left, so no attempt tells of it.
    IdleNodeGone(Blame),
    /// A node has failed first in this many rounds in a row, and the job goes on without it.
    NodeLeftOut { node: NodeName, failures: u32 },
    /// The failure has come back without the node that was left out, so that node is taken back.
    NodeCleared { node: NodeName },
    /// What has become of the job's nodes so far.
    Nodes(Vec<NodeHistory>),
    /// This node has its place in a round. `is_change` says that the place is not the one it had.
    Assigned { node_rank: u32, nodes: u32, ranks: Range<u32>, world_size: u32, is_change: bool },
    /// This node has no place in the coming round, and waits to be needed.
    Spare,
    /// This node has lost its place, for this reason, and tries to join the job again.
    Rejoining(Blame),

    /// This node has taken the lease, and coordinates the job.
    Elected { is_successor: bool },
    /// The lease cannot be renewed. The workers are killed if that lasts for `time_left`.
    StoreUnavailable { error: Line, time_left: Duration },
    /// The lease has been renewed again.
    StoreAvailable,

    /// This node is about to plan a round.
    Planning { round: Round },
    /// Other nodes are taking their time to get ready.
    OthersNotReady,
    /// Every node is ready, and this one starts its workers.
    RoundStarted { round: Round, workers: usize },
    /// The round has shown its first sign of training, on some node.
    Training,
    /// The ranks that are awaited or slow have changed.
    Findings(Findings),
    /// A worker has exited. `worker` is its number on this node.
    WorkerExited { worker: usize, exit: Exit },
    /// The chief has finished, so the workers that still run here are stopped.
    ChiefFinished,
    /// Other nodes' workers are taking their time to finish.
    OthersNotDone,
    /// The round's result has come. It says whether another follows.
    AttemptEnded(Box<Attempt>),
    /// Another round follows.
    Restarting { restart: Restart, max_restarts: u32 },

    /// muster has received a stop signal.
    Signalled(Signal),
    /// A signal goes to the workers, or does not because they have had it from somebody else.
    SignalPassedOn { signal: Signal, was_needed: bool },
    /// The workers are stopped because the job's time has run out.
    TimedOut { limit: Duration },
    /// The workers are stopped because the job has hung.
    Hung(Hang),
    /// The workers are stopped because of another node. `None` is for a failed worker, since which
    /// one failed first is not known yet.
    StoppedByOthers(Option<Blame>),
    /// The workers are killed at once, because others may have taken their ranks.
    Fenced(Blame),
    /// The workers are taking their time to stop.
    StillStopping { grace_left: Duration },
    /// The workers are killed because their time to stop is over.
    GraceOver { grace: Duration },
    /// The workers are killed because the operator has insisted.
    InterruptedAgain,
    /// The workers have left processes behind, which are asked to stop.
    StoppingOrphans,
    /// Some processes have outlasted SIGKILL, as one that is stuck in a driver does.
    Unkillable,
}
