//! `muster run` and `muster train`.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};
use muster_runtime::supervisor::Supervisor;

use crate::launch::launch;
use crate::options::{Choices, CommandWords};
use crate::surroundings::Live;

#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.required(true)))]
pub struct RunArgs {
    #[command(flatten)]
    words: CommandWords,
    #[command(flatten)]
    choices: Choices,
}

#[derive(clap::Args)]
pub struct TrainArgs {
    #[command(flatten)]
    choices: Choices,
}

impl RunArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let supervisor = Supervisor::split().context("cannot start the supervising process")?;
        let node = Rc::new(Live::new(self.choices.devices.assumed()));
        let mut planner = super::planner(node, self.choices, &self.words)?;
        planner.needs_command = planner.command.is_none();
        Ok(launch(supervisor, &planner).into())
    }
}

impl TrainArgs {
    pub fn execute(self) -> Result<ExitCode> {
        RunArgs { words: CommandWords::default(), choices: self.choices }.execute()
    }
}
