//! The directory for one run's log files.

use std::{env, fs};

use muster_engine::output::{Logs, Stream};

use super::node_paths::NodeName;
use crate::planning::Job;
use crate::refusal::Refusal;
use crate::text;

/// The most of the job's name that goes into the directory's.
const NAME_CHARS: usize = 64;

/// Makes a new directory below `--log-dir`, so that runs and nodes never write over each other,
/// unless `--flat-log-dir` asks for none.
/// Output that would otherwise reach nobody is kept in the temporary directory.
pub fn make_directory(job: &Job, node: &NodeName) -> Result<Option<Logs>, Refusal> {
    let (output, torchrun) = (&job.choices.output, &job.choices.torchrun);
    let [stdout_filters, stderr_filters] = Stream::BOTH.map(|stream| torchrun.filters(stream));
    let on_node = job.topology.position().local_count * job.workers;
    let is_diverted = |rank| Stream::BOTH.into_iter().any(|stream| torchrun.diverts(rank, stream));
    let needs_files =
        (0..on_node).any(is_diverted) || !stdout_filters.is_empty() || !stderr_filters.is_empty();
    let parent = match output.log_dir() {
        Some(parent) => node.expand(parent),
        None if needs_files && !output.discards_logs() => env::temp_dir(),
        None => return Ok(None),
    };
    let made = fs::create_dir_all(&parent).and_then(|()| {
        if output.flat_log_dir && output.log_dir().is_some() {
            return Ok(parent.clone());
        }
        tempfile::Builder::new()
            .prefix(&prefix(job))
            .rand_bytes(8)
            .tempdir_in(&parent)
            .map(tempfile::TempDir::keep)
    });
    let directory = made.map_err(|error| {
        let cause = format!("muster cannot make a directory in {}: {error}", parent.display());
        Refusal::new("--log-dir", cause, "Name a directory that this user may write.")
    })?;
    tracing::info!("logs are in {}", text::from_os(&directory));
    Ok(Some(Logs { directory, stdout_filters, stderr_filters }))
}

fn prefix(job: &Job) -> String {
    let name = job.topology.job_id.as_deref().unwrap_or("muster");
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    name.chars().take(NAME_CHARS).map(plain).chain(['_']).collect()
}
