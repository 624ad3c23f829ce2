//! The rest of torchrun's flags, so that its command lines work as they are.
//!
//! Most are for plugins to read by name, and some need no action here at all.

use std::str::FromStr;
use std::time::Duration;

use muster_engine::output::Stream;

use super::values;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "From torchrun", infer_long_args = true)]
pub struct TorchrunOptions {
    /// Run on this node alone, like --nnodes 1
    #[arg(long)]
    pub standalone: bool,

    /// The workers' role
    #[arg(long, value_name = "NAME", default_value = "default", hide_short_help = true)]
    pub role: String,

    /// Execute the command itself, even if it ends in .py
    #[arg(long, alias = "no_python", hide_short_help = true)]
    no_python: bool,

    /// Run the command under Python, even if it does not end in .py
    #[arg(long, alias = "run_path", hide_short_help = true)]
    run_path: bool,

    /// Send to the log files only: 1 stdout, 2 stderr, 3 both, or by local rank, as in 0:1,1:3
    #[arg(short, long, value_name = "STREAMS", hide_short_help = true)]
    redirects: Option<Streams>,

    /// Show these on the console despite --redirects
    #[arg(short, long, value_name = "STREAMS", hide_short_help = true)]
    tee: Option<Streams>,

    /// The tag of each line, with ${rank}, ${local_rank}, ${role_name}, ${hostname} and ${time}
    #[arg(long, alias = "log_line_prefix_template", value_name = "TEXT", hide_short_help = true)]
    pub log_line_prefix_template: Option<String>,

    /// Copy lines of stdout that hold any of these to filtered_stdout.log; `,,` is a comma
    #[arg(
        long,
        alias = "duplicate_stdout_filters",
        value_name = "TEXT,...",
        hide_short_help = true
    )]
    duplicate_stdout_filters: Option<String>,

    /// Likewise for stderr
    #[arg(
        long,
        alias = "duplicate_stderr_filters",
        value_name = "TEXT,...",
        hide_short_help = true
    )]
    duplicate_stderr_filters: Option<String>,

    // The next flags tune parts of torchrun that muster does not have.
    #[arg(long, alias = "monitor_interval", value_name = "SECONDS", value_parser = values::duration, hide = true)]
    monitor_interval: Option<Duration>,
    #[arg(long, alias = "exit_barrier_timeout", value_name = "SECONDS", value_parser = values::duration, hide = true)]
    exit_barrier_timeout: Option<Duration>,

    // The next flags are refused by name.
    #[arg(long, alias = "logs_specs", value_name = "NAME", value_parser = log_layout, hide = true)]
    logs_specs: Option<String>,
    #[arg(long, alias = "event_log_handler", value_name = "NAME", value_parser = event_handler, hide = true)]
    event_log_handler: Option<String>,
    #[arg(long, alias = "print_completion", value_name = "SHELL", value_parser = completion, hide = true)]
    print_completion: Option<String>,
}

impl TorchrunOptions {
    /// Whether this stream goes to the log files instead of the console.
    pub fn diverts(&self, local_rank: u32, stream: Stream) -> bool {
        let has =
            |streams: &Option<Streams>| streams.as_ref().is_some_and(|s| s.has(local_rank, stream));
        has(&self.redirects) && !has(&self.tee)
    }

    /// The words that make a line of this stream go to the filtered log too.
    pub fn filters(&self, stream: Stream) -> Vec<String> {
        let list = match stream {
            Stream::Stdout => &self.duplicate_stdout_filters,
            Stream::Stderr => &self.duplicate_stderr_filters,
        };
        // No argument can hold a NUL, so it can stand in for an escaped comma.
        let list = list.as_deref().unwrap_or_default().replace(",,", "\0");
        list.split(',')
            .filter(|word| !word.is_empty())
            .map(|word| word.replace('\0', ","))
            .collect()
    }
}

/// Bit 0 is stdout and bit 1 stderr: for one local rank, or for all.
#[derive(Clone, Debug)]
struct Streams(Vec<(Option<u32>, u8)>);

impl Streams {
    fn has(&self, local_rank: u32, stream: Stream) -> bool {
        let bit = if stream == Stream::Stdout { 1 } else { 2 };
        self.0.iter().any(|&(of, bits)| of.is_none_or(|of| of == local_rank) && bits & bit != 0)
    }
}

impl FromStr for Streams {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bits = |text: &str| text.parse().ok().filter(|&bits| bits <= 3);
        let of_rank = |item: &str| {
            let (local_rank, streams) = item.split_once(':')?;
            Some((Some(local_rank.parse().ok()?), bits(streams)?))
        };
        let of_all = bits(text).map(|bits| vec![(None, bits)]);
        let streams = of_all.or_else(|| text.split(',').map(of_rank).collect());
        streams.map(Self).ok_or("expected 0, 1, 2 or 3, or those by local rank, as in 0:1,1:3")
    }
}

fn log_layout(name: &str) -> Result<String, &'static str> {
    only(name, &["default"], "muster cannot load Python log plug-ins; use --log-dir")
}

fn event_handler(name: &str) -> Result<String, &'static str> {
    only(name, &["null"], "muster cannot load Python event handlers; use --report")
}

fn completion(shell: &str) -> Result<String, &'static str> {
    only(shell, &[], "use `muster completions`")
}

fn only(value: &str, known: &[&str], refusal: &'static str) -> Result<String, &'static str> {
    known.contains(&value).then(|| value.to_owned()).ok_or(refusal)
}
