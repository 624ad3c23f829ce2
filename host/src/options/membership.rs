//! How the job's nodes may change, and the store through which they may meet.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::value_parser;

use super::headings::{COMMON, NODES};
use super::rdzv_conf::RendezvousSettings;
use super::values;
use crate::limits;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Elastic jobs")]
pub struct MembershipOptions {
    /// Keep the last COUNT of the job's nodes as spares, which take the place of lost ones
    #[arg(long, value_name = "COUNT", default_value_t = 0, help_heading = COMMON)]
    pub spare_nodes: u32,

    /// Train only on a multiple of this many nodes; the rest are spares
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..=i64::from(limits::MEMBERS)))]
    pub node_multiple: u32,

    /// How long to wait for more nodes once a range has enough; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub(super) last_call: Duration,

    /// How long a job with too few nodes waits for another; 0 does not wait [default: --join-timeout for a range, else 0]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub replace_timeout: Option<Duration>,

    /// Where the nodes meet: at node 0, or through a store, with which any node may be lost [default: static]
    #[arg(long, alias = "rdzv_backend", value_name = "NAME", help_heading = NODES, ignore_case = true)]
    pub rdzv_backend: Option<Backend>,

    /// The address of node 0, or those of etcd with commas between them
    #[arg(long, alias = "rdzv_endpoint", value_name = "HOST[:PORT]", help_heading = NODES)]
    pub rdzv_endpoint: Option<String>,

    /// The job's name, the same on every node
    #[arg(long, alias = "rdzv_id", value_name = "ID", help_heading = NODES)]
    pub rdzv_id: Option<String>,

    /// torchrun's settings for the rendezvous: its timeouts, and the store's TLS files, prefix or namespace
    #[arg(long, alias = "rdzv_conf", value_name = "KEY=VALUE,...", help_heading = NODES)]
    pub rdzv_conf: Option<RendezvousSettings>,

    /// The address at which others reach this node under a store, or at which a lone node's workers meet
    #[arg(long, alias = "local_addr", value_name = "HOST", value_parser = values::host, help_heading = NODES)]
    pub local_addr: Option<String>,
}

impl MembershipOptions {
    /// The backend, if it is a store.
    pub fn store(&self) -> Option<Backend> {
        self.rdzv_backend.filter(|backend| !matches!(backend, Backend::Static | Backend::C10d))
    }

    /// Whether torchrun would ignore `--node-rank`, so that working scripts pass any.
    pub fn ignores_node_rank(&self) -> bool {
        self.rdzv_backend.is_some_and(|backend| backend != Backend::Static)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    Static,
    C10d,
    Etcd,
    EtcdV2,
    Kubernetes,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |it| f.write_str(it.get_name()))
    }
}

/// `--nnodes`: `N`, or `MIN:MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeRange {
    pub min: u32,
    pub max: u32,
}

impl NodeRange {
    /// The one size that it allows, unless it allows several.
    pub fn fixed(self) -> Option<u32> {
        (self.min == self.max).then_some(self.max)
    }
}

impl FromStr for NodeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |text: &str| {
            text.parse()
                .ok()
                .filter(|&count| count > 0)
                .ok_or("expected a number from 1, or MIN:MAX")
        };
        let (min, max) = text.split_once(':').unwrap_or((text, text));
        match (count(min)?, count(max)?) {
            (min, max) if min > max => {
                Err(format!("the minimum, {min}, is above the maximum, {max}; write {max}:{min}"))
            }
            (min, max) if min < max && max > limits::MEMBERS => {
                Err(format!("the maximum, {max}, is over the limit of {}", limits::MEMBERS))
            }
            (min, max) => Ok(Self { min, max }),
        }
    }
}

/// `N:N` is written `N`, which is all that older plugins can read.
impl fmt::Display for NodeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixed() {
            Some(count) => write!(f, "{count}"),
            None => write!(f, "{}:{}", self.min, self.max),
        }
    }
}
