//! The options chosen so far, and by whom.

use std::ops::Deref;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};

use super::Options;
use crate::contract::Pairs;
use crate::refusal::Refusal;

/// Options in layers. What is chosen stays chosen, so the strongest source comes first.
#[derive(Clone, Debug)]
pub struct Choices {
    options: Options,
    chosen: Vec<Choice>,
}

#[derive(Clone, Debug)]
struct Choice {
    name: String,
    value: String,
    /// None for a flag.
    source: Option<String>,
}

fn parser() -> clap::Command {
    Options::augment_args(clap::Command::new("muster"))
        .no_binary_name(true)
        .args_override_self(true)
}

impl Choices {
    /// Adds each of `defaults` whose option is not chosen yet.
    pub fn with_defaults(&self, source: &str, defaults: &Pairs) -> Result<Self, Refusal> {
        let fresh = defaults.iter().filter(|(name, _)| self.find(name).is_none());
        let mut chosen = self.chosen.clone();
        chosen.extend(fresh.map(|(name, value)| Choice {
            name: name.clone(),
            value: value.clone(),
            source: Some(source.into()),
        }));
        if chosen.len() == self.chosen.len() {
            return Ok(self.clone());
        }
        let parser = parser();
        let words: Vec<_> = chosen.iter().filter_map(|choice| choice.as_flag(&parser)).collect();
        let options = parser
            .try_get_matches_from(words)
            .and_then(|matches| Options::from_arg_matches(&matches));
        let options = options.map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Refusal::new(source, cause, "Correct the value there, or override it with the flag.")
        })?;
        Ok(Self { options, chosen })
    }

    fn find(&self, name: &str) -> Option<&Choice> {
        self.chosen.iter().find(|choice| choice.name == name)
    }

    pub fn is_flag(&self, name: &str) -> bool {
        self.find(name).is_some_and(|choice| choice.source.is_none())
    }

    /// Who chose this option, for messages.
    pub fn origin(&self, name: &str) -> String {
        match self.find(name) {
            Some(Choice { source: None, .. }) => format!("--{name}"),
            Some(Choice { source: Some(source), .. }) => format!("--{name}, from {source}"),
            None => "muster's default".into(),
        }
    }

    /// What plugins are told. `--env` may hold secrets, and `--set` is filtered by manifest.
    pub fn for_plugins(&self) -> Pairs {
        let settled = self.settled();
        let is_told = |name: &str| {
            !matches!(name, "env" | "set") && settled.iter().all(|(other, _)| *other != name)
        };
        let as_given = self
            .chosen
            .iter()
            .filter(|c| is_told(&c.name))
            .map(|c| (c.name.clone(), c.value.clone()));
        as_given
            .chain(
                settled.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?))),
            )
            .collect()
    }
}

impl Choice {
    fn as_flag(&self, parser: &clap::Command) -> Option<String> {
        let Self { name, value, .. } = self;
        let is_switch =
            |arg: &clap::Arg| arg.get_long() == Some(name) && !arg.get_action().takes_values();
        match (parser.get_arguments().any(is_switch), value.as_str()) {
            (true, "true") => Some(format!("--{name}")),
            (true, "false") => None,
            _ => Some(format!("--{name}={value}")),
        }
    }
}

impl Deref for Choices {
    type Target = Options;

    fn deref(&self) -> &Options {
        &self.options
    }
}

impl FromArgMatches for Choices {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut chosen = Vec::new();
        for arg in parser().get_arguments() {
            let id = arg.get_id().as_str();
            if let (Some(name), Some(ValueSource::CommandLine)) =
                (arg.get_long(), matches.value_source(id))
            {
                let values = matches.get_raw(id).into_iter().flatten();
                chosen.extend(values.map(|value| Choice {
                    name: name.into(),
                    value: value.to_string_lossy().into(),
                    source: None,
                }));
            }
        }
        Ok(Self { options: Options::from_arg_matches(matches)?, chosen })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|choices| *self = choices)
    }
}

impl Args for Choices {
    fn augment_args(command: clap::Command) -> clap::Command {
        Options::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Options::augment_args_for_update(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(words: &[&str]) -> Choices {
        Choices::from_arg_matches(&parser().get_matches_from(words)).unwrap()
    }

    fn pairs(items: &[(&str, &str)]) -> Pairs {
        items.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn the_earlier_source_wins() {
        let choices = flags(&["--framework", "jax", "--env", "A=1", "--env", "B=2"]);
        let first = pairs(&[("framework", "xla"), ("python", "py"), ("untag-rank-0", "false")]);
        let second = pairs(&[("python", "other"), ("untag-rank-0", "true"), ("nnodes", "2")]);
        let choices = choices
            .with_defaults("first", &first)
            .unwrap()
            .with_defaults("second", &second)
            .unwrap();
        assert_eq!((&*choices.plugins.framework, &*choices.job.python), ("jax", "py"));
        assert_eq!(
            (choices.supervision.untag_rank_0, choices.job.nnodes, choices.job.env.len()),
            (false, Some(2), 2)
        );
        assert_eq!(choices.origin("nnodes"), "--nnodes, from second");
    }

    #[test]
    fn a_bad_default_is_blamed_on_its_source() {
        let refusal = flags(&[])
            .with_defaults("platform p", &pairs(&[("nproc-per-node", "many")]))
            .unwrap_err();
        assert_eq!(refusal.location, "platform p");
        assert!(refusal.cause.contains("'many'"), "{refusal}");
    }
}
