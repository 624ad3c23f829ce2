//! Finds and reads accelerate's configuration file, which is YAML or JSON.

use muster_sdk::{Refusal, Request, Surroundings, parse_number};
use yaml_rust2::{Yaml, YamlLoader};

const SETTING: &str = "accelerate.config-file";

pub struct Configuration {
    pub path: String,
    /// Each key's section, which is empty at the top, its name, and its value as Python prints it.
    entries: Vec<[String; 3]>,
}

impl Configuration {
    /// The file that the user has named, or else the default one if that exists.
    pub fn find(node: &dyn Surroundings, request: &Request) -> Result<Option<Self>, Refusal> {
        let variable = |name| node.variable(name).filter(|value| !value.is_empty());
        let absolute = |path: &str| match path.strip_prefix("~/") {
            _ if path.starts_with('/') => Some(path.to_owned()),
            Some(rest) => Some(format!("{}/{rest}", variable("HOME")?)),
            None => Some(format!("{}/{path}", variable("PWD")?)),
        };
        if let Some(named) = request.setting(SETTING).filter(|path| !path.trim().is_empty()) {
            let path = absolute(named).unwrap_or(named.into());
            let text = node.read_file(&path)?.ok_or_else(|| {
                Refusal::new(
                    format!("--set {SETTING}"),
                    format!("{path} does not exist"),
                    "Check its path.",
                )
            })?;
            return Self::parse(path, &text).map(Some);
        }
        let cache = || variable("XDG_CACHE_HOME").unwrap_or("~/.cache".into()) + "/huggingface";
        let home = absolute(&variable("HF_HOME").unwrap_or_else(cache));
        let Some(home) = home.filter(|path| path.starts_with('/')) else { return Ok(None) };
        let path = format!("{home}/accelerate/default_config.yaml");
        node.read_file(&path)?.map(|text| Self::parse(path, &text)).transpose()
    }

    fn parse(path: String, text: &str) -> Result<Self, Refusal> {
        let refuse =
            |cause: String| Refusal::new(&path, cause, "Write it anew with `accelerate config`.");
        let documents =
            YamlLoader::load_from_str(text).map_err(|error| refuse(error.to_string()))?;
        let Some(Yaml::Hash(top)) = documents.first() else {
            return Err(refuse("it holds no keys and values".into()));
        };
        let mut entries = Vec::new();
        for (key, value) in top {
            let (section, pairs) = match value {
                Yaml::Hash(inner) => (printed(key).unwrap_or_default(), Vec::from_iter(inner)),
                _ => (String::new(), vec![(key, value)]),
            };
            let entry = |(key, value)| Some([section.clone(), printed(key)?, printed(value)?]);
            entries.extend(pairs.into_iter().filter_map(entry));
        }
        Ok(Self { path, entries })
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        // accelerate adds the section's prefix to a key that lacks it.
        let prefix = section.trim_end_matches("config");
        let is_it = |name: &str| name == key || key.strip_prefix(prefix) == Some(name);
        self.section(section).find(|(name, _)| is_it(name)).map(|(_, value)| value)
    }

    pub fn section(&self, section: &str) -> impl Iterator<Item = (&str, &str)> {
        self.entries
            .iter()
            .filter(move |it| it[0] == section)
            .map(|[_, key, value]| (&**key, &**value))
    }

    /// Whether a key at the top has this value, in any letter case.
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get("", key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    /// A number from 1 at the top. accelerate writes -1 for one that is not known.
    pub fn count(&self, key: &str) -> Result<Option<u32>, Refusal> {
        let location = format!("`{key}` in {}", self.path);
        let number =
            self.get("", key).map(|text| parse_number::<i32>(&location, text)).transpose()?;
        Ok(number.and_then(|number| u32::try_from(number).ok()).filter(|number| *number > 0))
    }

    pub fn refuse(&self, cause: String, remedy: &str) -> Refusal {
        Refusal::new(&self.path, cause, remedy)
    }
}

fn printed(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.replace('\0', "")),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(is_on) => Some(if *is_on { "True" } else { "False" }.into()),
        Yaml::Array(items) => Some(Vec::from_iter(items.iter().filter_map(printed)).join(",")),
        _ => None,
    }
}
