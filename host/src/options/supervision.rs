//! How the workers are watched and stopped.

use std::path::PathBuf;
use std::time::Duration;

use super::values;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Supervision")]
pub struct SupervisionOptions {
    /// How long stopped workers get before they are killed
    #[arg(long, alias = "shutdown_timeout", value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub shutdown_timeout: Duration,

    /// Keep each rank's output below this directory
    #[arg(long, alias = "log_dir", value_name = "DIR", value_parser = values::path)]
    pub log_dir: Option<PathBuf>,

    /// Leave rank 0's lines untagged, for tools that match them from the start
    #[arg(long = "untag-rank-0")]
    pub untag_rank_0: bool,
}
