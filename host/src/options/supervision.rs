//! How the workers are watched, stopped and restarted.

use std::path::PathBuf;
use std::time::Duration;

use muster_core::types::{HangRules, Policy, Signal};
use regex::bytes::Regex;

use super::headings::{COMMON, NODES};
use super::values;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Hangs, restarts and stopping")]
pub struct SupervisionOptions {
    /// How often to start all workers again after a failure or a hang
    #[arg(long, alias = "max_restarts", value_name = "COUNT", default_value_t = 0, help_heading = COMMON)]
    max_restarts: u32,

    /// Exit statuses that rule out a restart, besides 126 and 127
    #[arg(long, value_name = "STATUS,...", value_delimiter = ',', value_parser = values::failure_status)]
    no_restart_on: Vec<u8>,

    /// Stop the job after this long, set-up and restarts included [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,

    /// When no worker has written for this long, print their stacks and fail [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    hang_timeout: Option<Duration>,

    /// Let only lines that match this reset --hang-timeout; they also mark the first step
    #[arg(long, value_name = "REGEX")]
    pub progress: Option<Regex>,

    /// What stands in for --hang-timeout until an attempt's first line, or its first of --progress
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    start_timeout: Option<Duration>,

    /// When a rank has waited this long in one collective, name the awaited rank and fail [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = COMMON)]
    stall_timeout: Option<Duration>,

    /// Load nothing into Python workers, and so do without stacks, awaited ranks and standbys
    #[arg(long)]
    pub no_probe: bool,

    /// Whether interpreters wait with the next attempt's imports done, wherever one is possible
    #[arg(long, value_name = "MODE", default_value = "auto", ignore_case = true)]
    pub standby: Standby,

    /// How long to wait for the other nodes to arrive; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = values::duration, help_heading = NODES)]
    pub(super) join_timeout: Duration,

    /// How long a node's muster may be unheard before the node counts as lost; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration, help_heading = NODES)]
    pub(super) heartbeat_timeout: Duration,

    /// Meet no other muster, and take all nodes to be like this one
    #[arg(long, help_heading = NODES)]
    pub no_roll_call: bool,

    /// How long stopped workers get before they are killed; if unset, a scheduler's deadline can extend it
    #[arg(long, alias = "shutdown_timeout", value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    shutdown_timeout: Duration,

    /// Exit with this status, not 0, when a stop signal ended the job and the workers exited 0
    #[arg(long, value_name = "STATUS", help_heading = COMMON)]
    pub stopped_status: Option<u8>,

    /// The signals that end the job; after the others it goes on
    #[arg(long, alias = "signals_to_handle", value_name = "SIGNAL,...", default_value = "SIGTERM,SIGINT,SIGHUP,SIGQUIT", value_parser = stop_signals)]
    signals_to_handle: StopSignals,

    /// Write JSON of the plan, attempts, failures and metrics here, however the job ends; ${hostname} and ${node_rank} are expanded
    #[arg(long, value_name = "FILE", value_parser = values::path, help_heading = COMMON)]
    pub report: Option<PathBuf>,

    /// Leave rank 0's lines untagged, for tools that match them from the start
    #[arg(long = "untag-rank-0", help_heading = "Output")]
    pub untag_rank_0: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Standby {
    Auto,
    Off,
}

/// One value, so that plugins are told it as it was written.
#[derive(Clone, Debug)]
struct StopSignals(Vec<Signal>);

impl SupervisionOptions {
    pub fn policy(&self) -> Policy {
        Policy {
            max_restarts: self.max_restarts,
            no_restart_on: self.no_restart_on.clone(),
            grace: self.shutdown_timeout,
            timeout: self.timeout.and_then(limit),
            hang_timeout: self.hang_timeout.and_then(limit),
            stop_signals: self.signals_to_handle.0.clone(),
        }
    }

    pub fn hang_rules(&self) -> HangRules {
        HangRules {
            stall_timeout: self.stall_timeout.and_then(limit),
            start_timeout: self.start_timeout.and_then(limit),
            has_progress_pattern: self.progress.is_some(),
        }
    }

    /// Each limit after which the job counts as hung, by its flag.
    pub fn hang_limits(&self) -> [(&'static str, Option<Duration>); 3] {
        let limits = [
            ("--hang-timeout", self.hang_timeout),
            ("--stall-timeout", self.stall_timeout),
            ("--start-timeout", self.start_timeout),
        ];
        limits.map(|(flag, time)| (flag, time.and_then(limit)))
    }
}

/// Reads 0 as no limit, which is how a script or a flag turns off a limit that something else has
/// set.
pub(super) fn limit(duration: Duration) -> Option<Duration> {
    Some(duration).filter(|duration| !duration.is_zero())
}

fn stop_signals(text: &str) -> Result<StopSignals, String> {
    let parse = |name: &str| {
        name.parse().ok().filter(|signal| Signal::PASSED_ON.contains(signal)).ok_or_else(|| {
            let known = Signal::PASSED_ON.map(|signal| signal.to_string()).join(", ");
            format!("`{name}` is not one of {known}")
        })
    };
    text.split(',').map(parse).collect::<Result<_, _>>().map(StopSignals)
}
