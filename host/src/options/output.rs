//! What is shown, kept and collected of the workers' output.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use muster_engine::output::Metric;

use super::headings::COMMON;
use super::values;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Keep each rank's and attempt's output in full, below this directory
    #[arg(long, alias = "log_dir", value_name = "DIR", value_parser = values::path, help_heading = COMMON)]
    log_dir: Option<PathBuf>,

    /// Put the logs straight into --log-dir, so that the nodes of a job share one directory
    #[arg(long)]
    pub flat_log_dir: bool,

    /// Show only these ranks, such as 0,8-15
    #[arg(long, value_name = "RANKS")]
    ranks_filter: Option<Ranks>,

    /// Show only these local ranks of each node
    #[arg(long, alias = "local_ranks_filter", value_name = "RANKS")]
    local_ranks_filter: Option<Ranks>,

    /// Collect the expression's first group from the output, for the summary and the report; repeatable
    #[arg(long, value_name = "NAME=REGEX")]
    pub metric: Vec<Metric>,

    /// Append the job's events here, one JSON object a line; ${hostname} and ${node_rank} are expanded
    #[arg(long, value_name = "FILE", value_parser = values::path)]
    pub events: Option<PathBuf>,

    /// Serve Prometheus metrics at /metrics on this address; with no host, on every address
    #[arg(long, value_name = "HOST:PORT", value_parser = values::listening_address)]
    pub metrics_listen: Option<(String, u16)>,

    // For `muster.spawn`, which raises the failure itself. Its workers leave their error files in
    // this directory, and muster does not quote the last failure.
    #[arg(long, value_name = "DIR", hide = true)]
    pub caller_errors: Option<String>,
}

impl OutputOptions {
    /// As with torchrun, `/dev/null` means none.
    pub fn log_dir(&self) -> Option<&Path> {
        self.log_dir.as_deref().filter(|_| !self.discards_logs())
    }

    pub fn discards_logs(&self) -> bool {
        self.log_dir.as_deref() == Some(Path::new("/dev/null"))
    }

    pub fn shows(&self, rank: u32, local_rank: u32) -> bool {
        let passes = |filter: &Option<Ranks>, rank| filter.as_ref().is_none_or(|f| f.admits(rank));
        passes(&self.ranks_filter, rank) && passes(&self.local_ranks_filter, local_rank)
    }

    /// A warning for each filter that hides all of the job's ranks, or all of this node's.
    pub fn filter_warnings(&self, world_size: u32, local_world_size: u32) -> Vec<String> {
        let warning = |flag: &str, filter: &Option<Ranks>, count: u32, whose: &str| {
            let lowest = filter.as_ref()?.0.iter().map(|range| *range.start()).min()?;
            (lowest >= count).then(|| {
                let highest = count.saturating_sub(1);
                format!(
                    "--{flag} matches no rank, so it hides all output: it starts at {lowest}, and \
                     {whose} is {highest}. Ranks count from 0."
                )
            })
        };
        let (global, local) = (&self.ranks_filter, &self.local_ranks_filter);
        let warnings = [
            warning("ranks-filter", global, world_size, "the job's highest"),
            warning("local-ranks-filter", local, local_world_size, "this node's highest"),
        ];
        warnings.into_iter().flatten().collect()
    }
}

/// Empty text, as from an unset shell variable, admits every rank.
#[derive(Clone, Debug)]
struct Ranks(Vec<RangeInclusive<u32>>);

impl Ranks {
    fn admits(&self, rank: u32) -> bool {
        self.0.is_empty() || self.0.iter().any(|range| range.contains(&rank))
    }
}

impl FromStr for Ranks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty()).then_some(range)
        };
        let ranges = text.split_terminator(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or("expected ranks and ranges, such as 0,8-15")
    }
}
