//! For a framework that reads no variables: a start-up hook that passes them to its own function.

use muster_sdk::{Command, CommandKind, Effects, EnvChange, File, Layout, Moment, Request};

const LOADER: &str = include_str!("sitecustomize.py");

/// A `sitecustomize` that adapts one module.
pub struct Hook {
    /// The framework's module, such as `jax.distributed`.
    pub module: &'static str,
    /// Python that defines `adapt(module)`.
    pub adapter: &'static str,
    /// A variable that all workers share. Without it the hook does nothing.
    pub variable: &'static str,
    /// What a script has to do that runs without the hook, as a clause.
    pub alternative: &'static str,
}

impl Hook {
    /// Puts it on the workers' `PYTHONPATH`.
    pub fn install(&self, request: &Request, layout: &Layout, effects: &mut Effects) {
        let Self { module, adapter, variable, alternative } = self;
        let package = module.split('.').next().unwrap_or(module);
        let directory = format!("{}/{package}", layout.scratch_directory);
        let text = format!("{LOADER}\n\n{adapter}\n\n_install({variable:?}, {module:?}, adapt)\n");
        effects.files.push(File::new(Moment::Start, format!("{directory}/sitecustomize.py"), text));
        let reason = format!("a hook that tells {package} its rank");
        effects.env.push(EnvChange::prepend("PYTHONPATH", directory, ':', reason));
        effects.warnings.extend(request.command.as_ref().and_then(skips_hook).map(|words| {
            format!("`{words}` skips the hook that tells {package} its rank. Drop the flag, or {alternative}.")
        }));
    }
}

/// Python's `-I`, `-E` and `-S` each keep the hook from loading.
fn skips_hook(command: &Command) -> Option<String> {
    let program = command.target.rsplit('/').next()?;
    if command.kind != CommandKind::Program || !program.starts_with("python") {
        return None;
    }
    let mut flags = command.arguments.iter().take_while(|word| word.starts_with('-'));
    let flag = flags.find(|flag| {
        let mut switches = flag[1..].chars().take_while(|letter| !"-cmWX".contains(*letter));
        switches.any(|letter| "IES".contains(letter))
    })?;
    Some(format!("{program} {flag}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warns(words: &[&str]) -> bool {
        let arguments = words[1..].iter().map(|word| word.to_string()).collect();
        skips_hook(&Command::new(CommandKind::Program, words[0], arguments)).is_some()
    }

    #[test]
    fn only_the_interpreters_own_flags_skip_the_hook() {
        assert!(warns(&["/usr/bin/python3", "-uI", "train.py"]));
        assert!(warns(&["python", "-u", "-S", "train.py"]));
        assert!(!warns(&["python", "train.py", "-I"]));
        assert!(!warns(&["python", "-Werror::ImportWarning", "train.py"]));
        assert!(!warns(&["./train.sh", "-E"]));
    }
}
