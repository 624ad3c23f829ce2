//! Chooses the Python that runs scripts and modules.

use crate::options::Choices;
use crate::surroundings::{Installation, Surroundings};

/// The program that is looked for on `PATH` when nothing names another.
const ON_PATH: &str = "python3";

pub struct Interpreter {
    /// A path, or a name to look for on `PATH`.
    pub program: String,
    /// Why it was chosen, for `plan --explain`.
    pub reason: String,
    /// Whether the Python of muster's own environment was passed over for an activated one.
    pub is_activated_elsewhere: bool,
}

impl Interpreter {
    /// `--python`, else an activated environment's, else that of muster's own, else `PATH`'s.
    pub fn choose(choices: &Choices, node: &dyn Surroundings) -> Self {
        let chosen = |program: &str, reason: String| Self {
            program: program.into(),
            reason,
            is_activated_elsewhere: false,
        };
        if let Some(program) = &choices.job.python {
            return chosen(program, choices.origin("python"));
        }
        match node.installation() {
            None => {
                chosen(ON_PATH, "from PATH, as muster is in no environment for training".into())
            }
            Some(Installation { python, activated: None }) => {
                chosen(&python, "muster is installed in its environment".into())
            }
            Some(Installation { python, activated: Some(other) }) => {
                let reason = format!("from PATH in place of {python}, as {other} is activated");
                Self { is_activated_elsewhere: true, ..chosen(ON_PATH, reason) }
            }
        }
    }
}
