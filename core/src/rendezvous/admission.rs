//! Whether a newcomer belongs to this job, and sees the job as the coordinator does.

use std::fmt::Display;
use std::net::IpAddr;

use bytes::Bytes;

use super::LayoutError;
use crate::protocol::{Hello, Introduction, Message, Names, PROTOCOL_VERSION};
use crate::types::{Elasticity, Line, NodeName, Paragraph, PeerFault};

/// Why a newcomer is not admitted.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// The coordinator's own agent has dialled the coordinator's address, which leads here.
    Itself,
    /// It is not of this job, which goes on without it.
    Stranger(PeerFault),
    /// It is of this job, which therefore cannot run.
    Conflict(Box<Conflict>),
}

/// Why an agent of the job is refused: a cause, and on a second line its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Conflict {
    #[error(
        "the {noun}s disagree on {what}: {coordinator} has {ours}, but {newcomer} has {theirs}\n\
         Start every {noun} with the same muster and the same options.",
        noun = coordinator.noun
    )]
    Disagreement {
        what: String,
        coordinator: NodeName,
        ours: String,
        newcomer: String,
        theirs: String,
    },
    #[error(
        "duplicate rank: {holder} and {newcomer} both say that they are {noun} {index}\n\
         Give each {noun} a rank of its own, and look for one left from an earlier run."
    )]
    DuplicateRank { noun: &'static str, index: u32, holder: String, newcomer: String },
    #[error("{node} cannot take part: {error}")]
    StartupError { node: NodeName, error: Paragraph },
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error(
        "the first node keeps a connection to every other, but may open only {0} files\n\
         Raise its hard limit, as with `ulimit -Hn`."
    )]
    OutOfFiles(u64),
    #[error("this node did not answer in time, and another has taken its rank")]
    Replaced,
    #[error("the job that this node belonged to is gone, and another has taken its place")]
    Superseded,
    #[error("the job has just ended")]
    Ended,
    #[error("the job has all its nodes already\nStart no more nodes than --nnodes says.")]
    Surplus,
}

impl From<Conflict> for Rejection {
    fn from(conflict: Conflict) -> Self {
        Self::Conflict(Box::new(conflict))
    }
}

/// Reads the first message of a newcomer, and compares it with the coordinator's `own`.
pub(crate) fn examine(
    own: &Hello,
    names: &Names,
    source: IpAddr,
    bytes: &Bytes,
) -> Result<Hello, Rejection> {
    let agree = |what: &str, ours: &dyn Display, theirs: &dyn Display, newcomer: &dyn Display| {
        let (ours, theirs) = (ours.to_string(), theirs.to_string());
        if ours == theirs {
            return Ok(());
        }
        let coordinator = names.of(own.agent.index.or(Some(0)), Some(&own.agent.hostname));
        let (what, newcomer) = (what.to_owned(), newcomer.to_string());
        Err(Rejection::from(Conflict::Disagreement { what, coordinator, ours, newcomer, theirs }))
    };

    let Introduction { protocol, job, hostname } =
        Introduction::decode(bytes).map_err(Rejection::Stranger)?;
    if job != own.introduction.job {
        let listening = own.introduction.job.clone();
        return Err(Rejection::Stranger(PeerFault::OtherJob { dialling: job, listening }));
    }
    let newcomer = describe_host(&hostname, Some(source));
    agree("the version of muster's protocol", &PROTOCOL_VERSION, &protocol, &newcomer)?;

    let hello = Hello::decode(bytes).map_err(Rejection::Stranger)?;
    if hello.id == own.id {
        return Err(Rejection::Itself);
    }
    let node = names.of(hello.agent.index, Some(&hostname));
    if let Some(error) = hello.startup_error {
        return Err(Conflict::StartupError { node, error }.into());
    }
    let is_elastic = own.elasticity.is_some() || hello.elasticity.is_some();
    if is_elastic {
        let [ours, theirs] = [own, &hello]
            .map(|it| it.elasticity.clone().unwrap_or(Elasticity::fixed(it.size)).options());
        for ((option, ours), (_, theirs)) in ours.iter().zip(&theirs) {
            agree(option, ours, theirs, &node)?;
        }
    } else {
        agree(&format!("the number of {}s", names.noun), &own.size, &hello.size, &node)?;
    }
    let unset = Line::from("none");
    for name in own.shared_settings.keys().chain(hello.shared_settings.keys()) {
        let [ours, theirs] = [own, &hello].map(|it| it.shared_settings.get(name).unwrap_or(&unset));
        agree(name.as_str(), ours, theirs, &node)?;
    }
    let is_possible = match is_elastic {
        true => hello.agent.is_possible(u32::MAX) && hello.agent.local_count == 1,
        false => hello.agent.is_possible(hello.size),
    };
    let offers_port = hello.framework_port.is_some_and(|port| port != 0);
    if !is_possible || offers_port != own.framework_port.is_some() {
        return Err(Rejection::Stranger(PeerFault::ImpossibleAgent));
    }
    Ok(hello)
}

/// Tells apart two agents that may have the same name.
pub(super) fn describe_host(hostname: &Line, source: Option<IpAddr>) -> String {
    match source {
        Some(address) => format!("{hostname} (from {address})"),
        None => format!("{hostname} (where the job meets)"),
    }
}
