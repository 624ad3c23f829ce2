//! The options chosen so far, and by whom.

use std::ops::Deref;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, FromArgMatches};

use super::Options;
use super::rdzv_conf::RendezvousSettings;
use super::supervision::limit;
use crate::configuration::{Loading, Scope};
use crate::contract::Pairs;
use crate::plugin::{Catalog, Source};
use crate::refusal::Refusal;

/// Options in layers. A source cannot change an option that is already chosen, so the strongest
/// source is added first.
#[derive(Clone, Debug)]
pub struct Choices {
    options: Options,
    /// Weakest first, since of two values for one name in `--env` or `--set` the later counts.
    chosen: Vec<Choice>,
    sources: Vec<Source>,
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

/// An alias would slip past the search for an option that is already chosen, so it does not count.
fn settable<'a>(parser: &'a clap::Command, name: &str) -> Option<&'a clap::Arg> {
    let arg = parser.get_arguments().find(|arg| arg.get_long() == Some(name));
    arg.filter(|_| !Loading::FLAGS.contains(&name))
}

/// Refuses a list for an option that is not repeatable, since all but its last value would be lost
/// in silence.
fn check_repeats(source: &str, options: &Pairs) -> Result<(), Refusal> {
    if options.len() < 2 {
        return Ok(());
    }
    let parser = parser();
    let singles = parser.get_arguments().filter(|arg| !is_repeatable(arg));
    let is_repeated = |name: &&str| options.iter().filter(|(other, _)| other == name).count() > 1;
    singles.filter_map(clap::Arg::get_long).find(is_repeated).map_or(Ok(()), |name| {
        let cause = format!("`{name}` takes one value, and has several");
        Err(Refusal::new(source, cause, "Write it once, as you would after the flag."))
    })
}

/// Plugins compare values as text, so they are told a keyword in lower case.
fn spelling_for_plugins(arg: &clap::Arg, value: &str) -> String {
    if arg.is_ignore_case_set() { value.to_ascii_lowercase() } else { value.to_owned() }
}

fn is_repeatable(arg: &clap::Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Append)
}

impl Choices {
    /// These flags, with the configuration files beneath them.
    pub fn configured(&self, scope: Scope) -> Result<Self, Refusal> {
        let configurations = self.plugins.loading.configurations(scope)?;
        let flags = Self { sources: self.plugins.loading.sources(&configurations), ..self.clone() };
        configurations.iter().try_fold(flags, |choices, file| {
            let options = file.options(&parser())?;
            check_repeats(&file.origin, &options)?;
            choices.with_defaults(&file.origin, &options)
        })
    }

    /// The built-in plugins, and those that the flags and the configuration name.
    pub fn catalog(&self) -> Result<Catalog, Refusal> {
        let catalog = self.catalog_without_warnings()?;
        if self.plugins.platform.is_none() {
            catalog.demotions().for_each(|demotion| tracing::warn!("{demotion}"));
        }
        Ok(catalog)
    }

    pub fn catalog_without_warnings(&self) -> Result<Catalog, Refusal> {
        Catalog::load(&self.sources, &self.plugins.loading.grant)
    }

    /// These choices, and then the same with fewer and fewer of the options that name plugins.
    pub fn without_plugin_options(&self) -> Vec<Self> {
        let without = |names: &[&str], sources: &[Source]| {
            let chosen = self.chosen.iter().filter(|choice| !names.contains(&choice.name.as_str()));
            Self::parse(chosen.cloned().collect(), sources.to_vec()).ok()
        };
        let looser = [
            without(&["framework", "set"], &self.sources),
            without(&["framework", "set", "platform"], &self.sources),
            without(&["framework", "set", "platform", "grant"], &[]),
        ];
        [self.clone()].into_iter().chain(looser.into_iter().flatten()).collect()
    }

    pub fn with_node_rank(&self, rank: u32) -> Option<Self> {
        let choice = Choice { name: "node-rank".into(), value: rank.to_string(), source: None };
        Self::parse([&self.chosen[..], &[choice]].concat(), self.sources.clone()).ok()
    }

