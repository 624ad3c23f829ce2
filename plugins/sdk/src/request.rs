//! What the user asked for.

use std::str::FromStr;

use crate::{Command, CommandKind, Refusal, Request, excerpt, lookup, parse_number};

impl Default for Request {
    fn default() -> Self {
        Self {
            command: None,
            needs_command: false,
            python: "python3".into(),
            options: Vec::new(),
            settings: Vec::new(),
            extra: Vec::new(),
        }
    }
}

impl Request {
    /// The option with this long flag, given without its dashes.
    pub fn option(&self, name: &str) -> Option<&str> {
        lookup(&self.options, name)
    }

    /// An option that holds a whole number.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.option(name).map(|text| parse_number(&format!("--{name}"), text)).transpose()
    }

    /// The value of `--set KEY=VALUE`.
    pub fn setting(&self, key: &str) -> Option<&str> {
        lookup(&self.settings, key)
    }

    /// A `--set` key that is on or off, and off unless given.
    pub fn switch(&self, key: &str) -> Result<bool, Refusal> {
        let Some(value) = self.setting(key) else { return Ok(false) };
        match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(Refusal::new(
                format!("--set {key}"),
                format!("{} is neither on nor off", excerpt(value)),
                "Use true or false.",
            )),
        }
    }
}

impl Command {
    /// A command with these arguments.
    pub fn new(kind: CommandKind, target: impl Into<String>, arguments: Vec<String>) -> Self {
        Self { kind, target: target.into(), arguments, extra: Vec::new() }
    }

    /// The words that muster runs for this command when a framework gives none of its own.
    pub fn argv(&self, python: &str) -> Vec<String> {
        let interpreter: &[&str] = match self.kind {
            CommandKind::Script => &[python, "-u"],
            CommandKind::Module => &[python, "-u", "-m"],
            CommandKind::Program => &[],
        };
        let words = interpreter.iter().map(|word| word.to_string());
        words.chain([self.target.clone()]).chain(self.arguments.iter().cloned()).collect()
    }
}
