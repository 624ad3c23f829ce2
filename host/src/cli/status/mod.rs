//! `muster status` and `muster stacks`.

mod json;
mod screen;
mod stacks;
mod view;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use muster_engine::status::{Question, RunningJob, Status};

use super::{pretty_json, print};
use crate::{log, text};
pub use json::{StacksJson, StatusJson};

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
const SHOWN_COMMAND_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct StacksArgs {
    /// The process id of `muster run` [default: this user's only job on this node]
    #[arg(long)]
    pid: Option<u32>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    common: StacksArgs,

    /// Redraw every second, until the job ends
    #[arg(long)]
    watch: bool,
}

impl StacksArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let status = ask(&self.job()?, Question::Stacks)?;
        print(&if self.json {
            pretty_json(&StacksJson::new(&status))?
        } else {
            stacks::render(&status)
        })
    }

    fn job(&self) -> Result<RunningJob> {
        match (one_for_each_job(RunningJob::find(self.pid)).as_slice(), self.pid) {
            ([job], _) => Ok(job.clone()),
            ([], Some(pid)) => bail!(
                "process {pid} is not a running job of this user's\n\
                 Give the id of `muster run` on this node, or leave --pid out to find it."
            ),
            ([], None) => bail!(
                "this user has no running job on this node\n\
                 Ask on one of the job's nodes, as the job's user and in its container. \
                 Under Slurm: srun --overlap --jobid JOB -N1 -n1 muster status"
            ),
            (jobs, _) => {
                let lines = Vec::from_iter(jobs.iter().map(describe_job));
                bail!(
                    "this user runs {} jobs on this node; choose one:\n{}",
                    jobs.len(),
                    lines.join("\n")
                )
            }
        }
    }
}

impl StatusArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let job = self.common.job()?;
        let mut status = ask(&job, Question::Job)?;
        if !self.watch {
            return print(&if self.common.json {
                pretty_json(&StatusJson::new(&status))?
            } else {
                screen::render(&status)
            });
        }
        while self.draw(&status).is_ok() {
            thread::sleep(REDRAW_INTERVAL);
            match ask(&job, Question::Job) {
                Ok(next) => status = next,
                Err(error) if error.is::<NoAnswer>() => tracing::warn!("{error}"),
                Err(_) => {
                    tracing::info!("the job has ended");
                    break;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn draw(&self, status: &Status) -> io::Result<()> {
        let frame = match self.common.json {
            true => serde_json::to_string(&StatusJson::new(status))? + "\n",
            false if io::stdout().is_terminal() => over_last_frame(&screen::render(status)),
            false => screen::render(status) + "\n",
        };
        io::stdout().write_all(frame.as_bytes()).and_then(|()| io::stdout().flush())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("muster (process {0}) does not answer; it may be stopped, or its node overloaded")]
struct NoAnswer(u32);

fn ask(job: &RunningJob, question: Question) -> Result<Status> {
    job.ask(question).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => NoAnswer(job.pid).into(),
        ErrorKind::InvalidData => {
            anyhow!("the job runs another version of muster; ask with that one")
        }
        _ => anyhow!("the job has ended, or cannot be asked: {error}"),
    })
}

/// Keeps one muster for each job. A scheduler may start one for each GPU, and any of those answers
/// for the whole job.
fn one_for_each_job(mut musters: Vec<RunningJob>) -> Vec<RunningJob> {
    if musters.len() > 1 {
        let mut seen = BTreeSet::new();
        let job_of = |muster: &RunningJob| muster.ask(Question::Local).ok()?.local.job;
        musters.retain(|muster| job_of(muster).is_none_or(|job| seen.insert(job)));
    }
    musters
}

fn describe_job(job: &RunningJob) -> String {
    let words = job.command_line();
    log::conceal_arguments(&words);
    let command = log::mask(&text::quoted(words.get(1..).unwrap_or_default()));
    format!("--pid {}  {}", job.pid, text::shorten(&command, SHOWN_COMMAND_CHARS))
}

/// Draws from the top without clearing first, which would flicker, and keeps to the window.
fn over_last_frame(screen: &str) -> String {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|it| it.ws_row > 1 && it.ws_col > 1);
    let (rows, columns) =
        size.map_or((usize::MAX, usize::MAX), |it| (it.ws_row.into(), it.ws_col.into()));
    let lines = screen
        .lines()
        .take(rows - 1)
        .map(|line| String::from_iter(line.chars().take(columns - 1)) + "\x1b[K\n");
    format!("\x1b[H{}\x1b[J", String::from_iter(lines))
}
