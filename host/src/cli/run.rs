//! `muster run` and `muster train`.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::caller::CallerArgs;
use crate::configuration::Scope;
use crate::launch::launch;
use crate::log;
use crate::options::{Choices, CommandWords};
use crate::surroundings::Live;

#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.required(true)))]
pub struct RunArgs {
    #[command(flatten)]
    words: CommandWords,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    caller: CallerArgs,
}

#[derive(clap::Args)]
pub struct TrainArgs {
    #[command(flatten)]
    choices: Choices,
}

impl RunArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let supervisor =
            self.caller.supervisor().context("cannot start the supervising process")?;
        log::set_writer(supervisor.log_writer());
        let choices = self.choices.configured(Scope::Machine);
        let settings = choices.as_ref().unwrap_or(&self.choices).clone();
        let planner = || {
            let choices = choices?;
            let node = Rc::new(Live::new(choices.devices.assumed()));
            let mut planner = super::planner(node, choices, &self.words)?;
            planner.needs_command = planner.command.is_none();
            super::doctor::check_devices(&mut planner);
            Ok(planner)
        };
        Ok(launch(supervisor, &settings, planner).into())
    }
}

impl TrainArgs {
    pub fn execute(self) -> Result<ExitCode> {
        RunArgs {
            words: CommandWords::default(),
            choices: self.choices,
            caller: CallerArgs::default(),
        }
        .execute()
    }
}
