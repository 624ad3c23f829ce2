//! Each worker's argv, where torchrun's rules make it differ from the command as given.

use muster_sdk::{Command, CommandKind, Refusal, Request, Surroundings};

use crate::defaults;

pub struct Template<'a> {
    command: Command,
    python: &'a str,
    /// A program's arguments are often shell code, in which `$local_rank` is the shell's.
    has_macros: bool,
}

impl<'a> Template<'a> {
    /// `None` if there is no command.
    pub fn new(node: &dyn Surroundings, request: &'a Request) -> Result<Option<Self>, Refusal> {
        let Some(given) = &request.command else { return Ok(None) };
        let is_on = |option| request.option(option) == Some("true");
        let is_module = given.kind == CommandKind::Module || defaults::is_on(node, "PET_MODULE")?;
        let kind = match (is_on("run-path"), is_on("no-python"), is_module) {
            (true, ..) => CommandKind::Script,
            (_, true, true) => {
                let cause = "a module cannot run without Python";
                return Err(Refusal::new("--no-python", cause, "Leave out this or --module."));
            }
            (_, true, _) => CommandKind::Program,
            (.., true) => CommandKind::Module,
            _ => given.kind,
        };
        let has_macros = kind != CommandKind::Program || is_on("no-python");
        let command = Command { kind, ..given.clone() };
        Ok(Some(Self { command, python: &request.python, has_macros }))
    }

    pub fn argv(&self, local_rank: u32) -> Vec<String> {
        let mut command = self.command.clone();
        for argument in command.arguments.iter_mut().filter(|_| self.has_macros) {
            if let Some(filled) = fill(argument, local_rank) {
                *argument = filled;
            }
        }
        command.argv(self.python)
    }
}

/// Fills in `${local_rank}` and `$local_rank`, with `$$` for `$`. `None` for an argument with
/// neither macro, which is no template: a password or a pattern keeps its `$$`.
fn fill(argument: &str, local_rank: u32) -> Option<String> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut filled, mut rest, mut is_template) = (String::new(), argument, false);
    while let Some((before, after)) = rest.split_once('$') {
        filled += before;
        let bare = after.strip_prefix("local_rank").filter(|tail| !tail.starts_with(is_name));
        if let Some(tail) = after.strip_prefix("{local_rank}").or(bare) {
            filled += &local_rank.to_string();
            (rest, is_template) = (tail, true);
        } else {
            filled.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    is_template.then(|| filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_is_a_macro() {
        assert_eq!(fill("$local_rank/${local_rank}x$$$y$", 3).as_deref(), Some("3/3x$$y$"));
        for plain in ["$local_ranks", "$$local_rank", "pa$$word", "${rank}"] {
            assert_eq!(fill(plain, 3), None, "{plain}");
        }
    }
}
