//! The job's shape, and what its workers are given.

use std::str::FromStr;

use clap::value_parser;

use super::headings::{COMMON, NODES};
use super::{NodeRange, values};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Starting workers")]
pub struct JobOptions {
    /// Workers on this node: a number, `gpu`, `cpu` or `auto` [default: the framework's choice]
    #[arg(short = 'n', long, alias = "nproc_per_node", value_name = "COUNT", help_heading = COMMON, ignore_case = true)]
    pub nproc_per_node: Option<WorkerCount>,

    /// The number of nodes, or MIN:MAX for a job that shrinks and grows; 1 runs alone on any platform [default: the platform's]
    #[arg(long, value_name = "COUNT", default_value_if("standalone", "true", "1"), help_heading = COMMON)]
    pub nnodes: Option<NodeRange>,

    /// This node's rank, from 0 [default: the platform's]
    #[arg(long, alias = "node_rank", value_name = "RANK", help_heading = NODES)]
    pub node_rank: Option<u32>,

    /// The host of node 0 [default: the platform's]
    #[arg(long, alias = "master_addr", value_name = "HOST", value_parser = values::host, help_heading = NODES)]
    pub master_addr: Option<String>,

    /// The port on node 0 [default: the platform's, else a free one on a lone node, else 29500]
    #[arg(long, alias = "master_port", value_name = "PORT", value_parser = value_parser!(u16).range(1..), help_heading = NODES)]
    pub master_port: Option<u16>,

    /// Set a variable for the workers, over any plugin's value; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::assignment, help_heading = COMMON)]
    pub env: Vec<(String, String)>,

    /// The interpreter for scripts and modules [default: the activated environment's, else that of muster's own, else python3]
    #[arg(long, value_name = "PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub python: Option<String>,

    /// How workers are started, unless the platform suggests otherwise
    #[arg(
        long,
        alias = "start_method",
        value_name = "METHOD",
        default_value = "spawn",
        ignore_case = true
    )]
    pub start_method: StartMethod,

    /// The modules to import once, before the workers are forked
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = values::module)]
    pub preload: Vec<String>,

    /// The random seed of every forked worker [default: a fresh one each]
    #[arg(long, value_name = "NUMBER")]
    pub seed: Option<u32>,
}

impl JobOptions {
    /// The number of nodes, if `--nnodes` gives one and not a range.
    pub fn node_count(&self) -> Option<u32> {
        self.nnodes?.fixed()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerCount {
    Exactly(u32),
    PerGpu,
    PerCpu,
    /// One an accelerator, or one a CPU if there is none.
    Auto,
}

impl FromStr for WorkerCount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("gpu", _) => Ok(Self::PerGpu),
            ("cpu", _) => Ok(Self::PerCpu),
            ("auto", _) => Ok(Self::Auto),
            (_, Ok(count @ 1..)) => Ok(Self::Exactly(count)),
            _ => Err("expected a number from 1, `gpu`, `cpu` or `auto`"),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum StartMethod {
    Spawn,
    #[value(alias = "forkserver")]
    Fork,
}
