//! The command at the end of the line.

use crate::contract::{Command, CommandKind};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = None)]
pub struct CommandWords {
    /// The command's first word is a Python module, as for `python -m`
    #[arg(short, long, requires = "words")]
    module: bool,

    /// A Python script or any program, and its arguments. It never goes through a shell
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    words: Vec<String>,
}

impl CommandWords {
    pub fn command(&self) -> Option<Command> {
        let (kind, target, arguments) = match self.words.as_slice() {
            [] => return None,
            [target, arguments @ ..] if self.module => (CommandKind::Module, target, arguments),
            [flag, target, arguments @ ..] if flag == "-m" => {
                (CommandKind::Module, target, arguments)
            }
            [target, arguments @ ..] if target.ends_with(".py") => {
                (CommandKind::Script, target, arguments)
            }
            [target, arguments @ ..] => (CommandKind::Program, target, arguments),
        };
        Some(Command { kind, target: target.clone(), arguments: arguments.into() })
    }
}