    /// Adds each of `defaults` whose option is not chosen yet, or is repeatable.
    pub fn with_defaults(&self, source: &str, defaults: &Pairs) -> Result<Self, Refusal> {
        if defaults.is_empty() {
            return Ok(self.clone());
        }
        let parser = parser();
        let mut chosen = Vec::new();
        for (name, value) in defaults {
            let arg = settable(&parser, name).ok_or_else(|| {
                let names = parser.get_arguments().filter_map(clap::Arg::get_long);
                let names = names.filter(|name| settable(&parser, name).is_some());
                Refusal::unknown(source, "option", name, names)
            })?;
            // --standalone chooses the count of nodes without naming it.
            let is_chosen =
                self.find(name).is_some() || name == "nnodes" && self.job.nnodes.is_some();
            if !is_chosen || is_repeatable(arg) {
                let (value, source) = (spelling_for_plugins(arg, value), Some(source.into()));
                chosen.push(Choice { name: name.clone(), value, source });
            }
        }
        chosen.extend_from_slice(&self.chosen);
        Self::parse(chosen, self.sources.clone()).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Refusal::new(source, cause, "Correct the value there, or override it with the flag.")
        })
    }

    fn parse(chosen: Vec<Choice>, sources: Vec<Source>) -> Result<Self, clap::Error> {
        let parser = parser();
        let words: Vec<_> = chosen.iter().filter_map(|choice| choice.as_flag(&parser)).collect();
        let options = Options::from_arg_matches(&parser.try_get_matches_from(words)?)?;
        Ok(Self { options, chosen, sources })
    }

    /// The same under this framework, whichever was chosen.
    pub fn with_framework(&self, name: &str) -> Self {
        let mut choices = self.clone();
        choices.options.plugins.framework = name.into();
        choices.chosen.retain(|choice| choice.name != "framework");
        choices.chosen.push(Choice { name: "framework".into(), value: name.into(), source: None });
        choices
    }

    fn find(&self, name: &str) -> Option<&Choice> {
        self.chosen.iter().rfind(|choice| choice.name == name)
    }

    /// Whether anyone has set this option: a flag, a file or a plugin.
    pub fn is_chosen(&self, name: &str) -> bool {
        self.find(name).is_some()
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

    /// A warning of the entries in `--rdzv-conf` that are probably mistakes, if there are any.
    pub fn rdzv_conf_warning(&self) -> Option<String> {
        let mistakes = &self.membership.rdzv_conf.as_ref()?.mistakes;
        (!mistakes.is_empty()).then(|| {
            format!(
                "Part of {} has no effect: {}. Write torchrun's keys as in join_timeout=900,last_call_timeout=30.",
                self.origin("rdzv-conf"),
                mistakes.join(", and ")
            )
        })
    }

    pub fn join_timeout(&self) -> Duration {
        let torchruns = self.in_place_of("join-timeout").and_then(|given| given.join_timeout);
        limit(torchruns.unwrap_or(self.supervision.join_timeout)).unwrap_or(Duration::MAX)
    }

    pub fn heartbeat_timeout(&self) -> Duration {
        let torchruns = self.in_place_of("heartbeat-timeout").and_then(|it| it.heartbeat_timeout);
        limit(torchruns.unwrap_or(self.supervision.heartbeat_timeout)).unwrap_or(Duration::MAX)
    }

    pub fn last_call(&self) -> Duration {
        let torchruns = self.in_place_of("last-call").and_then(|given| given.last_call);
        torchruns.unwrap_or(self.membership.last_call)
    }

    /// `--rdzv-conf`, unless muster's own `option` is a flag or comes from a stronger source.
    fn in_place_of(&self, option: &str) -> Option<&RendezvousSettings> {
        let strength = |name| {
            let source = &self.find(name)?.source;
            self.chosen.iter().rposition(|choice| choice.source == *source)
        };
        let is_overruled = self.is_flag(option) || strength(option) > strength("rdzv-conf");
        self.membership.rdzv_conf.as_ref().filter(|_| !is_overruled)
    }

    /// What plugins are told. `--env` may hold secrets, and `--set` is filtered by manifest.
    /// A store's endpoint would be taken for node 0's.
    pub fn for_plugins(&self) -> Pairs {
        let settled = self.settled();
        let is_told = |name: &str| {
            !matches!(name, "env" | "set")
                && (name != "rdzv-endpoint" || self.membership.store().is_none())
                && !Loading::FLAGS.contains(&name)
                && settled.iter().all(|(other, _)| *other != name)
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
                    value: spelling_for_plugins(arg, &value.to_string_lossy()),
                    source: None,
                }));
            }
        }
        Ok(Self { options: Options::from_arg_matches(matches)?, chosen, sources: Vec::new() })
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
        assert_eq!(
            (&*choices.plugins.framework, choices.job.python.as_deref()),
            ("jax", Some("py"))
        );
        assert_eq!(
            (choices.supervision.untag_rank_0, choices.job.node_count(), choices.job.env.len()),
            (false, Some(2), 2)
        );
        assert_eq!(choices.origin("nnodes"), "--nnodes, from second");
    }

    #[test]
    fn repeatable_options_add_up_with_the_strongest_last() {
        let choices = flags(&["--env", "A=flag"])
            .with_defaults("file", &pairs(&[("env", "A=file"), ("env", "B=file")]))
            .unwrap();
        assert_eq!(choices.job.env, pairs(&[("A", "file"), ("B", "file"), ("A", "flag")]));
    }

    #[test]
    fn a_default_cannot_reach_past_its_name() {
        for name in ["nproc_per_node", "env=A", "plugin", "config", "pyth", "help"] {
            let refusal = flags(&["-n", "2"]).with_defaults("p", &pairs(&[(name, "3")]));
            assert!(refusal.unwrap_err().cause.contains("no option"), "{name}");
        }
    }

    #[test]
    fn torchruns_join_timeout_ranks_as_a_flag() {
        let seconds = |words: &[&str]| {
            let choices = flags(words).with_defaults("file", &pairs(&[("join-timeout", "7")]));
            choices.unwrap().join_timeout().as_secs()
        };
        assert_eq!(seconds(&["--rdzv_conf", "read_timeout=5"]), 7);
        assert_eq!(seconds(&["--rdzv_conf", "is_host=1, timeout=3600"]), 3600);
        assert_eq!(seconds(&["--rdzv-conf", "join_timeout=60,timeout=3600"]), 60);
        assert_eq!(seconds(&["--rdzv-conf", "join_timeout=60", "--join-timeout", "2"]), 2);
    }

    #[test]
    fn torchruns_settings_give_way_to_a_stronger_source() {
        let conf = "last_call_timeout=4,keep_alive_interval=2";
        let seconds = |choices: Choices| {
            [choices.last_call(), choices.heartbeat_timeout()].map(|it| it.as_secs())
        };
        let own = pairs(&[("last-call", "0"), ("heartbeat-timeout", "9")]);
        let from_plugin = |choices: Choices| {
            choices.with_defaults("plugin", &pairs(&[("rdzv-conf", conf)])).unwrap()
        };
        assert_eq!(seconds(flags(&[])), [30, 60]);
        assert_eq!(seconds(from_plugin(flags(&[]))), [4, 6]);
        assert_eq!(seconds(flags(&["--rdzv-conf", "keep_alive_max_attempt=4"])), [30, 20]);
        assert_eq!(seconds(flags(&["--last-call", "1", "--rdzv-conf", conf])), [1, 6]);
        assert_eq!(
            seconds(flags(&["--rdzv-conf", conf]).with_defaults("file", &own).unwrap()),
            [4, 6]
        );
        assert_eq!(seconds(from_plugin(flags(&[]).with_defaults("file", &own).unwrap())), [0, 9]);
    }

    #[test]
    fn plugins_are_told_one_number_unless_there_is_a_range_and_no_endpoint_of_a_store() {
        let told = |nodes, backend| {
            let words = ["--nnodes", nodes, "--rdzv-backend", backend, "--rdzv-endpoint", "a"];
            flags(&words).for_plugins()
        };
        assert_eq!(
            told("2:2", "c10d"),
            pairs(&[("rdzv-backend", "c10d"), ("rdzv-endpoint", "a"), ("nnodes", "2")])
        );
        assert_eq!(told("2:3", "etcd"), pairs(&[("rdzv-backend", "etcd"), ("nnodes", "2:3")]));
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
