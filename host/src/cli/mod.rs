//! The command line.

mod caller;
mod capture;
mod doctor;
mod manual;
mod plan;
mod plugin;
#[cfg(test)]
mod reference;
mod run;
mod schema;
mod status;
mod sync;
mod usage;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::options::{Choices, CommandWords};
use crate::planning::Planner;
use crate::refusal::Refusal;
use crate::surroundings::Surroundings;
use crate::{log, text};

const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (plugin contract ", env!("MUSTER_CONTRACT"), ")");

const EXAMPLES: &str = "\
Examples:
  muster run train.py --lr 0.1    One worker a GPU, on every node of the job
  muster run -n 4 train.py        Four workers on this node
  muster plan --explain train.py  What that would start, and why";

/// The launcher for distributed training
#[derive(Parser)]
#[command(name = "muster", version = VERSION, after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    messages: log::Settings,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    /// Start this node's workers and watch them
    Run(run::RunArgs),
    /// Run the platform's own command, as a container's entry point
    Train(run::TrainArgs),
    /// Show a running job: its nodes, its ranks, who is awaited or slow, and where the time went
    Status(status::StatusArgs),
    /// Show where every rank of a running job is, and harm none
    Stacks(status::StacksArgs),
    /// Show what `run` would start, and start nothing
    Plan(plan::PlanArgs),
    /// Save this node's surroundings, to replay with `plan --snapshot`
    Capture(capture::CaptureArgs),
    /// In a worker: wait for the others, or exchange small values with them
    Sync(sync::SyncArgs),
    /// Check whether this node is fit to train
    Doctor(doctor::DoctorArgs),
    /// List, inspect, write, test and install plugins
    #[command(subcommand)]
    Plugin(plugin::PluginAction),
    /// Print the JSON Schema of one of muster's formats
    Schema(schema::SchemaArgs),
    /// Print a shell's script for completing muster's commands
    Completions(manual::CompletionsArgs),
    /// Write the manual pages
    Man(manual::ManArgs),
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().map(text::from_os).collect();
    log::conceal_arguments(&arguments);
    let cli = Cli::try_parse_from(&arguments);
    let cli = cli.unwrap_or_else(|error| usage::improve(error, &arguments).exit());
    cli.messages.start();
    if let Some(advice) = usage::line_ending_advice(&arguments) {
        tracing::warn!("{advice}");
    }
    let result = match cli.action {
        Action::Run(arguments) => arguments.execute(),
        Action::Train(arguments) => arguments.execute(),
        Action::Status(arguments) => arguments.execute(),
        Action::Stacks(arguments) => arguments.execute(),
        Action::Plan(arguments) => arguments.execute(),
        Action::Capture(arguments) => arguments.execute(),
        Action::Sync(arguments) => arguments.execute(),
        Action::Doctor(arguments) => arguments.execute(),
        Action::Plugin(action) => action.execute(),
        Action::Schema(arguments) => arguments.execute(),
        Action::Completions(arguments) => arguments.execute(Cli::command()),
        Action::Man(arguments) => arguments.execute(Cli::command()),
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        Refusal::EXIT_STATUS.into()
    })
}

fn planner(
    node: Rc<dyn Surroundings>,
    choices: Choices,
    words: &CommandWords,
) -> Result<Planner, Refusal> {
    let command = words.command();
    if command.as_ref().is_some_and(|command| command.target.is_empty()) {
        let remedy = "If it comes from a shell variable, check that the variable is set.";
        return Err(Refusal::new("the command", "its first word is empty", remedy));
    }
    let planner =
        Planner { catalog: choices.catalog()?, node, choices, command, needs_command: false };
    log::add_secrets(planner.secrets());
    Ok(planner)
}

/// Writes to stdout. It is no failure if the reader, such as `head`, has closed the pipe.
fn print(text: &str) -> Result<ExitCode> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to stdout")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn pretty_json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_with_a_list_of_values_ignores_letter_case() {
        let mut muster = Cli::command();
        muster.build();
        let (mut commands, mut checked) = (vec![&muster], 0);
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands());
            for arg in command.get_arguments().filter(|arg| !arg.get_possible_values().is_empty()) {
                assert!(arg.is_ignore_case_set(), "{arg} of `{command}`");
                checked += 1;
            }
        }
        assert!(checked > 10, "only {checked} options were found");
    }
}
